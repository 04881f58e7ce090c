//! The changes that a hub commits to its store.

use jiff::Timestamp;
use runbus_protocol::Finding;
use runbus_protocol::sse::Frames;
use runbus_protocol::types::TokenUsage;
use strum::VariantArray;

use crate::keys::{RunKey, ThreadKey};
use crate::records::{RunFailure, RunRecord, RunStatus, ThreadChange};

/// A kind of JSON document that is kept with a run, and is too large for its record. A run has at
/// most one of each kind. Closing the run's log removes all but its input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, VariantArray)]
pub enum Attachment {
    /// The input that the run began with.
    Input,
    /// What the run's pipeline knows and its events do not show. It is needed to resume the run.
    ResumeState,
    /// The messages and state that the run's events add up to at some point, which spares a reader
    /// from replaying them all.
    Checkpoint,
    /// A mark that an agent which answers by callback has accepted the run.
    Handover,
}

/// Events that were committed together.
#[derive(Debug, Clone, Default)]
pub struct Batch {
    /// The events, as SSE frames that are ready to send.
    pub frames: Frames,
    /// The sequence number of the last event.
    pub last_seq: u64,
    /// When the first event reached the hub.
    pub at: Timestamp,
}

impl Batch {
    /// A batch of `frames` that ends at `last_seq`.
    pub fn new(frames: Frames, last_seq: u64, at: Timestamp) -> Self {
        Self { frames, last_seq, at }
    }
}

/// One change to what is stored.
#[derive(Debug, Clone)]
pub enum Write {
    /// Adds a run, and its thread if that is new.
    CreateRun(Box<NewRun>),
    /// Adds to a run whose log is open.
    Append(Append),
    /// Renames or archives a thread.
    ChangeThread(ThreadKey, ThreadChange),
    /// Removes a thread with its runs, to which nothing is appended afterwards. If an agent has
    /// known the thread by the client's id, the store keeps its [`ThreadKey::retired_id`].
    DeleteThread(ThreadKey),
    /// Ends this node's ownership of a thread that has no live run. Only a cluster's store gets
    /// this.
    ReleaseThread(ThreadKey),
    /// Removes the notice with this id, once it needs no more delivering. See [`Close::notices`].
    ForgetNotice(String),
    /// Sets or removes a small document that belongs to no thread, such as a tenant or a token.
    Setting {
        /// The sort of document.
        kind: &'static str,
        /// The document's name among those of its kind.
        key: String,
        /// The document's JSON, or `None` to remove it.
        value: Option<String>,
    },
}

#[cfg(any(feature = "sqlite", feature = "postgres"))]
impl Write {
    /// The append, if this is one. Both stores commit neighbouring appends together.
    pub(crate) fn as_append(&self) -> Option<&Append> {
        if let Self::Append(append) = self { Some(append) } else { None }
    }

    /// Whether this leaves events behind for [`crate::Store::clean_up`] to remove.
    pub(crate) fn needs_clean_up(&self) -> bool {
        matches!(self, Self::DeleteThread(_))
    }
}

/// A run that has been admitted.
#[derive(Debug, Clone, Default)]
pub struct NewRun {
    /// The run. Its thread takes over its agent and project, and a new thread also its user.
    pub record: RunRecord,
    /// The run's [`Attachment::Input`].
    pub input: Option<String>,
    /// The ids of the interrupts that the run answers.
    pub answers: Vec<String>,
    /// The [`crate::ThreadRecord::agent_thread_id`] of the run's thread, if the thread is new.
    pub agent_thread_id: Option<String>,
}

/// What has happened to a run since its last append.
#[derive(Debug, Clone)]
pub struct Append {
    /// The run that is appended to.
    pub run: RunKey,
    /// The new events. There may be none.
    pub batch: Batch,
    /// See [`RunRecord::next_offset`].
    pub next_offset: u64,
    /// Every other change to the run. Most appends have none, and stores commit those faster.
    pub changes: Option<Box<Changes>>,
}

impl Append {
    /// An append of events alone.
    pub fn new(run: RunKey, batch: Batch, next_offset: u64) -> Self {
        Self { run, batch, next_offset, changes: None }
    }
}

/// The rarer parts of an [`Append`].
#[derive(Debug, Clone, Default)]
pub struct Changes {
    /// The new findings that are to be stored.
    pub findings: Vec<Finding>,
    /// The number of new findings, including those that are not stored.
    pub finding_count: u64,
    /// The attachments to set. Of two of the same kind, the later one stays.
    pub attachments: Vec<(Attachment, String)>,
    /// The run's new state. Its thread takes the status, unless the run never left the queue.
    pub state: Option<RunState>,
    /// Closes the run's log.
    pub close: Option<Close>,
}

/// The parts of a [`RunRecord`] that follow from its terminal event.
#[derive(Debug, Clone, Default, PartialEq)]
#[allow(missing_docs, reason = "as in the record")]
pub struct RunState {
    pub status: RunStatus,
    pub error: Option<RunFailure>,
    pub usage: Vec<TokenUsage>,
}

/// What is written when a run's log is closed.
#[derive(Debug, Clone, Default)]
pub struct Close {
    /// When the log was closed.
    pub at: Timestamp,
    /// The thread's new transcript, unless it stays as it is.
    pub transcript: Option<String>,
    /// See [`RunRecord::skipped`].
    pub is_skipped: bool,
    /// See [`RunRecord::last_request`].
    pub last_request: Option<u64>,
    /// The ids of interrupts that are waiting for an answer again.
    pub unanswered: Vec<String>,
    /// The id and JSON of each notice that the run has ended. A notice is kept until it is
    /// forgotten, even if the thread is deleted.
    pub notices: Vec<(String, String)>,
}
