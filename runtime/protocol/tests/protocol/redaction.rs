//! What is left of a stream for an end user is a valid stream of the same conversation.

use runbus_protocol::sse::{self, Frames};
use runbus_protocol::{Limits, Redaction, StateKeys, Validation};
use serde_json::Value;

use crate::generate;
use crate::served::*;

fn for_end_user(state_keys: Option<StateKeys>) -> Redaction {
    let mut redaction = Redaction::default();
    redaction.hides_debug_events = true;
    redaction.hides_error_text_of = Some("the-run".into());
    redaction.state_keys = state_keys;
    redaction
}

fn frames_of(events: &[String]) -> Frames {
    let mut written = Vec::new();
    for event in events.iter() {
        sse::write_frame(&mut written, None, event);
    }
    Frames::from_written(written)
}

#[test]
fn an_end_user_ends_up_with_the_thread_less_the_keys_that_are_not_named() {
    for seed in seeds() {
        let case = generate::orderly(seed);
        let state = repair(&case).thread.state;
        let keys = state.as_object().into_iter().flatten().map(|(key, _)| key);
        let keys = StateKeys::new(keys.skip(seed as usize % 2).step_by(2));
        let mut settings = settings(Validation::Repair);
        settings.state_keys = Some(keys.clone());
        let mut served = serve(&case, settings);

        let redaction = for_end_user(Some(keys));
        let mut held = baseline(&case);
        redaction.transcript(&mut held);
        redaction.transcript(&mut served.thread);
        let events = events_of(&redaction.frames(frames_of(&served.events)));
        assert_eq!(read(held, &events, Limits::default()), Ok(served.thread), "seed {seed}");
    }
}

#[test]
fn frames_with_nothing_to_hide_are_shared_and_not_copied() {
    let frames = frames_of(&script("TEXT_MESSAGE_CONTENT m Hello").items);
    assert_eq!(for_end_user(None).frames(frames.clone()).bytes().as_ptr(), frames.bytes().as_ptr());
}

#[test]
fn only_debug_events_are_hidden_however_they_are_spelled() {
    let redaction = for_end_user(None);
    assert_eq!(redaction.event(r#"{ "type" : "\u0052AW", "event": 1}"#), None);
    let stripped =
        redaction.event(r#"{"type":"NEW_KIND","r\u0061wEvent":1,"raw_event":2}"#).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&stripped).unwrap().as_object().unwrap().len(), 1);
    for kept in [
        r#"{"type":"TEXT_MESSAGE_CONTENT","messageId":"RAW","delta":"rawEvent RUN_ERROR runbus.mcp"}"#,
        r#"{"type":"CUSTOM","name":"runbus.screenshot","value":{"rawEvent":1}}"#,
    ] {
        assert_eq!(redaction.event(kept).as_deref(), Some(kept));
    }
}
