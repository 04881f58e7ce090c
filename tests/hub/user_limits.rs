//! Each user's limits and blocks, on one node and across two.

use serde_json::{Value, json};

use crate::cluster::nodes;
use crate::support::events::*;
use crate::support::{HubProcess, Reply, TOKEN, Upstream, Viewer, eventually, jwt, users_of};
use crate::usage::{spend, tokens};

pub fn user(name: &str) -> String {
    jwt(json!({"sub": name}))
}

/// The tenant `acme`, whose token is its name, with these limits for each user.
pub fn acme(upstream: &Upstream, each_user: &str) -> String {
    let tenant = format!("[tenants.acme]\ntoken = \"acme\"\neach_user = {{ {each_user} }}\n");
    tenant + &users_of("acme") + &upstream.table("default", "")
}

async fn start(hub: &HubProcess, name: &str, thread: &str) -> Reply {
    hub.send(&user(name), "POST", "/", input(thread, "refused", "Hi")).await
}

async fn live_run(hub: &HubProcess, name: &str, thread: &str, run: &str) -> Viewer {
    Viewer::of(hub.request(&user(name), "POST", "/", &input(thread, run, "Hi"))).await
}

fn retry_after(reply: &Reply) -> i64 {
    reply.headers["retry-after"].to_str().unwrap().parse().unwrap()
}

async fn limits_concurrent_runs([a, b]: [&HubProcess; 2], upstream: &mut Upstream) {
    let first = live_run(a, "ada", "one", "r").await;
    let first_call = upstream.next().await.begin("One");
    let refused = start(b, "ada", "two").await;
    assert_eq!(refused.refusal(), (429, "too_many_runs"));
    assert!(refused.text.contains("1 active runs for this user"), "{}", refused.text);
    spend(b, upstream, &user("bob"), "bobs", Value::Null).await;

    let second = live_run(b, "ada", "one", "r2").await;
    upstream.next().await.answer("Two");
    assert_eq!(
        (first.all().await.ending(), second.all().await.text()),
        ("cancelled".into(), "Two".into())
    );
    drop(first_call);
    spend(b, upstream, &user("ada"), "two", Value::Null).await;
}

async fn limits_starts([a, b]: [&HubProcess; 2], upstream: &mut Upstream) {
    for hub in [a, b] {
        spend(hub, upstream, &user("ada"), "t", Value::Null).await;
        hub.send("acme", "DELETE", "/v1/threads/t", Value::Null).await.ok();
    }
    for hub in [a, b] {
        let refused = start(hub, "ada", "third").await;
        assert_eq!(refused.refusal(), (429, "rate_limited"));
        assert!((1..=30).contains(&retry_after(&refused)));
    }
    let log = a.log();
    let lines = Vec::from_iter(log.lines().filter(|line| line.contains("refused at a limit")));
    assert_eq!(lines.len(), 1, "{log}");
    assert!(["acme", "ada", "rate_limited"].iter().all(|word| lines[0].contains(word)), "{log}");
    spend(a, upstream, &user("bob"), "bobs", Value::Null).await;
}

async fn limits_tokens([a, b]: [&HubProcess; 2], upstream: &mut Upstream) {
    spend(a, upstream, &user("ada"), "one", tokens("m", 70, 30)).await;
    spend(b, upstream, &user("ada"), "two", tokens("m", 40, 10)).await;
    a.send(&user("ada"), "DELETE", "/v1/threads/two", Value::Null).await.ok();
    let refused = start(a, "ada", "three").await;
    assert_eq!(refused.refusal(), (429, "out_of_tokens"));
    let midnight = jiff::Timestamp::now().as_second() + retry_after(&refused);
    assert!((midnight + 5) % 86_400 < 65, "{midnight}");
    // The limit is on the user's threads, whoever starts the run.
    let by_backend = b.send("acme", "POST", "/", input("one", "r", "Hi")).await;
    assert_eq!(by_backend.refusal(), (429, "out_of_tokens"));

    a.send("acme", "PATCH", "/v1/users/ada", json!({"limits": {"maxTokensPerDay": 151}}))
        .await
        .ok();
    spend(b, upstream, &user("ada"), "three", tokens("m", 1, 0)).await;
    let own = b.send(&user("ada"), "GET", "/v1/users/ada", Value::Null).await.ok();
    assert_eq!(
        (&own["tokensToday"], &own["effectiveLimits"]["maxTokensPerDay"]),
        (&json!(151), &json!(151))
    );
    assert_eq!(start(b, "ada", "four").await.refusal(), (429, "out_of_tokens"));
}

