//! What the beginning of a run changes for a viewer who already holds the thread.
//!
//! A run's own events do not have the user's messages, since its client has those. A *follower*,
//! who sees every run of a thread, needs them. A client that was behind needs what it has missed.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::Pipeline;
use super::snapshot_writer::{Audience, SnapshotWriter};
use crate::event::{Action, Code, EventType, EventView, Violation};
use crate::json::{self, Object};
use crate::reduce::Transcript;
use crate::types::{Json, Message};
use crate::wire::sse::Frames;

/// What a run's input has changed about its thread. This is stored, so fields may be added but not
/// changed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Opening {
    /// The messages that were added or, if the path was left, all of the new path.
    messages: Vec<Message>,
    /// If the path was left, how many messages the new one shares with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shared: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    state: Option<Json>,
}

impl Opening {
    pub(crate) fn new(thread: &Transcript, shared: usize, has_left: bool, has_state: bool) -> Self {
        Self {
            messages: thread.messages[if has_left { 0 } else { shared }..].to_vec(),
            shared: has_left.then_some(shared),
            state: has_state.then(|| thread.state.clone()),
        }
    }

    /// Reads what [`Self::to_json`] wrote.
    pub fn from_json(json: &str) -> Result<Self, Violation> {
        json::decode(json).map_err(|error| {
            Violation::new(Code::InvalidJson, format!("not the opening of a run: {error}"))
        })
    }

    /// The opening as it is stored.
    pub fn to_json(&self) -> String {
        json::encode(self)
    }

    /// Returns the frames that a follower gets in the place of `started`, the run's first event.
    pub fn to_frames(&self, started: &str, audience: Audience<'_>) -> Frames {
        let started = Object::parse(started).unwrap_or_default();
        let thread_id = started.text("threadId").unwrap_or_default();
        let run_id = started.text("runId").unwrap_or_default();
        let mut out = SnapshotWriter::new(&thread_id, &run_id, audience);
        let messages = self.messages.iter().map(Cow::Borrowed);
        match self.shared {
            Some(shared) => out.start_with_path(started.clone(), messages, shared),
            None => out.start_with_added(started.clone(), messages),
        }
        if let Some(state) = &self.state {
            out.emit_state(state);
        }
        out.into_frames()
    }
}

impl Pipeline {
    /// Reports what the hub has decided about the run's input.
    pub fn note_decision(&mut self, code: Code, message: &str) {
        self.add_finding(Action::Flagged, false, code, message.into());
    }

    /// Catches the run's client up after the first `RUN_STARTED`. The conversation is what these
    /// events restate, so they are only recorded.
    pub(super) fn catch_up_client(&mut self, event: &EventView<'_>) {
        let is_start = event.kind() == Some(EventType::RunStarted);
        let Some(known) = self.settings.known_prefix.take_if(|_| is_start) else { return };
        if self.last_seq != 1 {
            return;
        }
        let audience = Audience::new(&self.settings.limits, self.settings.linker.as_deref());
        let mut out =
            SnapshotWriter::new(&self.settings.thread_id, &self.settings.run_id, audience);
        out.replace_if_fitting(self.conversation.messages().map(Cow::Borrowed), known);
        out.emit_state(self.conversation.state());
        for frame in out.into_frames().iter() {
            if let Ok(event) = EventView::parse(frame.json) {
                self.record(&event);
            }
        }
    }
}
