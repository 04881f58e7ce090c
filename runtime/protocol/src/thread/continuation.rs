//! One run's part in its thread: what it begins from, and what it leaves for the next run.

use foldhash::HashSet;

use super::answers::Answers;
use super::asked_calls::with_calls_as_asked;
use super::questions::{Asker, Questions, Stage};
use super::{Notes, SavedThread, Starter, for_agent, missed_calls};
use crate::event::Violation;
use crate::input::RunInput;
use crate::json;
use crate::pipeline::{Pipeline, Settings};
use crate::reduce::{CUSTOM_INTERRUPT, Conversation, History, Transcript, transcript_object};
use crate::types::{Event, Interrupt, Message, Outcome, RunFinished};

/// What a run carries from its start to its end.
#[derive(Debug, Clone, Default)]
pub struct Continuation {
    notes: Notes,
    agent: Option<String>,
    /// The ids of [`Answers::ids`].
    answers: Vec<String>,
    /// Whether those answers are to the questions in the notes.
    resumes: bool,
    /// Whether the user has said something new beside the answers.
    has_moved_on: bool,
    /// The calls that earlier turns have left with no result.
    passed_calls: Vec<String>,
}

/// What to store when a run has ended.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Closing {
    /// The thread, for [`SavedThread::from_json`].
    pub json: String,
    /// The interrupts that can take an answer again.
    pub unanswered: Vec<String>,
    /// Whether the run brought nothing but answers, and did not use them.
    pub is_skipped: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    Finished,
    /// It was stopped, or it failed after it had done something.
    CutOff,
    FailedAtOnce {
        is_hubs_error: bool,
    },
}

impl SavedThread {
    /// Begins a run with `input`, whose answers have passed [`Self::check_answers`]. Gives the thread
    /// as the run's client then holds it.
    ///
    /// Doing this again with the resulting input, as a trusted caller with [`History::Replace`],
    /// gives the same.
    pub fn begin(
        mut self,
        input: &mut RunInput,
        starter: &Starter,
    ) -> Result<(Transcript, Continuation), Violation> {
        self.turn_to_agent_of(starter);
        let mut answers = Answers::of(input);
        let mut has_moved_on = starter.history == History::Sparse;
        if !answers.is_empty() {
            let sent = input.to_typed()?.messages;
            has_moved_on = self.has_moved_on(&sent);
            self.drop_needless_cancels(&mut answers, &sent, starter);
            input.keep_answers(&answers.ids());
        }
        if let Some(keys) = starter.state_keys.as_ref().filter(|_| starter.is_end_user) {
            self.guard_state(input, keys, starter);
        }
        // A sparse client's message cancels what is pending. That is only for an agent that still asks.
        let is_asking = |pending: &Questions| {
            pending.are_from(starter.agent.as_deref()) && !pending.are_in_doubt()
        };
        if starter.history == History::Sparse
            && !self.pending_questions(starter).is_some_and(is_asking)
        {
            self.transcript.interrupts.clear();
        }
        let Self { transcript, mut notes } = self;
        let mut sent = input.to_typed()?;
        if starter.history == History::Replace {
            let missed = missed_calls::complete(&mut sent.messages, &transcript.messages);
            if missed.has_added {
                input.set("messages", &sent.messages);
            }
            notes.cut_off_calls.extend(missed.cut_off_calls);
        }
        let mut baseline = transcript.continue_with_typed(input, sent, starter.history);

        let answers = Answers::of(input);
        let resumed = notes.questions.as_deref().filter(|questions| {
            let names_one = |id: &String| questions.interrupt(id).is_some();
            answers.command.is_some() || answers.ids().iter().any(names_one)
        });
        if let Some(questions) = resumed.filter(|_| starter.is_end_user) {
            let sent = input.to_typed()?.messages;
            let as_asked = with_calls_as_asked(sent.clone(), questions);
            // An input that needs no change keeps the fields that the hub does not know.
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
        Ok((baseline, Continuation { notes, agent, answers, resumes, has_moved_on, passed_calls }))
    }

    /// Makes the thread's questions those of the starter's agent, if another's have displaced them.
    fn turn_to_agent_of(&mut self, starter: &Starter) {
        let Some(own) = self.displaced_questions(starter).cloned() else { return };
        let passed_over = self.notes.questions.iter().flat_map(|questions| questions.calls());
        self.notes.cut_off_calls.extend(passed_over.map(|call| call.id.clone()));
        self.transcript.interrupts =
            if own.are_pending() { own.interrupts.clone() } else { Vec::new() };
        self.notes.put_questions(own);
    }

    /// Begins a run that has no input.
    pub fn begin_published(self) -> (Transcript, Continuation) {
        (self.transcript, Continuation { notes: self.notes, ..Continuation::default() })
    }
}

impl Continuation {
    /// For a run that waits in a queue. It has `answers`, and no thread.
    pub fn unbegun(answers: Vec<String>) -> Self {
        Self { answers, ..Self::default() }
    }

    /// The ids under which the run's answers have taken their one turn.
    pub fn answers(&self) -> &[String] {
        &self.answers
    }

