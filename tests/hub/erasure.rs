//! Erasing a user, and the webhook that is told of it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cluster::nodes;
use crate::support::events::*;
use crate::support::{HubProcess, JWT_SECRET, TOKEN, Upstream, Viewer, eventually};
use crate::usage::{rows, spend, tokens};
use crate::user_limits::user;
use crate::webhooks::{Receiver, SECRET};

const NAME: &str = "ada-lovelace-1815";
const PATH: &str = "/v1/users/ada-lovelace-1815";

fn config(receiver: &Receiver, upstream: &Upstream) -> String {
    let (allowed, _) = receiver.url.split_once('?').unwrap();
    format!(
        "allowed_webhooks = [\"{allowed}\"]\n{}",
        upstream.table("default", "thread_per_branch = true")
    )
}

/// Makes the tenant `acme` through the API, and gives its token.
async fn make_acme(hub: &HubProcess, receiver: &Receiver) -> String {
    let settings =
        json!({"jwt": {"secret": JWT_SECRET}, "webhook": {"url": receiver.url, "secret": SECRET}});
    hub.send(TOKEN, "PUT", "/v1/tenants/acme", settings).await.ok();
    hub.token(json!({"tenant": "acme", "scopes": ["read", "run", "admin"]})).await
}

async fn next_erasure(receiver: &mut Receiver) -> Value {
    loop {
        let mut notice = receiver.accept().await;
        if notice["type"] == "user.erased" {
            return notice["data"].take();
        }
    }
}

/// Gives the user an archived, a deleted and a live thread with two branches, and erases them.
async fn erases_a_user([a, b]: [&HubProcess; 2], upstream: &mut Upstream, receiver: &mut Receiver) {
    let admin = make_acme(a, receiver).await;
    let ada = user(NAME);
    let mut given = Vec::new();
    for thread in ["archived", "deleted"] {
        given.push(spend(a, upstream, &ada, thread, tokens("m", 7, 3)).await);
    }
    spend(a, upstream, &user("bob"), "bobs", tokens("m", 1, 0)).await;
    a.send(&ada, "PATCH", "/v1/threads/archived", json!({"archived": true})).await.ok();
    a.send(&ada, "DELETE", "/v1/threads/deleted", Value::Null).await.ok();
    a.send(&admin, "PUT", PATH, json!({"limits": {"maxTokensPerDay": 500}})).await.ok();
    let first = Viewer::of(a.request(&ada, "POST", "/", &input("live", "r", "my xylophone"))).await;
    given.push(upstream.next().await.answer("Fine")["threadId"].clone());
    first.all().await;
    let edit = with(
        input("live", "r", &format!("my xylophone {}", noise(1, 100_000))),
        json!({"runId": "edit"}),
    );
    let _edited = a.request(&ada, "POST", "/", &edit).send().await.unwrap();
    let call = upstream.next().await.begin("Half");
    given.push(call.input["threadId"].clone());
    let found = async || {
        column(
            &b.send(&admin, "GET", "/v1/threads?search=xylophone", Value::Null).await.ok()["threads"],
            "threadId",
        )
    };
    assert_eq!(found().await, json!(["live"]));

    let erased = b.send(&admin, "DELETE", PATH, Value::Null).await.ok();
    call.dropped().await;
    let ids = |list: &Value| {
        list.as_array().unwrap().iter().map(Value::to_string).collect::<BTreeSet<_>>()
    };
    assert_eq!(ids(&column(&erased["agentThreads"], "threadId")), ids(&given.into()));
    assert_eq!(
        (&erased["threads"], erased["agentThreads"].as_array().unwrap().len()),
        (&json!(2), 4)
    );
    let told = json!({"tenant": "acme", "user": NAME, "agentThreads": erased["agentThreads"], "last": true});
    assert_eq!(next_erasure(receiver).await, told);
    assert_eq!(found().await, json!([]));
    let left = a.send(&admin, "GET", "/v1/threads?archived=all", Value::Null).await.ok();
    assert_eq!(column(&left["threads"], "threadId"), json!(["bobs"]));
    assert_eq!(
        column(&a.send(&admin, "GET", "/v1/users", Value::Null).await.ok()["users"], "user"),
        json!(["bob"])
    );
    assert_eq!(
        rows(a, &admin, "groupBy=user", &["user", "runs", "totalTokens"]).await,
        json!([[null, 4, 20], ["bob", 1, 1]])
    );
    assert_eq!(
        b.send(&admin, "DELETE", PATH, Value::Null).await.ok(),
        json!({"threads": 0, "agentThreads": []})
    );
    next_erasure(receiver).await;
}

