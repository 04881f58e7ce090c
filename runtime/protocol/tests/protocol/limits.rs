//! Past each limit comes a refusal that names it.

use bytes::Bytes;
use runbus_protocol::items::{self, Lines};
use runbus_protocol::{Code, Limits, RunInput, Validation, sse};
use serde_json::json;

use crate::served::*;

fn serve_within(lines: &str, set: impl Fn(&mut Limits)) -> Served {
    let mut settings = settings(Validation::Repair);
    set(&mut settings.limits);
    serve(&run_of(lines), settings)
}

#[track_caller]
fn assert_refused(served: &Served, cause: &str) {
    assert_eq!(served.codes().last(), Some(&"limit_exceeded"));
    assert_eq!(served.last()["code"], "protocol_violation");
    assert!(served.last()["message"].as_str().unwrap().contains(cause), "{}", served.last());
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

fn state_of(snapshot: &str) -> String {
    format!("{{\"type\":\"STATE_SNAPSHOT\",\"snapshot\":{snapshot}}}\n")
}

#[test]
fn an_event_is_taken_up_to_its_size_limit() {
    let event = state_of(&json!("x".repeat(500)).to_string());
    let size = event.trim().len();
    assert_eq!(serve_within(&event, |limits| limits.max_event_bytes = size).findings, []);
    assert_refused(
        &serve_within(&event, |limits| limits.max_event_bytes = size - 1),
        "larger than",
    );
}

#[test]
fn an_overlong_frame_or_line_is_refused_before_it_ends() {
    let endless = Bytes::from(format!("data: {}", "x".repeat(200)));
    assert_eq!(
        sse::Decoder::new(100).push(&endless, &mut Vec::new()).unwrap_err().code,
        Code::LimitExceeded
    );
    assert_eq!(
        Lines::new(100).push(&endless, &mut Vec::new()).unwrap_err().code,
        Code::LimitExceeded
    );
}

#[test]
fn nesting_is_taken_up_to_its_limit() {
    assert_eq!(repair(&run_of(&state_of(&nested(127)))).findings, []);
    for depth in [128, 200_000] {
        assert_refused(&repair(&run_of(&state_of(&nested(depth)))), "nests deeper");
    }
    let input = format!("{{\"messages\":[],\"state\":{}}}", nested(200_000));
    assert_eq!(
        RunInput::parse(input.as_bytes(), "in", &Limits::default()).unwrap_err().code,
        Code::LimitExceeded
    );
}

#[test]
fn the_deepest_nesting_that_can_be_allowed_fits_the_stack() {
    let unlimited = |limits: &mut Limits| limits.max_nesting = usize::MAX;
    assert_eq!(
        serve_within(&state_of(&nested(Limits::NESTING_CEILING - 1)), unlimited).findings,
        []
    );
    assert_refused(
        &serve_within(&state_of(&nested(Limits::NESTING_CEILING)), unlimited),
        "nests deeper",
    );
}

#[test]
fn nesting_hidden_in_a_string_is_refused_too() {
    let event = json!({"type": "ACTIVITY_SNAPSHOT", "messageId": "m", "activityType": "a", "content": format!("{{\"a\":{}}}", nested(200_000))});
    assert_refused(&repair(&run_of(&event.to_string())), "nests deeper");
    assert_refused(&repair(&run_of(&nested(100))), "repairs");
}

#[test]
fn an_id_is_taken_up_to_its_length_limit() {
    let message = |length| run_of(&format!("TEXT_MESSAGE_CHUNK {} Hi", "i".repeat(length)));
    assert_eq!(repair(&message(256)).findings, []);
    assert_refused(&repair(&message(257)), "messageId is longer");
}

#[test]
fn a_patch_that_doubles_the_state_again_and_again_is_refused() {
    let double = |number| json!({"op": "copy", "from": "", "path": format!("/{number}")});
    let in_one = json!({"type": "STATE_DELTA", "delta": (0..100).map(double).collect::<Vec<_>>()})
        .to_string();
    let one_by_one: String = (0..100)
        .map(|number| format!("{}\n", json!({"type": "STATE_DELTA", "delta": [double(number)]})))
        .collect();
    for patches in [in_one, one_by_one] {
        let served =
            repair(&run_of(&(state_of(&json!({"text": "x".repeat(2000)}).to_string()) + &patches)));
        assert_refused(&served, "the state is larger");
        assert!(served.thread.state.to_string().len() <= Limits::default().max_state_bytes);
    }
}

#[test]
fn patches_cannot_nest_the_state_past_the_limit() {
    let wrap = json!({"type": "STATE_DELTA", "delta": [{"op": "add", "path": "/new", "value": {}},
        {"op": "move", "from": "/old", "path": "/new/old"}, {"op": "move", "from": "/new", "path": "/old"}]});
    assert_refused(
        &repair(&run_of(&(state_of(r#"{"old":1}"#) + &format!("{wrap}\n").repeat(200)))),
        "nests deeper",
    );
}

#[test]
fn the_state_is_measured_as_it_is_written() {
    let copy = r#"{"type":"STATE_DELTA","delta":[{"op":"copy","from":"/a","path":"/b"}]}"#;
    for heavy in [json!("\u{1}".repeat(100)), json!(vec![0.123_456_789_012_345; 35])] {
        let lines = state_of(&json!({"a": heavy}).to_string()) + copy;
        assert_refused(
            &serve_within(&lines, |limits| limits.max_state_bytes = 1000),
            "the state is larger",
        );
    }
}

#[test]
fn a_state_that_is_only_rewritten_never_meets_the_limit() {
    let rewrite = json!({"type": "STATE_DELTA", "delta": [{"op": "add", "path": "/a", "value": "x".repeat(300)}]});
    assert_eq!(
        serve_within(&format!("{rewrite}\n").repeat(50), |limits| limits.max_state_bytes = 1000)
            .findings,
        []
    );
}

#[test]
fn an_input_and_its_objects_are_taken_up_to_their_limit_on_members() {
    let mut limits = Limits::default();
    limits.max_input_members = 5;
    for (place, own) in [
        (r#"{"messages":[],@}"#, 1),
        (r#"{"messages":[{@,"role":"user"}]}"#, 1),
        (r#"{"messages":[],"context":{@}}"#, 0),
    ] {
        let parse = |count: usize| {
            let members: Vec<_> = (own..count).map(|n| format!("\"{n}\":\"\"")).collect();
            RunInput::parse(place.replace('@', &members.join(",")).as_bytes(), "in", &limits)
        };
        assert!(parse(5).is_ok(), "{place}");
        assert!(parse(6).unwrap_err().message.contains("has more than 5 members"), "{place}");
    }
}

#[test]
fn a_thread_cannot_grow_without_end() {
    let text = "TEXT_MESSAGE_CHUNK m 0123456789\n".repeat(1000);
    let steps: String = (0..1000).map(|number| format!("STEP_STARTED {number}\n")).collect();
    for lines in [text, steps] {
        assert_refused(
            &serve_within(&lines, |limits| limits.max_thread_bytes = 5000),
            "the thread is larger",
        );
    }
}

#[test]
fn interrupts_and_their_answers_are_taken_up_to_their_limit() {
    let raise = |count: usize| {
        let each = (0..count).map(|id| json!({"id": id.to_string(), "reason": "input"}));
        let outcome = json!({"type": "interrupt", "interrupts": each.collect::<Vec<_>>()});
        let finished =
            json!({"type": "RUN_FINISHED", "threadId": "t1", "runId": "r1", "outcome": outcome});
        repair(&script(&format!("RUN_STARTED r1\n{finished}")))
    };
    assert_eq!(raise(1000).findings, []);
    assert_refused(&raise(1001), "interrupts has more than 1000 entries");

    let answer = |count: usize| {
        let resume = vec![json!({"interruptId": "i", "status": "cancelled"}); count];
        let input = json!({"messages": [], "resume": resume}).to_string();
        RunInput::parse(input.as_bytes(), "seed", &Limits::default())
    };
    assert_eq!(answer(1000).unwrap().answer_ids().len(), 1000);
    assert!(answer(1001).unwrap_err().message.contains("resume has more than 1000 entries"));
}

#[test]
fn a_body_of_very_many_tiny_items_is_refused_and_one_of_as_many_hooks_is_not() {
    let split =
        |item: &str| items::split_json(&format!("[{}]", [item].repeat(70_000).join(",")).into());
    assert!(split("1").is_err() && split("{}").is_err());
    assert_eq!(split(r#"{"hook":"done"}"#).unwrap().len(), 70_000);
}
