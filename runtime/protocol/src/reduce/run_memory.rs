//! What a conversation remembers of its newest run, beside messages and state.

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::event::EventView;
use crate::json::{self, surrogates};
use crate::types::JsonMap;

/// The `CUSTOM` event with which LangGraph asks a question.
pub(crate) const CUSTOM_INTERRUPT: &str = "on_interrupt";
/// The `CUSTOM` event that tells CopilotKit which calls' arguments to show as state while they
/// stream.
const PREDICT_STATE: &str = "PredictState";

/// Everything here but `halves` is cleared at each `RUN_STARTED`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct RunMemory {
    /// The run's calls in order, and whether each has a result.
    pub calls: IndexMap<String, bool, foldhash::fast::RandomState>,
    /// Every call before this position has a result.
    pub answered_through: usize,
    /// The calls of earlier runs that this one has given a result.
    pub answered_earlier: HashSet<String>,
    /// Known calls that were started again: their next delta replaces the arguments.
    #[serde(rename = "restating")]
    pub restarted_calls: HashSet<String>,
    /// By item id, the first half of a character whose second half has not come.
    pub halves: HashMap<String, u16>,
    pub has_state_snapshot: bool,
    /// Whether the run has finished with interrupts.
    pub has_interrupted: bool,
    pub custom_interrupts: Vec<JsonMap>,
    /// The JSON of each subagent's start and end, in order.
    pub subagent_events: Vec<String>,
    /// The JSON of the newest [`PREDICT_STATE`] event.
    pub predict_state: Option<String>,
    /// The size of the events that are kept for late viewers.
    pub kept_bytes: usize,
}

impl RunMemory {
    /// About the memory that this holds. The ids of calls are in the messages too, which count them
    /// in full, so here each counts as an id of the usual length.
    pub fn heap_bytes(&self) -> usize {
        const ENTRY_BYTES: usize = 128;
        let entries = self.calls.capacity()
            + self.answered_earlier.capacity()
            + self.subagent_events.len()
            + self.custom_interrupts.len();
        entries * ENTRY_BYTES + self.kept_bytes + self.predict_state.as_ref().map_or(0, String::len)
    }

    /// Returns the JSON string `delta` with no character cut in two. A trailing first half waits in
    /// `halves`.
    pub fn whole_characters<'d>(&mut self, id: &str, delta: &'d str) -> std::borrow::Cow<'d, str> {
        let mut half = if self.halves.is_empty() { None } else { self.halves.remove(id) };
        let delta = surrogates::rejoin(delta, &mut half);
        if let Some(half) = half {
            self.halves.insert(id.to_owned(), half);
        }
        delta
    }

    pub fn answer(&mut self, call_id: &str) {
        match self.calls.get_mut(call_id) {
            Some(answered) => *answered = true,
            None => {
                self.answered_earlier.insert(call_id.to_owned());
            }
        }
        while self.calls.get_index(self.answered_through).is_some_and(|(_, answered)| *answered) {
            self.answered_through += 1;
        }
    }

    pub fn keep_subagent_event(&mut self, event: &EventView<'_>) {
        self.kept_bytes += event.json().len();
        self.subagent_events.push(event.json().to_owned());
    }

    /// Keeps a `CUSTOM` event if it still affects clients later in the run, so that a late viewer
    /// gets it too.
    pub fn keep_custom(&mut self, event: &EventView<'_>) {
        match event.text("name").as_deref() {
            Some(CUSTOM_INTERRUPT) => {
                self.kept_bytes += event.json().len();
                self.custom_interrupts.extend(json::decode::<JsonMap>(event.json()));
            }
            Some(PREDICT_STATE) => self.predict_state = Some(event.json().to_owned()),
            _ => {}
        }
    }
}
