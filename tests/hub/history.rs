//! What a thread holds across its runs, and what happens when runs meet on one.

use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{HubProcess, Reply, TOKEN, Upstream, relay};

fn message(id: &str, role: &str, content: &str) -> Value {
    json!({"id": id, "role": role, "content": content})
}

fn asking(run: &str, messages: &[Value]) -> Value {
    with(input("t", run, ""), json!({"messages": messages}))
}

/// Runs `request`, whose agent sends `events` between its start and finish. Gives the agent's
/// input.
async fn turn(
    hub: &HubProcess,
    upstream: &mut Upstream,
    request: Value,
    events: &[Value],
) -> Value {
    let viewer = hub.run("/", &request).await;
    let call = upstream.next().await;
    call.send([call.started()]).send(events.to_vec()).send([call.finished()]);
    let input = call.input.clone();
    drop(call);
    viewer.all().await;
    input
}

async fn held_ids(hub: &HubProcess) -> Value {
    column(&hub.get("/v1/threads/t").await.ok()["messages"], "id")
}

async fn interrupt(hub: &HubProcess, upstream: &mut Upstream, request: &Value) {
    let viewer = hub.run("/", request).await;
    let call = upstream.next().await;
    let outcome = json!({"outcome": {"type": "interrupt", "interrupts": [{"id": "i", "reason": "approval"}]}});
    call.send([call.started(), with(call.finished(), outcome)]);
    drop(call);
    assert_eq!(viewer.all().await.ending(), "interrupt");
}

fn approving(run: &str) -> Value {
    with(input("t", run, "yes"), json!({"resume": [{"interruptId": "i", "status": "resolved"}]}))
}

#[tokio::test]
async fn a_thread_follows_edits_and_keeps_the_activities_that_clients_never_send_back() {
    let (hub, mut upstream) = relay("").await;
    let activity = |id: &str| json!({"type": "ACTIVITY_SNAPSHOT", "messageId": id, "activityType": "plan", "content": {}});
    let u1 = message("u1", "user", "one");
    let a1 = message("a1", "assistant", "1");
    let u2 = message("u2", "user", "two");
    turn(
        &hub,
        &mut upstream,
        asking("r1", std::slice::from_ref(&u1)),
        &[activity("p1"), open("a1"), say("a1", "1"), close("a1")],
    )
    .await;
    let given = turn(
        &hub,
        &mut upstream,
        asking("r2", &[u1.clone(), a1.clone(), u2]),
        &[activity("p2"), open("a2"), close("a2")],
    )
    .await;
    assert_eq!(column(&given["messages"], "id"), json!(["u1", "a1", "u2"]));
    assert_eq!(held_ids(&hub).await, json!(["u1", "p1", "a1", "u2", "p2", "a2"]));

    turn(
        &hub,
        &mut upstream,
        asking("r3", &[u1, a1, message("edited", "user", "2")]),
        &[open("a3"), close("a3")],
    )
    .await;
    assert_eq!(held_ids(&hub).await, json!(["u1", "p1", "a1", "edited", "a3"]));
}

#[tokio::test]
async fn with_merged_history_a_client_sends_only_what_is_new() {
    let (hub, mut upstream) = relay("history = \"merge\"").await;
    let state = json!({"type": "STATE_SNAPSHOT", "snapshot": {"n": 1}});
    turn(
        &hub,
        &mut upstream,
        asking("r1", &[message("u1", "user", "one")]),
        &[state, open("a1"), say("a1", "1"), close("a1")],
    )
    .await;
    let given = turn(
        &hub,
        &mut upstream,
        asking("r2", &[message("u2", "user", "two")]),
        &[open("a2"), close("a2")],
    )
    .await;
    assert_eq!(
        (column(&given["messages"], "content"), &given["state"]),
        (json!(["one", "1", "two"]), &json!({"n": 1}))
    );

    let given = turn(
        &hub,
        &mut upstream,
        asking("r3", &[message("u2", "user", "edited")]),
        &[open("a3"), close("a3")],
    )
    .await;
    assert_eq!(column(&given["messages"], "content"), json!(["one", "1", "edited"]));
    assert_eq!(held_ids(&hub).await, json!(["u1", "a1", "u2", "a3"]));
}

#[tokio::test]
async fn joining_gives_snapshots_whatever_was_streamed_and_then_the_live_rest() {
    let (mut hub, mut upstream) = relay("").await;
    let mut starter =
        hub.run("/", &with(input("t", "r", "question"), json!({"state": {"n": 1}}))).await;
    let call = upstream.next().await.begin("");
    call.send(vec![say("m", "w "); 2000]).send([say("m", "end ")]);
    starter.until(|seen| seen.frames.len() == 2004).await;

    let joiner = hub.watch("/v1/threads/t/events").await;
    call.send([
        json!({"type": "STATE_DELTA", "delta": [{"op": "replace", "path": "/n", "value": 2}]}),
    ]);
    call.finish("live");
    let joined = joiner.all().await;
    let ids: Vec<Option<u64>> = joined.frames.iter().map(|(id, _)| *id).collect();
    assert_eq!(ids, [None, None, None, None, None, Some(2005), Some(2006), Some(2007), Some(2008)]);
    let held = joined.transcript();
    assert_eq!(
        (column(&held["messages"], "content"), &held["state"]),
        (json!(["question", format!("{}end live", "w ".repeat(2000))]), &json!({"n": 2}))
    );

    hub.crash_and_restart();
    let reloaded = hub.watch("/v1/threads/t/events").await.all().await;
    assert_eq!((reloaded.frames.len(), reloaded.transcript()), (4, held));
}