    /// What the thread was waiting to have answered when the run began.
    pub fn interrupts(&self) -> &[Interrupt] {
        self.notes.pending().map_or(&[], |pending| &pending.interrupts)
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

    /// The run's input as its agent must get it.
    pub fn input_for_agent(&self, mut input: RunInput) -> RunInput {
        for_agent::restore_history(&mut input, &self.cut_off_calls());
        input.for_agent()
    }

    /// The thread as the ended stream of `pipeline` leaves it. With `is_undelivered`, the agent has
    /// said that it did not take the run up.
    pub fn close(&self, pipeline: &Pipeline, is_undelivered: bool) -> Closing {
        let conversation = pipeline.conversation();
        let end = End::of(pipeline, is_undelivered);
        let is_asking =
            conversation.has_interrupted() || !conversation.custom_interrupts().is_empty();
        let is_unused = !is_asking && matches!(end, End::FailedAtOnce { .. });
        let mut notes = self.notes.clone();
        match is_asking {
            true => notes.put_questions(self.new_questions(conversation)),
            false => notes.questions = self.old_questions(conversation, end),
        }
        notes.cut_off_calls = self.calls_left_cut_off(conversation, end);
        let pending = notes.pending();

        // LangGraph's answers all have one id, so they hold their turn only while their run is live.
        let is_given_back = |id: &&String| is_unused || *id == CUSTOM_INTERRUPT;
        let mut unanswered: Vec<String> =
            self.answers.iter().filter(is_given_back).cloned().collect();
        // Only an agent may ask again. A publisher's copy would let an approved call run twice.
        if let Some(pending) = pending.filter(|pending| pending.are_from(self.agent.as_deref())) {
            unanswered.extend(pending.interrupts.iter().map(|interrupt| interrupt.id.clone()));
            unanswered.push(CUSTOM_INTERRUPT.into());
        }

        // Some clients send an answer as its call's result too, and the agent would refuse that again.
        let asked_calls: HashSet<&str> =
            (self.interrupts().iter().filter(|_| is_unused && self.resumes))
                .filter_map(|interrupt| interrupt.tool_call_id.as_deref())
                .collect();
        let is_kept = |message: &&Message| {
            message.tool_call_id.as_deref().is_none_or(|id| !asked_calls.contains(id))
        };
        let messages: Vec<&Message> = conversation.messages().filter(is_kept).collect();
        let thread = transcript_object(
            &messages,
            conversation.state(),
            pending.map_or(&[], |pending| &pending.interrupts),
            pending.map_or(&[], |pending| &pending.custom_interrupts),
        );
        Closing {
            json: thread.with("notes", json::encode(&notes)).to_json(),
            unanswered,
            is_skipped: is_unused && !self.answers.is_empty() && !self.has_moved_on,
        }
    }

    fn waiting_calls(&self) -> impl Iterator<Item = &str> {
        self.notes.questions.iter().flat_map(|questions| questions.calls()).map(|call| &*call.id)
    }

    /// The calls that will get no result in this run. A run that brings no answer passes the waiting ones over.
    fn cut_off_calls(&self) -> Vec<String> {
        let waiting: HashSet<&str> = self.waiting_calls().collect();
        let others =
            self.notes.cut_off_calls.iter().map(String::as_str).filter(|id| !waiting.contains(id));
        let passed_over = self.waiting_calls().filter(|_| !self.resumes && self.agent.is_some());
        others.chain(passed_over).map(Into::into).collect()
    }

    fn calls_left_cut_off(&self, conversation: &Conversation, end: End) -> Vec<String> {
        let mut calls = self.cut_off_calls();
        if end != End::Finished {
            calls.extend(conversation.pending_calls().map(Into::into));
        }
        if end != End::Finished || !self.resumes {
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
        // An agent that asks again does not announce its calls again.
        let still_waiting = self.waiting_calls().filter(|id| !conversation.has_result(id));
        Questions::new(
            asker,
            interrupts,
            conversation,
            conversation.pending_calls().chain(still_waiting),
        )
    }

    /// What becomes of the earlier questions, when a run has asked none of its own.
    fn old_questions(&self, conversation: &Conversation, end: End) -> Option<Box<Questions>> {
        let mut questions = self.notes.questions.clone()?;
        let is_askers = self.resumes || questions.are_from(self.agent.as_deref());
        match end {
            End::FailedAtOnce { is_hubs_error } if self.resumes => {
                questions.answer_failed(is_hubs_error)
            }
            // The agent that asked may be refusing all but an answer.
            End::FailedAtOnce { is_hubs_error: false } if is_askers => {
                questions.stage = Stage::Pending
            }
            End::FailedAtOnce { .. } => {}
            // A failure leaves clients with the interrupts that they have not answered.
            _ if !conversation.interrupts().is_empty() => {
                questions.interrupts = conversation.interrupts().to_vec();
                questions.custom_interrupts.clear();
            }
            End::Finished if is_askers => return None,
            End::CutOff if is_askers && self.has_got_past(&questions, conversation) => return None,
            _ if is_askers || questions.asker == Asker::Publisher => {
                questions.stage = Stage::SetAside
            }
            // The agent that asked knows nothing of another's run, and is still waiting.
            _ if self.agent.is_some() && questions.are_pending() => {
                questions.stage = Stage::InDoubt
            }
            End::Finished | End::CutOff => {}
        }
        Some(questions)
    }

    /// Whether a run that was cut off has shown that its agent no longer waits.
    fn has_got_past(&self, questions: &Questions, conversation: &Conversation) -> bool {
        if self.resumes && !questions.holders.is_empty() {
            questions.calls().any(|call| conversation.has_run_answered(&call.id))
        } else {
            conversation.has_produced()
        }
    }
}

impl End {
    fn of(pipeline: &Pipeline, is_undelivered: bool) -> Self {
        let Some(terminal) = pipeline.terminal() else { return Self::CutOff };
        match &*terminal.event {
            Event::RunFinished(RunFinished { outcome: Some(Outcome::Cancelled), .. }) => {
                Self::CutOff
            }
            Event::RunFinished(_) => Self::Finished,
            _ if is_undelivered => Self::FailedAtOnce { is_hubs_error: true },
            _ if pipeline.conversation().has_produced() => Self::CutOff,
            _ => Self::FailedAtOnce { is_hubs_error: terminal.is_hubs_error },
        }
    }
}
