//! Syntax, spelling and types.

use serde_json::{Value, json};

use super::assert_repaired;
use crate::served::*;

/// The event that `item` becomes, inside a run with the message `m` and the call `c` open.
#[track_caller]
fn repaired_event(item: impl ToString) -> Value {
    let mut case = run_of(
        "TEXT_MESSAGE_START m\nTOOL_CALL_START c f\nTOOL_CALL_ARGS c {}\nTOOL_CALL_END c\nTEXT_MESSAGE_END m",
    );
    case.items.insert(5, item.to_string());
    assert_repaired(case).values().swap_remove(5)
}

#[test]
fn wrapped_events_are_unwrapped() {
    let event = json!({"type": "CUSTOM", "name": "n", "value": 1});
    let wrapped = [
        json!(event.to_string()).to_string(),
        format!("data: {event}"),
        format!("event: e\ndata: {event}\n\n"),
        format!("[{event}]"),
        format!("{event}\n{event}"),
    ];
    for item in wrapped {
        assert_eq!(repaired_event(&item), event, "{item}");
    }
}

#[test]
fn keep_alives_and_end_markers_are_dropped() {
    for item in ["[DONE]", "", "{}", ": ping"] {
        assert_eq!(repaired_event(item)["type"], "TEXT_MESSAGE_END", "{item}");
    }
}

#[test]
fn bare_nan_becomes_null_outside_strings_only() {
    assert_eq!(
        repaired_event(r#"{"type":"CUSTOM","name":"NaN","value":[NaN,-Infinity,"Infinity"]}"#),
        json!({"type": "CUSTOM", "name": "NaN", "value": [null, null, "Infinity"]})
    );
}

#[test]
fn a_number_too_large_for_a_float_is_no_violation() {
    let served = strict(&run_of(r#"{"type":"STATE_SNAPSHOT","snapshot":[1e999,"1e999",1]}"#));
    assert_eq!((served.findings, served.thread.state), (vec![], json!([null, "1e999", 1]).into()));
}

#[test]
fn spelling_is_repaired_and_what_can_be_known_is_filled_in() {
    let items = [
        json!({"type": "TEXT_MESSAGE_CONTENT", "message_id": "m", "delta": "Hi", "timestamp": null}),
        json!({"Type": "TextMessageContent", "MessageId": "m", "Delta": "Hi"}),
        json!({"event_type": "text_message_content", "id": "m", "content": "Hi"}),
        json!({"type": "TEXT_MESSAGE_CONTENT", "delta": [{"type": "text", "text": "H"}, {"text": "i"}]}),
        json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": {"text": "Hi"}, "timestamp": "noon"}),
    ];
    for item in items {
        assert_eq!(
            repaired_event(&item),
            json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": "Hi"}),
            "{item}"
        );
    }
}

#[test]
fn a_value_of_the_wrong_type_is_converted_where_nothing_is_lost() {
    let result = repaired_event(
        json!({"type": "TOOL_CALL_RESULT", "messageId": 7, "content": {"a_b": null}, "timestamp": 1.5}),
    );
    assert_eq!(
        result,
        json!({"type": "TOOL_CALL_RESULT", "messageId": "7", "toolCallId": "c", "content": "{\"a_b\":null}", "timestamp": 1})
    );
}

#[test]
fn other_frameworks_roles_are_understood() {
    let served = assert_repaired(run_of(
        r#"{"type":"MESSAGES_SNAPSHOT","messages":[{"id":"u","role":"human","content":"Hi"},{"id":"a","role":"AI","content":"Ho","toolCalls":null}]}"#,
    ));
    assert_eq!(served.said(), ["user: Hi", "assistant: Ho"]);
}

#[test]
fn a_delta_that_is_no_patch_becomes_one() {
    let add = |path, value| json!([{"op": "add", "path": path, "value": value}]);
    let delta =
        |delta| repaired_event(json!({"type": "STATE_DELTA", "delta": delta}))["delta"].take();
    assert_eq!(delta(json!({"a/b": 1})), add("/a~1b", json!(1)));
    assert_eq!(delta(json!({"op": "add", "path": "a", "value": 1})), add("/a", json!(1)));
    assert_eq!(delta(json!([{"op": "add", "path": "/a"}])), add("/a", json!(null)));
}

#[test]
fn an_interrupt_beside_the_outcome_moves_into_it() {
    let served = assert_repaired(script(
        r#"{"type":"RUN_FINISHED","outcome":"interrupt","interrupt":{"id":"i","reason":"ask"}}"#,
    ));
    assert_eq!(json!(served.thread.interrupts), json!([{"id": "i", "reason": "ask"}]));
}

#[test]
fn what_has_no_safe_repair_ends_the_run() {
    for item in [
        "{\"type\":",
        r#"{"type":"TOOL_CALL_START","toolCallId":"c"}"#,
        r#"{"type":"STATE_SNAPSHOT"}"#,
    ] {
        assert_eq!(repair(&run_of(item)).last()["code"], "protocol_violation", "{item}");
    }
}

#[test]
fn thinking_events_become_reasoning_in_either_mode() {
    let served = strict(&run_of(
        r#"{"type":"THINKING_START","title":"t"}
        {"type":"THINKING_TEXT_MESSAGE_START"}
        {"type":"THINKING_TEXT_MESSAGE_CONTENT","delta":"Hm"}
        {"type":"THINKING_TEXT_MESSAGE_END"}
        {"type":"THINKING_END"}"#,
    ));
    assert_eq!((served.said(), served.findings), (vec!["reasoning: Hm".into()], vec![]));
}

#[test]
fn a_chunk_with_no_id_continues_the_message_before_it() {
    let served = assert_repaired(run_of(
        r#"{"type":"TEXT_MESSAGE_CHUNK","delta":"H"}
        {"type":"CUSTOM","name":"n","value":1}
        {"type":"TEXT_MESSAGE_CHUNK","delta":"i"}
        {"type":"TEXT_MESSAGE_CHUNK","delta":"!","role":"user"}"#,
    ));
    assert_eq!(served.said(), ["assistant: Hi!"]);
}
