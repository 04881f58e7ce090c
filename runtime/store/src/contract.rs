//! What a hub needs of its storage.
//!
//! Every method blocks. Only the log writer's OS thread calls [`Store::commit`],
//! [`Store::clean_up`] and [`Store::reopen`], while several others may read or call
//! [`Store::commit_upkeep`]. A read sees every commit that has returned.

use std::cell::Cell;

use jiff::Timestamp;
use runbus_protocol::pieces::{Piece, PieceId};
use runbus_protocol::{Finding, NodeId, NodeRow};

use crate::cluster;
use crate::error::StoreError;
use crate::keys::{NodeSelector, RunKey, RunSelector, ThreadKey, UserKey};
use crate::ledger::{AgentThread, Day, UsageQuery, UsageRow, UserSelector, UserTotals};
use crate::paging::{Filter, Page};
use crate::records::{Project, RunRecord, ThreadRecord, Totals};
use crate::words::{Posting, Term, ThreadNumber, Unindexed};
use crate::write::{Attachment, Batch, Segment, Uncompacted, Write};

/// The largest input or checkpoint that a hub stores. A value that the database refused
/// would fail every run in the same commit, and SQLite and PostgreSQL both stop at about 1 GB.
pub const MAX_DOCUMENT_BYTES: usize = 512 << 20;

/// The most reads that a hub has under way at once.
pub const READERS: usize = 8;

thread_local! {
    static HAS_LOW_PRIORITY: Cell<bool> = const { Cell::new(false) };
}

/// Tells every store that the calling OS thread may have to wait long for a core. Its reads then
/// take no lock that a commit needs.
#[doc(hidden)]
pub fn note_low_priority() {
    HAS_LOW_PRIORITY.set(true);
}

#[cfg(feature = "sqlite")]
pub(crate) fn has_low_priority() -> bool {
    HAS_LOW_PRIORITY.get()
}

