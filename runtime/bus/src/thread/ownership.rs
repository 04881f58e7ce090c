//! Whether this node may write a thread. A hub on one node owns every thread. In a cluster, a node
//! claims a thread while that has commands or live runs, and releases it afterwards.

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use runbus_store::cluster::{NodeId, SlotRequest};
use runbus_store::{RunRecord, ThreadKey};
use serde::{Deserialize, Serialize};

use crate::error::HubError;
use crate::log::Abandoned;

/// This stands for whichever node is asking. No real node has this id.
pub(crate) const HERE: NodeId = 0;

/// Why a command for a thread was not carried out. Its JSON passes between the nodes of a cluster.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ThreadError {
    /// Nothing has been done, and the command should be sent to this node. [`HERE`] means that the
    /// owner is not known, so the node that asked should try to claim the thread.
    Redirect(NodeId),
    #[serde(untagged)]
    Refused(HubError),
}

pub(crate) trait Ownership: Send + Sync {
    /// Whether other nodes share the store, so that an open run may be live elsewhere.
    fn has_peers(&self) -> bool;

    /// Makes this node the thread's owner, and gives the runs that are open on it, oldest first.
    fn claim<'a>(
        &'a self,
        thread: &'a ThreadKey,
    ) -> BoxFuture<'a, Result<Vec<RunRecord>, ThreadError>>;

    /// Gives up a thread that has no live run.
    fn release<'a>(&'a self, thread: &'a ThreadKey) -> BoxFuture<'a, ()>;

    /// Counts a run toward the limits that hold across nodes, or names the limit that is in the
    /// way.
    fn take_slot<'a>(&'a self, request: &'a SlotRequest<'a>)
    -> BoxFuture<'a, Result<(), HubError>>;

    /// Whether a thread that has no live run on this node has an open one.
    fn has_remote_runs<'a>(
        &'a self,
        thread: &'a ThreadKey,
    ) -> BoxFuture<'a, Result<bool, HubError>>;

    /// The threads that have open runs and no owner.
    fn orphans(&self) -> BoxFuture<'_, Result<Vec<ThreadKey>, HubError>>;

    /// Notes that this node is giving up a run whose log is open. A shared store shows that by
    /// itself.
    fn note_orphan(&self) -> BoxFuture<'_, ()> {
        ready(()).boxed()
    }
}

impl ThreadError {
    pub fn is_refused_by_store(&self) -> bool {
        matches!(self, Self::Refused(error) if error.is_refused_by_store())
    }
}

impl From<HubError> for ThreadError {
    fn from(error: HubError) -> Self {
        Self::Refused(error)
    }
}

impl From<Abandoned> for ThreadError {
    fn from(abandoned: Abandoned) -> Self {
        match abandoned {
            Abandoned::Moved => Self::Redirect(HERE),
            Abandoned::Detached | Abandoned::Failed(_) => Self::Refused(abandoned.into()),
        }
    }
}

impl From<ThreadError> for HubError {
    fn from(error: ThreadError) -> Self {
        match error {
            ThreadError::Redirect(_) => Self::unavailable("the thread is moving to another node"),
            ThreadError::Refused(error) => error,
        }
    }
}
