//! The changes that a hub commits to its store.

use jiff::Timestamp;
use runbus_protocol::Finding;
use runbus_protocol::sse::Frames;
use runbus_protocol::types::TokenUsage;

use crate::keys::{RunKey, ThreadKey};
use crate::records::{RunFailure, RunRecord, RunStatus, ThreadChange};

/// A JSON text that is kept with a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attachment {
    /// The input that it began with.
    Input,
    /// What its pipeline knows and its events do not show. Gone once the run is closed.
    ResumeState,
    /// What its events add up to at some point. Gone once the run is closed.
    Checkpoint,
    /// That an agent which calls back has taken it up. Gone once the run is closed.
    Handover,
}

/// Events that were committed together.
#[derive(Debug, Clone, Default)]
pub struct Batch {
    /// The events, ready to send.
    pub frames: Frames,
    /// The sequence number of the last of them.
    pub last_seq: u64,
    /// When the first of them reached the hub.
    pub at: Timestamp,
}

impl Batch {
    /// A batch as it was appended.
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
    /// Removes a thread with its runs. Nothing is appended to them afterwards. If it has had an agent,
    /// and has no [`ThreadRecord::agent_thread_id`], its [`ThreadKey::retired_id`] is kept.
    DeleteThread(ThreadKey),
    /// Gives up being the home of a thread that has no live run. Only a cluster's store gets this.
    ReleaseThread(ThreadKey),
    /// Removes the one of [`Close::notices`] that has this id.
    ForgetNotice(String),
    /// Sets or removes a small document that belongs to no thread, such as a tenant or a token.
    Setting {
        /// What sort of document it is.
        kind: &'static str,
        /// Which one.
        key: String,
        /// Its JSON, or `None` to remove it.
        value: Option<String>,
    },
}

/// A run that has been admitted.
#[derive(Debug, Clone, Default)]
pub struct NewRun {
    /// The run. Its thread takes its agent and project, and, if new, its user.
    pub record: RunRecord,
    /// Its [`Attachment::Input`].
    pub input: Option<String>,
    /// The interrupts that it answers.
    pub answers: Vec<String>,
    /// The [`ThreadRecord::agent_thread_id`] of its thread, if that is new.
    pub agent_thread_id: Option<String>,
}

/// What has happened to a run since its last append.
#[derive(Debug, Clone)]
pub struct Append {
    /// The run.
    pub run: RunKey,
    /// The new events. There may be none.
    pub batch: Batch,
    /// See [`RunRecord::next_offset`].
    pub next_offset: u64,
    /// Everything else. Most appends have none of it.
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
    /// Findings to store.
    pub findings: Vec<Finding>,
    /// The number of new findings, stored or not.
    pub finding_count: u64,
    /// Attachments to replace, in order.
    pub attachments: Vec<(Attachment, String)>,
    /// The run's new standing. Its thread takes the status, unless the run never left the queue.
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
    /// When.
    pub at: Timestamp,
    /// The thread's new transcript, unless it stays as it is.
    pub transcript: Option<String>,
    /// See [`RunRecord::skipped`].
    pub is_skipped: bool,
    /// See [`RunRecord::last_request`].
    pub last_request: Option<u64>,
    /// Interrupts that are waiting for an answer again.
    pub unanswered: Vec<String>,
    /// The ids and JSON of notices to keep. They outlast the run's thread.
    pub notices: Vec<(String, String)>,
}