/// Durable storage for a hub.
pub trait Store: Send + Sync + 'static {
    /// Applies all of `writes`, in order, or none. Returns once they would survive power loss.
    /// `writes` may be empty. After an error that is not a [refusal](StoreError::refused), the hub
    /// gives up its live runs, and writes nothing more until [`Self::reopen`] has succeeded.
    fn commit(&self, writes: &[Write]) -> Result<(), StoreError>;

    /// Commits a [`Write::Index`] or a [`Write::Compact`] while other commits go on. These writes
    /// need no order and no lease, and after a failure the same one may be made again.
    fn commit_upkeep(&self, write: &Write) -> Result<(), StoreError>;

    /// Makes the store as it would be for a new process, after a commit has failed. A node of a
    /// cluster gives up its lease, and takes a new one. This is called until it succeeds.
    fn reopen(&self) -> Result<(), StoreError>;

    /// Does one short step of housekeeping, such as giving back the space of what was deleted.
    /// Returns whether more is due. The hub calls this often, so it must be cheap when nothing is.
    fn clean_up(&self) -> Result<bool, StoreError>;

    /// Releases files and connections. Later calls may fail.
    fn close(&self);

    /// Random bytes that stay the same for as long as the data lasts. The hub derives its keys from
    /// them.
    fn secret(&self) -> [u8; 32];

    /// The store's side of a cluster, if several nodes share it.
    #[doc(hidden)]
    fn cluster(&self) -> Option<&dyn cluster::Cluster> {
        None
    }

    /// The batches that hold the run's events after the sequence number `after`. They add up to
    /// about `max_bytes`, but there is one even if it is larger. The first may begin before
    /// `after`. If the next event is in a segment, the result is empty or begins later.
    fn batches(&self, run: &RunKey, after: u64, max_bytes: usize)
    -> Result<Vec<Batch>, StoreError>;

    /// The segment that holds the run's next event after the sequence number `after`.
    fn segment(&self, run: &RunKey, after: u64) -> Result<Option<Segment>, StoreError>;

    /// Some of the closed runs that have yet to be compacted.
    fn uncompacted(&self, limit: u32) -> Result<Vec<Uncompacted>, StoreError>;

    /// The newest run on `thread` that `selector` matches.
    fn run(
        &self,
        thread: &ThreadKey,
        selector: RunSelector<'_>,
    ) -> Result<Option<RunRecord>, StoreError>;

    /// One of the JSON documents that are kept with a run. It may be packed.
    fn attachment(&self, run: &RunKey, which: Attachment) -> Result<Option<String>, StoreError>;

    /// The store's number for a run. A run that was created later has a higher one.
    fn run_number(&self, run: &RunKey) -> Result<Option<u64>, StoreError>;

    /// The first run on `thread` whose number is higher than `after`, with that number.
    fn next_run(
        &self,
        thread: &ThreadKey,
        after: u64,
    ) -> Result<Option<(u64, RunRecord)>, StoreError>;

    /// A run's stored findings, oldest first.
    fn findings(&self, run: &RunKey) -> Result<Vec<Finding>, StoreError>;

    /// Every run whose log has not been closed, oldest first.
    fn open_runs(&self) -> Result<Vec<RunRecord>, StoreError>;

    /// A page of a tenant's runs.
    fn runs(&self, tenant: &str, filter: &Filter) -> Result<Page<RunRecord>, StoreError>;

    /// The record of one thread.
    fn thread(&self, thread: &ThreadKey) -> Result<Option<ThreadRecord>, StoreError>;

    /// Some of a thread's nodes.
    fn nodes(&self, thread: &ThreadKey, selector: NodeSelector)
    -> Result<Vec<NodeRow>, StoreError>;

    /// The children of each of `parents` in turn, oldest first, as pairs of parent and child.
    fn children(
        &self,
        thread: &ThreadKey,
        parents: &[NodeId],
    ) -> Result<Vec<(NodeId, NodeId)>, StoreError>;

    /// The state of the path that ends at `node`, packed.
    fn path_state(&self, thread: &ThreadKey, node: NodeId) -> Result<Option<String>, StoreError>;

    /// The nodes that have a path state, in order.
    fn state_nodes(&self, thread: &ThreadKey) -> Result<Vec<NodeId>, StoreError>;

    /// The ids of all of a thread's pieces, in order.
    fn piece_ids(&self, thread: &ThreadKey) -> Result<Vec<PieceId>, StoreError>;

    /// Those of these pieces that the thread has.
    fn pieces(&self, thread: &ThreadKey, ids: &[PieceId]) -> Result<Vec<Piece>, StoreError>;

    /// The message digests of the [`Tombstone`](crate::Tombstone)s with this digest that were made
    /// after `since`.
    fn deleted_messages(&self, digest: i64, since: Timestamp) -> Result<Vec<u64>, StoreError>;

    /// Some of the nodes that the search index lacks, of one tenant or of all, thread by thread.
    fn unindexed(&self, tenant: Option<&str>, limit: u32) -> Result<Vec<Unindexed>, StoreError>;

    /// The terms that the index has for a thread's messages.
    fn terms(&self, thread: &ThreadKey) -> Result<Vec<String>, StoreError>;

    /// The first nodes that have `term`, among the threads below a number and from the highest down.
    /// There may be fewer than `limit` even if more follow.
    fn postings(
        &self,
        term: &Term,
        below: ThreadNumber,
        limit: u32,
    ) -> Result<Vec<Posting>, StoreError>;

    /// The record of the thread with this number, if it is the tenant's.
    fn numbered_thread(
        &self,
        tenant: &str,
        number: ThreadNumber,
    ) -> Result<Option<ThreadRecord>, StoreError>;

    /// Whether agents may remember a deleted thread under this one's id. See
    /// [`Write::DeleteThread`].
    fn is_retired(&self, thread: &ThreadKey) -> Result<bool, StoreError>;

    /// Whether a run has answered this interrupt, and no agent has raised it since.
    fn is_answered(&self, thread: &ThreadKey, interrupt_id: &str) -> Result<bool, StoreError>;

    /// A page of a tenant's threads.
    fn threads(&self, tenant: &str, filter: &Filter) -> Result<Page<ThreadRecord>, StoreError>;

    /// The projects that hold threads of the tenant, or of one of its users, by name.
    fn projects(&self, tenant: &str, user: Option<&str>) -> Result<Vec<Project>, StoreError>;

    /// What a tenant has stored.
    fn totals(&self, tenant: &str) -> Result<Totals, StoreError>;

    /// The sums that `query` asks for, of one tenant or of all.
    fn usage(&self, tenant: Option<&str>, query: &UsageQuery) -> Result<Vec<UsageRow>, StoreError>;

    /// The total tokens of a tenant's runs that ended on `day`.
    fn tokens_on(&self, tenant: &str, day: Day) -> Result<u64, StoreError>;

    /// What some of a tenant's users have stored, and have used on `day`.
    fn users(
        &self,
        tenant: &str,
        selector: UserSelector<'_>,
        day: Day,
    ) -> Result<Vec<UserTotals>, StoreError>;

    /// The first `limit` of what [`Write::KeepAgentThreads`] has kept for a user, in order.
    fn agent_threads(&self, user: &UserKey, limit: u32) -> Result<Vec<AgentThread>, StoreError>;

    /// The tenants that have threads.
    fn tenants(&self) -> Result<Vec<String>, StoreError>;

    /// The JSON of every undelivered notice that no other node is delivering. In a cluster, the
    /// notices that are returned become this node's to deliver.
    fn notices(&self) -> Result<Vec<String>, StoreError>;

    /// The keys and values of one kind of [`Write::Setting`].
    fn settings(&self, kind: &str) -> Result<Vec<(String, String)>, StoreError>;

    /// What has changed in one kind of setting after an earlier answer's `version`. Only a store
    /// that several nodes share needs to know.
    fn changed_settings(
        &self,
        _kind: &str,
        _version: Option<u64>,
    ) -> Result<SettingChanges, StoreError> {
        Ok(SettingChanges::default())
    }
}

/// What a copy of some settings needs in order to be up to date.
#[derive(Debug, Default, PartialEq)]
pub struct SettingChanges {
    /// What to ask with the next time.
    pub version: u64,
    /// The keys that have been set or removed, with their present values. If the store cannot tell,
    /// this is `None`, and all of the settings must be read.
    pub changed: Option<Vec<(String, Option<String>)>>,
}
