//! Guardrails on input, output and tool calls.

use runbus::Message;
use runbus::llm::{Call, Delta, LlmAgent, Verdict};
use serde_json::json;

use crate::peers::{
    Own, calls, frontend_tools, kinds, of_each, says, tripwire, typed, user, watch,
};

async fn no_bombs(text: String) -> Verdict {
    if text.contains("bomb") { Verdict::Deny("no bombs".into()) } else { Verdict::Allow }
}

async fn no_bombs_in_calls(call: Call) -> Verdict {
    no_bombs(json!(call.arguments).to_string()).await
}

#[tokio::test]
async fn denied_input_never_reaches_the_model_and_does_not_block_the_thread() {
    let model = Own::replying([says("Hello")]);
    let agent = LlmAgent::new(model.clone()).guard_input(no_bombs);
    let mut steering = Some(Message::user("s", "a bomb"));
    for run in [
        agent.ask("a bomb"),
        agent.answer(typed(json!({"state": {"item": "bomb"}}))),
        agent.ask("Hi").steered_by(move || steering.take()),
    ] {
        let last = watch(run).await.seen.last();
        assert_eq!((&last["code"], &last["message"]), (&json!("input_denied"), &json!("no bombs")));
    }
    assert!(model.requests().is_empty());
    agent.answer(typed(json!({"messages": [user("a bomb"), user("a cake")]}))).await.unwrap();
    assert_eq!(model.last_heard(), ["User: a cake"]);
}

#[tokio::test]
async fn nothing_of_a_denied_reply_is_shown_or_run() {
    let in_pieces = [says("a bo"), says("mb"), calls(&[("trip", "{}")])].concat();
    let in_reasoning = [vec![Delta::Reasoning("a bomb".into())], says("Hello")].concat();
    let agent = LlmAgent::new(Own::replying([in_pieces, in_reasoning, says("a cake")]));
    let agent = agent.tool(tripwire("trip")).guard_output(no_bombs);
    for _ in 0..2 {
        let watched = watch(agent.ask("Hi")).await;
        assert_eq!(kinds(&watched.seen), ["RUN_STARTED", "RUN_ERROR"]);
        assert_eq!(watched.seen.ending(), "output_denied");
    }
    assert_eq!(watch(agent.ask("Hi")).await.seen.text(), "a cake");
}

#[tokio::test]
async fn a_denied_call_has_its_result_before_its_end() {
    let model = Own::replying([calls(&[("trip", r#"{"a":"bomb"}"#)]), says("Sorry")]);
    let agent = LlmAgent::new(model.clone()).tool(tripwire("trip").needs_approval());
    let watched = watch(agent.guard_calls(no_bombs_in_calls).ask("Hi")).await;
    assert_eq!(
        kinds(&watched.seen)[1..5],
        ["TOOL_CALL_START", "TOOL_CALL_ARGS", "TOOL_CALL_RESULT", "TOOL_CALL_END"]
    );
    assert_eq!(model.last_heard()[2], "Tool: Error: the call was denied: no bombs");
    assert_eq!(watched.seen.ending(), "success");
}

#[tokio::test]
async fn a_frontend_never_sees_a_denied_call_of_its_tool() {
    let denied = calls(&[("paint", r#"{"a":"bomb"}"#)]);
    let model = Own::replying([denied, calls(&[("paint", r#"{"a":"cake"}"#)])]);
    let agent = LlmAgent::new(model.clone()).guard_calls(no_bombs_in_calls);
    let watched = watch(agent.answer(typed(frontend_tools(&["paint"])))).await;
    assert_eq!(watched.calls(), [("paint".into(), r#"{"a":"cake"}"#.into())]);
    assert_eq!(
        of_each(&watched.seen, "CUSTOM", "value"),
        [json!({"name": "paint", "reason": "the call was denied: no bombs"})]
    );
    assert_eq!(model.last_heard()[2], "Tool: Error: the call was denied: no bombs");
    assert_eq!(
        watched.seen.last()["outcome"]["pendingToolCallIds"],
        json!(of_each(&watched.seen, "TOOL_CALL_END", "toolCallId"))
    );
}
