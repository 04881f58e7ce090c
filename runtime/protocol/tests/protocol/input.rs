//! Completing a run's input, and continuing a thread with it.

use runbus_protocol::types::{Interrupt, Message};
use runbus_protocol::{Code, History, Limits, RunInput, Transcript};
use serde_json::{Value, json};

use crate::served::{parse_input, summary};

fn value(input: &RunInput) -> Value {
    serde_json::from_str(&input.to_json()).unwrap()
}

/// The messages, the state and the agent's input when `input` follows two turns and an activity.
fn continued(input: Value, history: History) -> (Vec<String>, Transcript, Value) {
    let mut held = Transcript::default();
    let activity =
        json!({"id": "p", "role": "activity", "activityType": "progress", "content": {}});
    held.messages = vec![
        Message::user("u1", "one"),
        serde_json::from_value(activity).unwrap(),
        Message::assistant("a1", "1"),
        Message::user("u2", "two"),
        Message::assistant("a2", "2"),
    ];
    held.state = json!({"held": true}).into();
    held.interrupts = vec![Interrupt::new("i", "approval")];
    let mut input = parse_input(&input);
    let thread = held.continue_with(&mut input, history).unwrap();
    (thread.messages.iter().map(summary).collect(), thread, value(&input.for_agent()))
}

#[test]
fn what_may_be_left_out_is_filled_in() {
    let input = parse_input(
        &json!({"messages": [{"role": "user", "content": "Hi"}], "threadId": "", "state": null}),
    );
    let completed = json!({"threadId": "in", "runId": "in", "messages": [{"id": "in-input-1", "role": "user", "content": "Hi"}],
        "tools": [], "context": [], "state": {}, "forwardedProps": {}});
    assert_eq!(value(&input), completed);
    assert!(input.is_from_old_client());
    assert_eq!(value(&input.for_agent())["protocolVersion"], "1.0");
}

#[test]
fn snake_case_keys_and_a_context_object_are_taken() {
    let input = value(&parse_input(
        &json!({"thread_id": "t", "run_id": "r", "context": {"room": "hall", "size": 3},
        "messages": [{"id": "x", "role": "tool", "tool_call_id": "c", "content": "ok"}], "state": {"run_id": 1}}),
    ));
    assert_eq!(
        [&input["threadId"], &input["runId"], &input["messages"][0]["toolCallId"]],
        ["t", "r", "c"]
    );
    assert_eq!(
        input["context"],
        json!([{"description": "room", "value": "hall"}, {"description": "size", "value": "3"}])
    );
    assert_eq!(input["state"], json!({"run_id": 1}));
}

#[test]
fn forwarded_props_and_unknown_members_keep_their_bytes() {
    let kept = r#""forwardedProps":{"a_b": 12345678901234567890123, "c": null},"later":1.0"#;
    let body = format!("\u{feff}{{\"messages\":[],\r\n{kept}}}");
    assert!(
        RunInput::parse(body.as_bytes(), "in", &Limits::default())
            .unwrap()
            .to_json()
            .contains(kept)
    );
}

#[test]
fn a_binary_part_becomes_a_media_part() {
    let binary =
        json!({"type": "binary", "mimeType": "image/png", "data": "AAAA", "filename": "a.png"});
    let input = value(&parse_input(&json!({"messages": [{"role": "user", "content": [binary]}]})));
    let image = json!({"type": "image", "source": {"type": "data", "value": "AAAA", "mimeType": "image/png"}, "metadata": {"filename": "a.png"}});
    assert_eq!(input["messages"][0]["content"], json!([image]));
}

#[test]
fn the_last_of_two_equal_keys_counts() {
    let body = br#"{"messages":[{"id":"u","role":"user","content":7,"content":"Hi"}]}"#;
    let input = RunInput::parse(body, "in", &Limits::default()).unwrap();
    assert_eq!(input.to_typed().unwrap().last_user_text(), "Hi");
}

#[test]
fn a_misspelled_key_is_repaired_even_if_its_value_is_of_an_unknown_kind() {
    let part = json!({"type": "image", "Source": {"type": "later"}});
    let input = parse_input(&json!({"messages": [{"role": "user", "content": [part]}]}));
    assert_eq!(json!(input.to_typed().unwrap().messages[0].content), json!([]));
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let refusal =
        |body: &str| RunInput::parse(body.as_bytes(), "in", &Limits::default()).unwrap_err();
    assert_eq!(refusal("[]").code, Code::InvalidJson);
    assert_eq!(refusal("{}").message, "the input: messages is missing");
    assert_eq!(
        refusal(r#"{"messages":[{"role":"user","content":7}]}"#).message,
        "the input: messages/0/content must be a string or a list of parts"
    );
}

#[test]
fn replace_takes_the_input_as_the_whole_thread_and_keeps_its_activities() {
    let messages =
        [Message::user("u1", "one"), Message::assistant("a1", "1"), Message::user("u3", "edited")];
    let (said, thread, _) = continued(json!({"messages": messages}), History::Replace);
    assert_eq!(said, ["user: one", "activity: {}", "assistant: 1", "user: edited"]);
    assert_eq!((thread.state, thread.interrupts.len()), (json!({}).into(), 1));
}

#[test]
fn merge_adds_what_is_new_and_gives_the_agent_the_whole() {
    let resume = json!([{"interruptId": "i", "status": "resolved"}]);
    let (said, thread, sent) = continued(
        json!({"messages": [Message::user("u3", "three")], "resume": resume}),
        History::Merge,
    );
    assert_eq!(said[3..], ["user: two", "assistant: 2", "user: three"]);
    assert_eq!(thread.interrupts, []);
    assert_eq!(
        (sent["messages"].as_array().unwrap().len(), &sent["state"]),
        (5, &json!({"held": true}))
    );
}

#[test]
fn merge_regenerates_from_a_known_user_message() {
    let (said, ..) =
        continued(json!({"messages": [Message::user("u1", "changed")]}), History::Merge);
    assert_eq!(said, ["user: changed"]);
}
