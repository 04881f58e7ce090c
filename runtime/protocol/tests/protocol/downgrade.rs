//! What a 0.x client is sent. `tests/interop` checks that the real one accepts it.

use std::borrow::Cow;

use runbus_protocol::EventView;
use runbus_protocol::dialect::{Dialect, Downgrade};
use serde_json::{Value, json};

use crate::served::*;

fn downgrade(held: Value, lines: &str) -> (Vec<Value>, Vec<&'static str>) {
    let mut downgrade = Downgrade::new(&parse_input(&json!({"messages": held})));
    let mut translate = |item: &String| {
        serde_json::from_str(&downgrade.translate(&EventView::parse(item).unwrap())?).ok()
    };
    let events = script(lines).items.iter().filter_map(&mut translate).collect();
    (events, downgrade.losses().to_vec())
}

fn holding(arguments: &str) -> Value {
    json!([{"id": "m", "role": "assistant", "toolCalls": [{"id": "c", "type": "function", "function": {"name": "f", "arguments": arguments}}]},
        {"id": "of-ok", "role": "tool", "toolCallId": "c", "content": "ok"}])
}

#[test]
fn events_that_need_no_change_stay_borrowed() {
    let mut downgrade = Downgrade::new(&parse_input(&json!({"messages": []})));
    for item in run_of("TEXT_MESSAGE_CONTENT m Hi\nTOOL_CALL_START c f\nTOOL_CALL_ARGS c {}\nTOOL_CALL_END c\nTOOL_CALL_RESULT c ok").items {
        assert!(matches!(downgrade.translate(&EventView::parse(&item).unwrap()), Some(Cow::Borrowed(same)) if same == item));
    }
    assert!(downgrade.losses().is_empty());
}

#[test]
fn a_cancel_is_an_abort_and_nothing_follows_an_error() {
    let (events, losses) = downgrade(
        json!([]),
        r#"{"type":"RUN_FINISHED","threadId":"t","runId":"r","outcome":{"type":"cancelled"}}
        RUN_STARTED r2"#,
    );
    assert_eq!(
        events,
        [json!({"type": "RUN_ERROR", "message": "the run was cancelled", "code": "abort"})]
    );
    assert_eq!(losses, ["the cancelled outcome, sent as RUN_ERROR", "events after RUN_ERROR"]);
}

#[test]
fn a_held_call_and_its_result_are_not_sent_again() {
    let again = "TOOL_CALL_START c f\nTOOL_CALL_ARGS c {\"a\"\nTOOL_CALL_ARGS c :1}\nTOOL_CALL_END c\nTOOL_CALL_RESULT c ok";
    assert_eq!(downgrade(holding("{\"a\":1}"), again), (vec![], vec![]));
    assert_eq!(
        downgrade(holding("{\"a\":2}"), again),
        (vec![], vec!["a change to a tool call or result that was sent before"])
    );
}

#[test]
fn a_call_held_in_part_gets_only_the_rest() {
    let (events, losses) = downgrade(
        holding("{\"a\":"),
        "TOOL_CALL_START c f\nTOOL_CALL_ARGS c {\"a\":1}\nTOOL_CALL_END c",
    );
    assert_eq!((events.len(), &events[1]["delta"], losses), (3, &json!("1}"), vec![]));
}

#[test]
fn in_mid_stream_a_new_call_goes_on_and_a_held_one_stays_quiet() {
    let (events, _) = downgrade(
        holding("{}"),
        "TOOL_CALL_ARGS c }\nTOOL_CALL_END c\nTOOL_CALL_ARGS d }\nTOOL_CALL_END d",
    );
    assert_eq!(events.iter().map(|event| &event["toolCallId"]).collect::<Vec<_>>(), ["d", "d"]);
}

#[test]
fn newer_material_is_left_out_and_named() {
    let (events, losses) = downgrade(
        json!([]),
        r#"{"type":"SUBAGENT_STARTED","subagentRunId":"s","name":"helper"}
        {"type":"STEP_STARTED","subagentRunId":"s","stepName":"a"}
        {"type":"LATER"}
        {"type":"TOOL_CALL_RESULT","messageId":"x","toolCallId":"c","content":[{"type":"text","text":"a"},{"type":"image","source":{"type":"url","value":"u"}},{"type":"text","text":"b"}]}
        {"type":"RUN_FINISHED","threadId":"t","runId":"r","outcome":{"type":"success","pendingToolCallIds":["d"]}}"#,
    );
    assert_eq!(
        (events.len(), &events[0]["content"], &events[1]["outcome"]),
        (2, &json!("ab"), &json!({"type": "success"}))
    );
    assert_eq!(losses.len(), 3);
}
