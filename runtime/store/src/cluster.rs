//! What a store must also offer when several nodes share it. This connects runbus's own crates, and
//! is not part of the stable interface.
//!
//! A node holds a *lease*, which it renews for as long as it is alive. Only one node writes to a
//! thread, and that node is the thread's *owner*. A run takes a *slot*, by which the limits on
//! concurrent runs hold across all nodes. Nodes send each other *messages* through the store.
#![allow(missing_docs, reason = "each type's comment covers its fields")]

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use uuid::Uuid;

use crate::error::StoreError;
use crate::keys::{RunKey, ThreadKey};
use crate::records::RunRecord;
use crate::write::Batch;

/// A node under one lease. Ids are above 0, and a node that joins again gets a new one.
pub type NodeId = i64;

/// The store's answer. It can be awaited on any executor, and arrives within a bounded time.
pub type Reply<'r, T> = BoxFuture<'r, Result<T, StoreError>>;

pub trait Cluster: Send + Sync + 'static {
    /// This node's current id.
    fn node(&self) -> NodeId;

    /// Gives up the lease for good. A commit that is waiting for the database fails.
    fn leave(&self) -> Reply<'_, ()>;

    /// Shows that this node is alive, and says which agents it has workers for and whether it is
    /// shutting down.
    fn renew_lease(&self, agents: Vec<String>, is_draining: bool) -> Reply<'_, ()>;

    fn membership(&self) -> Reply<'_, Membership>;

    /// Ends a node's lease, unless the node has renewed it since `member` was read. The node's
    /// threads then have no owner.
    fn expel(&self, member: &Member) -> Reply<'_, ()>;

    /// The threads that have open runs and no owner.
    fn orphans(&self) -> Reply<'_, Vec<ThreadKey>>;

    /// Makes this node the thread's owner unless it has one, and returns the owner. `None` means
    /// that another node claimed the thread at the same moment, so the caller should ask again.
    fn claim<'a>(&'a self, thread: &'a ThreadKey) -> Reply<'a, Option<NodeId>>;

    /// The thread's owner, if it has one.
    fn owner<'a>(&'a self, thread: &'a ThreadKey) -> Reply<'a, Option<NodeId>>;

    /// The thread's runs whose logs have not been closed, oldest first.
    fn open_runs_on<'a>(&'a self, thread: &'a ThreadKey) -> Reply<'a, Vec<RunRecord>>;

    /// Counts a run toward the limits until its terminal event. If there is no room, this returns
    /// the limit that was reached and its size.
    fn take_slot<'a>(
        &'a self,
        request: &'a SlotRequest<'a>,
    ) -> Reply<'a, Option<(SlotLimit, usize)>>;

    /// How many runs of a tenant, or of one of its users, hold a slot.
    fn active_runs<'a>(&'a self, tenant: &'a str, user: Option<&'a str>) -> Reply<'a, usize>;

    /// How many bytes each of `tenants` has stored, in their order.
    fn stored_bytes<'a>(&'a self, tenants: &'a [Arc<str>]) -> Reply<'a, Vec<u64>>;

    /// Reads each run's batches after the given sequence number. An open run that has none is left
    /// out, and so are batches that have been compacted.
    fn tail(&self, positions: Vec<(Uuid, u64)>) -> Reply<'_, Vec<Tail>>;

    /// Leaves a message for a node, and returns the message's id. It arrives once or not at all.
    fn send(&self, to: NodeId, body: Vec<u8>) -> Reply<'_, i64>;

    /// Encrypts a part of a message so that only the node `to` can read it, with a key that is not
    /// in the store. It gives `None` if that node has gone.
    fn seal<'a>(&'a self, to: NodeId, secret: &'a [u8]) -> Reply<'a, Option<Vec<u8>>>;

    /// Decrypts what was sealed to this node.
    fn unseal(&self, sealed: &[u8]) -> Result<Vec<u8>, StoreError>;

    /// Takes a message back, and returns whether it was still unread.
    fn withdraw(&self, to: NodeId, message: i64) -> Reply<'_, bool>;

    /// Removes and returns some of the messages that wait for this node.
    fn collect(&self) -> Reply<'_, Vec<Vec<u8>>>;

    /// Passes wakeups to `on_wakeup` from now on. Any of them may be lost, so a node also polls.
    fn listen(&self, on_wakeup: Box<dyn Fn(Wakeup) + Send + Sync>);
}

/// The nodes that have a lease, and a number that grows with every change to the settings.
#[derive(Debug, Clone, Default)]
pub struct Membership {
    pub members: Vec<Member>,
    pub settings_version: u64,
}

/// A node that has a lease.
#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub node: NodeId,
    /// How many times the node has renewed its lease.
    pub renewals: i64,
    /// The agents that the node has workers for.
    pub agents: Vec<String>,
    /// Whether the node is shutting down, and so starts no more runs.
    pub is_draining: bool,
}

/// A run that asks for a slot, and the most runs that its user, its tenant, its agent and the hub may
/// have.
#[derive(Debug)]
pub struct SlotRequest<'r> {
    pub run: &'r RunKey,
    pub agent: Option<&'r str>,
    pub user: Option<&'r str>,
    /// The runs that are about to be cancelled for this one. Their slots count as free.
    pub superseded: Vec<Uuid>,
    pub of_user: Option<usize>,
    /// How many runs its user may start in a minute.
    pub user_starts: Option<NonZeroU32>,
    pub of_tenant: Option<usize>,
    pub of_agent: Option<usize>,
    pub of_hub: usize,
    /// Whether the hub has other tenants, for whom a share of the slots is kept.
    pub has_tenants: bool,
}

/// The limit that keeps a run from getting a slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SlotLimit {
    HubRuns,
    AgentRuns,
    TenantRuns,
    TenantShare,
    UserShare,
    UserRuns,
    /// The user may start another run after this long.
    UserStarts(Duration),
}

/// A run's next batches.
#[derive(Debug)]
pub struct Tail {
    pub run: Uuid,
    pub batches: Vec<Batch>,
    /// A sequence number that the store has reached. It lies past `batches` if there is more to
    /// read, and is `None` if the run has been deleted.
    pub last_seq: Option<u64>,
    pub is_closed: bool,
}

/// Tells a node that there is something to read, sooner than its next poll would.
#[derive(Debug)]
pub enum Wakeup {
    /// These runs have new events. An id may also be a [`ThreadKey::wakeup_id`].
    Runs(Vec<Uuid>),
    /// A message waits for the node with this id.
    Message(NodeId),
    /// Wakeups may have been lost, so everything is worth reading again.
    Missed,
}
