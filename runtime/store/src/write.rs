//! The changes that a hub commits to its store.

use jiff::{SignedDuration, Timestamp};
use runbus_protocol::sse::Frames;
use runbus_protocol::types::TokenUsage;
use runbus_protocol::{Finding, TreeChange};
use strum::VariantArray;
use uuid::Uuid;

use crate::keys::{RunKey, ThreadKey, UserKey};
use crate::ledger::{AgentThread, Charge};
use crate::records::{RunFailure, RunRecord, RunStatus, ThreadChange};
use crate::words::NewTerms;

/// How long a [`Tombstone`] counts.
pub const TOMBSTONE_LIFE: SignedDuration = SignedDuration::from_hours(24);

/// A kind of JSON document that is kept with a run, and is too large for its record. A run has at
/// most one of each kind. Closing the run's log removes all but its input and its opening.
#[derive(Debug, Clone, Copy, PartialEq, Eq, VariantArray)]
pub enum Attachment {
    /// The input that the run began with.
    Input,
    /// What that input changed about the thread, for those who follow it.
    Opening,
    /// What the run's pipeline knows and its events do not show. It is needed to resume the run.
    ResumeState,
    /// The messages and state that the run's events add up to at some point, which spares a reader
    /// from replaying them all.
    Checkpoint,
    /// A mark that an agent which answers by callback has accepted the run.
    Handover,
}

/// Events that were committed together.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Batch {
    /// The events, as SSE frames. In a store, long events may be packed.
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

    /// Whether the event with this sequence number is in the batch.
    pub fn holds(&self, seq: u64) -> bool {
        let first = self.frames.iter().next().and_then(|frame| frame.seq);
        first.is_some_and(|first| (first..=self.last_seq).contains(&seq))
    }
}

/// Some neighbouring batches of a closed run, in a much smaller form.
#[derive(Debug, Clone)]
pub struct Segment {
    /// The sequence number of the last event.
    pub last_seq: u64,
    /// The batches. A store need not look inside.
    pub data: Vec<u8>,
}

/// A closed run that has yet to be compacted.
#[derive(Debug, Clone, PartialEq)]
pub struct Uncompacted {
    /// The run.
    pub run: RunKey,
    /// The events up to this sequence number are in segments.
    pub after: u64,
    /// The sequence number of the run's last event.
    pub last_seq: u64,
}

/// One step in compacting a run. It changes nothing unless the run still is as it was `found`.
#[derive(Debug, Clone)]
pub struct Compaction {
    /// The run, and how far it had been compacted.
    pub found: Uncompacted,
    /// What replaces the run's next batches. Without it, all of them stay for good.
    pub segment: Option<Segment>,
}

impl Compaction {
    /// The step that leaves the rest of a run as it is.
    pub fn giving_up(found: &Uncompacted) -> Self {
        Self { found: found.clone(), segment: None }
    }

    /// Whether the run is done with after this step.
    pub fn is_last(&self) -> bool {
        self.segment.as_ref().is_none_or(|segment| segment.last_seq >= self.found.last_seq)
    }
}

/// One change to what is stored.
#[derive(Debug, Clone)]
pub enum Write {
    /// Adds a run, and its thread if that is new.
    CreateRun(Box<NewRun>),
    /// Adds to a run whose log is open.
    Append(Append),
    /// Changes a thread's name, its metadata, or whether it is archived. The head is not read.
    ChangeThread(ThreadKey, ThreadChange),
    /// Changes a thread's tree apart from any run. Moving the head counts as a switch of branches,
    /// and needs a thread that has no live run or is being imported.
    ChangeTree(ThreadKey, Box<TreeChange>),
    /// Gives a thread of an earlier version its tree.
    ConvertThread(Box<ConvertedThread>),
    /// Adds to the search index.
    Index(Vec<NewTerms>),
    /// Replaces batches with segments. What a tenant counts as stored stays the same.
    Compact(Vec<Compaction>),
    /// Removes a thread with its runs, to which nothing is appended afterwards. If an agent has
    /// known the thread by the client's id, the store keeps its [`ThreadKey::retired_id`].
    DeleteThread(ThreadKey, Option<Tombstone>),
    /// Remembers the ids under which agents knew a user's thread that is about to be deleted.
    KeepAgentThreads(UserKey, Vec<AgentThread>),
    /// One step in erasing a user whose threads have been deleted.
    EraseUser(Box<Erasure>),
    /// Ends this node's ownership of a thread that has no live run. Only a cluster's store gets
    /// this.
    ReleaseThread(ThreadKey),
    /// Removes the notice with this id, once it needs no more delivering. See [`Close::notices`].
    ForgetNotice(String),
    /// Changes nothing, and has the store overwrite what is left in its files of all that it has removed.
    Scrub,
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

