//! Beginning a run: preparing its input, and the thread that it begins from.

use super::answers::Answers;
use super::asked_calls::with_calls_as_asked;
use super::questions::Questions;
use super::{Continuation, SavedThread, Starter, missed_calls};
use crate::event::Violation;
use crate::input::RunInput;
use crate::reduce::{History, Transcript};
use crate::types::Message;

impl SavedThread {
    /// Begins a run with `input`, whose answers must have passed [`Self::check_answers`]. Returns
    /// the thread as the run's first event finds it.
    ///
    /// `path` is the messages that the input stands for, if it has been read already. Otherwise the
    /// starter's `history` says what they are. `sent` is the input's own, if those have been read.
    pub(super) fn begin_from(
        mut self,
        path: Option<Vec<Message>>,
        sent: Option<Vec<Message>>,
        input: &mut RunInput,
        starter: &Starter,
    ) -> Result<(Transcript, Continuation), Violation> {
        self.restore_questions_of(starter);
        let mut answers = Answers::of(input);
        let mut has_new_user_message = starter.history == History::Sparse;
        if !answers.is_empty() {
            let sent = input.messages()?;
            has_new_user_message = self.has_new_user_message(&sent);
            self.drop_outdated_cancels(&mut answers, &sent, starter);
            input.keep_answers(&answers.ids());
        }
        if let Some(keys) = starter.state_keys.as_ref().filter(|_| starter.is_end_user) {
            self.protect_private_state(input, keys, starter);
        }
        // A message from a sparse client cancels the pending interrupts. Only an agent that is
        // still waiting for them is to be told so.
        let is_asking = |pending: &Questions| {
            pending.are_from(starter.agent.as_deref()) && !pending.are_doubtful()
        };
        if starter.history == History::Sparse
            && !self.pending_questions(starter).is_some_and(is_asking)
        {
            self.transcript.interrupts.clear();
        }
        let Self { mut transcript, mut notes } = self;
        let mut sent = sent.map_or_else(|| input.messages(), Ok)?;
        if starter.history.has_whole_path() {
            let missed = missed_calls::complete(&mut sent, &transcript.messages);
            if missed.has_added {
                input.set("messages", &sent);
            }
            notes.cut_off_calls.extend(missed.cut_off_calls);
        }
        let mut baseline = match path {
            Some(messages) => {
                transcript.messages = Vec::new();
                let rest = transcript.continue_with_messages(input, Vec::new(), History::Auto);
                Transcript { messages, ..rest }
            }
            None => transcript.continue_with_messages(input, sent, starter.history),
        };

        let answers = Answers::of(input);
        let resumed = notes.questions.as_deref().filter(|questions| {
            let names_one = |id: &String| questions.interrupt(id).is_some();
            answers.command.is_some() || answers.ids().iter().any(names_one)
        });
        if let Some(questions) = resumed.filter(|_| starter.is_end_user) {
            let sent = input.messages()?;
            let as_asked = with_calls_as_asked(sent.clone(), questions);
            // The input is rewritten only if it has to be, since that drops the fields that the hub
            // does not know.
            if as_asked != sent {
                input.set("messages", &as_asked);
                baseline = baseline.continue_with(input, History::Replace)?;
            }
        }
        let resumes = resumed.is_some();
        notes.state_keys.clone_from(&starter.state_keys);
        let agent = starter.agent.clone();
        let passed_calls = missed_calls::unanswered_in_earlier_turns(&baseline.messages);
        let passed_calls = passed_calls.filter(|_| answers.is_empty()).map(Into::into).collect();
        let answers = answers.ids();
        Ok((
            baseline,
            Continuation { notes, agent, answers, resumes, has_new_user_message, passed_calls },
        ))
    }

    /// Makes the questions of the starter's agent the thread's newest again, if another agent has
    /// asked since.
    fn restore_questions_of(&mut self, starter: &Starter) {
        let Some(own) = self.earlier_questions_of(starter).cloned() else { return };
        let passed_over = self.notes.questions.iter().flat_map(|questions| questions.calls());
        self.notes.cut_off_calls.extend(passed_over.map(|call| call.id.clone()));
        self.transcript.interrupts =
            if own.are_pending() { own.interrupts.clone() } else { Vec::new() };
        self.notes.set_questions(own);
    }

    /// Begins a run that has no input.
    pub(super) fn begin_published(self) -> (Transcript, Continuation) {
        (self.transcript, Continuation { notes: self.notes, ..Continuation::default() })
    }
}
