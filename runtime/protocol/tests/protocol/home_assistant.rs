//! What Home Assistant is shown of a run, and what an agent is given of its sparse history.

use runbus_protocol::dialect::{Dialect, HomeAssistant};
use runbus_protocol::sse::{self, Frames};
use runbus_protocol::{History, Limits, Transcript};
use serde_json::{Value, json};

use crate::generate::Case;
use crate::served::*;

/// What Home Assistant makes of a stream.
struct Heard {
    /// What it speaks.
    text: String,
    /// The id and the arguments of each call that it executes.
    calls: Vec<String>,
    /// The type of the last event.
    last: String,
}

fn heard(case: &Case) -> Heard {
    let tools = json!([{"name": "On", "description": "Turn on"}]);
    let mut dialect = HomeAssistant::new(&parse_input(&json!({"messages": [], "tools": tools})));
    let mut log = Vec::new();
    for event in &repair(case).events {
        sse::write_frame(&mut log, None, event);
    }
    assert!(dialect.render(Frames::from_written(log)).is_empty());
    let sent = Frames::from_written(dialect.finish());
    let events: Vec<String> = sent.iter().map(|frame| frame.json.into()).collect();
    assert!(events.iter().all(|event| event.len() < 128 << 10));
    let thread = read(Transcript::default(), &events, Limits::default()).unwrap();
    let calls = thread.messages.iter().flat_map(|message| message.calls());
    let last: Value = serde_json::from_str(events.last().unwrap()).unwrap();
    Heard {
        text: thread.messages.iter().map(|message| message.text()).collect(),
        calls: calls.map(|call| format!("{} {}", call.id, call.function.arguments)).collect(),
        last: last["type"].as_str().unwrap().into(),
    }
}

fn call(id: &str, name: &str, arguments: &str) -> String {
    format!("TOOL_CALL_START {id} {name}\nTOOL_CALL_ARGS {id} {arguments}\nTOOL_CALL_END {id}\n")
}

