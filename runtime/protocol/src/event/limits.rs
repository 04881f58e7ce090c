//! The sizes past which a stream is refused.

use super::Violation;
use crate::json;

/// The hub stores a value within a few objects of its own.
const WRAPPER_LEVELS: usize = 8;

/// Bounds on what one stream may carry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The size of one event's JSON. The default is the official client's own cap.
    pub max_event_bytes: usize,
    /// The size of a thread's state, or of one activity's content.
    pub max_state_bytes: usize,
    /// The size of a thread's messages, together with the ids that its run has to remember.
    pub max_thread_bytes: usize,
    /// How deeply arrays and objects may nest, in an event or in the state that patches build.
    pub max_nesting: usize,
    /// The length of a thread, run, message, tool call or subagent id.
    pub max_id_bytes: usize,
    /// How many interrupts one run may raise, or one input may answer.
    pub max_interrupts: usize,
    /// How many members an input may have, or a message, a tool or another of the protocol's objects
    /// in it. Free-form values, such as the state, may have any number.
    pub max_input_members: usize,
}

impl Limits {
    /// The highest `max_nesting` that is honoured. JSON trees are walked by recursion, and this
    /// many levels fit a 2 MiB stack.
    pub const NESTING_CEILING: usize = 256;

    /// The limits for text that has been checked before. Stored events must stay readable after an
    /// operator lowers a limit.
    pub const LOOSEST: Self = Self {
        max_event_bytes: usize::MAX,
        max_state_bytes: usize::MAX,
        max_thread_bytes: usize::MAX,
        max_nesting: Self::NESTING_CEILING,
        max_id_bytes: usize::MAX,
        max_interrupts: usize::MAX,
        max_input_members: usize::MAX,
    };

    /// Fails if `json`, which `what` names, nests deeper than the limit allows for an event.
    pub fn check_nesting(&self, what: &str, json: &str) -> Result<(), Violation> {
        match json::nests_deeper(json, self.nesting() + WRAPPER_LEVELS) {
            true => Err(Violation::too_deep(what, self.nesting())),
            false => Ok(()),
        }
    }

    pub(crate) fn nesting(&self) -> usize {
        self.max_nesting.min(Self::NESTING_CEILING)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_event_bytes: 10 << 20,
            max_state_bytes: 8 << 20,
            max_thread_bytes: 256 << 20,
            max_nesting: 128,
            max_id_bytes: 256,
            max_interrupts: 1000,
            max_input_members: 10_000,
        }
    }
}
