//! A viewer who joins late ends up with what one who saw everything holds.

use runbus_protocol::sse::{self, Frames};
use runbus_protocol::types::Message;
use runbus_protocol::{
    Audience, Conversation, LateJoinFilter, Limits, Pipeline, Settings, Transcript, Validation,
};
use serde_json::json;

use crate::generate::{self, Case};
use crate::served::*;

/// What a viewer who joins after `at` items is sent, and the thread in the end.
fn join(case: &Case, at: usize, settings: Settings) -> (Vec<String>, Transcript) {
    let limits = settings.limits;
    let mut pipeline = Pipeline::new(settings, baseline(case), "made");
    push_all(&mut pipeline, &case.items[..at]);
    let mut sent = pipeline.catch_up(Audience::new(&limits, None)).bytes().to_vec();
    pipeline.take_output();
    let later = finish(pipeline, &case.items[at..]);
    for event in later.events.iter() {
        sse::write_frame(&mut sent, None, event);
    }
    (events_of(&LateJoinFilter::default().admit(Frames::from_written(sent))), later.thread)
}

/// What a viewer holds who left after `at` items.
fn left_after(case: &Case, at: usize) -> Transcript {
    repair(&Case { input: case.input.clone(), items: case.items[..at].to_vec() }).thread
}

fn assert_viewers_catch_up(case: &Case, seed: u64, limits: Limits) {
    let rng = &mut fastrand::Rng::with_seed(seed);
    let at = rng.usize(..=case.items.len());
    let mut settings = settings(Validation::Repair);
    settings.limits = limits;
    let (events, thread) = join(case, at, settings);
    let stale = left_after(case, rng.usize(..=at));
    for held in [Transcript::default(), stale] {
        let is_fresh = held.messages.is_empty();
        let mut caught_up =
            read(held, &events, limits).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let mut thread = thread.clone();
        // A snapshot cannot put a message ahead of one that the viewer holds.
        if !is_fresh {
            caught_up.messages.sort_by_key(|message| message.id.clone());
            thread.messages.sort_by_key(|message| message.id.clone());
        }
        assert_eq!(caught_up, thread, "seed {seed}");
    }
}

#[test]
fn a_fresh_or_stale_viewer_gets_the_same_thread() {
    for seed in seeds() {
        assert_viewers_catch_up(&generate::orderly(seed), seed, Limits::default());
    }
}

#[test]
fn a_history_past_the_event_limit_comes_in_pieces() {
    let mut limits = Limits::default();
    limits.max_event_bytes = 1000;
    for seed in seeds() {
        let mut case = generate::orderly(seed);
        case.items.retain(|item| !item.contains("MESSAGES_SNAPSHOT"));
        let long = "long \"🎉\" ".repeat(seed as usize % 5 * 40);
        case.input["messages"] =
            json!([Message::user("u0", "Hello"), Message::assistant("a0", long)]);
        assert_viewers_catch_up(&case, seed, limits);
    }
}

#[test]
fn whatever_the_agent_sends_a_late_viewer_accepts_the_stream() {
    for seed in seeds() {
        let case = generate::any(seed);
        let at = seed as usize % case.items.len();
        let (events, _) = join(&case, at, settings(Validation::Repair));
        let rejection = read(Transcript::default(), &events, Limits::default()).err();
        assert_eq!(rejection, None, "seed {seed}");
    }
}

#[test]
fn the_snapshot_of_a_stored_thread_has_its_interrupts() {
    let thread = repair(&script(
        r#"{"hook":"text","delta":"May I?"}
        {"hook":"interrupt","reason":"approval"}"#,
    ))
    .thread;
    let frames: Frames =
        thread.to_frames("t1", "r1", None, Audience::new(&Limits::default(), None));
    assert!(frames.iter().all(|frame| frame.seq.is_none()));
    assert_eq!(thread.interrupts.len(), 1);
    assert_eq!(read(Transcript::default(), &events_of(&frames), Limits::default()), Ok(thread));
}

#[test]
fn late_viewers_get_custom_interrupts_until_another_run_starts() {
    let asking = r#"{"type":"RUN_STARTED","threadId":"t1","runId":"r1"}
        {"type":"CUSTOM","name":"on_interrupt","value":{"ask":"May I?"}}
        {"type":"CUSTOM","name":"progress","value":1}
        {"type":"CUSTOM","name":"on_interrupt","value":"And this?","rawEvent":{"id":"b"}}
        {"type":"RUN_FINISHED","threadId":"t1","runId":"r1"}"#;
    let case = script(asking);
    let thread = repair(&case).thread;
    let asked = [&case.items[1], &case.items[3]].map(|item| serde_json::from_str(item).unwrap());
    assert_eq!(thread.custom_interrupts, asked);

    let late_viewer =
        |events: &[String]| read(Transcript::default(), events, Limits::default()).unwrap();
    for at in 0..=case.items.len() {
        assert_eq!(late_viewer(&join(&case, at, settings(Validation::Repair)).0), thread);
    }
    let stored = Conversation::new(thread.clone(), Limits::default()).to_json();
    let stored = Transcript::from_json(&stored).unwrap();
    let frames = stored.to_frames("t1", "r1", None, Audience::new(&Limits::default(), None));
    assert_eq!(late_viewer(&events_of(&frames)), thread);

    let next = r#"{"type":"RUN_STARTED","threadId":"t1","runId":"r2"}"#;
    assert_eq!(repair(&script(&format!("{asking}\n{next}"))).thread.custom_interrupts, []);
}

#[test]
fn a_late_viewer_is_told_of_subagents_and_predicted_state_ahead_of_the_open_call() {
    let case = run_of(
        r#"{"type":"SUBAGENT_STARTED","subagentRunId":"a","name":"planner","description":"Plans"}
        {"type":"SUBAGENT_STARTED","subagentRunId":"b","name":"writer","parentSubagentRunId":"a"}
        {"type":"SUBAGENT_ERROR","subagentRunId":"a","message":"gave up"}
        {"type":"CUSTOM","name":"PredictState","value":[{"state_key":"text","tool":"write"}]}
        TOOL_CALL_START c write
        TOOL_CALL_ARGS c {"text":
        TOOL_CALL_ARGS c 1}"#,
    );
    let (events, _) = join(&case, 7, settings(Validation::Repair));
    assert_eq!(events[3..7], case.items[1..5]);
    assert!(events[7].contains("TOOL_CALL_START"));
}
