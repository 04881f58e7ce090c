//! The durable log: how a run's frames get into the store, and from there to its viewers.
//!
//! | File | Job |
//! | --- | --- |
//! | `budget` | How many bytes a run may have that are not yet durable |
//! | `outbox` | What a run has produced and the writer has not yet taken |
//! | `commit_size` | How much goes into one commit |
//! | `backlog` | Which of the waiting writes go into the next commit |
//! | `status` | Whether the store takes writes, and the epochs between its failures |
//! | `recent` | Threads as their newest runs have left them |
//! | `committer`, `writer` | The OS thread that commits for all runs, and the handle on it |
//! | `feed` | The newest committed frames of a run, which its viewers share |
//! | `watchers` | Wakes those who follow a thread |
//! | `reader` | Reads of the store, in each tenant's turn |
//! | `spare_time` | Paces and commits work that nobody waits for |
//! | `compactor` | Compacts the logs of closed runs |

mod backlog;
mod budget;
mod commit_size;
mod committer;
mod compactor;
mod feed;
mod outbox;
mod reader;
mod recent;
mod spare_time;
mod status;
mod watchers;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub(crate) use backlog::{RECORD_BYTES, TERM_BYTES};
pub(crate) use budget::Budget;
pub(crate) use commit_size::MIN_COMMIT_BYTES;
pub(crate) use compactor::keep_compacting;
pub(crate) use feed::{Abandoned, Feed, FeedCursor, Next};
use outbox::Outbox;
pub(crate) use outbox::{DurableReply, Uncommitted};
pub(crate) use reader::{LogReader, LongRead};
pub(crate) use recent::{RecentThread, RecentThreads, ThreadSummary};
use runbus_store::RunKey;
pub(crate) use spare_time::{commit_upkeep, in_spare_time};
pub(crate) use watchers::{ThreadWatch, ThreadWatchers};
pub(crate) use writer::LogWriter;

use crate::error::HubError;
use crate::tenants::Tenant;
use crate::users::User;

/// The open log of one run, which the run's actor and the writer share.
pub(crate) struct RunLog {
    tenant: Arc<Tenant>,
    user: Option<Arc<User>>,
    epoch: u64,
    budget: Arc<Budget>,
    outbox: Outbox,
    feed: Arc<Feed>,
    is_newest: AtomicBool,
}

impl RunLog {
    pub fn new(
        feed: Feed,
        tenant: Arc<Tenant>,
        user: Option<Arc<User>>,
        epoch: u64,
        budget: Arc<Budget>,
    ) -> Self {
        Self {
            tenant,
            user,
            epoch,
            budget,
            outbox: Outbox::default(),
            feed: Arc::new(feed),
            is_newest: true.into(),
        }
    }

    pub fn key(&self) -> &RunKey {
        self.feed.key()
    }

    pub fn feed(&self) -> &Arc<Feed> {
        &self.feed
    }

    pub fn tenant(&self) -> &Arc<Tenant> {
        &self.tenant
    }

    pub fn user(&self) -> Option<&User> {
        self.user.as_deref()
    }

    pub fn is_user_blocked(&self) -> bool {
        self.user().is_some_and(User::is_blocked)
    }

    /// Counts what has been stored toward the limits of the run's tenant and its user.
    pub fn add_stored_bytes(&self, bytes: usize) {
        self.tenant.add_stored_bytes(bytes);
        if let Some(user) = &self.user {
            user.add_stored_bytes(bytes);
        }
    }

    /// Fails if one of them has stored as much as they may.
    pub fn check_storage(&self) -> Result<(), HubError> {
        self.tenant.check_storage()?;
        let check = |user: &Arc<User>| user.check_storage(self.tenant.limits().each_user);
        self.user.as_ref().map_or(Ok(()), check)
    }

    /// The [`LogWriter::epoch`] in which this node had the right to write the run.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Notes that a later run is about to be stored on the thread, and so will change its record.
    pub fn note_later_run(&self) {
        self.is_newest.store(false, SeqCst);
    }

    fn is_newest(&self) -> bool {
        self.is_newest.load(SeqCst)
    }

    /// Whether the store has refused the run's events. This gives `true` only once, so that one
    /// caller sees to the run's end.
    pub fn take_refusal(&self) -> bool {
        self.outbox.take_refusal()
    }

    /// Tells viewers, and whoever waits for a commit, that this node will commit no more of the
    /// run.
    pub fn abandon(&self, reason: Abandoned) {
        self.feed.abandon(reason);
        self.outbox.take();
    }
}
