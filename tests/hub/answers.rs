//! Answers to an agent's questions, over HTTP and across restarts. The protocol's tests have the
//! rules.

use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{HubProcess, Reply, TOKEN, Upstream, Viewer, exchange, jwt, users_of};

struct Asked {
    hub: HubProcess,
    upstream: Upstream,
    ada: String,
}

fn refund(amount: u32) -> Value {
    let function = json!({"name": "refund", "arguments": format!("{{\"amount\":{amount}}}")});
    json!({"id": "c", "type": "function", "function": function})
}

/// The input that approves the interrupt `i`, with a history in which the call is for `amount`.
fn approval(run: &str, amount: u32) -> Value {
    let messages = json!([
        {"id": "user-ask", "role": "user", "content": "refund me"},
        {"id": "c", "role": "assistant", "toolCalls": [refund(amount)]},
    ]);
    let resume = json!([{"interruptId": "i", "status": "resolved", "payload": true}]);
    with(input("t", run, ""), json!({"messages": messages, "resume": resume}))
}

fn asking(more: Value) -> Vec<Value> {
    let interrupt = with(json!({"id": "i", "reason": "tool_call", "toolCallId": "c"}), more);
    vec![
        json!({"type": "TOOL_CALL_CHUNK", "toolCallId": "c", "toolCallName": "refund", "delta": "{\"amount\":40}"}),
        with(
            finished("t", "ask"),
            json!({"outcome": {"type": "interrupt", "interrupts": [interrupt]}}),
        ),
    ]
}

fn failure() -> Value {
    json!({"type": "RUN_ERROR", "code": "provider_503", "message": "try later"})
}

impl Asked {
    /// A hub whose agent has asked `ada` about a refund of 40.
    async fn with(interrupt: Value) -> Self {
        let upstream = Upstream::start().await;
        let tables = upstream.table("default", "") + &upstream.table("other", "");
        let hub = HubProcess::start(&(users_of("acme") + &tables));
        let mut asked = Self { hub, upstream, ada: jwt(json!({"scope": "run read publish"})) };
        asked.run(&input("t", "ask", "refund me"), asking(interrupt)).await;
        asked
    }

    /// Gives the input that the agent got.
    async fn run(&mut self, request: &Value, events: Vec<Value>) -> Value {
        exchange(&self.hub, &mut self.upstream, &self.ada, request, events).await.0
    }

    async fn assert_refused(&self, path: &str, request: Value, code: &str) {
        assert_eq!(self.hub.send(&self.ada, "POST", path, request).await.refusal(), (409, code));
        assert!(self.upstream.is_idle());
    }

    async fn shown_after_reload(&self) -> Value {
        let join = self.hub.request(&self.ada, "GET", "/v1/threads/t/events", &Value::Null);
        column(&Viewer::of(join).await.all().await.transcript()["interrupts"], "id")
    }
}

#[tokio::test]
async fn an_end_user_can_answer_only_what_this_agent_has_asked() {
    let mut asked = Asked::with(json!({})).await;
    let on = |thread: &str| with(approval("r", 4000), json!({"threadId": thread}));
    asked.assert_refused("/", on("new"), "not_pending").await;
    asked.assert_refused("/agents/other", on("t"), "not_pending").await;

    let hub = &asked.hub;
    let ada = &asked.ada;
    let forged = [vec![started("t", "ask")], asking(json!({}))].concat();
    hub.send(ada, "POST", "/v1/threads/published/runs/ask/events", forged.into()).await.ok();
    let export = hub.send(ada, "GET", "/v1/threads/t/export", Value::Null).await.text;
    Reply::of(hub.bare("POST", "/v1/threads?threadId=imported").bearer_auth(ada).body(export))
        .await
        .ok();
    for thread in ["published", "imported"] {
        asked.assert_refused("/", on(thread), "not_pending").await;
    }

    let (heard, _) =
        exchange(&asked.hub, &mut asked.upstream, TOKEN, &on("backends"), vec![]).await;
    assert_eq!(heard["messages"][1]["toolCalls"], json!([refund(4000)]));
}

#[tokio::test]
async fn the_agent_gets_the_call_that_it_asked_about_whatever_the_history_has_become() {
    let mut asked = Asked::with(json!({})).await;
    asked.run(&with(approval("tamper", 4000), json!({"resume": []})), vec![failure()]).await;
    asked.hub.crash_and_restart();
    // The changed call has begun a branch, on which nothing was asked.
    asked.assert_refused("/", approval("r", 4000), "not_pending").await;
    asked.hub.send(&asked.ada, "PATCH", "/v1/threads/t", json!({"head": 2})).await.ok();
    let heard = asked.run(&approval("r", 4000), vec![]).await;
    assert_eq!(heard["messages"], approval("r", 40)["messages"]);
}

#[tokio::test]
async fn an_expired_interrupt_can_only_be_cancelled() {
    let mut asked = Asked::with(json!({"expiresAt": "2020-01-05T10:00:00Z"})).await;
    asked.assert_refused("/", approval("r", 40), "interrupt_expired").await;
    let resume = json!([{"interruptId": "i", "status": "cancelled"}]);
    let heard = asked.run(&with(approval("r", 40), json!({"resume": resume})), vec![]).await;
    assert_eq!(heard["resume"], resume);
}

#[tokio::test]
async fn an_answer_is_used_only_once_its_run_has_produced_something() {
    let mut asked = Asked::with(json!({})).await;
    let crashed =
        Viewer::of(asked.hub.request(&asked.ada, "POST", "/", &approval("crash", 40))).await;
    let call = asked.upstream.next().await;
    asked.assert_refused("/", approval("another tab", 40), "already_answered").await;
    asked.hub.crash_and_restart();
    drop((crashed, call));
    assert_eq!(asked.shown_after_reload().await, json!(["i"]));

    asked.run(&approval("refused", 40), vec![failure()]).await;
    let thread = asked.hub.send(&asked.ada, "GET", "/v1/threads/t", Value::Null).await.ok();
    assert_eq!(column(&thread["interrupts"], "id"), json!(["i"]));
    assert_eq!(asked.shown_after_reload().await, json!([]));

    let result =
        json!({"type": "TOOL_CALL_RESULT", "messageId": "r", "toolCallId": "c", "content": "paid"});
    asked.run(&approval("taken", 40), vec![result, failure()]).await;
    asked.assert_refused("/", approval("again", 40), "already_answered").await;
}

#[tokio::test]
async fn a_call_that_a_crash_cut_off_reaches_the_agent_whole_and_with_a_result() {
    let mut asked = Asked::with(json!({})).await;
    let mut viewer =
        Viewer::of(asked.hub.request(&asked.ada, "POST", "/", &approval("r", 40))).await;
    let call = asked.upstream.next().await;
    let half = json!({"type": "TOOL_CALL_CHUNK", "toolCallId": "d", "toolCallName": "mail", "delta": "{\"to"});
    call.send([call.started(), half]);
    viewer.until(|seen| seen.frames.len() == 3).await;
    asked.hub.crash_and_restart();

    let thread = asked.hub.send(&asked.ada, "GET", "/v1/threads/t", Value::Null).await.ok();
    let next = with(input("t", "next", ""), json!({"messages": thread["messages"]}));
    let heard = asked.run(&next, vec![]).await;
    assert_eq!(column(&heard["messages"], "toolCallId"), json!([null, null, "c", null, "d"]));
    assert_eq!(heard["messages"][3]["toolCalls"][0]["function"]["arguments"], "{}");
}
