//! A thread as a hub stores it between runs: what a client holds, and the hub's own notes.
//!
//! A client sends its own copy of the history with every run. The notes hold what no client may
//! change: who asked the open questions, which calls they are about, and which calls were cut off.
//! A *question* is an AG-UI interrupt or one of LangGraph's `on_interrupt` events.
//!
//! | File | Job |
//! | --- | --- |
//! | `notes` | The hub's notes on a thread |
//! | `questions` | What an agent is waiting to have answered |
//! | `answers` | Checking the answers that an input brings |
//! | `staleness` | Detecting an answer from a tab that shows an earlier question |
//! | `begin` | Preparing a run's input, and the thread that the run begins from |
//! | `missed_calls` | Completing the calls of which a client has only the start |
//! | `asked_calls` | Making sure that an approval runs the call that the agent asked about |
//! | `private_state` | Keeping an end user's input away from the agent's own keys of the state |
//! | `continuation` | What a run remembers of its thread while it is live |
//! | `for_agent` | Preparing the history for the agent |
//! | `close` | The thread that a run leaves behind |

mod answers;
mod asked_calls;
mod begin;
mod close;
mod continuation;
mod for_agent;
mod missed_calls;
mod notes;
mod private_state;
mod questions;
mod staleness;

pub use answers::RefusedAnswer;
pub use close::Closing;
pub use continuation::Continuation;
use notes::Notes;
use serde::Deserialize;

use crate::event::{Code, Violation};
use crate::filter::StateKeys;
use crate::json;
use crate::reduce::{CUSTOM_INTERRUPT, History, Transcript};
use crate::types::{Interrupt, Map, Message, Value};

/// A thread as its newest closed run left it.
#[derive(Debug, Clone, Default)]
pub struct SavedThread {
    transcript: Transcript,
    notes: Notes,
}

/// Who starts a run, and on which agent.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Starter {
    /// The agent. A published run has none.
    pub agent: Option<String>,
    /// Whether the input is an end user's, which is not trusted.
    pub is_end_user: bool,
    /// How the input's messages are to be read.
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
    /// Reads a [`Closing::json`]. If the thread was stored by a version that kept no notes,
    /// `was_cut_off` is called to learn whether its newest run was stopped or failed.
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

    /// Returns the transcript for a client that joins the thread.
    ///
    /// A client that holds an interrupt can send nothing but its answer. So questions that the
    /// agent may have forgotten are left out, until the agent shows that it is still waiting.
    pub fn into_transcript_for_join(mut self) -> Transcript {
        if self.notes.questions.is_some_and(|questions| questions.are_doubtful()) {
            self.transcript.interrupts.clear();
            self.transcript.custom_interrupts.clear();
        }
        self.transcript
    }
}
