//! An export is whole or says that it is not, and an import is hidden until it is whole.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use runbus::store::Filter;
use runbus::{Hub, HubError, Message, RunAgentInput, Sqlite, ThreadAgent};
use serde_json::{Value, json};

use crate::support::database::new_database;
use crate::support::events::*;
use crate::support::{HubProcess, Reply, TOKEN, Upstream, eventually, gated, texts};

fn hub_on(store: impl runbus::store::Store) -> Hub {
    let agent = ThreadAgent::new(|_, out| async move { Ok(out.text("Hello").await?) });
    Hub::builder(store).agent("agent", agent).start().unwrap()
}

async fn turn(hub: &Hub, thread: &str, messages: Vec<Message>) {
    let input = RunAgentInput::new(thread, "r", messages);
    hub.start_run("agent", input).await.unwrap().subscription.count().await;
}

fn lines_of(pages: Vec<Bytes>) -> Vec<Bytes> {
    String::from_utf8(pages.concat()).unwrap().lines().map(|line| line.to_owned().into()).collect()
}

async fn export(hub: &Hub) -> Vec<Bytes> {
    hub.export_thread("t", true).await.unwrap().try_collect().await.unwrap()
}

async fn import(hub: &HubProcess, thread: &str, export: &str) {
    let request = hub.bare("POST", &format!("/v1/threads?threadId={thread}")).bearer_auth(TOKEN);
    Reply::of(request.body(export.to_owned())).await.ok();
}

#[tokio::test]
async fn an_export_that_a_deletion_overtakes_at_any_point_ends_in_an_error() {
    let hub = hub_on(Sqlite::temporary().unwrap());
    turn(&hub, "t", vec![Message::user("u", "Hi")]).await;
    let pages = export(&hub).await;
    for read in 0..pages.len() {
        let mut stream = Box::pin(hub.export_thread("t", true).await.unwrap());
        assert_eq!(stream.by_ref().take(read).count().await, read);
        // The same thread comes back under the same name, which must not hide the deletion.
        hub.delete_thread("t").await.unwrap();
        let mut importer = hub.importer(None);
        importer.send(&lines_of(pages.clone())).await.unwrap();
        importer.finish().await.unwrap();
        let rest: Vec<_> = stream.collect().await;
        assert!(matches!(rest.last(), Some(Err(HubError::UnknownThread))), "after {read}");
    }
}

#[tokio::test]
async fn an_export_is_of_the_moment_at_which_it_began() {
    let hub = hub_on(Sqlite::temporary().unwrap());
    turn(&hub, "t", vec![Message::user("u1", "Hi")]).await;
    let before = export(&hub).await;
    let stream = hub.export_thread("t", true).await.unwrap();
    turn(&hub, "t", vec![Message::user("u2", "Again")]).await;
    assert_eq!(stream.try_collect::<Vec<_>>().await.unwrap(), before);
}

/// Exports through `other` a thread whose run is live on `hub`, in the middle of a tool call.
async fn check_export_of_live_turn(hub: &HubProcess, other: &HubProcess, upstream: &mut Upstream) {
    let mut viewer = hub.run("/", &input("t", "r1", "The question")).await;
    let call = upstream.next().await;
    let long = "word ".repeat(100);
    call.send([
        call.started(),
        json!({"type": "STATE_SNAPSHOT", "snapshot": {"step": 1}}),
        json!({"type": "TOOL_CALL_START", "toolCallId": "c", "toolCallName": "f", "parentMessageId": "m"}),
        json!({"type": "TOOL_CALL_ARGS", "toolCallId": "c", "delta": "{\"a\":"}),
        open("m"),
        say("m", &long),
    ]);
    viewer.until_text(&long).await;
    let _queued = hub.run("/", &input("t", "r2", "The queued one")).await;

    let export = other.get("/v1/threads/t/export").await.text;
    assert!(export.contains("The queued one"));
    import(other, "copy", &export).await;
    let copy = other.get("/v1/threads/copy").await.ok();
    assert_eq!(texts(&copy), json!(["The question", long]));
    assert_eq!(copy["state"], json!({"step": 1}));
    assert_eq!(other.get("/v1/threads/copy/runs/r1").await.ok()["status"], "cancelled");
    assert_eq!(hub.get("/v1/threads/t/runs/r1").await.ok()["status"], "running");

    let next = other.run("/", &input("copy", "r3", "Go on")).await;
    let heard = upstream.next().await.answer("Done");
    assert_eq!(column(&heard["messages"], "role"), json!(["user", "assistant", "tool", "user"]));
    assert_eq!(next.all().await.ending(), "success");
}

