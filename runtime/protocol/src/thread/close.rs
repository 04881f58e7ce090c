//! Closing a run: the thread that it leaves, and what becomes of the questions and answers.

use foldhash::HashSet;

use super::questions::{Asker, Questions, Status};
use super::{Continuation, SavedThread};
use crate::event::Violation;
use crate::json;
use crate::pipeline::Pipeline;
use crate::reduce::{CUSTOM_INTERRUPT, Conversation, state_object};
use crate::types::{Event, Message, Outcome, RunFinished};

/// What to store when a run has ended.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Closing<'p> {
    /// The thread's new path.
    pub(super) messages: Vec<&'p Message>,
    /// How many of those are as the run found them, from the first on.
    pub(super) unchanged: usize,
    /// That path's state, as [`SavedThread::state_json`] writes it.
    pub(super) state_json: String,
    /// Whether that state has questions that can be answered.
    pub(super) is_asking: bool,
    /// The interrupts that can take an answer again.
    pub unanswered: Vec<String>,
    /// Whether the run brought nothing but answers, and did not use them.
    pub is_skipped: bool,
}

impl Closing<'_> {
    /// The path as it would be read from the store.
    pub fn to_saved(&self) -> Result<SavedThread, Violation> {
        let mut saved = SavedThread::from_json(&self.state_json, || Ok::<_, Violation>(false))?;
        saved.transcript.messages = self.messages.iter().map(|&message| message.clone()).collect();
        Ok(saved)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum RunEnd {
    Finished,
    /// The run was stopped, or it failed after its agent had done something.
    CutOff,
    /// The run failed before its agent had done anything, so its answers are unused.
    FailedEarly {
        is_hubs_error: bool,
    },
}

impl RunEnd {
    fn of(pipeline: &Pipeline, is_undelivered: bool) -> Self {
        let Some(terminal) = pipeline.terminal() else { return Self::CutOff };
        match &*terminal.event {
            Event::RunFinished(RunFinished { outcome: Some(Outcome::Cancelled), .. }) => {
                Self::CutOff
            }
            Event::RunFinished(_) => Self::Finished,
            _ if is_undelivered => Self::FailedEarly { is_hubs_error: true },
            _ if pipeline.conversation().has_produced() => Self::CutOff,
            _ => Self::FailedEarly { is_hubs_error: terminal.is_hubs_error },
        }
    }
}

impl Continuation {
    /// Returns what to store for the thread once `pipeline` has ended. Set `is_undelivered` if the
    /// agent has said that it did not start the run.
    pub fn close<'p>(&self, pipeline: &'p Pipeline, is_undelivered: bool) -> Closing<'p> {
        let conversation = pipeline.conversation();
        let end = RunEnd::of(pipeline, is_undelivered);
        let is_asking =
            conversation.has_interrupted() || !conversation.custom_interrupts().is_empty();
        let is_unused = !is_asking && matches!(end, RunEnd::FailedEarly { .. });
        let mut notes = self.notes.clone();
        if is_asking {
            notes.set_questions(self.new_questions(conversation));
        } else {
            notes.questions = self.old_questions(conversation, end);
        }
        notes.cut_off_calls = self.calls_left_cut_off(conversation, end);
        let pending = notes.pending();

        // All of LangGraph's answers share one id, so that id is released whenever the run ends.
        let is_released = |id: &&String| is_unused || *id == CUSTOM_INTERRUPT;
        let mut unanswered: Vec<String> =
            self.answers.iter().filter(is_released).cloned().collect();
        // Only an agent may ask the same question again. If a publisher could, an approved call
        // could be run twice.
        if let Some(pending) = pending.filter(|pending| pending.are_from(self.agent.as_deref())) {
            unanswered.extend(pending.interrupts.iter().map(|interrupt| interrupt.id.clone()));
            unanswered.push(CUSTOM_INTERRUPT.into());
        }

        // Some clients also send an answer as the result of its call. Such a result is dropped when
        // the answer was not used, since the agent would refuse it again.
        let asked_calls: HashSet<&str> =
            (self.interrupts().iter().filter(|_| is_unused && self.resumes))
                .filter_map(|interrupt| interrupt.tool_call_id.as_deref())
                .collect();
        let is_kept = |message: &&Message| {
            message.tool_call_id.as_deref().is_none_or(|id| !asked_calls.contains(id))
        };
        let messages: Vec<&Message> = conversation.messages().filter(is_kept).collect();
        let state = state_object(
            conversation.state(),
            pending.map_or(&[], |pending| &pending.interrupts),
            pending.map_or(&[], |pending| &pending.custom_interrupts),
        );
        Closing {
            messages,
            unchanged: if asked_calls.is_empty() { conversation.unchanged() } else { 0 },
            state_json: state.with("notes", json::encode(&notes)).to_json(),
            is_asking: notes.is_asking(),
            unanswered,
            is_skipped: is_unused && !self.answers.is_empty() && !self.has_new_user_message,
        }
    }

    fn calls_left_cut_off(&self, conversation: &Conversation, end: RunEnd) -> Vec<String> {
        let mut calls = self.cut_off_calls();
        if end != RunEnd::Finished {
            calls.extend(conversation.pending_calls().map(Into::into));
        }
        if end != RunEnd::Finished || !self.resumes {
            calls.extend(self.waiting_calls().map(Into::into));
        }
        calls.sort_unstable();
        calls.dedup();
        calls.retain(|id| {
            conversation.call(id).is_some_and(|(_, call)| {
                !conversation.has_result(id) || !json::is_whole(&call.function.arguments)
            })
        });
        calls
    }

    fn new_questions(&self, conversation: &Conversation) -> Questions {
        let asker = self.agent.clone().map_or(Asker::Publisher, Asker::Agent);
        let interrupts =
            if conversation.has_interrupted() { conversation.interrupts() } else { &[] };
        // An agent that asks again does not send its calls again, so the earlier ones still wait.
        let still_waiting = self.waiting_calls().filter(|id| !conversation.has_result(id));
        Questions::new(
            asker,
            interrupts,
            conversation,
            conversation.pending_calls().chain(still_waiting),
        )
    }

    /// Decides what becomes of the earlier questions when a run has asked none of its own. `None`
    /// means that they are settled.
    fn old_questions(&self, conversation: &Conversation, end: RunEnd) -> Option<Box<Questions>> {
        let mut questions = self.notes.questions.clone()?;
        let is_askers = self.resumes || questions.are_from(self.agent.as_deref());
        match end {
            RunEnd::FailedEarly { is_hubs_error } if self.resumes => {
                questions.answer_failed(is_hubs_error)
            }
            // The agent that asked may be refusing every input that is not an answer.
            RunEnd::FailedEarly { is_hubs_error: false } if is_askers => {
                questions.status = Status::Pending
            }
            RunEnd::FailedEarly { .. } => {}
            // A failure leaves clients with the interrupts that they have not answered.
            _ if !conversation.interrupts().is_empty() => {
                questions.interrupts = conversation.interrupts().to_vec();
                questions.custom_interrupts.clear();
            }
            RunEnd::Finished if is_askers => return None,
            RunEnd::CutOff if is_askers && self.has_stopped_waiting(&questions, conversation) => {
                return None;
            }
            _ if is_askers || questions.asker == Asker::Publisher => {
                questions.status = Status::Suspended
            }
            // The agent that asked knows nothing of another agent's run, and is still waiting.
            _ if self.agent.is_some() && questions.are_pending() => {
                questions.status = Status::Doubtful
            }
            RunEnd::Finished | RunEnd::CutOff => {}
        }
        Some(questions)
    }

    /// Whether a run that was cut off has shown that its agent no longer waits.
    fn has_stopped_waiting(&self, questions: &Questions, conversation: &Conversation) -> bool {
        if self.resumes && !questions.call_messages.is_empty() {
            questions.calls().any(|call| conversation.has_run_answered(&call.id))
        } else {
            conversation.has_produced()
        }
    }
}
