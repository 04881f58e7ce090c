//! Agents that workers serve.

use futures::StreamExt;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;

use crate::support::events::*;
use crate::support::{HubProcess, TOKEN, Viewer, Worker, eventually};

const CONFIG: &str = "[agents.default]\nkind = \"worker\"\n";

async fn run_on(hub: &HubProcess, thread: &str) -> Viewer {
    hub.run("/", &input(thread, "r", "Hi")).await
}

#[tokio::test]
async fn one_connection_serves_many_runs_with_steering_and_cancel() {
    let hub = HubProcess::start(CONFIG);
    let mut worker = Worker::join(&hub, TOKEN, json!({})).await;
    let first = run_on(&hub, "a").await;
    let start = worker.expect("start").await;
    assert_eq!(
        (&start["input"]["threadId"], &start["input"]["runbus"]["tenant"]),
        (&json!("a"), &json!("default"))
    );
    let mut second = run_on(&hub, "b").await;
    let a = &start["run"];
    let b = &worker.start().await;

    worker.text(b, 0, &["other"], false).await;
    assert_eq!(worker.expect("ack").await["offset"], 1);
    assert_eq!(hub.get(&second.location()).await.ok()["nextOffset"], 1);
    hub.post(&format!("{}/steer", first.location()), json!({"content": "Louder"})).await.ok();
    assert_eq!(worker.expect("steer").await["message"]["content"], "Louder");
    worker.text(a, 0, &["HI"], true).await;
    assert_eq!(worker.expect("stop").await["run"], *a);
    let seen = first.all().await;
    assert_eq!((&*seen.text(), &*seen.ending()), ("HILouder", "success"));

    second.until_text("other").await;
    hub.post(&format!("{}/cancel", second.location()), json!({})).await.ok();
    assert_eq!(worker.expect("stop").await["run"], *b);
    assert_eq!(second.all().await.ending(), "cancelled");
}

#[tokio::test]
async fn a_dropped_connection_loses_and_doubles_nothing() {
    let hub = HubProcess::start(&format!("{CONFIG}reconnect_grace = \"5m\""));
    let mut worker = Worker::join(&hub, TOKEN, json!({})).await;
    let mut viewer = run_on(&hub, "a").await;
    let a = worker.start().await;
    let cancelled = run_on(&hub, "b").await;
    let b = worker.start().await;
    let unseen = run_on(&hub, "c").await;
    let c = worker.start().await;
    worker.text(&a, 0, &["1", "2"], false).await;
    viewer.until_text("12").await;
    let steer = async |text| {
        hub.post(&format!("{}/steer", viewer.location()), json!({"content": text})).await.ok()
    };
    steer("had").await;
    drop(worker);

    steer("missed").await;
    hub.post(&format!("{}/cancel", cancelled.location()), json!({})).await.ok();
    let holds = json!({a.as_str().unwrap(): 1, b.as_str().unwrap(): 0});
    let mut worker = Worker::join(&hub, TOKEN, json!({"runs": holds})).await;
    let mut told = Vec::new();
    while told.len() < 3 {
        let Some(Ok(Message::Text(text))) = worker.0.next().await else { continue };
        let order: Value = serde_json::from_str(&text).unwrap();
        let summary = format!("{} {} {}", order["type"], order["run"], order["message"]["content"]);
        told.extend((order["type"] != "ack").then_some(summary));
    }
    told.sort();
    assert_eq!(
        told,
        [
            format!("\"start\" {c} null"),
            format!("\"steer\" {a} \"missed\""),
            format!("\"stop\" {b} null")
        ]
    );

    worker.text(&a, 1, &["2", "3"], true).await;
    worker.text(&c, 0, &["late"], true).await;
    assert_eq!(viewer.all().await.text(), "12hadmissed3");
    assert_eq!(unseen.all().await.ending(), "success");
}

#[tokio::test]
async fn the_runs_of_a_worker_that_dies_or_leaves_fail() {
    for (grace, says_goodbye) in [("100ms", false), ("1h", true)] {
        let hub = HubProcess::start(&format!("{CONFIG}reconnect_grace = \"{grace}\""));
        let mut worker = Worker::join(&hub, TOKEN, json!({})).await;
        let mut viewer = run_on(&hub, "a").await;
        let run = worker.start().await;
        worker.text(&run, 0, &["Half"], false).await;
        viewer.until_text("Half").await;
        let kept = if says_goodbye {
            worker
                .0
                .close(Some(CloseFrame { code: 1000.into(), reason: "".into() }))
                .await
                .unwrap();
            Some(worker)
        } else {
            drop(worker);
            None
        };
        assert_eq!(viewer.all().await.ending(), "worker_lost");
        assert_eq!(hub.post("/", input("a", "next", "Hi")).await.refusal(), (503, "no_worker"));
        drop(kept);
    }
}

#[tokio::test]
async fn a_worker_that_falls_silent_is_dropped() {
    let hub = HubProcess::start(&format!("{CONFIG}reconnect_grace = \"0s\""));
    let _frozen = Worker::join(&hub, TOKEN, json!({})).await;
    assert_eq!(run_on(&hub, "a").await.all().await.ending(), "worker_lost");
}

