//! What a stream has built so far, and what can be asked of it.

use serde::{Deserialize, Serialize};

use super::left_out::{LeftOut, LeftOutList};
use super::list::MessageList;
use super::run_memory::RunMemory;
use super::{Transcript, state_object};
use crate::event::{Limits, Violation};
use crate::json::{self, Node};
use crate::types::{Interrupt, Json, JsonMap, Message, ToolCall};

/// The messages, state and pending interrupts that a stream has built so far.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Conversation {
    pub(super) messages: MessageList,
    pub(super) state: Json,
    pub(super) interrupts: Vec<Interrupt>,
    pub(super) run: RunMemory,
    /// Whether any event has shown that the agent did something. See `progress`.
    pub(super) has_produced: bool,
    #[serde(default, skip_serializing_if = "LeftOutList::is_empty")]
    pub(super) left_out: LeftOutList,
    #[serde(skip)]
    pub(super) limits: Limits,
}

impl Conversation {
    /// Begins from what a client already holds.
    pub fn new(transcript: Transcript, limits: Limits) -> Self {
        let Transcript { messages, state, interrupts, custom_interrupts } = transcript;
        Self {
            messages: MessageList::from(messages).counting_changes(),
            // A state that has been edited as a tree becomes text again.
            state: state.node().into(),
            interrupts,
            run: RunMemory { custom_interrupts, ..RunMemory::default() },
            has_produced: false,
            left_out: LeftOutList::default(),
            limits,
        }
    }

    /// The messages, in order.
    pub fn messages(&self) -> impl Iterator<Item = &Message> {
        self.messages.iter()
    }

    /// The first message with this id.
    pub fn message(&self, id: &str) -> Option<&Message> {
        self.messages.find(id).map(|slot| self.messages.get(slot))
    }

    /// The call with this id, and the message that holds it.
    pub fn call(&self, id: &str) -> Option<(&Message, &ToolCall)> {
        self.messages.call(id)
    }

    /// The state that the agent and the application share.
    pub fn state(&self) -> &Json {
        &self.state
    }

    /// What the newest finished run is waiting to have answered.
    pub fn interrupts(&self) -> &[Interrupt] {
        &self.interrupts
    }

    /// The ids of the calls that the newest run started and has not answered, oldest first.
    pub fn pending_calls(&self) -> impl Iterator<Item = &str> {
        let calls = &self.run.calls[self.run.answered_through..];
        calls.iter().filter(|(_, answered)| !**answered).map(|(id, _)| id.as_str())
    }

    /// Returns the messages, state and interrupts, to be stored or to begin another run from.
    pub fn into_transcript(self) -> Transcript {
        Transcript {
            messages: self.messages.into_vec(),
            state: self.state,
            interrupts: self.interrupts,
            custom_interrupts: self.run.custom_interrupts,
        }
    }

    /// Fails if the messages have outgrown [`Limits::max_thread_bytes`].
    pub fn check_size(&self) -> Result<(), Violation> {
        if self.bytes() > self.limits.max_thread_bytes {
            Err(Violation::too_large("the thread", self.limits.max_thread_bytes))
        } else {
            Ok(())
        }
    }

    /// Writes the JSON of [`Self::into_transcript`] without copying the messages.
    pub fn to_json(&self) -> String {
        state_object(&self.state, &self.interrupts, self.custom_interrupts())
            .with("messages", json::encode(&self.messages))
            .to_json()
    }

    /// How many messages are still those that it began with, from the first on. There may be more.
    pub(crate) fn unchanged(&self) -> usize {
        self.messages.unchanged()
    }

    /// The messages that snapshots have dropped, oldest first.
    pub(crate) fn left_out(&self) -> &[LeftOut] {
        &self.left_out.entries
    }

    /// Whether the state is past its limit. Only one that came with the input can be.
    pub(crate) fn has_oversized_state(&self) -> bool {
        self.state.node().bytes() > self.limits.max_state_bytes
    }

    pub(crate) fn change_state(&mut self, change: impl FnOnce(&mut Node)) {
        change(self.state.node_mut().0);
    }

    /// Returns the state if this run has sent a snapshot of it. Only then does every viewer hold
    /// the same state, so that a patch is safe.
    pub(crate) fn streamed_state(&self) -> Option<&Json> {
        self.run.has_state_snapshot.then_some(&self.state)
    }

    /// Whether this run has answered the call `id`. Returns `None` if this run did not start it.
    pub(crate) fn is_answered(&self, id: &str) -> Option<bool> {
        self.run.calls.get(id).copied()
    }

    /// Whether this run has given a result to the call `id`, its own or an earlier run's.
    pub(crate) fn has_run_answered(&self, id: &str) -> bool {
        self.is_answered(id) == Some(true) || self.run.answered_earlier.contains(id)
    }

    /// Whether a result of the call `id` is held, from any run or from the client.
    pub(crate) fn has_result(&self, id: &str) -> bool {
        self.messages.has_result(id)
    }

    pub(crate) fn has_produced(&self) -> bool {
        self.has_produced
    }

    /// Whether [`Self::interrupts`] are this run's own.
    pub(crate) fn has_interrupted(&self) -> bool {
        self.run.has_interrupted
    }

    pub(crate) fn custom_interrupts(&self) -> &[JsonMap] {
        &self.run.custom_interrupts
    }

    /// The JSON of the run's events that no snapshot holds, and that a late viewer still needs.
    pub(crate) fn events_for_late_viewers(&self) -> impl Iterator<Item = &str> {
        self.run.subagent_events.iter().chain(&self.run.predict_state).map(String::as_str)
    }

    pub(crate) fn has_message(&self, message_id: &str) -> bool {
        self.messages.contains(message_id)
    }

    pub(crate) fn has_result_message(&self, message_id: &str, call_id: &str) -> bool {
        self.messages.result(message_id, call_id).is_some()
    }

    /// Whether the call has been started again, so that its next delta replaces its arguments.
    pub(crate) fn is_restarted(&self, call_id: &str) -> bool {
        self.run.restarted_calls.contains(call_id)
    }

    /// The first half of a surrogate pair, if the newest delta of the item `id` ended with one.
    pub(crate) fn half_character(&self, id: &str) -> Option<u16> {
        self.run.halves.get(id).copied()
    }

    /// The memory that the messages and the state hold.
    pub(crate) fn heap_bytes(&self) -> usize {
        self.messages.heap_bytes()
            + self.state.heap_bytes()
            + self.run.heap_bytes()
            + self.left_out.heap_bytes()
    }

    /// What the messages count toward the thread's limit, with the events that are kept for late
    /// viewers.
    pub(crate) fn bytes(&self) -> usize {
        self.messages.bytes() + self.run.kept_bytes + self.left_out.bytes
    }

    /// Works out what deserializing has left out.
    pub(crate) fn restore(&mut self, limits: Limits) {
        self.limits = limits;
        self.left_out.measure();
    }

    pub(crate) fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }
}
