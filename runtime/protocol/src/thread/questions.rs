//! The questions with which a run ended: its interrupts, and LangGraph's `on_interrupt` events.
//!
//! The hub cannot see whether an agent is still waiting. One that fails on an answer may want a better
//! one, or may have forgotten the question, and the user must get on in both cases. [`Stage`] is what
//! the hub has seen so far.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::staleness::Marks;
use crate::reduce::Conversation;
use crate::types::{Interrupt, Map, Message, Role, ToolCall};

/// This is a stored format: fields may be added, not changed.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Questions {
    pub asker: Asker,
    pub interrupts: Vec<Interrupt>,
    pub custom_interrupts: Vec<Map>,
    /// The calls that were waiting, as they were then, each in its message.
    pub holders: Vec<Message>,
    pub marks: Marks,
    /// Where the thread ended when they were asked.
    pub last_message_id: Option<String>,
    pub stage: Stage,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Asker {
    Agent(String),
    /// A run that was published, or that an end user imported. Anyone could have written it.
    Publisher,
    /// The thread was stored with no notes.
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Stage {
    Pending,
    /// Pending again, after the hub itself had to end the run that brought an answer.
    Undelivered,
    /// Pending, but not shown to clients that join: the agent has refused an answer, a second was not
    /// delivered, or the user has turned to another agent.
    InDoubt,
    /// Not pending, since a Stop or another's question under the same id came between. The agent may still be waiting, so
    /// they are pending again if it refuses its next run.
    SetAside,
}

impl Questions {
    /// The questions that `conversation` ends with. The calls that `interrupts` name wait for the
    /// answer, and so do those in `unanswered`.
    pub fn new<'c>(
        asker: Asker,
        interrupts: &'c [Interrupt],
        conversation: &Conversation,
        unanswered: impl Iterator<Item = &'c str>,
    ) -> Self {
        let named = interrupts.iter().filter_map(|interrupt| interrupt.tool_call_id.as_deref());
        let waiting: HashSet<&str> = named.chain(unanswered).collect();
        let mut holders = Vec::new();
        for message in conversation.messages() {
            let calls = message.calls().iter().filter(|call| waiting.contains(&*call.id));
            let calls: Vec<ToolCall> = calls.cloned().collect();
            if !calls.is_empty() {
                holders.push(Message::new(&message.id, Role::Assistant).with_tool_calls(calls));
            }
        }
        Self {
            asker,
            interrupts: interrupts.to_vec(),
            custom_interrupts: conversation.custom_interrupts().to_vec(),
            marks: Marks::of(conversation.messages(), holders.iter().flat_map(Message::calls)),
            last_message_id: conversation.messages().last().map(|message| message.id.clone()),
            holders,
            stage: Stage::Pending,
        }
    }

    pub fn are_pending(&self) -> bool {
        self.stage != Stage::SetAside
    }

    pub fn are_in_doubt(&self) -> bool {
        self.stage == Stage::InDoubt
    }

    /// Whether `agent` is the one that asked, as far as that is known.
    pub fn are_from(&self, agent: Option<&str>) -> bool {
        match &self.asker {
            Asker::Agent(asker) => agent == Some(asker),
            Asker::Publisher => false,
            Asker::Unknown => agent.is_some(),
        }
    }

    pub fn interrupt(&self, id: &str) -> Option<&Interrupt> {
        self.interrupts.iter().find(|interrupt| interrupt.id == id)
    }

    /// LangGraph's questions have no ids, which comes to the same.
    pub fn shares_id_with(&self, other: &Self) -> bool {
        self.interrupts.iter().any(|interrupt| other.interrupt(&interrupt.id).is_some())
            || !(self.custom_interrupts.is_empty() || other.custom_interrupts.is_empty())
    }

    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.holders.iter().flat_map(Message::calls)
    }

    /// Takes note that a run which brought an answer has failed before it did anything.
    pub fn answer_failed(&mut self, is_hubs_error: bool) {
        self.stage = match self.stage {
            Stage::Pending if is_hubs_error => Stage::Undelivered,
            _ => Stage::InDoubt,
        };
    }
}
