//! A run that carries on in another process goes as it would have gone.

use runbus_protocol::sse::Frames;
use runbus_protocol::{Pipeline, StoredResumeState, Validation};

use crate::generate;
use crate::served::*;

#[test]
fn checkpoint_replay_and_carry_give_the_same_later_output() {
    for seed in seeds() {
        let (case, rng) = (generate::any(seed), &mut fastrand::Rng::with_seed(seed));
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
        let carry = first.resume_state_if_changed(&mut StoredResumeState::default());

        let mut second = new("another");
        second.restore_checkpoint(&checkpoint);
        second.replay(&frames.after(second.last_seq())).unwrap();
        second.restore_resume_state(carry.as_deref(), first.items_taken()).unwrap();

        let standing = |one: &Pipeline| {
            (one.last_seq(), one.has_terminal_event(), one.is_at_terminal_event(), one.catch_up())
        };
        assert_eq!(standing(&second), standing(&first), "seed {seed}");
        let [first, second] = [first, second].map(|one| finish(one, &case.items[restart_at..]));
        assert_eq!(second.events, first.events, "seed {seed}");
        assert_eq!((second.findings, second.thread), (first.findings, first.thread), "seed {seed}");
    }
}

#[test]
fn plain_deltas_leave_the_carry_as_it_was() {
    let case = script("RUN_STARTED r1\nTEXT_MESSAGE_START m\nTEXT_MESSAGE_CONTENT m Hi");
    let mut pipeline = Pipeline::new(settings(Validation::Repair), baseline(&case), "made");
    let mut stored = StoredResumeState::default();
    assert!(pipeline.resume_state_if_changed(&mut stored).is_some());
    push_all(&mut pipeline, &case.items);
    assert_eq!(pipeline.resume_state_if_changed(&mut stored), None);
}
