//! Nodes that reach their database through a proxy that fails, or through a pooler.

use serde_json::{Value, json};

use crate::cluster::text;
use crate::follow::{FOLLOW, after_runs};
use crate::support::database::{new_database, psql};
use crate::support::events::*;
use crate::support::pooler::Pooler;
use crate::support::proxy::Proxy;
use crate::support::{HubProcess, TOKEN, Tab, eventually};

const EVENTS: &str = "/v1/threads/t/runs/r/events";

fn node_on(url: &str) -> HubProcess {
    HubProcess::start(&format!("store = \"{url}\""))
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_whose_connections_all_fall_silent_keeps_its_lease_and_its_runs() {
    let url = new_database();
    let proxy = Proxy::to(&url);
    let node = node_on(&proxy.url);
    let other = node_on(&url);
    node.post(EVENTS, text("One ")).await.ok();
    let leases = || psql(&url, "SELECT id FROM runbus.nodes ORDER BY id");
    let before = leases();

    proxy.silence_present();
    node.post(EVENTS, text("two ")).await.ok();
    other.post(EVENTS, json!([text("three"), {"hook": "done"}])).await.ok();
    assert_eq!(node.watch(EVENTS).await.all().await.text(), "One two three");
    assert_eq!(leases(), before);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_was_expelled_in_a_one_sided_partition_joins_again() {
    let rejoins = async |loses_requests: bool| {
        let url = new_database();
        let proxy = Proxy::to(&url);
        let node = node_on(&proxy.url);
        node.post(EVENTS, text("One ")).await.ok();

        proxy.silence(move |packet| packet.is_request == loses_requests);
        eventually("it is not ready", async || node.get("/ready").await.status == 503).await;
        // Another node would do this after eight seconds.
        psql(&url, "SET search_path = runbus; SELECT expel(id, beats) FROM nodes");
        proxy.silence(|_| false);
        let rest = json!([text("two"), {"hook": "done"}]);
        eventually("it takes events again", async || {
            node.post(&format!("{EVENTS}?offset=1"), rest.clone()).await.status == 200
        })
        .await;
        assert_eq!(node.watch(EVENTS).await.all().await.text(), "One two");
        assert_eq!(psql(&url, "SELECT count(*) FROM runbus.nodes WHERE id > 1"), "1");
    };
    tokio::join!(rejoins(true), rejoins(false));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nodes_behind_a_pooler_pass_requests_on_and_wake_idle_followers() {
    let pooler = Pooler::to(&new_database(), "");
    let [a, b] = [(); 2].map(|()| node_on(&pooler.url));
    let mut tab = Tab::default();
    tab.say(&a, "one").await;
    let mut follower = b.watch(FOLLOW).await;
    tab.say(&a, "two").await;
    assert_eq!(after_runs(&mut follower, 2).await[3], "You said: two");

    a.post("/v1/threads/u/runs/r/events", text("One ")).await.ok();
    b.post("/v1/threads/u/runs/r/events", json!([text("two"), {"hook": "done"}])).await.ok();
    let found = b.get("/v1/threads?search=said").await.ok();
    assert_eq!(column(&found["threads"], "threadId"), json!(["t"]));
    a.send(TOKEN, "DELETE", "/v1/threads/t", Value::Null).await.ok();
    assert!(!follower.all().await.is_cut);
}
