//! The lists of what agents have asked.

use serde_json::{Value, json};

use crate::console::hub_with_users;
use crate::support::events::*;
use crate::support::{HubProcess, Reply, TOKEN, Upstream, exchange, jwt, relay};

fn asks(thread: &str, run: &str, message: &str) -> Value {
    let interrupts = json!([{"id": "i", "reason": "approval", "message": message}]);
    with(finished(thread, run), json!({"outcome": {"type": "interrupt", "interrupts": interrupts}}))
}

fn answer(run: &str, approved: bool) -> Value {
    let resume = json!([{"interruptId": "i", "status": "resolved", "payload": approved}]);
    with(input("t", run, ""), json!({"messages": [], "resume": resume}))
}

/// Each approval as its question, its status and the kind of its answer.
async fn listed(hub: &HubProcess, path: &str) -> Value {
    let approvals = hub.get(path).await.ok()["approvals"].take();
    let brief = |one: &Value| {
        json!([one["interrupts"][0]["message"], one["status"], one["answers"][0]["kind"]])
    };
    approvals.as_array().unwrap().iter().map(brief).collect()
}

async fn ask(hub: &HubProcess, upstream: &mut Upstream, request: &Value, message: &str) {
    let run = request["runId"].as_str().unwrap();
    exchange(hub, upstream, TOKEN, request, vec![asks("t", run, message)]).await;
}

#[tokio::test]
async fn each_question_has_its_own_answer_though_they_share_an_id() {
    let (hub, mut upstream) = relay("").await;
    ask(&hub, &mut upstream, &input("t", "r1", "Go"), "First?").await;
    ask(&hub, &mut upstream, &answer("r2", true), "Second?").await;
    ask(&hub, &mut upstream, &answer("r3", false), "Third?").await;

    assert_eq!(listed(&hub, "/v1/approvals").await, json!([["Third?", "pending", null]]));
    let past = json!([["Second?", "answered", "declined"], ["First?", "answered", "approved"]]);
    assert_eq!(listed(&hub, "/v1/approvals?past=true").await, past);
    let of_run = json!([["Second?", "answered", "declined"], ["Third?", "pending", null]]);
    assert_eq!(listed(&hub, "/v1/threads/t/runs/r3/approvals").await, of_run);

    exchange(&hub, &mut upstream, TOKEN, &input("t", "r4", "Never mind"), vec![]).await;
    assert_eq!(listed(&hub, "/v1/approvals").await, json!([]));
    assert_eq!(
        listed(&hub, "/v1/approvals?past=true&limit=1").await,
        json!([["Third?", "dropped", null]])
    );
}

#[tokio::test]
async fn a_question_waits_through_a_failed_answer_a_branch_and_an_import() {
    let (hub, mut upstream) = relay("").await;
    let pending = async || hub.get("/v1/approvals").await.ok()["approvals"].take();
    ask(&hub, &mut upstream, &input("t", "r1", "Go"), "Sure?").await;

    let answering = hub.run("/", &answer("r2", true)).await;
    let call = upstream.next().await;
    assert_eq!(pending().await, json!([]));
    call.send([json!({"type": "RUN_ERROR", "message": "Down"})]);
    drop(call);
    answering.all().await;
    assert_eq!(pending().await[0]["failure"]["message"], "Down");

    let head = hub.get("/v1/threads/t").await.ok()["head"].take();
    let edit =
        json!({"runId": "r3", "messages": [{"id": "user-r1", "role": "user", "content": "Stay"}]});
    exchange(&hub, &mut upstream, TOKEN, &with(input("t", "r3", ""), edit), vec![]).await;
    assert_eq!(pending().await, json!([]));
    hub.send(TOKEN, "PATCH", "/v1/threads/t", json!({"head": head, "archived": true})).await.ok();

    let export = hub.get("/v1/threads/t/export").await.text;
    Reply::of(hub.bare("POST", "/v1/threads?threadId=copy").bearer_auth(TOKEN).body(export))
        .await
        .ok();
    let mut threads = column(&column(&pending().await, "thread"), "threadId");
    threads.as_array_mut().unwrap().sort_by_key(Value::to_string);
    assert_eq!(threads, json!(["copy", "t"]));

    exchange(&hub, &mut upstream, TOKEN, &answer("r4", false), vec![]).await;
    let of_run = listed(&hub, "/v1/threads/t/runs/r4/approvals").await;
    assert_eq!(of_run, json!([["Sure?", "answered", "declined"]]));
}

#[tokio::test]
async fn a_run_that_failed_keeps_its_own_answer_when_the_question_is_answered_again() {
    let (hub, mut upstream) = relay("").await;
    ask(&hub, &mut upstream, &input("t", "r1", "Go"), "Sure?").await;
    // With a message beside the answer, the failed run stays a part of the thread.
    let message = json!({"messages": [{"id": "m", "role": "user", "content": "Not yet"}]});
    let answering = hub.run("/", &with(answer("r2", false), message)).await;
    upstream.next().await.send([json!({"type": "RUN_ERROR", "message": "Down"})]);
    answering.all().await;
    exchange(&hub, &mut upstream, TOKEN, &answer("r3", true), vec![]).await;

    for (run, kind) in [("r1", "approved"), ("r2", "declined"), ("r3", "approved")] {
        let of_run = listed(&hub, &format!("/v1/threads/t/runs/{run}/approvals")).await;
        assert_eq!(of_run, json!([["Sure?", "answered", kind]]), "{run}");
    }
}

#[tokio::test]
async fn langgraphs_question_is_listed_and_keeps_its_answer_with_both_runs() {
    let (hub, mut upstream) = relay("").await;
    let question = json!({"type": "CUSTOM", "name": "on_interrupt", "value": "Deploy?"});
    exchange(
        &hub,
        &mut upstream,
        TOKEN,
        &input("t", "r1", "Go"),
        vec![question, finished("t", "r1")],
    )
    .await;
    let pending = hub.get("/v1/approvals").await.ok();
    assert_eq!(column(&pending["approvals"], "customInterrupts"), json!([["Deploy?"]]));

    let command =
        json!({"messages": [], "forwardedProps": {"command": {"resume": {"approved": false}}}});
    exchange(&hub, &mut upstream, TOKEN, &with(input("t", "r2", ""), command), vec![]).await;
    for run in ["r1", "r2"] {
        let of_run = listed(&hub, &format!("/v1/threads/t/runs/{run}/approvals")).await;
        assert_eq!(of_run, json!([[null, "answered", "declined"]]));
    }
}

#[tokio::test]
async fn a_user_is_shown_only_their_own_questions() {
    let hub = hub_with_users();
    let publish = hub.request(
        "acme",
        "POST",
        "/v1/threads/t/runs/r/events",
        &json!([started("t", "r"), asks("t", "r", "Ada?")]),
    );
    Reply::of(publish.header("x-runbus-user", "ada")).await.ok();
    for (credential, count) in
        [(jwt(json!({})), 1), (jwt(json!({"sub": "bo"})), 0), (TOKEN.into(), 0)]
    {
        let listed = hub.send(&credential, "GET", "/v1/approvals", Value::Null).await.ok();
        let figures =
            Reply::start_of(hub.request(&credential, "GET", "/v1/feed", &Value::Null)).await.ok();
        let of_thread = hub.send(&credential, "GET", "/v1/approvals?threadId=t", Value::Null).await;
        assert_eq!(listed["approvals"].as_array().unwrap().len(), count);
        assert_eq!(
            (&figures["pendingApprovals"], of_thread.status == 200),
            (&json!(count), count == 1)
        );
    }
}