    /// Whether this leaves something behind for [`crate::Store::clean_up`] to remove.
    pub(crate) fn needs_clean_up(&self) -> bool {
        matches!(
            self,
            Self::DeleteThread(..) | Self::EraseUser(_) | Self::Scrub | Self::ConvertThread(_)
        )
    }
}

impl Write {
    /// The thread whose followers may have something new to read after this write. What is
    /// appended to a run reaches them through that run.
    pub fn followed_thread(&self) -> Option<ThreadKey> {
        match self {
            Self::CreateRun(new) => Some(RunKey::from(&new.record).thread),
            Self::ChangeTree(thread, change) => change.head.map(|_| thread.clone()),
            Self::ChangeThread(thread, _) | Self::DeleteThread(thread, _) => Some(thread.clone()),
            Self::Append(_)
            | Self::ConvertThread(_)
            | Self::Index(_)
            | Self::Compact(_)
            | Self::KeepAgentThreads(..)
            | Self::EraseUser(_)
            | Self::ReleaseThread(_)
            | Self::ForgetNotice(_)
            | Self::Scrub
            | Self::Setting { .. } => None,
        }
    }
}

/// What is remembered of a thread that was deleted by request, so that a tab which still shows it
/// cannot bring its messages back.
#[derive(Debug, Clone, Default)]
pub struct Tombstone {
    /// A digest of the thread's key and its user.
    pub digest: i64,
    /// When the thread was deleted. Tombstones that have expired by then are removed.
    pub at: Timestamp,
    /// A digest of each message's id.
    pub message_digests: Vec<u64>,
}

/// Forgets some of a user's [`AgentThread`]s. If the user then has neither those nor threads, this
/// also removes their account, which takes their name out of the ledger.
#[derive(Debug, Clone)]
pub struct Erasure {
    /// The user.
    pub user: UserKey,
    /// The ids to forget.
    pub agent_threads: Vec<AgentThread>,
    /// The id and JSON of the notice that tells of them. See [`Close::notices`].
    pub notice: Option<(String, String)>,
}

/// The tree that has been rebuilt for a thread of an earlier version.
#[derive(Debug, Clone)]
pub struct ConvertedThread {
    /// The thread.
    pub thread: ThreadKey,
    /// The changes that make the tree, in order.
    pub changes: Vec<TreeChange>,
    /// The inputs of its closed runs, packed.
    pub inputs: Vec<(Uuid, String)>,
}

/// A run that has been admitted.
#[derive(Debug, Clone, Default)]
pub struct NewRun {
    /// The run. Its thread takes over its agent and project, and a new thread also its user.
    pub record: RunRecord,
    /// The run's [`Attachment::Input`].
    pub input: Option<String>,
    /// The run's [`Attachment::Opening`].
    pub opening: Option<String>,
    /// What the run's input adds to its thread.
    pub tree: Option<TreeChange>,
    /// The ids of the interrupts that the run answers.
    pub answers: Vec<String>,
    /// The [`crate::ThreadRecord::agent_thread_id`] of the run's thread, if the thread is new.
    pub agent_thread_id: Option<String>,
}

impl NewRun {
    /// What the run adds to [`Totals::stored_bytes`](crate::Totals::stored_bytes).
    pub fn bytes(&self) -> usize {
        self.input.as_ref().map_or(0, String::len) + self.tree.as_ref().map_or(0, TreeChange::bytes)
    }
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
    /// The changes to the run's thread, in order.
    pub tree: Vec<TreeChange>,
    /// The run's new state. Its thread takes the status, unless the run never left the queue.
    pub state: Option<RunState>,
    /// The [`RunRecord::agent_thread_id`] of a run that leaves its thread's queue.
    pub agent_thread_id: Option<String>,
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
    /// Whether the run had begun on its thread, which then takes its time and its status.
    pub has_begun: bool,
    /// See [`RunRecord::skipped`].
    pub is_skipped: bool,
    /// See [`RunRecord::last_request`].
    pub last_request: Option<u64>,
    /// The ids of interrupts that are waiting for an answer again.
    pub unanswered: Vec<String>,
    /// The id and JSON of each notice that the run has ended. A notice is kept until it is
    /// forgotten, even if the thread is deleted.
    pub notices: Vec<(String, String)>,
    /// What the run adds to the usage ledger. An imported run adds nothing.
    pub charges: Vec<Charge>,
}