#[tokio::test]
async fn a_join_restates_the_result_and_the_calls_that_are_left_to_the_application() {
    let (hub, _upstream) = relay("").await;
    let ending = json!({"result": {"total": 3}, "outcome": {"type": "success", "pendingToolCallIds": ["c"]}});
    let ending = with(finished("t", "r"), ending);
    hub.post("/v1/threads/t/runs/r/events", json!([started("t", "r"), ending])).await.ok();
    assert_eq!(hub.watch("/v1/threads/t/events").await.all().await.last(), ending);
}

#[tokio::test]
async fn a_failed_run_is_restated_as_a_failure_also_to_copilotkit() {
    let (hub, mut upstream) = relay("").await;
    let viewer = hub.run("/", &input("t", "r", "hi")).await;
    drop(upstream.next().await.begin("half"));
    viewer.all().await;
    assert_eq!(hub.watch("/v1/threads/t/events").await.all().await.ending(), "stream_truncated");
    let connected =
        hub.run("/copilotkit/agent/default/connect", &input("t", "other", "")).await.all().await;
    assert_eq!(
        (connected.ending(), column(&connected.transcript()["messages"], "content")),
        ("stream_truncated".into(), json!(["hi", "half"]))
    );
}

#[tokio::test]
async fn a_busy_thread_supersedes_even_at_the_run_limit_or_rejects() {
    let (hub, mut upstream) = relay("max_concurrent_runs = 1").await;
    let mut first = hub.run("/", &input("t", "r1", "hi")).await;
    let call = upstream.next().await.begin("one");
    first.until_text("one").await;
    let second = hub.run("/", &input("t", "r2", "again")).await;
    assert_eq!(first.all().await.ending(), "cancelled");
    call.dropped().await;
    upstream.next().await.answer("two");
    assert_eq!(second.all().await.text(), "two");

    let (hub, mut upstream) = relay("on_busy_thread = \"reject\"").await;
    let mut first = hub.run("/", &input("t", "r1", "hi")).await;
    let call = upstream.next().await;
    assert_eq!(hub.post("/", input("t", "r2", "again")).await.refusal(), (409, "thread_busy"));
    // From its terminal event on the thread is free, though the agent's stream is still open.
    call.send(whole_run("t", "r1", "one"));
    first.until(|seen| seen.frames.len() == 5).await;
    hub.run("/", &input("t", "r2", "again")).await;
    assert_eq!(first.all().await.ending(), "success");
}

#[tokio::test]
async fn queued_runs_take_turns_and_see_the_whole_answer_before_them() {
    let (hub, mut upstream) = relay("on_busy_thread = \"enqueue\"").await;
    let u1 = message("u1", "user", "one");
    let _first = hub.run("/", &asking("r1", std::slice::from_ref(&u1))).await;
    let call = upstream.next().await.begin("half ");
    let dropped = hub.run("/", &asking("r2", &[message("gone", "user", "never mind")])).await;
    let third = hub
        .run(
            "/",
            &asking(
                "r3",
                &[u1, message("m", "assistant", "half "), message("u3", "user", "three")],
            ),
        )
        .await;
    assert_eq!(
        column(&hub.get("/v1/runs").await.ok()["runs"], "status"),
        json!(["queued", "queued", "running"])
    );
    hub.post("/v1/threads/t/runs/r2/cancel", Value::Null).await.ok();
    assert_eq!(
        (dropped.all().await.ending(), &hub.get("/v1/threads/t").await.ok()["status"]),
        ("cancelled".into(), &json!("running"))
    );
    assert!(upstream.is_idle());

    call.finish("and whole");
    assert_eq!(
        column(&upstream.next().await.answer("3")["messages"], "content"),
        json!(["one", "half and whole", "three"])
    );
    assert_eq!(third.all().await.ending(), "success");
    assert_eq!(held_ids(&hub).await, json!(["u1", "m", "u3", "answer-r3"]));
}

#[tokio::test]
async fn a_run_can_be_cancelled_once_its_last_viewer_has_left() {
    let (hub, mut upstream) =
        relay("on_disconnect = \"cancel\"\ndisconnect_grace = \"300ms\"").await;
    let starter = hub.run("/", &input("watched", "r", "hi")).await;
    let watched = upstream.next().await.begin("one ");
    let other_tab = hub.watch("/v1/threads/watched/runs/r/events").await;
    drop(starter);

    drop(hub.run("/", &input("alone", "r", "hi")).await);
    upstream.next().await.dropped().await;
    assert_eq!(
        hub.watch("/v1/threads/alone/runs/r/events").await.all().await.ending(),
        "cancelled"
    );
    watched.finish("two");
    assert_eq!(other_tab.all().await.ending(), "success");
}

