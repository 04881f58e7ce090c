//! What a hub needs of its storage.
//!
//! Methods block. [`Store::commit`] and [`Store::tidy`] are called from one thread, the log
//! writer's; the others from a few threads at once. Reads see every commit that has returned.

#[doc(hidden)]
pub mod cluster;

use std::sync::Arc;

use jiff::Timestamp;
use runbus_protocol::Finding;
use runbus_protocol::sse::Frames;
use runbus_protocol::types::TokenUsage;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::caller::Caller;
use crate::record::{
    Filter, Page, Project, RunFailure, RunRecord, RunStatus, ThreadChange, ThreadRecord, Totals,
};

/// No input, transcript or checkpoint is larger. A value that a database refuses would fail the
/// commit of every run that shares it, and SQLite and PostgreSQL both stop at about 1 GB.
pub(crate) const MAX_DOCUMENT_BYTES: usize = 512 << 20;

/// The most reads that a hub has under way at once.
pub const READERS: usize = 8;

/// Durable storage for a hub.
pub trait Store: Send + Sync + 'static {
    /// Applies all of `writes`, in order, or none. Returns once they would survive power loss.
    /// After an error the hub writes nothing more, unless it is one that passes. There may be no writes.
    fn commit(&self, writes: &[Write]) -> Result<(), StoreError>;

    /// Does one short step of housekeeping, such as giving back the space of what was deleted.
    /// Says whether more is due. With nothing to do it must cost next to nothing.
    fn tidy(&self) -> Result<bool, StoreError>;

    /// Lets go of files and connections. Later calls may fail.
    fn close(&self);

    /// Random bytes that are the same for as long as the data lasts.
    fn secret(&self) -> [u8; 32];

    /// Present if several nodes share the store.
    #[doc(hidden)]
    fn cluster(&self) -> Option<&dyn cluster::Cluster> {
        None
    }

    /// The batches that hold events after `after`, up to about `max_bytes`, and one at least.
    /// The first may begin earlier.
    fn read(&self, run: &RunKey, after: u64, max_bytes: usize) -> Result<Vec<Batch>, StoreError>;

    /// The newest run on `thread` that `selector` matches.
    fn run(
        &self,
        thread: &ThreadKey,
        selector: RunSelector<'_>,
    ) -> Result<Option<RunRecord>, StoreError>;

    /// What is kept with a run and is too large for its record.
    fn attachment(&self, run: &RunKey, which: Attachment) -> Result<Option<String>, StoreError>;

    /// A run's stored findings, oldest first.
    fn findings(&self, run: &RunKey) -> Result<Vec<Finding>, StoreError>;

    /// Every run whose log has not been closed, oldest first.
    fn open_runs(&self) -> Result<Vec<RunRecord>, StoreError>;

    /// A page of a tenant's runs.
    fn runs(&self, tenant: &str, filter: &Filter) -> Result<Page<RunRecord>, StoreError>;

    /// One thread.
    fn thread(&self, thread: &ThreadKey) -> Result<Option<ThreadRecord>, StoreError>;

    /// The thread as its newest closed run left it, as JSON.
    fn transcript(&self, thread: &ThreadKey) -> Result<Option<String>, StoreError>;

    /// Whether agents may remember a deleted thread under this one's id. See [`Write::DeleteThread`].
    fn is_retired(&self, thread: &ThreadKey) -> Result<bool, StoreError>;

    /// Whether a run has answered this interrupt, and no agent has raised it since.
    fn is_answered(&self, thread: &ThreadKey, interrupt_id: &str) -> Result<bool, StoreError>;

    /// A page of a tenant's threads.
    fn threads(&self, tenant: &str, filter: &Filter) -> Result<Page<ThreadRecord>, StoreError>;

    /// The projects that hold threads of the tenant, or of one of its users, by name.
    fn projects(&self, tenant: &str, user: Option<&str>) -> Result<Vec<Project>, StoreError>;

    /// What a tenant has stored.
    fn totals(&self, tenant: &str) -> Result<Totals, StoreError>;

    /// The tenants that have threads.
    fn tenants(&self) -> Result<Vec<String>, StoreError>;

    /// The JSON of every notice that has not been forgotten, and that no other node is delivering.
    fn notices(&self) -> Result<Vec<String>, StoreError>;

    /// The keys and values of one kind of [`Write::Setting`].
    fn settings(&self, kind: &str) -> Result<Vec<(String, String)>, StoreError>;
}

