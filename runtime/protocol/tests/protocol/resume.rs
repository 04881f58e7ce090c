//! A run that is resumed in another process goes on exactly as it would have without the restart.

use runbus_protocol::sse::Frames;
use runbus_protocol::{Pipeline, StoredResumeState, Transcript, Validation};

use crate::generate;
use crate::served::*;

#[test]
fn a_resumed_pipeline_gives_the_same_later_output() {
    for seed in seeds() {
        let case = generate::any(seed);
        let rng = &mut fastrand::Rng::with_seed(seed);
        let restart_at = rng.usize(..=case.items.len());
        let checkpoint_at = rng.usize(..=restart_at);
        let new = |id_seed| Pipeline::new(settings(Validation::Repair), baseline(&case), id_seed);

        let mut first = new("made");
        push_all(&mut first, &case.items[..checkpoint_at]);
        let checkpoint = first.checkpoint().filter(|_| seed % 5 > 0).unwrap_or_default();
        push_all(&mut first, &case.items[checkpoint_at..restart_at]);
        if first.is_ended() {
            continue;
        }
        let frames = Frames::from_written(first.take_output().frames);
        let resume_state = first.resume_state_if_changed(&mut StoredResumeState::default());

        let mut second = new("another");
        second.restore_checkpoint(&checkpoint);
        second.replay(&frames.after(second.last_seq())).unwrap();
        second.restore_resume_state(resume_state.as_deref(), first.items_taken()).unwrap();

        let position = |one: &Pipeline| {
            (
                one.last_seq(),
                one.has_terminal_event(),
                one.is_at_terminal_event(),
                one.catch_up(runbus_protocol::Audience::new(
                    &runbus_protocol::Limits::default(),
                    None,
                )),
            )
        };
        assert_eq!(position(&second), position(&first), "seed {seed}");
        let [first, second] = [first, second].map(|one| finish(one, &case.items[restart_at..]));
        assert_eq!(second.events, first.events, "seed {seed}");
        assert_eq!((second.findings, second.thread), (first.findings, first.thread), "seed {seed}");
    }
}

#[test]
fn plain_deltas_leave_the_resume_state_as_it_was() {
    let case = script("RUN_STARTED r1\nTEXT_MESSAGE_START m\nTEXT_MESSAGE_CONTENT m Hi");
    let mut pipeline = Pipeline::new(settings(Validation::Repair), baseline(&case), "made");
    let mut stored = StoredResumeState::default();
    assert!(pipeline.resume_state_if_changed(&mut stored).is_some());
    push_all(&mut pipeline, &case.items);
    assert_eq!(pipeline.resume_state_if_changed(&mut stored), None);
}

#[test]
fn a_resumed_pipeline_knows_whether_the_requested_run_has_its_terminal_event() {
    // In the last two, the log cannot show who started `r0` again: the producer, or the hub.
    for (lines, expected) in [
        ("RUN_STARTED r1\nRUN_FINISHED r1\nRUN_STARTED r2\nRUN_FINISHED r2", false),
        ("RUN_STARTED r1\nRUN_FINISHED r1\nRUN_STARTED r1\nRUN_FINISHED r1", true),
        ("RUN_STARTED r0\nRUN_FINISHED r1\nRUN_STARTED r0\nRUN_ERROR failed", false),
        ("RUN_STARTED r0\nRUN_FINISHED r1\nTEXT_MESSAGE_START m\nRUN_ERROR failed", true),
    ] {
        let mut first = new_pipeline();
        push_all(&mut first, &script(lines).items);
        let resume_state = first.resume_state_if_changed(&mut StoredResumeState::default());

        let mut second = new_pipeline();
        second.replay(&Frames::from_written(first.take_output().frames)).unwrap();
        second.restore_resume_state(resume_state.as_deref(), first.items_taken()).unwrap();
        assert_eq!(first.has_terminal_event(), expected, "{lines}");
        assert_eq!(second.has_terminal_event(), expected, "{lines}");
    }
}

#[test]
fn a_replay_alone_sees_that_a_run_with_another_id_has_followed_the_requested_one() {
    let mut first = new_pipeline();
    let case = script("RUN_STARTED r1\nRUN_FINISHED r1\nRUN_STARTED r2\nRUN_FINISHED r2");
    push_all(&mut first, &case.items);

    let mut second = new_pipeline();
    second.replay(&Frames::from_written(first.take_output().frames)).unwrap();
    second.restore_resume_state(None, first.items_taken()).unwrap();
    assert!(!second.has_terminal_event());
}

fn new_pipeline() -> Pipeline {
    Pipeline::new(settings(Validation::Repair), Transcript::default(), "made")
}