const ENQUEUE: &str = "on_busy_thread = \"enqueue\"";

#[tokio::test]
async fn an_export_has_the_live_turn_and_its_copy_can_go_on() {
    let mut upstream = Upstream::start().await;
    let hub = HubProcess::start(&upstream.table("default", ENQUEUE));
    check_export_of_live_turn(&hub, &hub, &mut upstream).await;
}

/// Leaves an import through `hub` half done, and looks for it through `other`.
async fn check_half_import(hub: &HubProcess, other: &HubProcess) {
    hub.post("/?project=plans", input("t", "r", "needle")).await.ok();
    let export = hub.get("/v1/threads/t/export").await.text;
    let (half, end) = export.split_at(export.rfind("{\"end\"").unwrap());
    let (mut body, parts) = futures::channel::mpsc::channel::<std::io::Result<String>>(2);
    body.try_send(Ok(half.into())).unwrap();
    let request = hub.bare("POST", "/v1/threads?threadId=copy").bearer_auth(TOKEN);
    let importing = tokio::spawn(Reply::of(request.body(reqwest::Body::wrap_stream(parts))));
    eventually("it is stored", async || other.get("/v1/totals").await.ok()["threads"] == 2).await;

    for route in ["", "/events", "/export", "/messages", "/runs/r", "/runs/r/events", "/runs/r/log"]
    {
        assert_eq!(other.get(&format!("/v1/threads/copy{route}")).await.status, 404, "{route}");
    }
    let renamed = other.send(TOKEN, "PATCH", "/v1/threads/copy", json!({"name": "Mine"})).await;
    assert_eq!(renamed.status, 404);
    assert_eq!(other.post("/v1/threads/copy/runs/r/cancel", Value::Null).await.status, 404);
    let listed = async |route, key| column(&other.get(route).await.ok()[key], "threadId");
    assert_eq!(listed("/v1/threads?limit=1", "threads").await, json!(["t"]));
    assert_eq!(listed("/v1/threads?search=needle", "threads").await, json!(["t"]));
    assert_eq!(listed("/v1/runs?limit=1", "runs").await, json!(["t"]));
    assert_eq!(other.get("/v1/projects").await.ok()["projects"][0]["threads"], 1);

    body.try_send(Ok(end.into())).unwrap();
    drop(body);
    importing.await.unwrap().ok();
    assert_eq!(listed("/v1/threads?search=needle", "threads").await, json!(["copy", "t"]));
}

#[tokio::test]
async fn a_thread_is_seen_nowhere_until_its_import_is_finished() {
    let hub = HubProcess::start("");
    check_half_import(&hub, &hub).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn in_a_cluster_the_same_holds_on_a_node_that_does_not_have_the_thread() {
    let mut upstream = Upstream::start().await;
    let nodes = |agents: &str| {
        let config = format!("store = \"{}\"\n{agents}", new_database());
        (HubProcess::start(&config), HubProcess::start(&config))
    };
    let (a, b) = nodes(&upstream.table("default", ENQUEUE));
    check_export_of_live_turn(&a, &b, &mut upstream).await;
    let (a, b) = nodes("");
    check_half_import(&a, &b).await;
}

#[tokio::test]
async fn an_import_is_stored_in_small_writes() {
    let source = hub_on(Sqlite::temporary().unwrap());
    // The store would pack anything that repeats.
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise =
        || std::iter::repeat_with(|| random.alphanumeric()).take(3000).collect::<String>();
    turn(&source, "t", (0..200).map(|n| Message::user(n.to_string(), noise())).collect()).await;
    let mut publisher = source.publisher("t", "published", None);
    let hooks = (0..200).map(|_| json!({"hook": "text", "delta": noise()}));
    let hooks = hooks.chain([json!({"hook": "done"})]).map(|hook| hook.to_string().into());
    publisher.send(hooks.collect()).await.unwrap();
    publisher.finish().await.unwrap();

    let (store, gate) = gated(Sqlite::temporary().unwrap());
    let hub = hub_on(store);
    let mut importer = hub.importer(None);
    importer.send(&lines_of(export(&source).await)).await.unwrap();
    importer.finish().await.unwrap();
    let messages = async |hub: &Hub| hub.thread("t").await.unwrap().transcript.messages;
    assert_eq!(messages(&hub).await, messages(&source).await);
    assert_eq!(hub.runs(Filter::default()).await.unwrap().entries.len(), 2);
    let sizes = gate.write_sizes();
    assert!(sizes.iter().all(|&size| size < 100_000), "{sizes:?}");
}