/// A store's failure. Its text may name files and servers, so it goes to the log only.
#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
#[error("{cause}")]
pub struct StoreError {
    cause: Arc<str>,
    passes: bool,
}

impl StoreError {
    /// An error with this text.
    pub fn new(cause: impl std::fmt::Display) -> Self {
        Self { cause: cause.to_string().into(), passes: false }
    }

    /// An error that passes: the store cannot be reached just now. From a commit, it means that this
    /// node has lost its lease, and with it every run that it had.
    pub fn away(cause: impl std::fmt::Display) -> Self {
        Self { passes: true, ..Self::new(cause) }
    }

    /// Whether it was made by [`Self::away`].
    pub fn passes(&self) -> bool {
        self.passes
    }
}

impl From<runbus_protocol::Violation> for StoreError {
    /// What was stored cannot be read.
    fn from(violation: runbus_protocol::Violation) -> Self {
        Self::new(violation)
    }
}

/// A thread, which exists within one tenant.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the two parts of the key")]
pub struct ThreadKey {
    pub tenant: Arc<str>,
    pub thread_id: Arc<str>,
}

impl ThreadKey {
    /// The thread `thread_id` of `tenant`.
    pub fn new(tenant: impl Into<Arc<str>>, thread_id: impl Into<Arc<str>>) -> Self {
        Self { tenant: tenant.into(), thread_id: thread_id.into() }
    }

    /// A digest of the thread's id, if it is of the one tenant whose ids agents may be given.
    pub fn retired_id(&self) -> Option<i64> {
        (*self.tenant == *Caller::DEFAULT_TENANT)
            .then(|| xxh3_64(self.thread_id.as_bytes()).cast_signed())
    }
}

/// A run, by its thread and the hub's id for it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the two parts of the key")]
pub struct RunKey {
    pub thread: ThreadKey,
    pub id: Uuid,
}

impl From<&RunRecord> for RunKey {
    fn from(run: &RunRecord) -> Self {
        Self { thread: ThreadKey::new(&*run.tenant, &*run.thread_id), id: run.id }
    }
}

/// Which of a thread's runs is meant.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum RunSelector<'s> {
    /// By the hub's id, or else by the client's.
    Id(&'s str),
    /// By [`RunRecord::fingerprint`].
    Fingerprint(u64),
}

/// A JSON text that is kept with a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Attachment {
    /// The input that it began with.
    Input,
    /// What its pipeline knows and its events do not show. Gone once the run is closed.
    Carry,
    /// What its events add up to at some point. Gone once the run is closed.
    Checkpoint,
    /// That an agent which calls back has taken it up. Gone once the run is closed.
    Handover,
}

/// Events that were committed together.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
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
#[non_exhaustive]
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
#[non_exhaustive]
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
#[non_exhaustive]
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
#[non_exhaustive]
pub struct Changes {
    /// Findings to store.
    pub findings: Vec<Finding>,
    /// The number of new findings, stored or not.
    pub finding_count: u64,
    /// Attachments to replace, in order.
    pub attachments: Vec<(Attachment, String)>,
    /// The run's new standing. Its thread takes the status, unless the run never left the queue.
    pub standing: Option<Standing>,
    /// Closes the run's log.
    pub close: Option<Close>,
}

/// The parts of a [`RunRecord`] that follow from its terminal event.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "as in the record")]
pub struct Standing {
    pub status: RunStatus,
    pub error: Option<RunFailure>,
    pub usage: Vec<TokenUsage>,
}

/// What is written when a run's log is closed.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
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
