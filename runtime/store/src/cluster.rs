//! What a store that several nodes share must offer besides. This joins runbus's own crates, and is
//! no part of the stable interface.
#![allow(missing_docs, reason = "each type's line covers its fields")]

use futures::future::BoxFuture;
use uuid::Uuid;

use crate::error::StoreError;
use crate::keys::{RunKey, ThreadKey};
use crate::records::RunRecord;
use crate::write::Batch;

/// A node under one lease. It is above 0, and never used again.
pub type NodeId = i64;

/// It can be awaited on any executor, and ends within a bounded time.
pub type Reply<'r, T> = BoxFuture<'r, Result<T, StoreError>>;

pub trait Cluster: Send + Sync {
    /// This node.
    fn node(&self) -> NodeId;

    /// Takes a new lease, after a commit has found the old one gone. For the log writer's thread.
    fn rejoin(&self) -> Result<(), StoreError>;

    /// Gives the lease up, and beats no more. A commit that is waiting for the database fails.
    fn leave(&self) -> Reply<'_, ()>;

    /// Shows that this node is alive, and says which agents it has workers for.
    fn renew_lease(&self, agents: Vec<String>) -> Reply<'_, ()>;

    fn membership(&self) -> Reply<'_, Membership>;

    /// Ends a node's lease, unless it has had another beat. Its threads then have no home.
    fn expel(&self, member: &Member) -> Reply<'_, ()>;

    /// The threads that have open runs and no home.
    fn orphans(&self) -> Reply<'_, Vec<ThreadKey>>;

    /// Makes this node the thread's home unless it has one, and gives its home. `None` if another
    /// node took it just now.
    fn claim<'a>(&'a self, thread: &'a ThreadKey) -> Reply<'a, Option<NodeId>>;

    /// Oldest first.
    fn open_runs_on<'a>(&'a self, thread: &'a ThreadKey) -> Reply<'a, Vec<RunRecord>>;

    /// Counts a run toward the limits until its terminal event, or gives the limit that is in the way.
    fn take_slot<'a>(
        &'a self,
        request: &'a SlotRequest<'a>,
    ) -> Reply<'a, Option<(SlotLimit, usize)>>;

    /// The number of a tenant's runs that have a slot, or of one user's.
    fn active_runs<'a>(&'a self, tenant: &'a str, user: Option<&'a str>) -> Reply<'a, usize>;

    /// What is new in runs after these sequence numbers. Those with no news are left out.
    fn tail(&self, positions: Vec<(Uuid, u64)>) -> Reply<'_, Vec<Tail>>;

    /// Leaves a letter for a node, and gives its number. It arrives once or not at all.
    fn send(&self, to: NodeId, body: Vec<u8>) -> Reply<'_, i64>;

    /// Takes a letter back. Says whether it was still unread.
    fn withdraw(&self, to: NodeId, letter: i64) -> Reply<'_, bool>;

    /// Takes some of this node's letters.
    fn collect(&self) -> Reply<'_, Vec<Vec<u8>>>;

    /// Passes hints to `take` from now on. Any of them may be lost.
    fn listen(&self, take: Box<dyn Fn(Wakeup) + Send + Sync>);
}

/// The nodes that have a lease, and the count of changes to settings.
#[derive(Debug, Clone, Default)]
pub struct Membership {
    pub members: Vec<Member>,
    pub settings_version: u64,
}

/// A node, the count of its beats, and the agents that it has workers for.
#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub node: NodeId,
    pub beats: i64,
    pub agents: Vec<String>,
}

/// A run, those that are about to be cancelled for it, and the limits that apply.
#[derive(Debug)]
pub struct SlotRequest<'r> {
    pub run: &'r RunKey,
    pub agent: Option<&'r str>,
    pub user: Option<&'r str>,
    pub superseded: Vec<Uuid>,
    pub of_tenant: Option<usize>,
    pub of_agent: Option<usize>,
    pub of_hub: usize,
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
}

/// A run's next batches. `last_seq` is past them if the store has more, and a deleted run has none.
#[derive(Debug)]
pub struct Tail {
    pub run: Uuid,
    pub batches: Vec<Batch>,
    pub last_seq: Option<u64>,
    pub is_closed: bool,
}

/// That there is something to read.
#[derive(Debug)]
pub enum Wakeup {
    Runs(Vec<Uuid>),
    Message(NodeId),
    /// Hints may have been lost.
    Missed,
}
