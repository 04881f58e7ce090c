//! What can be wrong with a stream, and the record of what was done about it.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! codes {
    ($($code:ident $name:literal $advice:literal;)*) => {
        /// The stable name of a kind of defect.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "FindingCode"))]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = $advice] #[serde(rename = $name)] $code,)*
        }

        impl Code {
            /// The name in snake case, as it is stored and served.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$code => $name,)* }
            }

            /// What the stream's author should change.
            pub fn advice(self) -> &'static str {
                match self { $(Self::$code => $advice,)* }
            }
        }
    };
}

codes! {
    InvalidJson "invalid_json" "Send each event as one JSON object, encoded once, with no NaN or Infinity.";
    NotAnEvent "not_an_event" "Send only events as data. Use an SSE comment as a keep-alive, and no end marker.";
    InvalidField "invalid_field" "Give each field its camelCase name and its type, and leave out optional fields that have no value.";
    InvalidHook "invalid_hook" "Give each hook a known name and the fields that it needs.";
    InvalidChunk "invalid_chunk" "Name the item in its first chunk, repeat only the same values, and do not mix chunks with start and end events.";
    LimitExceeded "limit_exceeded" "Send less, or raise the limit in the hub's configuration.";
    RunNotStarted "run_not_started" "Send RUN_STARTED first.";
    RunAlreadyStarted "run_already_started" "Send RUN_STARTED once for each run.";
    AfterRunEnded "after_run_ended" "Make RUN_FINISHED or RUN_ERROR the run's last event.";
    NotOpen "not_open" "Send the start event before any content, and one end event after it.";
    AlreadyOpen "already_open" "Send one start event for each item, or give the second item its own id.";
    StillOpen "still_open" "End every message, tool call, step and subagent before RUN_FINISHED.";
    WrongOwner "wrong_owner" "Tag an item's events with the subagentRunId that opened it, and announce a parent before its children.";
    IncompleteArguments "incomplete_arguments" "Stream a call's arguments once, as one whole JSON value, before TOOL_CALL_END.";
    Truncated "truncated" "End the stream with RUN_FINISHED or RUN_ERROR.";
    PatchFailed "patch_failed" "Patch only paths that exist, and send a snapshot before the first delta.";
    SharedId "shared_id" "Give each message and each call its own id.";
    SnapshotConflict "snapshot_conflict" "In a snapshot, keep the ids that were streamed, and include whatever is still open.";
    ClientBehind "client_behind" "Nothing is wrong. The client had missed part of the thread, and has been caught up.";
    Branched "branched" "Nothing is wrong. The input was an edit or a regeneration, and the thread has a new branch.";
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// Something that the official client would reject, or that lies past a limit.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
#[non_exhaustive]
pub struct Violation {
    /// The kind of defect.
    pub code: Code,
    /// What is wrong, naming the event and the field or id.
    pub message: String,
}

impl Violation {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub(crate) fn too_large(what: &str, limit: usize) -> Self {
        Self::new(Code::LimitExceeded, format!("{what} is larger than the limit of {limit} bytes"))
    }

    pub(crate) fn too_deep(what: &str, limit: usize) -> Self {
        Self::new(Code::LimitExceeded, format!("{what} nests deeper than the limit of {limit}"))
    }
}

/// What was done about a defect.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "FindingAction"))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// The stream was changed.
    Repaired,
    /// The stream is valid and passed unchanged, but looks wrong.
    Flagged,
    /// The run was ended with `RUN_ERROR`.
    Refused,
}

/// One defect in a stream. Every repair records a finding, so that no defect is hidden.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Finding {
    /// The sequence number of the event that it concerns. For a dropped event, this is the number
    /// of the event before it.
    pub seq: u64,
    /// The position of the faulty item among those that the producer sent, counted from 1.
    pub item: u64,
    /// The kind of defect.
    pub code: Code,
    /// What was wrong and what was done.
    pub message: String,
    /// Whether the defect was repaired, flagged or refused.
    pub action: Action,
    /// Whether the stream as sent breaks the protocol, and does not merely lose content or look
    /// wrong.
    pub violation: bool,
    /// The item as the producer sent it, cut to 1 KiB.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent: Option<String>,
    /// The sequence numbers of the first events that the hub made of the item, if they are known.
    /// A dropped item has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub made: Option<Vec<u64>>,
    /// Those of them that the hub added.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub added: Vec<u64>,
}

/// Quotes a producer's text for an error message, cut to a safe length.
pub(crate) fn excerpt(text: &str) -> String {
    const MAX_BYTES: usize = 80;
    let end = text.floor_char_boundary(MAX_BYTES);
    format!("'{}{}'", text[..end].escape_debug(), if end < text.len() { "..." } else { "" })
}