async fn limits_storage([a, b]: [&HubProcess; 2], upstream: &mut Upstream) {
    let run = live_run(a, "ada", "large", "r").await;
    let call = upstream.next().await.begin(&noise(1, 6000));
    let is_full = async || start(b, "ada", "next").await.refusal() == (429, "storage_full");
    eventually("the run ends", async || {
        call.try_send(say("m", "more"));
        a.send("acme", "GET", "/v1/threads/large/runs/r", Value::Null).await.ok()["status"]
            == "failed"
    })
    .await;
    assert_eq!(run.all().await.ending(), "storage_full");
    assert!(is_full().await);
    let export = a.send("acme", "GET", "/v1/threads/large/export", Value::Null).await.text;
    let import = b.bare("POST", "/v1/threads?threadId=copy").bearer_auth("acme").body(export);
    assert_eq!(Reply::of(import).await.refusal(), (429, "storage_full"));
    spend(b, upstream, &user("bob"), "bobs", Value::Null).await;
    b.send(&user("ada"), "DELETE", "/v1/threads/large", Value::Null).await.ok();
    spend(a, upstream, &user("ada"), "next", Value::Null).await;
}

async fn blocks([a, b]: [&HubProcess; 2], upstream: &mut Upstream) {
    spend(a, upstream, &user("ada"), "idle", Value::Null).await;
    let ticket = a.send(&user("ada"), "POST", "/v1/threads/idle/ticket", Value::Null).await.ok();
    let follow =
        a.request(&user("ada"), "GET", "/v1/threads/idle/events?follow=true", &Value::Null);
    let follower = follow.send().await.unwrap();
    let running =
        a.request(&user("ada"), "POST", "/", &input("live", "r", "Hi")).send().await.unwrap();
    let call = upstream.next().await.begin("One");
    let of_bob = live_run(a, "bob", "bobs", "r").await;
    let call_of_bob = upstream.next().await.begin("Still ");

    b.send("acme", "PATCH", "/v1/users/ada", json!({"blocked": true})).await.ok();
    assert!(follower.bytes().await.is_err() && running.bytes().await.is_err());
    call.dropped().await;
    let by_ticket =
        format!("/v1/threads/idle/events?ticket={}", ticket["ticket"].as_str().unwrap());
    for request in [
        a.request(&user("ada"), "GET", "/v1/threads", &Value::Null),
        a.request("acme", "GET", "/v1/threads", &Value::Null).header("x-runbus-user", "ada"),
        a.request("acme", "POST", "/", &input("idle", "r", "Hi")),
        a.bare("GET", &by_ticket),
    ] {
        assert_eq!(Reply::of(request).await.refusal(), (403, "user_blocked"));
    }
    call_of_bob.finish("here");
    assert_eq!(of_bob.all().await.text(), "Still here");
    eventually("the run is cancelled", async || {
        a.send("acme", "GET", "/v1/threads/live/runs/r", Value::Null).await.ok()["status"]
            == "cancelled"
    })
    .await;
    b.send("acme", "PUT", "/v1/users/ada", json!({})).await.ok();
    spend(a, upstream, &user("ada"), "idle", Value::Null).await;
}

/// Each check as a test on one node, and as one whose requests go to two.
macro_rules! on_one_node_and_on_two {
    ($($check:ident: $each_user:literal;)*) => {
        mod one_node {
            use super::*;
            $(#[tokio::test]
            async fn $check() {
                let mut upstream = Upstream::start().await;
                let hub = HubProcess::start(&acme(&upstream, $each_user));
                super::$check([&hub, &hub], &mut upstream).await;
            })*
        }
        mod two_nodes {
            use super::*;
            $(#[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $check() {
                let mut upstream = Upstream::start().await;
                let (a, b, _) = nodes(&acme(&upstream, $each_user));
                super::$check([&a, &b], &mut upstream).await;
            })*
        }
    };
}

on_one_node_and_on_two! {
    limits_concurrent_runs: "max_concurrent_runs = 1";
    limits_starts: "max_run_starts_per_minute = 2";
    limits_tokens: "max_tokens_per_day = 150";
    limits_storage: "max_stored_bytes = 5000";
    blocks: "";
}