#[tokio::test]
async fn an_interrupt_survives_a_restart_and_takes_one_answer() {
    let (mut hub, mut upstream) = relay("").await;
    interrupt(&hub, &mut upstream, &input("t", "r1", "do it")).await;
    hub.crash_and_restart();
    assert_eq!(
        hub.watch("/v1/threads/t/events").await.all().await.transcript()["interrupts"][0]["id"],
        "i"
    );

    let post = |n| hub.request(TOKEN, "POST", "/", &approving(&format!("tab{n}"))).send();
    let mut tabs = futures::future::try_join_all((0..8).map(post)).await.unwrap();
    tabs.sort_by_key(reqwest::Response::status);
    assert_eq!(
        tabs.iter().map(|tab| tab.status().as_u16()).collect::<Vec<_>>(),
        [200, 409, 409, 409, 409, 409, 409, 409]
    );
    assert_eq!(hub.get("/v1/threads/t").await.ok()["interrupts"], json!([]));
    upstream.next().await.answer("done");
    assert!(String::from_utf8_lossy(&tabs.remove(0).bytes().await.unwrap()).contains("done"));
    hub.crash_and_restart();
    assert_eq!(hub.post("/", approving("late")).await.refusal(), (409, "already_answered"));

    // An agent may use the id again, and then it can be answered again.
    interrupt(&hub, &mut upstream, &input("t", "r2", "once more")).await;
    interrupt(&hub, &mut upstream, &approving("r3")).await;
    turn(&hub, &mut upstream, approving("r4"), &[]).await;
}

#[tokio::test]
async fn an_answer_that_never_reached_the_agent_is_not_used_up() {
    let (mut hub, mut upstream) = relay("").await;
    interrupt(&hub, &mut upstream, &input("t", "r1", "do it")).await;
    let file = hub.directory.path().join("runbus.toml");
    let table = upstream.table("default", "");
    std::fs::write(&file, table.replace(&upstream.url, &format!("{}down", upstream.url))).unwrap();
    hub.crash_and_restart();
    assert_eq!(hub.run("/", &approving("r2")).await.all().await.ending(), "agent_unavailable");
    std::fs::write(&file, table).unwrap();
    hub.crash_and_restart();
    let export = hub.get("/v1/threads/t/export").await.text;
    Reply::of(hub.bare("POST", "/v1/threads?threadId=copy").bearer_auth(TOKEN).body(export))
        .await
        .ok();
    for thread in ["/v1/threads/t", "/v1/threads/copy"] {
        assert_eq!(hub.get(thread).await.ok()["interrupts"][0]["id"], "i");
    }
    assert_eq!(
        turn(&hub, &mut upstream, approving("r3"), &[]).await["resume"][0]["interruptId"],
        "i"
    );
}

#[tokio::test]
async fn viewers_are_spared_raw_events_and_the_log_keeps_them() {
    let (hub, mut upstream) = relay("hide_raw_events = true").await;
    let viewer = hub.run("/", &input("t", "r", "hi")).await;
    let call = upstream.next().await.begin("one ");
    call.send([
        json!({"type": "RAW", "event": "prompt"}),
        with(say("m", "two"), json!({"rawEvent": "prompt"})),
    ]);
    call.finish("");
    let seen = viewer.all().await;
    assert_eq!((seen.text(), seen.frames[3].0), ("one two".into(), Some(5)));

    let reader = hub.token(json!({"scopes": ["read"]})).await;
    for (path, for_the_admin) in [("runs/r/events", 0), ("runs/r/log", 2), ("export", 2)] {
        let path = format!("/v1/threads/t/{path}");
        assert_eq!(hub.get(&path).await.text.matches("prompt").count(), for_the_admin, "{path}");
        let for_a_reader = hub.send(&reader, "GET", &path, Value::Null).await.text;
        assert!(for_a_reader.contains("two") && !for_a_reader.contains("prompt"), "{path}");
    }
}

#[tokio::test]
async fn merged_history_stops_at_the_threads_limit() {
    let hub = HubProcess::start(
        "[limits]\nmax_thread_bytes = 20000\n[agents.default]\nkind = \"echo\"\nhistory = \"merge\"",
    );
    let text = "x".repeat(7000);
    assert_eq!(hub.run("/", &input("t", "r1", &text)).await.all().await.ending(), "success");
    assert_eq!(hub.post("/", input("t", "r2", &text)).await.refusal(), (413, "too_large"));
    assert_eq!(held_ids(&hub).await.as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_threads_queue_has_a_limit() {
    let (hub, _upstream) = relay("on_busy_thread = \"enqueue\"").await;
    for run in 0..=100 {
        hub.run("/", &input("t", &run.to_string(), "hi")).await;
    }
    assert_eq!(
        hub.post("/", input("t", "one too many", "hi")).await.refusal(),
        (429, "too_many_runs")
    );
}
