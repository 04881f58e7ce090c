//! Following a thread from run to run.

use std::time::Duration;

use futures::StreamExt;
use runbus::store::Sqlite;
use runbus::{Follow, Hub, HubError, RunRequest, ThreadAgent};
use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{
    HubProcess, Reply, Seen, TOKEN, Tab, Viewer, eventually, gated, in_seconds, jwt, relay, texts,
    users_of,
};

pub const FOLLOW: &str = "/v1/threads/t/events?follow=true&wait=true";

/// Reads until the follower has had `count` ends of runs, and gives what it then holds.
pub async fn after_runs(follower: &mut Viewer, count: usize) -> Value {
    let is_end = |event: &&Value| event["type"] == "RUN_FINISHED";
    let has_all = |seen: &Seen| seen.events().iter().filter(is_end).count() >= count;
    texts(&follower.until(has_all).await.transcript())
}

fn resuming(hub: &HubProcess, id: u64) -> reqwest::RequestBuilder {
    hub.request(TOKEN, "GET", FOLLOW, &Value::Null).header("last-event-id", id)
}

fn last_id(viewer: &Viewer) -> u64 {
    viewer.seen.frames.last().unwrap().0.expect("a stream rests only on a frame with an id")
}

#[tokio::test]
async fn a_follower_holds_the_path_through_turns_edits_and_switches_until_it_is_deleted() {
    let hub = HubProcess::start("");
    let mut tab = Tab::default();
    tab.say(&hub, "one").await;
    let mut follower = hub.watch(FOLLOW).await;
    tab.say(&hub, "two").await;
    let two = json!(["one", "You said: one", "two", "You said: two"]);
    assert_eq!(after_runs(&mut follower, 2).await, two);

    tab.cut_to(2).say(&hub, "other").await;
    hub.post("/v1/threads/t/runs/p/events", whole_run("t", "p", "news").into()).await.ok();
    let other = json!(["one", "You said: one", "other", "You said: other", "news"]);
    assert_eq!(after_runs(&mut follower, 4).await, other);

    hub.send(TOKEN, "PATCH", "/v1/threads/t", json!({"head": 3})).await.ok();
    assert_eq!(after_runs(&mut follower, 5).await, two);
    hub.send(TOKEN, "DELETE", "/v1/threads/t", Value::Null).await.ok();
    assert!(!follower.all().await.is_cut);
}

#[tokio::test]
async fn a_follower_may_wait_for_a_thread_that_does_not_exist_yet() {
    let hub = HubProcess::start("");
    let refusal = hub.get("/v1/threads/t/events?follow=true").await;
    assert_eq!(refusal.refusal(), (404, "unknown_thread"));
    let mut follower = hub.watch(FOLLOW).await;
    hub.post("/v1/threads/t/runs/p/events", whole_run("t", "p", "news").into()).await.ok();
    // If it joins before the run's first event, its snapshot comes in a run of its own.
    let is_end = |event: &Value| event["type"] == "RUN_FINISHED" && event["runId"] == "p";
    let seen = follower.until(|seen| seen.events().iter().any(is_end)).await;
    assert_eq!(texts(&seen.transcript()), json!(["news"]));
}

#[tokio::test]
async fn a_run_that_begins_while_its_thread_is_joined_is_shown_live_and_not_as_finished() {
    let (store, gate) = gated(Sqlite::temporary().unwrap());
    let hub = Hub::builder(store).start().unwrap();
    let publish = async |hub: &Hub, run, hook: Value| {
        hub.publisher("t", run, None).send(vec![hook.to_string().into()]).await.unwrap();
    };
    publish(&hub, "first", json!({"hook": "done"})).await;
    let same_hub = hub.clone();
    let runtime = tokio::runtime::Handle::current();
    gate.before_reading_runs(move || {
        runtime.block_on(publish(&same_hub, "second", json!({"hook": "text", "delta": "news"})));
    });

    let joined = hub.join_thread("t", true).await.unwrap();
    assert!(joined.live_run().is_some());
}

