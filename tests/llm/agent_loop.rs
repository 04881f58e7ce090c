//! The loop as a library, with a provider of the user's own and no hub.

use std::sync::Arc;
use std::time::Duration;

use runbus::Message;
use runbus::llm::{Delta, LlmAgent, Tool};
use serde_json::{Value, json};

use crate::peers::{
    Own, calls, double, frontend_tools, kinds, of_each, says, tripwire, typed, user, watch,
};

#[tokio::test]
async fn a_run_can_be_spawned_and_its_messages_carry_the_conversation_on() {
    let model = Own::replying([calls(&[("double", r#"{"n":21}"#)]), says("42"), says("Bye")]);
    let agent = LlmAgent::new(model.clone()).tool(double());
    let spawned = agent.clone();
    let mut answer =
        tokio::spawn(async move { spawned.ask("Twice 21?").await }).await.unwrap().unwrap();
    assert_eq!(answer.text, "42");
    answer.messages.push(Message::user("u2", "Thanks"));
    assert_eq!(
        agent.answer(typed(json!({"messages": answer.messages}))).await.unwrap().text,
        "Bye"
    );
    assert_eq!(
        model.last_heard(),
        ["User: Twice 21?", "Assistant: ", "Tool: 42", "Assistant: 42", "User: Thanks"]
    );
}

#[tokio::test]
async fn tools_run_at_once_and_each_failure_goes_to_the_model() {
    let barrier = Arc::new(tokio::sync::Barrier::new(2));
    let meet = Tool::new("meet", "", json!({}), move |_: Value, call| {
        let barrier = barrier.clone();
        async move {
            barrier.wait().await;
            Ok(json!({"thread": call.thread_id}))
        }
    });
    let slow =
        Tool::new(
            "slow",
            "",
            json!({}),
            async |_: Value, _| Ok(std::future::pending::<u8>().await),
        );
    let fails =
        Tool::new("fails", "", json!({}), async |_: Value, _| Err::<(), _>("no such city".into()));
    let crashes = Tool::new("crashes", "", json!({}), async |given: Value, _| {
        Ok(given["n"].as_u64().unwrap())
    });
    let names = ["meet", "slow", "fails", "crashes", "double", "absent", "meet"];
    let model = Own::replying([calls(&names.map(|name| (name, "{}"))), says("Done")]);
    let tools = [meet, slow.timeout(Duration::from_millis(10)), fails, crashes, double()];
    let agent = tools.into_iter().fold(LlmAgent::new(model.clone()), LlmAgent::tool);
    assert_eq!(watch(agent.answer(typed(json!({})))).await.answer().text, "Done");
    let expected = [
        r#"Tool: {"thread":"t"}"#,
        "Tool: Error: no answer came within 10ms",
        "Tool: Error: no such city",
        "Tool: Error: the tool crashed",
        "Tool: Error: invalid arguments: missing field `n`",
        "Tool: Error: there is no tool named \"absent\"",
        r#"Tool: {"thread":"t"}"#,
    ];
    assert_eq!(model.last_heard()[2..], expected);
}

#[tokio::test]
async fn the_turn_limit_ends_a_model_that_never_finishes() {
    let model = Own::replying([calls(&[("double", r#"{"n":1}"#)])]);
    let watched = watch(LlmAgent::new(model.clone()).tool(double()).max_turns(3).ask("Hi")).await;
    assert_eq!((&*watched.seen.ending(), model.requests().len()), ("turn_limit", 3));
    assert_eq!(watched.result.unwrap_err().messages().len(), 7);
}

#[tokio::test]
async fn a_frontends_call_is_left_pending_once_the_agents_own_have_run() {
    let model = Own::replying([calls(&[("paint", "{}"), ("double", r#"{"n":1}"#)])]);
    let agent = LlmAgent::new(model.clone()).tool(double());
    let watched = watch(agent.answer(typed(frontend_tools(&["paint", "double"])))).await;
    assert_eq!(
        watched.seen.last()["outcome"],
        json!({"type": "success", "pendingToolCallIds": ["c0"]})
    );
    assert_eq!(of_each(&watched.seen, "TOOL_CALL_RESULT", "toolCallId"), ["c1"]);
    let [request] = &model.requests()[..] else { panic!("the model was asked again") };
    assert_eq!(request.tools.len(), 2);
    assert_eq!(
        request.tools[1].parameters,
        Some(json!({"type": "object", "properties": {}}).into())
    );
}

#[tokio::test]
async fn only_the_model_sees_a_plain_name_in_place_of_a_tools_own() {
    let model = Own::replying([calls(&[("light_turn_on", "{}")]), says("Done")]);
    let agent = LlmAgent::new(model.clone());
    let mut input = typed(frontend_tools(&["light.turn on"]));
    let watched = watch(agent.answer(input.clone())).await;
    assert_eq!(watched.calls(), [("light.turn on".into(), "{}".into())]);
    input.messages = watched.answer().messages.clone();
    agent.answer(input).await.unwrap();
    let request = &model.requests()[1];
    assert_eq!(
        [&request.tools[0].name, &request.messages[1].calls()[0].function.name],
        ["light_turn_on"; 2]
    );
}

#[tokio::test]
async fn wrapped_arguments_run_and_broken_ones_go_back_as_errors() {
    let mut reply = calls(&[
        ("double", "Sure: ```json\n{\"n\": 4}\n```"),
        ("trip", r#"{"a": {"b": 1}, "c"#),
        ("trip", "the usual"),
        ("paint", r#"{"n":1}{"n":2}"#),
        ("trip", ""),
    ]);
    reply.push(Delta::CutOff);
    let model = Own::replying([reply, says("Sorry")]);
    let agent = LlmAgent::new(model.clone()).tool(double()).tool(tripwire("trip"));
    let watched = watch(agent.answer(typed(frontend_tools(&["paint"])))).await;
    let cut_off = "Tool: Error: the arguments were cut off, so nothing was run";
    let hopeless = "Tool: Error: the arguments must be one JSON object, so nothing was run";
    assert_eq!(model.last_heard()[2..], ["Tool: 8", cut_off, hopeless, hopeless, cut_off]);
    assert_eq!(watched.seen.last()["outcome"], json!({"type": "success"}));
    assert_eq!(watched.calls()[0].1, r#"{"n": 4}"#);
    let events = watched.seen.events();
    let at =
        |kind| events.iter().position(|event| event["type"] == kind && event["toolCallId"] == "c3");
    assert!(at("TOOL_CALL_RESULT").unwrap() < at("TOOL_CALL_END").unwrap());
    assert_eq!(model.requests()[1].messages[1].calls()[1].function.arguments, "{}");
}

#[tokio::test]
async fn context_state_and_system_messages_reach_the_model() {
    let model = Own::replying([says("Hello")]);
    let input = typed(json!({
        "context": [{"description": "The page", "value": "/cart"}],
        "state": {"items": 2},
        "messages": [{"id": "s", "role": "developer", "content": "Use French."}, user("Hi")],
    }));
    LlmAgent::new(model.clone()).system_prompt("Be brief.").answer(input).await.unwrap();
    assert_eq!(
        model.requests()[0].instructions,
        "Be brief.\n\nUse French.\n\nContext from the application:\nThe page: /cart"
    );
    assert_eq!(
        model.last_heard(),
        ["User: The application's state now:\n{\"items\":2}\n\nThe user's message:\n\nHi"]
    );
}

#[tokio::test]
async fn a_damaged_history_does_not_block_the_thread() {
    let call = |id, arguments| json!({"id": id, "type": "function", "function": {"name": "f", "arguments": arguments}});
    let messages = json!([
        {"id": "1", "role": "assistant", "content": "Welcome"},
        {"id": "2", "role": "tool", "toolCallId": "gone", "content": "orphan"},
        user("One"),
        user(" "),
        user("Two"),
        {"id": "3", "role": "assistant", "content": ""},
        {"id": "4", "role": "assistant", "content": "Wait"},
        {"id": "5", "role": "assistant", "toolCalls": [call("a", "{\"cut"), call("b", "{}")]},
        user("Three"),
        {"id": "6", "role": "tool", "toolCallId": "b", "content": "", "error": "it broke"},
    ]);
    let model = Own::replying([says("Hello")]);
    LlmAgent::new(model.clone()).answer(typed(json!({"messages": messages}))).await.unwrap();
    let expected = [
        "User: Begin.",
        "Assistant: Welcome",
        "User: One\n\nTwo",
        "Assistant: Wait\n\n",
        "Tool: There is no result: the call was interrupted, or still awaits an answer.",
        "Tool: Error: it broke\n",
        "User: Three",
    ];
    assert_eq!(model.last_heard(), expected);
}

#[tokio::test]
async fn steering_is_read_between_model_calls() {
    let model = Own::replying([calls(&[("double", r#"{"n":1}"#)]), says("Two"), says("Deux")]);
    let agent = LlmAgent::new(model.clone()).tool(double());
    let asked = model.clone();
    let mut steering = vec![(2, "In French"), (1, "In words")];
    let next = move || {
        let due = steering.pop_if(|(requests, _)| *requests == asked.requests().len());
        due.map(|(_, text)| Message::user(text, text))
    };
    assert_eq!(agent.ask("Hi").steered_by(next).await.unwrap().text, "Deux");
    assert_eq!(
        model.last_heard()[2..],
        ["Tool: 2", "User: In words", "Assistant: Two", "User: In French"]
    );
}

#[tokio::test]
async fn a_reply_has_limits() {
    let many = calls(&[("trip", "{}"); 129]);
    let long = vec![Delta::Reasoning("x".repeat(5 << 20)); 2];
    for (reply, message) in
        [(many, "more than 128 tool calls"), (long, "longer than 8388608 bytes")]
    {
        let agent = LlmAgent::new(Own::replying([reply])).tool(tripwire("trip"));
        let watched = watch(agent.ask("Hi")).await;
        assert!(watched.result.unwrap_err().to_string().contains(message));
        assert!(!kinds(&watched.seen).contains(&"TOOL_CALL_END".into()));
    }
}
