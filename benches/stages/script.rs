//! A run of many turns. Each streams an answer, calls a tool and patches the state.

use runbus::protocol::{Conversation, EventView};
use serde_json::json;

const TURNS: usize = 100;
const TOKEN: &str = " token";
/// With the eight other events of a turn, a hundred.
const TOKENS_PER_TURN: usize = 92;
/// How many of the run's events are a [`token`].
pub const TOKENS: usize = TURNS * TOKENS_PER_TURN;

/// One piece of a message's text, which is what most events of most runs are.
pub fn token(message_id: &str) -> String {
    json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": message_id, "delta": TOKEN}).to_string()
}

/// The run's events, as JSON.
pub fn events() -> Vec<String> {
    let opening = [
        json!({"type": "RUN_STARTED", "threadId": "t", "runId": "r"}),
        json!({"type": "STATE_SNAPSHOT", "snapshot": {"done": []}}),
    ];
    let mut events: Vec<_> = opening.iter().map(ToString::to_string).collect();
    for turn in 0..TURNS {
        let [message, call, result] = ["message", "call", "result"].map(|kind| id(kind, turn));
        let start =
            json!({"type": "TEXT_MESSAGE_START", "messageId": message, "role": "assistant"});
        let rest = [
            json!({"type": "TEXT_MESSAGE_END", "messageId": message}),
            json!({"type": "TOOL_CALL_START", "toolCallId": call, "toolCallName": "weather"}),
            json!({"type": "TOOL_CALL_ARGS", "toolCallId": call, "delta": r#"{"city":"#}),
            json!({"type": "TOOL_CALL_ARGS", "toolCallId": call, "delta": r#""Oslo"}"#}),
            json!({"type": "TOOL_CALL_END", "toolCallId": call}),
            json!({"type": "TOOL_CALL_RESULT", "messageId": result, "toolCallId": call, "content": "4C"}),
            json!({"type": "STATE_DELTA", "delta": [{"op": "add", "path": "/done/-", "value": turn}]}),
        ];
        events.push(start.to_string());
        events.extend(vec![token(&message); TOKENS_PER_TURN]);
        events.extend(rest.iter().map(ToString::to_string));
    }
    events.push(json!({"type": "RUN_FINISHED", "threadId": "t", "runId": "r"}).to_string());
    events
}

/// The events, parsed.
pub fn views(events: &[String]) -> Vec<EventView<'_>> {
    events.iter().map(|event| EventView::parse(event).expect("the script is JSON")).collect()
}

/// Panics unless this is what a client holds after the run.
pub fn check(conversation: &Conversation) {
    assert_eq!(conversation.messages().count(), 3 * TURNS);
    assert_eq!(conversation.state()["done"], json!(Vec::from_iter(0..TURNS)));
    let last = |kind| id(kind, TURNS - 1);
    let answer = json!(conversation.message(&last("message")));
    assert_eq!(answer["content"], TOKEN.repeat(TOKENS_PER_TURN));
    let call = json!(conversation.call(&last("call")).map(|(_, call)| call));
    assert_eq!(call["function"]["arguments"], r#"{"city":"Oslo"}"#);
}

/// As long as a UUID, which is what agents send.
fn id(kind: &str, turn: usize) -> String {
    format!("{kind:-<24}{turn:012}")
}