#[test]
fn only_its_own_unanswered_calls_are_shown() {
    let answered_by_snapshot = json!({"type": "MESSAGES_SNAPSHOT", "messages": [
        {"id": "r", "role": "tool", "toolCallId": "third", "content": "ok"}]});
    let lines = [
        call("first", "lookup", "{}"),
        call("second", "On", "{}") + "TOOL_CALL_RESULT second ok\n",
        call("third", "On", "{}") + &answered_by_snapshot.to_string() + "\n",
        call("mine", "On", r#"{"name":"Hall"}"#),
    ];
    assert_eq!(heard(&run_of(&lines.concat())).calls, [r#"mine {"name":"Hall"}"#]);
}

#[test]
fn a_run_that_does_not_succeed_executes_nothing_and_says_so() {
    let finished = |outcome: Value| {
        json!({"type": "RUN_FINISHED", "threadId": "t1", "runId": "r1", "outcome": outcome})
            .to_string()
    };
    let asks = json!({"type": "interrupt", "interrupts": [{"id": "i", "reason": "tool_call", "toolCallId": "c"}]});
    for (ending, word, last) in [
        ("RUN_ERROR broke".into(), "Sorry", "RUN_ERROR"),
        ("RUN_FINISHED r1\nRUN_ERROR late".into(), "Sorry", "RUN_ERROR"),
        (String::new(), "Sorry", "RUN_ERROR"),
        (finished(json!({"type": "cancelled"})), "cancelled", "RUN_ERROR"),
        (finished(asks), "approval", "RUN_FINISHED"),
        (
            format!(
                "{}\nRUN_FINISHED r1",
                json!({"type": "CUSTOM", "name": "on_interrupt", "value": "?"})
            ),
            "approval",
            "RUN_FINISHED",
        ),
    ] {
        let Heard { text, calls, last: kind } =
            heard(&script(&format!("RUN_STARTED r1\n{}{ending}", call("c", "On", "{}"))));
        assert!(
            text.contains(word) && calls.is_empty() && kind == last,
            "{ending}: {text} {calls:?} {kind}"
        );
    }
}

#[test]
fn arguments_that_are_no_whole_object_are_never_shown() {
    for arguments in [r#"{"name":"#, "[1]", "{}{}"] {
        let Heard { text, calls, .. } = heard(&run_of(&call("c", "On", arguments)));
        assert!(text.contains("Sorry") && calls.is_empty(), "{arguments}");
    }
}

#[test]
fn messages_are_spoken_apart_without_subagents_or_replayed_history() {
    let of_helper =
        |kind: &str, more: &str| format!(r#"{{"type":"{kind}","subagentRunId":"s"{more}}}"#);
    let lines = [
        "RUN_STARTED old\nTEXT_MESSAGE_CHUNK old Before.",
        &call("old", "On", "{}"),
        "RUN_FINISHED old\nRUN_STARTED r1\nTEXT_MESSAGE_CHUNK a One moment.",
        &of_helper("SUBAGENT_STARTED", r#","name":"helper""#),
        &of_helper("TEXT_MESSAGE_CHUNK", r#","messageId":"h","delta":"Psst.""#),
        &of_helper("SUBAGENT_FINISHED", ""),
        r#"{"type":"TEXT_MESSAGE_CHUNK","messageId":"b","delta":"Done \ud83d"}"#,
        r#"{"type":"TEXT_MESSAGE_CHUNK","messageId":"b","delta":"\ude00"}"#,
        &call("c", "On", "{}"),
        "RUN_FINISHED r1",
    ];
    let Heard { text, calls, .. } = heard(&script(&lines.join("\n")));
    assert_eq!((&*text, calls), ("One moment. Done 😀 ", vec!["c {}".into()]));
}

#[test]
fn a_snapshot_corrects_what_was_streamed_or_stands_in_for_it() {
    let snapshot = json!({"type": "MESSAGES_SNAPSHOT", "messages": [{"id": "a", "role": "assistant", "content": "Right."}]});
    for streamed in ["", "TEXT_MESSAGE_CHUNK a Wrong."] {
        assert_eq!(heard(&run_of(&format!("{streamed}\n{snapshot}"))).text, "Right.");
    }
}

#[test]
fn long_text_and_arguments_come_in_short_lines() {
    let text = "é".repeat(400_000);
    let arguments = json!({"a": "b".repeat(600_000)}).to_string();
    let Heard { text: spoken, calls, .. } =
        heard(&run_of(&format!("TEXT_MESSAGE_CHUNK a {text}\n{}", call("c", "On", &arguments))));
    assert!(spoken == text + " " && calls == [format!("c {arguments}")]);
}

fn caller(id: &str, calls: &[&str]) -> Value {
    let call =
        |id| json!({"id": id, "type": "function", "function": {"name": id, "arguments": "{}"}});
    json!({"id": id, "role": "assistant", "toolCalls": calls.iter().map(call).collect::<Vec<_>>()})
}

fn user(text: &str) -> Value {
    json!({"id": text, "role": "user", "content": text})
}

fn result(call: &str, content: &str) -> Value {
    json!({"id": "", "role": "tool", "toolCallId": call, "content": content})
}

/// The thread after `sent`, and the input that its agent gets.
fn restored(held: Value, interrupts: Value, sent: Value) -> (Transcript, Value) {
    let held = json!({"messages": held, "state": {}, "interrupts": interrupts}).to_string();
    let mut input = parse_input(&json!({"messages": sent}));
    let thread =
        Transcript::from_json(&held).unwrap().continue_with(&mut input, History::Sparse).unwrap();
    let input: Value = serde_json::from_str(&input.to_json()).unwrap();
    assert_eq!(input["messages"], json!(thread.messages));
    (thread, input)
}

fn said(thread: &Transcript) -> Vec<String> {
    thread.messages.iter().map(summary).collect()
}

#[test]
fn a_result_goes_behind_its_call_once_and_one_without_a_call_is_left_out() {
    let held = json!([user("On"), caller("a", &["c"]), {"id": "b", "role": "assistant", "content": "Wait."}]);
    let sent = json!([user("On"), result("c", "done"), result("unknown", "stray")]);
    let (thread, _) = restored(held, json!([]), sent);
    assert_eq!(said(&thread), ["user: On", "assistant: c({})", "tool: done", "assistant: Wait."]);
    assert!(thread.messages.iter().all(|message| !message.id.is_empty()));

    let (next, _) = restored(
        json!(thread.messages),
        json!([]),
        json!([user("On"), result("c", "done"), user("Off")]),
    );
    assert_eq!(said(&next), [said(&thread), vec!["user: Off".into()]].concat());
}

#[test]
fn a_second_result_for_one_id_answers_a_second_call() {
    let held = json!([user("On"), caller("a", &["c"]), {"id": "r", "role": "tool", "toolCallId": "c", "content": "1"}]);
    let (thread, _) =
        restored(held, json!([]), json!([user("On"), result("c", "1"), result("c", "2")]));
    assert_eq!(said(&thread)[1..], ["assistant: c({})", "tool: 1", "assistant: c({})", "tool: 2"]);
}

#[test]
fn a_call_that_was_not_run_does_not_swallow_the_result_of_a_later_one_under_its_id() {
    let mut sent = vec![user("On"), user("Again")];
    let (mut thread, _) =
        restored(json!([user("On"), caller("a", &["c"])]), json!([]), json!(sent));
    sent.push(result("c", "done"));
    // It sends its results again with every request.
    for _ in 0..2 {
        (thread, _) = restored(json!(thread.messages), json!([]), json!(sent));
        let not_run = "tool: Error: this call was not run";
        assert_eq!(said(&thread)[2..], [not_run, "user: Again", "assistant: c({})", "tool: done"]);
    }
}

#[test]
fn what_the_client_passed_over_blocks_no_later_turn() {
    let asks = json!([{"id": "i", "reason": "tool_call", "toolCallId": "asked"}]);
    let (thread, input) = restored(
        json!([user("On"), caller("a", &["left", "asked"])]),
        asks,
        json!([user("On"), user("Off")]),
    );
    assert_eq!(said(&thread)[2..], ["tool: Error: this call was not run", "user: Off"]);
    assert_eq!(input["resume"], json!([{"interruptId": "i", "status": "cancelled"}]));
    assert_eq!(thread.interrupts, []);
}
