//! No tenant can take all of a hub's runs, and no user all of a tenant's or an agent's.

use serde_json::json;

use crate::support::database::new_database;
use crate::support::events::*;
use crate::support::{HubProcess, TOKEN, Upstream, jwt, users_of};

fn config(upstream: &Upstream) -> String {
    let agents =
        upstream.table("default", "") + &upstream.table("small", "max_concurrent_runs = 3");
    format!("[limits]\nmax_concurrent_runs = 23\n{}{agents}", users_of("acme"))
}

/// Each caller in turn asks every node at once for more than there is.
async fn assert_shares(nodes: &[HubProcess]) {
    let ada = jwt(json!({}));
    let bob = jwt(json!({"sub": "bob"}));
    let mut taken = Vec::new();
    for agent in ["small", "default"] {
        for (name, credential) in [("ada", &*ada), ("bob", &bob), ("operator", TOKEN)] {
            let start = |nth: usize| {
                let body = input(&format!("{agent}-{name}-{nth}"), "r", "hi");
                let path = format!("/agents/{agent}");
                nodes[nth % nodes.len()].request(credential, "POST", &path, &body).send()
            };
            let replies = futures::future::try_join_all((0..25).map(start)).await.unwrap();
            assert!(replies.iter().all(|reply| matches!(reply.status().as_u16(), 200 | 429)));
            taken.push(replies.iter().filter(|reply| reply.status() == 200).count());
        }
    }
    assert_eq!(taken, [1, 1, 1, 16, 2, 2]);
}

#[tokio::test]
async fn a_flood_leaves_room_for_other_users_and_tenants() {
    let upstream = Upstream::start().await;
    assert_shares(&[HubProcess::start(&config(&upstream))]).await;
}

mod postgres {
    use super::*;

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn the_shares_are_the_same_across_nodes() {
        let upstream = Upstream::start().await;
        let config = format!("store = \"{}\"\n{}", new_database(), config(&upstream));
        assert_shares(&[HubProcess::start(&config), HubProcess::start(&config)]).await;
    }
}
