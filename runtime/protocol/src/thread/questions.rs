//! The questions with which a run ended: its interrupts, and LangGraph's `on_interrupt` events.
//!
//! The hub cannot see whether an agent is still waiting. An agent that fails on an answer may want
//! a better one, or may have forgotten the question, and the user must be able to go on in both
//! cases. [`Status`] records what the hub has seen so far.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::staleness::Fingerprints;
use crate::reduce::Conversation;
use crate::types::{Interrupt, JsonMap, Message, Role, ToolCall};

/// The questions that one run ended with. They are stored, so fields may be added but not changed.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Questions {
    pub asker: Asker,
    pub interrupts: Vec<Interrupt>,
    pub custom_interrupts: Vec<JsonMap>,
    /// The calls that were waiting, as they were then, each in its message.
    #[serde(rename = "holders")]
    pub call_messages: Vec<Message>,
    #[serde(rename = "marks")]
    pub fingerprints: Fingerprints,
    /// The thread's last message when the questions were asked.
    pub last_message_id: Option<String>,
    #[serde(rename = "stage")]
    pub status: Status,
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
pub(super) enum Status {
    Pending,
    /// The questions are pending again, because the hub itself had to end the run that brought an
    /// answer.
    Undelivered,
    /// The questions can be answered, but are not shown to clients that join. The agent has refused
    /// an answer, a second answer was not delivered, or the user has turned to another agent.
    #[serde(rename = "inDoubt")]
    Doubtful,
    /// The questions cannot be answered, because a Stop or another agent's question with the same
    /// id came between. The agent may still be waiting, so they become pending again if it refuses
    /// its next run.
    #[serde(rename = "setAside")]
    Suspended,
}

impl Questions {
    /// Collects the questions that `conversation` ends with. The calls that `interrupts` name wait
    /// for the answer, and so do those in `unanswered`.
    pub fn new<'c>(
        asker: Asker,
        interrupts: &'c [Interrupt],
        conversation: &Conversation,
        unanswered: impl Iterator<Item = &'c str>,
    ) -> Self {
        let named = interrupts.iter().filter_map(|interrupt| interrupt.tool_call_id.as_deref());
        let waiting: HashSet<&str> = named.chain(unanswered).collect();
        let mut call_messages = Vec::new();
        for message in conversation.messages() {
            let calls = message.calls().iter().filter(|call| waiting.contains(&*call.id));
            let calls: Vec<ToolCall> = calls.cloned().collect();
            if !calls.is_empty() {
                call_messages
                    .push(Message::new(&message.id, Role::Assistant).with_tool_calls(calls));
            }
        }
        Self {
            asker,
            interrupts: interrupts.to_vec(),
            custom_interrupts: conversation.custom_interrupts().to_vec(),
            fingerprints: Fingerprints::of(
                conversation.messages(),
                call_messages.iter().flat_map(Message::calls),
            ),
            last_message_id: conversation.messages().last().map(|message| message.id.clone()),
            call_messages,
            status: Status::Pending,
        }
    }

    pub fn are_pending(&self) -> bool {
        self.status != Status::Suspended
    }

    pub fn are_doubtful(&self) -> bool {
        self.status == Status::Doubtful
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

    /// Whether an answer could be meant for either. LangGraph's questions have no ids, so any two
    /// of those count as sharing one.
    pub fn shares_id_with(&self, other: &Self) -> bool {
        self.interrupts.iter().any(|interrupt| other.interrupt(&interrupt.id).is_some())
            || !(self.custom_interrupts.is_empty() || other.custom_interrupts.is_empty())
    }

    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.call_messages.iter().flat_map(Message::calls)
    }

    /// Records that a run which brought an answer failed before it did anything.
    pub fn answer_failed(&mut self, is_hubs_error: bool) {
        self.status = match self.status {
            Status::Pending if is_hubs_error => Status::Undelivered,
            _ => Status::Doubtful,
        };
    }
}
