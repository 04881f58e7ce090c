//! Events as Rust values.

use runbus_protocol::types::*;
use runbus_protocol::{Code, EventType, EventView, SurrogateJoiner};
use serde_json::json;

use crate::generate;

#[test]
fn all_31_events_come_back_as_they_were() {
    assert_eq!(EventType::ALL.len(), 31);
    for seed in 0..40 {
        for &kind in EventType::ALL {
            let sent = generate::of_kind(&mut fastrand::Rng::with_seed(seed), kind);
            let event = Event::from_json(&sent.to_string()).unwrap();
            assert_eq!(event.kind(), Some(kind));
            assert_eq!(
                serde_json::from_str::<Value>(&event.to_json()).unwrap(),
                sent,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_built_event_leaves_out_what_it_has_no_value_for() {
    let event = Event::from(ToolCallStart::new("c", "f").with_parent_message_id("m"));
    let wire =
        r#"{"type":"TOOL_CALL_START","toolCallId":"c","toolCallName":"f","parentMessageId":"m"}"#;
    assert_eq!(event.to_json(), wire);
}

#[test]
fn unknown_material_does_not_reach_application_code() {
    let sent = json!({"type": "RUN_FINISHED", "threadId": "t", "runId": "r", "outcome": {"type": "later"}, "more": 1});
    assert_eq!(Event::from_json(&sent.to_string()), Ok(RunFinished::new("t", "r").into()));
    assert_eq!(Event::from_json(r#"{"type":"LATER"}"#).unwrap().kind(), None);
}

#[test]
fn a_malformed_event_is_refused_by_its_field() {
    let violation =
        Event::from_json(r#"{"type":"TEXT_MESSAGE_CONTENT","messageId":"m","delta":1}"#)
            .unwrap_err();
    assert_eq!(
        (violation.code, &*violation.message),
        (Code::InvalidField, "TEXT_MESSAGE_CONTENT: delta must be a string")
    );
}

#[test]
fn a_character_cut_in_two_is_joined_in_the_second_delta() {
    let mut joiner = SurrogateJoiner::default();
    let deltas = [r"a\ud83c", r"\udf89b"].map(|delta| {
        let json =
            format!(r#"{{"type":"TEXT_MESSAGE_CONTENT","messageId":"m","delta":"{delta}"}}"#);
        Event::from_json(&joiner.join(&EventView::parse(&json).unwrap())).unwrap()
    });
    assert_eq!(deltas, ["a", "🎉b"].map(|delta| TextMessageContent::new("m", delta).into()));
}