#[tokio::test]
async fn a_queued_run_does_not_begin_once_the_budget_is_spent() {
    let mut upstream = Upstream::start().await;
    let config = acme(&upstream, "max_tokens_per_day = 10") + "on_busy_thread = \"enqueue\"";
    let hub = HubProcess::start(&config);
    let _first = live_run(&hub, "ada", "t", "first").await;
    let call = upstream.next().await;
    let queued = live_run(&hub, "ada", "t", "queued").await;
    call.send([call.started(), with(call.finished(), json!({"usage": tokens("m", 7, 3)}))]);
    drop(call);
    assert_eq!(queued.all().await.ending(), "out_of_tokens");
}

#[tokio::test]
async fn a_tenants_budget_and_a_users_settings_outlast_a_crash() {
    let mut upstream = Upstream::start().await;
    let mut hub = HubProcess::start(&upstream.table("default", ""));
    let settings = json!({"maxTokensPerDay": 100, "eachUser": {"maxConcurrentRuns": 2}, "jwt": {"secret": crate::support::JWT_SECRET}});
    hub.send(TOKEN, "PUT", "/v1/tenants/acme", settings).await.ok();
    let admin = hub.token(json!({"tenant": "acme", "scopes": ["admin"]})).await;
    hub.send(&admin, "PUT", "/v1/users/new%2Fcomer", json!({"blocked": true})).await.ok();
    spend(&hub, &mut upstream, &user("ada"), "t", tokens("m", 60, 40)).await;
    hub.crash_and_restart();

    let refused = start(&hub, "bob", "bobs").await;
    assert!(refused.text.contains("100 tokens a day for this tenant"), "{}", refused.text);
    assert_eq!(start(&hub, "new/comer", "new").await.refusal(), (403, "user_blocked"));
    let first = hub.send(&admin, "GET", "/v1/users?limit=1", Value::Null).await.ok();
    assert_eq!(first["users"][0]["effectiveLimits"]["maxConcurrentRuns"], 2);
    assert_eq!((&first["users"][0]["threads"], &first["nextCursor"]), (&json!(1), &json!("ada")));
    let second = hub.send(&admin, "GET", "/v1/users?limit=1&cursor=ada", Value::Null).await.ok();
    assert_eq!(
        (column(&second["users"], "user"), &second["nextCursor"]),
        (json!(["new/comer"]), &Value::Null)
    );
    let own = hub.send(&user("ada"), "GET", "/v1/users", Value::Null).await.ok();
    assert_eq!(column(&own["users"], "user"), json!(["ada"]));
}

#[tokio::test]
async fn a_wrong_request_about_a_user_names_its_cause_and_changes_nothing() {
    let hub = HubProcess::start(&acme(&Upstream::start().await, ""));
    let ada = user("ada");
    let long = format!("/v1/users/{}", "x".repeat(300));
    for (credential, method, path, body, status, cause) in [
        ("acme", "PATCH", "/v1/users/ada", json!({"block": true}), 400, "block"),
        ("acme", "PATCH", "/v1/users/ada", json!({"blocked": "yes"}), 400, "blocked: invalid type"),
        (
            "acme",
            "PATCH",
            "/v1/users/ada",
            json!({"limits": {"maxTokens": null}}),
            400,
            "maxTokens",
        ),
        (
            "acme",
            "PUT",
            "/v1/users/ada",
            json!({"limits": {"maxTokensPerDay": -1}}),
            400,
            "limits.maxTokensPerDay",
        ),
        (
            "acme",
            "PUT",
            "/v1/users/ada",
            json!({"limits": {"maxRunStartsPerMinute": 0}}),
            400,
            "nonzero",
        ),
        ("acme", "PUT", "/v1/users/a%0Ab", json!({}), 400, "control character"),
        ("acme", "DELETE", &long, Value::Null, 400, "256 bytes"),
        ("acme", "DELETE", "/v1/users/ada?really=true", Value::Null, 400, "really"),
        ("acme", "GET", "/v1/users?limit=many", Value::Null, 400, "query"),
        (&ada, "GET", "/v1/users/bob", Value::Null, 404, "no such user"),
        (&ada, "PATCH", "/v1/users/ada", json!({"limits": {}}), 403, "admin"),
        (&ada, "DELETE", "/v1/users/ada", Value::Null, 403, "admin"),
    ] {
        let reply = hub.send(credential, method, path, body).await;
        assert!(reply.status == status && reply.text.contains(cause), "{path}: {}", reply.text);
    }
    assert_eq!(hub.send("acme", "GET", "/v1/users", Value::Null).await.ok()["users"], json!([]));
}
