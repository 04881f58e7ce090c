//! A hub goes on by itself once what was in its store's way has gone.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use futures::StreamExt;
use runbus::{Hub, Limits, Message, RunAgentInput, RunRequest, RunStatus, Sqlite, ThreadAgent};
use rustix::process::{Resource, Rlimit, prlimit};
use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{HubProcess, Reply, TOKEN, eventually, gated, relay};

const EVENTS: &str = "/v1/threads/t/runs/r/events";

fn database(hub: &HubProcess) -> rusqlite::Connection {
    rusqlite::Connection::open(hub.directory.path().join("runbus-data/runbus.db")).unwrap()
}

fn set_limit(hub: &HubProcess, resource: Resource, current: Option<u64>) {
    let maximum = rustix::process::getrlimit(resource).maximum;
    prlimit(Some(hub.pid()), resource, Rlimit { current: current.or(maximum), maximum }).unwrap();
}

/// Restarts the hub so that a limit on the size of its files fails a write, as a full disk does.
fn survive_file_limit(hub: &mut HubProcess) {
    hub.kill();
    hub.boot_under(&["sh", "-c", r#"trap '' XFSZ; exec "$@""#, "sh"]);
}

async fn until_commits_wait(hub: &HubProcess) {
    eventually("a commit waits", async || hub.log().contains("commits are waiting")).await;
}

#[tokio::test]
async fn a_disk_that_is_full_for_a_moment_fails_no_run() {
    let (mut hub, mut upstream) = relay("").await;
    survive_file_limit(&mut hub);
    let mut viewer = hub.run("/", &input("chat", "r", "Hi")).await;
    let call = upstream.next().await.begin("one ");
    viewer.until_text("one ").await;

    set_limit(&hub, Resource::Fsize, Some(4096));
    let rest = noise(1, 50_000);
    call.finish(&rest);
    until_commits_wait(&hub).await;
    set_limit(&hub, Resource::Fsize, None);
    let seen = viewer.all().await;
    assert_eq!(seen.text(), format!("one {rest}"));
    assert_eq!(seen.last()["type"], "RUN_FINISHED");
    assert_eq!(hub.metric("runbus_store_reopenings_total").await, 0.0);
}

#[tokio::test]
async fn another_programs_lock_only_delays_a_commit() {
    let hub = HubProcess::start("");
    let other = database(&hub);
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let unlocking = async {
        until_commits_wait(&hub).await;
        other.execute_batch("ROLLBACK").unwrap();
    };
    let (reply, ()) = tokio::join!(hub.post(EVENTS, json!(whole_run("t", "r", "Hi"))), unlocking);
    reply.ok();
}

#[tokio::test]
async fn after_a_disk_has_been_full_for_long_the_hub_recovers_as_after_a_restart() {
    let (mut hub, mut upstream) = relay("").await;
    survive_file_limit(&mut hub);
    hub.post(EVENTS, json!([started("t", "r"), open("m"), say("m", "one ")])).await.ok();
    let mut viewer = hub.run("/", &input("chat", "r", "Hi")).await;
    let call = upstream.next().await.begin("cut off");
    viewer.until_text("cut off").await;

    set_limit(&hub, Resource::Fsize, Some(4096));
    let refused = hub.post(EVENTS, say("m", &noise(1, 50_000))).await;
    assert_eq!(
        (refused.refusal(), &refused.json["nextOffset"]),
        ((503, "store_failed"), &json!(3))
    );
    for (path, body) in [
        (EVENTS, say("m", "small")),
        ("/", input("u", "r", "hi")),
        ("/v1/threads/t/runs/r/cancel", Value::Null),
    ] {
        assert_eq!(hub.post(path, body).await.refusal(), (503, "store_failed"), "{path}");
    }
    let health = hub.get("/health").await;
    assert_eq!((health.status, &health.json["store"]), (503, &json!("failed")));
    assert!(viewer.all().await.is_cut);
    call.dropped().await;
    assert_eq!(hub.get("/v1/threads/chat").await.ok()["messages"][0]["content"], "Hi");

    set_limit(&hub, Resource::Fsize, None);
    eventually("the hub is ready", async || hub.get("/ready").await.status == 200).await;
    let rest = json!([say("m", "two"), close("m"), finished("t", "r")]);
    hub.post(&format!("{EVENTS}?offset=3"), rest).await.ok();
    assert_eq!(hub.watch(EVENTS).await.all().await.text(), "one two");
    let cut_off = hub.watch("/v1/threads/chat/runs/r/events").await.all().await;
    assert_eq!((&*cut_off.text(), &cut_off.last()["code"]), ("cut off", &json!("hub_restarted")));
}

#[tokio::test]
async fn a_commit_that_was_made_although_it_failed_is_neither_lost_nor_made_twice() {
    let directory = tempfile::tempdir().unwrap();
    let (store, gate) = gated(Sqlite::open(&directory).unwrap());
    let silent = ThreadAgent::new(|_, _| std::future::pending());
    let hub = Hub::builder(store).agent("silent", silent).start().unwrap();
    let question = RunAgentInput::new("chat", "r", [Message::user("u", "Hi")]);
    let attached = hub.start_run("silent", question).await.unwrap();
    let publish = async |offset, hook: Value| {
        hub.publisher("t", "r", Some(offset)).send(vec![hook.to_string().into()]).await
    };
    publish(0, json!({"hook": "text", "delta": "one "})).await.unwrap();

    gate.set_failing(true);
    let two = json!({"hook": "text", "delta": "two"});
    assert!(publish(1, two.clone()).await.is_err());
    assert!(hub.health().has_store_failed);
    assert!(attached.subscription.collect::<Vec<_>>().await.last().unwrap().is_err());

    gate.set_failing(false);
    eventually("the retry is taken", async || publish(1, two.clone()).await.is_ok()).await;
    assert_eq!(hub.thread("t").await.unwrap().transcript.messages[0].text(), "one two");
    // Nobody asks for this thread, so the hub must come to it by itself.
    eventually("the attached run has ended", async || {
        hub.thread_record("chat").await.unwrap().status == RunStatus::Failed
    })
    .await;
}

#[tokio::test]
async fn a_start_that_failed_before_its_large_input_was_stored_is_made_anew_by_its_retry() {
    let directory = tempfile::tempdir().unwrap();
    let (store, gate) = gated(Sqlite::open(&directory).unwrap());
    let agent = ThreadAgent::untyped(|_, out| async move { Ok(out.text("Read").await?) });
    let hub = Hub::builder(store).agent("reader", agent).start().unwrap();
    let document = noise(1, 3 << 20);
    let mut request = RunRequest::from_json(input("t", "r", &document).to_string());
    gate.set_failing(true);
    assert!(hub.start_run("reader", request.clone()).await.is_err());
    gate.set_failing(false);
    eventually("the run has ended", async || {
        hub.run("t", "r").await.is_ok_and(|run| run.ended_at.is_some())
    })
    .await;
    assert!(hub.run("t", "r").await.unwrap().skipped);

    request.resume_after = Some(0);
    hub.start_run("reader", request).await.unwrap().subscription.count().await;
    let messages = hub.thread("t").await.unwrap().transcript.messages;
    assert!(messages.iter().map(Message::text).eq([&*document, "Read"]));
}

#[tokio::test]
async fn a_row_that_the_store_refuses_fails_its_own_run_alone() {
    let (mut hub, mut upstream) = relay("").await;
    let refuse = "CREATE TRIGGER refuse BEFORE INSERT ON nodes WHEN instr(new.message, 'poison')
                  BEGIN SELECT raise(ABORT, 'a bad row'); END";
    database(&hub).execute_batch(refuse).unwrap();
    let mut healthy = hub.run("/", &input("healthy", "r", "Hi")).await;
    let healthy_call = upstream.next().await.begin("one ");
    healthy.until_text("one ").await;

    assert_eq!(hub.post("/", input("bad", "r0", "poison")).await.refusal(), (503, "store_failed"));
    let mut poisoned = hub.run("/", &input("bad", "r1", "Hi")).await;
    let call = upstream.next().await.begin("poison");
    poisoned.until_text("poison").await;
    hub.post("/v1/threads/bad/runs/r1/cancel", Value::Null).await.ok();
    call.dropped().await;
    assert_eq!(poisoned.all().await.last()["code"], "internal_error");

    healthy_call.finish("two");
    assert_eq!(healthy.all().await.last()["type"], "RUN_FINISHED");
    let again = hub.run("/", &input("bad", "r2", "Again")).await;
    upstream.next().await.answer("Fine");
    assert_eq!(again.all().await.last()["type"], "RUN_FINISHED");

    // Nor does such a run keep the hub from starting.
    let mut left_open = hub.run("/", &input("open", "r", "Hi")).await;
    let _call = upstream.next().await.begin("poison");
    left_open.until_text("poison").await;
    hub.crash_and_restart();
    assert_eq!(hub.get("/v1/threads/open/runs/r").await.ok()["error"]["code"], "internal_error");
}

#[tokio::test]
async fn a_producer_that_waits_for_a_commit_is_not_silent() {
    let (store, gate) = gated(Sqlite::temporary().unwrap());
    let mut limits = Limits::default();
    limits.producer_timeout = Duration::from_secs(1);
    let hub = Hub::builder(store).limits(limits).start().unwrap();
    let mut publisher = hub.publisher("t", "r", None);
    let text = || vec![r#"{"hook":"text","delta":"x"}"#.into()];
    publisher.send(text()).await.unwrap();

    let held = gate.hold();
    let releasing = async move {
        tokio::time::sleep(Duration::from_secs(2)).await;
        drop(held);
    };
    let publishing = async {
        publisher.send(text()).await?;
        publisher.send(vec![r#"{"hook":"done"}"#.into()]).await
    };
    tokio::join!(publishing, releasing).0.unwrap();
    assert_eq!(hub.run("t", "r").await.unwrap().status, RunStatus::Finished);
}

#[tokio::test]
async fn the_store_needs_no_new_file_for_a_long_conversation_or_its_deletion() {
    let hub = HubProcess::start("");
    let client = runbus::client::http_client().build().unwrap();
    let send = async |method, path: &str, body: Value| {
        let request = client.request(method, format!("{}{path}", hub.url)).bearer_auth(TOKEN);
        Reply::of(request.body(body.to_string())).await
    };
    send(reqwest::Method::POST, "/", input("t", "first", "Hi")).await.ok();
    set_limit(&hub, Resource::Nofile, Some(3));
    for run in ["r1", "r2", "r3"] {
        let reply = send(reqwest::Method::POST, "/", input("t", run, &noise(1, 300_000))).await;
        assert!(reply.text.contains("RUN_FINISHED"));
    }
    send(reqwest::Method::DELETE, "/v1/threads/t", Value::Null).await.ok();
    assert!(!hub.log().contains("commits are waiting"));
}

#[tokio::test]
async fn idle_connections_use_up_no_descriptor_that_the_hub_needs_and_keep_nobody_out() {
    let (mut hub, mut upstream) = relay("").await;
    hub.kill();
    hub.boot_under(&["sh", "-c", r#"ulimit -n 512; exec "$@""#, "sh"]);
    let idle = |_| {
        let mut connection = TcpStream::connect(hub.url.trim_start_matches("http://")).unwrap();
        connection.write_all(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        connection
    };
    let _idle: Vec<_> = (0..550).map(idle).collect();
    let viewer = hub.run("/", &input("t", "r", "Hi")).await;
    upstream.next().await.answer("Hello");
    assert_eq!(viewer.all().await.text(), "Hello");
}