#[tokio::test]
async fn workers_share_the_load_up_to_their_capacity() {
    let hub = HubProcess::start(CONFIG);
    let refused = hub.post("/", input("a", "r", "Hi")).await;
    assert_eq!(
        (refused.refusal(), refused.headers.contains_key("retry-after")),
        ((503, "no_worker"), true)
    );
    assert_eq!(hub.get("/v1/threads").await.ok()["threads"], json!([]));

    let mut one = Worker::join(&hub, TOKEN, json!({"worker": "one", "capacity": 2})).await;
    let mut two = Worker::join(&hub, TOKEN, json!({"worker": "two", "capacity": 2})).await;
    let _first = (run_on(&hub, "a").await, run_on(&hub, "b").await);
    let start = one.expect("start").await;
    let _ = two.start().await;
    let threads = ["c", "d", "e", "f", "g"];
    let burst =
        threads.map(|thread| hub.request(TOKEN, "POST", "/", &input(thread, "r", "Hi")).send());
    let replies = futures::future::join_all(burst).await;
    let mut statuses: Vec<u16> =
        replies.iter().map(|reply| reply.as_ref().unwrap().status().as_u16()).collect();
    statuses.sort();
    assert_eq!(statuses, [200, 200, 429, 429, 429]);
    one.start().await;

    // A run that supersedes another takes its place, once that has been stopped.
    let _again =
        hub.run("/", &input(start["input"]["threadId"].as_str().unwrap(), "again", "Hi")).await;
    assert_eq!(one.expect("stop").await["run"], start["run"]);
    assert_eq!(one.expect("start").await["input"]["runId"], "again");

    for worker in [&mut one, &mut two] {
        worker.say(json!({"type": "capacity", "capacity": 0})).await;
    }
    eventually("draining workers count as none", async || {
        hub.post("/", input("z", "r", "Hi")).await.status == 503
    })
    .await;
}

#[tokio::test]
async fn a_worker_serves_only_the_agent_and_the_tenants_that_its_token_grants() {
    let tenants = "[tenants.acme]\ntoken = \"acme\"\n[tenants.other]\ntoken = \"other\"";
    let hub = HubProcess::start(&format!("{CONFIG}[agents.echo]\nkind = \"echo\"\n{tenants}"));
    let elsewhere = hub.token(json!({"scopes": ["worker"], "agents": ["echo"]})).await;
    for (token, agent, status) in
        [("wrong", "default", 401), (&*elsewhere, "default", 403), (TOKEN, "echo", 404)]
    {
        assert_eq!(Worker::open(&hub, token, agent).await.err(), Some(status));
    }
    let widening = json!({"scopes": ["worker"], "serves": ["*"]});
    assert_eq!(hub.send("acme", "POST", "/v1/tokens", widening).await.status, 403);

    let mut own = Worker::join(&hub, "acme", json!({})).await;
    let start =
        async |tenant| Viewer::of(hub.request(tenant, "POST", "/", &input("t", "r", "Hi"))).await;
    for stranger in [TOKEN, "other"] {
        assert_eq!(hub.send(stranger, "POST", "/", input("t", "r", "Hi")).await.status, 503);
    }
    let viewer = start("acme").await;
    let run = own.start().await;

    // It gives the same id, and claims the other's run.
    let granted =
        hub.post("/v1/tokens", json!({"scopes": ["worker"], "serves": ["other"]})).await.ok();
    let claim = json!({"runs": {run.as_str().unwrap(): 0}});
    let mut shared = Worker::join(&hub, granted["token"].as_str().unwrap(), claim).await;
    shared.expect("stop").await;
    shared.text(&run, 0, &["forged"], true).await;
    let of_other = start("other").await;
    assert_eq!(shared.expect("start").await["input"]["runbus"]["tenant"], "other");
    own.text(&run, 0, &["mine"], true).await;
    assert_eq!(viewer.all().await.text(), "mine");

    hub.send(
        TOKEN,
        "DELETE",
        &format!("/v1/tokens/{}", granted["id"].as_str().unwrap()),
        Value::Null,
    )
    .await
    .ok();
    assert_eq!(shared.expect("error").await["code"], "revoked");
    assert_eq!(of_other.all().await.ending(), "worker_lost");
}

#[tokio::test]
async fn a_gap_or_an_overlong_item_ends_its_run_alone_and_nonsense_the_connection() {
    let hub = HubProcess::start(&format!("[limits]\nmax_event_bytes = 1000\n{CONFIG}"));
    let mut worker = Worker::join(&hub, TOKEN, json!({})).await;
    worker.say(json!({"type": "of-a-later-version"})).await;
    for (offset, delta) in [(5, "x".into()), (0, "x".repeat(2000))] {
        let viewer = run_on(&hub, "a").await;
        let run = worker.start().await;
        worker.text(&run, offset, &[&delta], false).await;
        assert_eq!(viewer.all().await.ending(), "protocol_violation");
        worker.expect("stop").await;
    }
    worker.say("not JSON").await;
    assert_eq!(worker.expect("error").await["code"], "invalid_input");
}

#[tokio::test]
async fn a_worker_outlasts_a_reload_and_finishes_its_runs_during_a_shutdown() {
    let mut hub = HubProcess::start(CONFIG);
    let mut worker = Worker::join(&hub, TOKEN, json!({})).await;
    hub.signal(Signal::HUP);
    eventually("the hub reloads", async || hub.log().contains("reloaded")).await;
    let viewer = run_on(&hub, "a").await;
    let run = worker.start().await;
    hub.signal(Signal::TERM);
    eventually("the hub drains", async || hub.get("/ready").await.status == 503).await;
    worker.text(&run, 0, &["Just in time"], true).await;
    assert_eq!(viewer.all().await.ending(), "success");
    worker.expect("stop").await;
    assert!(hub.exit_status().await.success());
}