#[tokio::test]
async fn nothing_of_an_erased_user_is_left_on_disk() {
    let mut upstream = Upstream::start().await;
    let mut receiver = Receiver::start().await;
    let hub = HubProcess::start(&config(&receiver, &upstream));
    erases_a_user([&hub, &hub], &mut upstream, &mut receiver).await;
    eventually("the name and the text are gone", async || {
        !hub.has_on_disk(NAME) && !hub.has_on_disk("xylophone")
    })
    .await;
    assert!(hub.has_on_disk("bobs"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_user_is_erased_through_another_node() {
    let mut upstream = Upstream::start().await;
    let mut receiver = Receiver::start().await;
    let (a, b, _) = nodes(&config(&receiver, &upstream));
    erases_a_user([&a, &b], &mut upstream, &mut receiver).await;
}

#[tokio::test]
async fn a_block_outlasts_the_erasure_and_its_notice_a_crash() {
    let mut upstream = Upstream::start().await;
    let mut receiver = Receiver::start().await;
    let mut hub = HubProcess::start(&config(&receiver, &upstream));
    let admin = make_acme(&hub, &receiver).await;
    let given = spend(&hub, &mut upstream, &user(NAME), "t", Value::Null).await;
    receiver.accept().await;
    hub.send(&admin, "PUT", PATH, json!({"blocked": true})).await.ok();
    hub.send(&admin, "DELETE", PATH, Value::Null).await.ok();
    receiver.refuse(503).await;
    hub.crash_and_restart();

    assert_eq!(
        next_erasure(&mut receiver).await["agentThreads"],
        json!([{"agent": "default", "threadId": given}])
    );
    assert_eq!(
        hub.send(&user(NAME), "GET", "/v1/threads", Value::Null).await.refusal(),
        (403, "user_blocked")
    );
    assert_eq!(hub.send(&admin, "GET", "/v1/users", Value::Null).await.ok()["users"], json!([]));
}

#[tokio::test]
async fn an_erased_tenants_usage_stays_without_its_users_names() {
    let mut upstream = Upstream::start().await;
    let receiver = Receiver::start().await;
    let hub = HubProcess::start(&config(&receiver, &upstream));
    let admin = make_acme(&hub, &receiver).await;
    spend(&hub, &mut upstream, &user(NAME), "t", tokens("m", 7, 3)).await;
    hub.send(&admin, "PUT", PATH, json!({"blocked": true})).await.ok();
    hub.send(TOKEN, "DELETE", "/v1/tenants/acme", Value::Null).await.ok();
    assert_eq!(
        rows(&hub, TOKEN, "tenant=acme&groupBy=user", &["user", "totalTokens"]).await,
        json!([[null, 10]])
    );
    make_acme(&hub, &receiver).await;
    assert_eq!(
        hub.send(&user(NAME), "GET", "/v1/users", Value::Null).await.ok()["users"][0]["blocked"],
        false
    );
}

#[tokio::test]
async fn the_api_takes_a_webhook_only_at_an_allowed_address_and_never_shows_it() {
    let receiver = Receiver::start().await;
    let hub = HubProcess::start(&config(&receiver, &Upstream::start().await));
    make_acme(&hub, &receiver).await;
    let shown = hub.get("/v1/tenants/acme").await.ok()["webhook"].clone();
    assert_eq!(shown, json!({"url": "(hidden)", "secret": "(hidden)"}));
    for (webhook, cause) in [
        (json!({"url": receiver.url.replace("/hook/", "/other/")}), "allowed_webhooks"),
        (json!({"url": "hooks.example.com"}), "http://"),
        (json!({"secret": "short"}), "whsec_"),
        (json!({"secrets": [SECRET]}), "secrets"),
        (shown, "whsec_"),
    ] {
        let reply = hub.send(TOKEN, "PATCH", "/v1/tenants/acme", json!({"webhook": webhook})).await;
        assert!(reply.status == 400 && reply.text.contains(cause), "{}", reply.text);
    }
    let removed = hub.send(TOKEN, "PATCH", "/v1/tenants/acme", json!({"webhook": null})).await.ok();
    assert_eq!(removed["webhook"], Value::Null);
}
