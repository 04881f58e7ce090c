//! What a run remembers of its thread while it is live.

use foldhash::HashSet;

use super::{Notes, for_agent};
use crate::input::RunInput;
use crate::pipeline::Settings;
use crate::types::Interrupt;

/// What a run remembers of its thread from [`begin`](super::SavedThread::begin) to
/// [`close`](Self::close).
#[derive(Debug, Clone, Default)]
pub struct Continuation {
    pub(super) notes: Notes,
    pub(super) agent: Option<String>,
    /// The ids of the questions that the run's input answers.
    pub(super) answers: Vec<String>,
    /// Whether those answers are to the questions in the notes.
    pub(super) resumes: bool,
    /// Whether the input has a new message from the user beside the answers.
    pub(super) has_new_user_message: bool,
    /// The calls that earlier turns have left with no result.
    pub(super) passed_calls: Vec<String>,
}

impl Continuation {
    /// Makes the continuation of a run that waits in a queue. It has its `answers`, but no thread
    /// yet.
    pub fn unbegun(answers: Vec<String>) -> Self {
        Self { answers, ..Self::default() }
    }

    /// The ids of the questions that this run answers. No other run may answer them meanwhile.
    pub fn answers(&self) -> &[String] {
        &self.answers
    }

    /// What the thread was waiting to have answered when the run began.
    pub fn interrupts(&self) -> &[Interrupt] {
        self.notes.pending().map_or(&[], |pending| &pending.interrupts)
    }

    /// The name of the branch that the run is on, unless that is the thread's first.
    pub fn branch(&self) -> Option<&str> {
        self.notes.branch.as_deref()
    }

    /// Tells a pipeline what it needs to know of the thread.
    pub fn configure(&self, settings: &mut Settings) {
        settings.cut_off_calls = self.cut_off_calls();
        settings.passed_calls.clone_from(&self.passed_calls);
        settings.state_keys.clone_from(&self.notes.state_keys);
        if self.resumes {
            settings.resumed_calls = self.waiting_calls().map(Into::into).collect();
        }
    }

    /// Returns the run's input as its agent must get it.
    pub fn input_for_agent(&self, mut input: RunInput) -> RunInput {
        for_agent::restore_history(&mut input, &self.cut_off_calls());
        input.for_agent()
    }

    /// The calls that wait for an answer to the thread's questions.
    pub(super) fn waiting_calls(&self) -> impl Iterator<Item = &str> {
        self.notes.questions.iter().flat_map(|questions| questions.calls()).map(|call| &*call.id)
    }

    /// The calls that will get no result in this run. If the run brings no answer, that includes
    /// the calls that were waiting for one.
    pub(super) fn cut_off_calls(&self) -> Vec<String> {
        let waiting: HashSet<&str> = self.waiting_calls().collect();
        let others =
            self.notes.cut_off_calls.iter().map(String::as_str).filter(|id| !waiting.contains(id));
        let passed_over = self.waiting_calls().filter(|_| !self.resumes && self.agent.is_some());
        others.chain(passed_over).map(Into::into).collect()
    }
}
