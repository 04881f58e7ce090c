//! A thread as a hub stores it between runs: what a client holds, and the hub's notes on that.
//!
//! A client sends its own copy of the history, so the notes hold what no client may change: who asked
//! the open questions and about which calls, and which calls were cut off.
//!
//! | File | Job |
//! | --- | --- |
//! | `questions` | What an agent is waiting to have answered, and how that stands |
//! | `answers` | Which answers an input may bring |
//! | `staleness` | Whether an answer is from a tab that has seen another question |
//! | `missed_calls` | Completing the calls of which a client has only the start |
//! | `asked_calls` | An end user's approval runs the call that the agent asked about |
//! | `continuation` | One run's part: the thread that it begins from, and the thread that it leaves |
//! | `for_agent` | The history as the agent must get it |
//! | `private_state` | Keeping an end user's input away from the agent's own keys of the state |

mod answers;
mod asked_calls;
mod continuation;
mod for_agent;
mod missed_calls;
mod private_state;
mod questions;
mod staleness;

pub use answers::RefusedAnswer;
pub use continuation::{Closing, Continuation};
use questions::{Asker, Questions, Stage};
use serde::{Deserialize, Serialize};
use staleness::Marks;

use crate::event::{Code, Limits, Violation};
use crate::filter::StateKeys;
use crate::json;
use crate::reduce::{CUSTOM_INTERRUPT, Conversation, History, Transcript};
use crate::types::{Interrupt, Map, Message, Value};

/// A thread as its newest closed run left it.
#[derive(Debug, Clone, Default)]
pub struct SavedThread {
    transcript: Transcript,
    notes: Notes,
}

/// This is a stored format: fields may be added, not changed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Notes {
    #[serde(skip_serializing_if = "Option::is_none")]
    questions: Option<Box<Questions>>,
    /// What other agents of the thread are still waiting to have answered, one entry for each at most.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    other_questions: Vec<Questions>,
    /// Of the questions that have been asked, the newest included.
    #[serde(skip_serializing_if = "Marks::is_empty")]
    marks: Marks,
    /// The calls that a Stop or a failure left with no result, or with half their arguments.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cut_off_calls: Vec<String>,
    /// The only keys of the state that an end user could have set, if there was such a limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    state_keys: Option<StateKeys>,
}

/// Who asks for a run, and of whom.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Starter {
    /// The agent. A published run has none.
    pub agent: Option<String>,
    /// Whether the input is an end user's, which is not trusted.
    pub is_end_user: bool,
    /// What the input's messages are.
    pub history: History,
    /// The keys of the state that end users may see and set, if not all.
    pub state_keys: Option<StateKeys>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    messages: Vec<Message>,
    state: Value,
    interrupts: Vec<Interrupt>,
    #[serde(default)]
    custom_interrupts: Vec<Map>,
    /// Version 1 of the format has no notes.
    notes: Option<Notes>,
    /// Version 1 has this in place of `custom_interrupts`: the value of the last of them.
    custom_interrupt: Option<Value>,
}

impl SavedThread {
    /// Reads a [`Closing::json`]. Of a thread that was stored with no notes, `was_cut_off` is asked
    /// whether its newest run was stopped or failed.
    pub fn from_json<E: From<Violation>>(
        json: &str,
        was_cut_off: impl FnOnce() -> Result<bool, E>,
    ) -> Result<Self, E> {
        let stored: Stored = json::decode(json).map_err(|error| {
            Violation::new(Code::InvalidJson, format!("not a stored thread: {error}"))
        })?;
        let Stored { messages, state, interrupts, mut custom_interrupts, notes, .. } = stored;
        custom_interrupts.extend(stored.custom_interrupt.map(|value| {
            let members =
                [("type", "CUSTOM".into()), ("name", CUSTOM_INTERRUPT.into()), ("value", value)];
            Map::from_iter(members.map(|(name, value)| (name.to_owned(), value)))
        }));
        let transcript = Transcript { messages, state, interrupts, custom_interrupts };
        let notes = match notes {
            Some(notes) => notes,
            None => Notes::inferred(&transcript, was_cut_off()?),
        };
        Ok(Self { transcript, notes })
    }

    /// The conversation.
    pub fn messages(&self) -> &[Message] {
        &self.transcript.messages
    }

    /// The messages, the state, and the questions that can be answered.
    pub fn into_transcript(self) -> Transcript {
        self.transcript
    }

    /// What a client that joins is told. Clients send nothing but answers while they hold an interrupt.
    /// So they are spared questions that the agent may have forgotten, until it insists on them.
    pub fn into_joiners_transcript(mut self) -> Transcript {
        if self.notes.questions.is_some_and(|questions| questions.are_in_doubt()) {
            self.transcript.interrupts.clear();
            self.transcript.custom_interrupts.clear();
        }
        self.transcript
    }
}

impl Notes {
    /// The thread's newest questions, if they can be answered.
    fn pending(&self) -> Option<&Questions> {
        self.questions.as_deref().filter(|questions| questions.are_pending())
    }

    /// Makes `newer` the thread's questions. Those before are kept if another agent has asked them.
    fn put_questions(&mut self, newer: Questions) {
        self.other_questions.retain(|other| other.asker != newer.asker);
        self.marks.add(&newer.marks);
        let older = self.questions.take().filter(|older| older.asker != newer.asker);
        if let Some(older) = older.filter(|older| matches!(older.asker, Asker::Agent(_))) {
            self.other_questions.push(*older);
        }
        // An answer could be meant for either, and the user is shown the newer.
        for other in self.other_questions.iter_mut().filter(|other| other.shares_id_with(&newer)) {
            other.stage = Stage::SetAside;
        }
        self.questions = Some(Box::new(newer));
    }

    fn inferred(transcript: &Transcript, was_cut_off: bool) -> Self {
        let Transcript { interrupts, custom_interrupts, .. } = transcript;
        let is_asking = !interrupts.is_empty() || !custom_interrupts.is_empty();
        if !is_asking && !was_cut_off {
            return Self::default();
        }
        let conversation = Conversation::new(transcript.clone(), Limits::LOOSEST);
        let calls = conversation.messages().flat_map(Message::calls).map(|call| &*call.id);
        let unanswered = calls.filter(|id| !conversation.has_result(id));
        if !is_asking {
            return Self { cut_off_calls: unanswered.map(Into::into).collect(), ..Self::default() };
        }
        let questions = Questions::new(Asker::Unknown, interrupts, &conversation, unanswered);
        let mut notes = Self::default();
        notes.put_questions(questions);
        notes
    }
}
