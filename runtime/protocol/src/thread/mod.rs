//! A thread as a hub stores it: a tree of messages, and for each path its state and the hub's notes.
//!
//! A client sends its own copy of the history with every run, and that erases nothing. The notes
//! hold what no client may change: who asked the open questions, which calls they are about, and
//! which calls were cut off. A *question* is an AG-UI interrupt or one of LangGraph's
//! `on_interrupt` events.
//!
//! | File | Job |
//! | --- | --- |
//! | `tree`, `rows` | The shape of a thread; what a store holds of it |
//! | `stored` | A thread as it has been read from a store |
//! | `matching`, `reading` | Which stored messages an input has; what the input means |
//! | `elsewhere` | What an input has of other branches |
//! | `resolve` | Choosing the path and the state that a run begins from |
//! | `outline`, `graft` | Making a list of messages a path of the tree |
//! | `keeper` | A run's hold on the tree, from its beginning to its close |
//! | `recent` | What a run hands to the next one, so that it need not read the thread again |
//! | `title`, `import` | A thread's title; storing a tree that comes whole |
//! | `notes` | The hub's notes on a path |
//! | `questions` | What an agent is waiting to have answered |
//! | `answers` | Checking the answers that an input brings |
//! | `pending`, `given_answer` | Listing the questions that wait; what an answer amounted to |
//! | `staleness` | Detecting an answer from a tab that shows an earlier question |
//! | `begin` | Preparing a run's input, and the thread that the run begins from |
//! | `missed_calls` | Completing the calls of which a client has only the start |
//! | `asked_calls` | Making sure that an approval runs the call that the agent asked about |
//! | `private_state` | Keeping an end user's input away from the agent's own keys of the state |
//! | `continuation` | What a run remembers of its thread's questions while it is live |
//! | `for_agent` | Preparing the history for the agent |
//! | `close` | The path that a run leaves behind |

mod answers;
mod asked_calls;
mod begin;
mod close;
mod continuation;
mod elsewhere;
mod for_agent;
mod given_answer;
mod graft;
mod import;
mod keeper;
mod matching;
mod missed_calls;
mod notes;
mod outline;
mod pending;
mod private_state;
mod questions;
mod reading;
mod recent;
mod resolve;
mod rows;
mod staleness;
mod stored;
mod title;
mod tree;

pub use answers::RefusedAnswer;
pub use close::Closing;
pub use continuation::Continuation;
pub use given_answer::{AnswerKind, GivenAnswer};
pub use import::TreeImport;
pub use keeper::{Begun, Keeper};
use notes::Notes;
pub use pending::PendingQuestions;
use questions::Asker;
pub use rows::{Head, NodeRow, ThreadRows, TreeChange};
use serde::Deserialize;
pub use stored::StoredThread;
pub use tree::{NodeId, ROOT};

use crate::event::{Code, Violation};
use crate::filter::StateKeys;
use crate::json::{self, Container, Node};
use crate::reduce::{CUSTOM_INTERRUPT, History, Transcript, state_object};
use crate::types::{Interrupt, Json, JsonMap, Message};

/// One path of a thread, as its newest closed run left it.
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
    /// The id of the newest message that the client has been shown, if it has said.
    pub seen: Option<String>,
    /// Whether the client cannot show branches, so that a stale tab must not make one.
    pub hides_branches: bool,
    /// Whether the run has waited in a queue, so that its client has missed what happened since.
    pub has_waited: bool,
    /// Whether the run is its thread's first, and so needs no [`Opening`](crate::Opening).
    pub is_thread_new: bool,
    /// A name that no other branch has, in case the input makes one.
    pub new_branch: Option<String>,
    /// The most that the links in the input may stand for.
    pub max_linked_bytes: usize,
    /// Whether the run is to [leave](Keeper::leave) its thread in memory for the next.
    pub keeps_thread: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    /// Only version 1 of the format has the messages here.
    #[serde(default)]
    messages: Vec<Message>,
    state: Json,
    interrupts: Vec<Interrupt>,
    #[serde(default)]
    custom_interrupts: Vec<JsonMap>,
    /// Version 1 of the format has no notes.
    notes: Option<Notes>,
    /// Version 1 has this in place of `custom_interrupts`: the value of the last of them.
    custom_interrupt: Option<Json>,
}

impl SavedThread {
    /// Reads what [`Self::state_json`] wrote, or a whole thread of version 1. That version kept no
    /// notes, so `was_cut_off` is called to learn whether its newest run was stopped or failed.
    pub fn from_json<E: From<Violation>>(
        json: &str,
        was_cut_off: impl FnOnce() -> Result<bool, E>,
    ) -> Result<Self, E> {
        let stored: Stored = json::decode(json).map_err(|error| {
            Violation::new(Code::InvalidJson, format!("not a stored thread: {error}"))
        })?;
        let Stored { messages, state, interrupts, mut custom_interrupts, notes, .. } = stored;
        custom_interrupts.extend(stored.custom_interrupt.map(|value| {
            let members = [
                ("type", Node::string("CUSTOM")),
                ("name", Node::string(CUSTOM_INTERRUPT)),
                ("value", value.node()),
            ];
            JsonMap(Container::from_iter(members).into())
        }));
        let transcript = Transcript { messages, state, interrupts, custom_interrupts };
        let notes = match notes {
            Some(notes) => notes,
            None => Notes::inferred(&transcript, was_cut_off()?),
        };
        Ok(Self { transcript, notes })
    }

    /// A path of which only the `transcript` is known.
    pub fn inferred(transcript: Transcript, was_cut_off: bool) -> Self {
        Self { notes: Notes::inferred(&transcript, was_cut_off), transcript }
    }

    /// Reads a path state from a file. An end user may have written anything there, so unless the
    /// file `is_trusted` its questions are no agent's, and neither is its state.
    pub fn from_export(json: &str, is_trusted: bool) -> Result<Self, Violation> {
        let mut saved = Self::from_json(json, || Ok::<_, Violation>(false))?;
        if !is_trusted {
            saved.notes = Notes::inferred(&saved.transcript, false);
            if let Some(questions) = &mut saved.notes.questions {
                questions.asker = Asker::Publisher;
            }
        }
        Ok(saved)
    }

    /// The JSON of everything but the messages.
    pub fn state_json(&self) -> String {
        Self::state_json_of(&self.transcript, &self.notes)
    }

    fn state_json_of(transcript: &Transcript, notes: &Notes) -> String {
        let Transcript { state, interrupts, custom_interrupts, .. } = transcript;
        state_object(state, interrupts, custom_interrupts)
            .with("notes", json::encode(notes))
            .to_json()
    }

    /// Leaves the calls that the questions were about without results.
    fn drop_questions(&mut self) {
        if let Some(questions) = self.notes.questions.take() {
            self.notes.cut_off_calls.extend(questions.calls().map(|call| call.id.clone()));
        }
        self.transcript.interrupts.clear();
        self.transcript.custom_interrupts.clear();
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