#[tokio::test]
async fn a_follower_that_resumes_as_its_thread_is_deleted_is_told_that_the_thread_is_gone() {
    let (store, gate) = gated(Sqlite::temporary().unwrap());
    let hub = Hub::builder(store).start().unwrap();
    hub.publisher("t", "r", None).send(vec![r#"{"hook":"done"}"#.into()]).await.unwrap();
    let snapshot = hub.follow_thread("t", Follow::default()).await.unwrap().take_snapshot();
    let after = snapshot.last().unwrap().iter().last().unwrap().seq;
    let same_hub = hub.clone();
    gate.before_reading_runs(move || runbus::block_on(same_hub.delete_thread("t")).unwrap());

    let resumed = hub.follow_thread("t", Follow { after, ..Follow::default() }).await;
    assert!(matches!(resumed, Err(HubError::UnknownThread)), "{resumed:?}");
}

#[tokio::test]
async fn a_follower_that_waits_for_a_run_is_not_shown_it_if_it_never_begins() {
    let (store, gate) = gated(Sqlite::temporary().unwrap());
    let agent = ThreadAgent::untyped(|_, out| async move { Ok(out.text("Read").await?) });
    let hub = Hub::builder(store).agent("reader", agent).start().unwrap();
    hub.publisher("t", "first", None).send(vec![r#"{"hook":"done"}"#.into()]).await.unwrap();
    let mut follower = hub.follow_thread("t", Follow::default()).await.unwrap();
    follower.take_snapshot();

    // So large an input is stored after its run, which is all that this start leaves.
    let request = RunRequest::from_json(input("t", "r", &noise(1, 3 << 20)).to_string());
    gate.set_failing(true);
    assert!(hub.start_run("reader", request).await.is_err());
    // The store works again, but the commit that ends the run waits until the follower has found it.
    let held = gate.hold();
    held.until_a_commit_waits();
    let recovering = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        drop(held);
        eventually("the run has ended", async || hub.run("t", "r").await.unwrap().skipped).await;
        hub.publisher("t", "next", None).send(vec![r#"{"hook":"done"}"#.into()]).await.unwrap();
    };
    let (frames, ()) = tokio::join!(follower.next(), recovering);
    let frames = frames.unwrap().unwrap();
    let started: Value = serde_json::from_str(frames.iter().next().unwrap().json).unwrap();
    assert_eq!(started["runId"], "next");
}

#[tokio::test]
async fn a_follower_resumes_in_mid_answer_across_runs_and_a_restart() {
    let (mut hub, mut upstream) = relay("").await;
    let mut client = hub.run("/", &input("t", "r1", "one")).await;
    let call = upstream.next().await.begin("a");
    client.until_text("a").await;
    let mut follower = hub.watch(FOLLOW).await;
    call.send([say("m", "b")]);
    follower.until_text("b").await;
    call.finish("c");
    client.all().await;
    let client = hub.run("/", &input("t", "r2", "two")).await;
    upstream.next().await.answer("d");
    client.all().await;
    hub.crash_and_restart();

    let mut resumed = Viewer::of(resuming(&hub, last_id(&follower))).await;
    resumed.seen = follower.seen;
    assert_eq!(after_runs(&mut resumed, 2).await, json!(["one", "abc", "two", "d"]));

    hub.send(TOKEN, "DELETE", "/v1/threads/t", Value::Null).await.ok();
    hub.post("/v1/threads/t/runs/p/events", whole_run("t", "p", "news").into()).await.ok();
    let refusal = Reply::start_of(resuming(&hub, last_id(&resumed))).await;
    assert_eq!(refusal.status, 409);
}

#[tokio::test]
async fn a_followers_stream_ends_when_its_credential_expires() {
    let hub = HubProcess::start(&users_of("acme"));
    let brief = jwt(json!({"exp": in_seconds(3)}));
    let follower = Viewer::of(hub.request(&brief, "GET", FOLLOW, &Value::Null)).await;
    assert!(!follower.all().await.is_cut);
    assert_eq!(hub.send(&brief, "GET", FOLLOW, Value::Null).await.refusal(), (401, "expired"));
}
