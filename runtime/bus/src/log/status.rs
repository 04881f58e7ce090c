//! What the log writer's OS thread tells the rest of the hub.
//!
//! When a commit fails, the writer begins a new *epoch*. The store may or may not have that commit,
//! and in a cluster other nodes may have taken this one's threads over. So whatever was decided in
//! an older epoch is dropped, and each open run is recovered from the store, as after a restart.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use runbus_store::StoreError;
use tokio::sync::Notify;

use super::Abandoned;
use super::commit_size::MIN_COMMIT_BYTES;
use crate::error::HubError;
use crate::shutdown::Shutdown;

/// A commit that has taken this long is waiting for something other than a disk.
const STALLED_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Status {
    /// Why nothing is written, from a failed commit until the store has been reopened.
    outage: RwLock<Option<StoreError>>,
    epoch: AtomicU64,
    commit_began: Mutex<Option<Instant>>,
    shared_commit_bytes: AtomicUsize,
    pub changed: Notify,
    pub shutdown: Shutdown,
    is_in_cluster: bool,
}

impl Status {
    pub fn new(shutdown: Shutdown, is_in_cluster: bool) -> Self {
        Self {
            outage: RwLock::new(None),
            epoch: AtomicU64::new(0),
            commit_began: Mutex::new(None),
            shared_commit_bytes: AtomicUsize::new(MIN_COMMIT_BYTES),
            changed: Notify::new(),
            shutdown,
            is_in_cluster,
        }
    }

    pub fn epoch(&self) -> u64 {
        self.epoch.load(SeqCst)
    }

    pub fn outage(&self) -> Option<StoreError> {
        self.outage.read().clone()
    }

    /// The outage is set first. So whoever reads the epoch, and then finds no outage, either has
    /// an epoch that is over or sees the store as it is after reopening.
    pub fn begin_outage(&self, cause: StoreError) {
        *self.outage.write() = Some(cause);
        self.epoch.fetch_add(1, SeqCst);
        self.changed.notify_one();
    }

    pub fn prolong_outage(&self, cause: StoreError) {
        *self.outage.write() = Some(cause);
    }

    pub fn end_outage(&self) {
        *self.outage.write() = None;
    }

    pub fn while_committing<T>(&self, commit: impl FnOnce() -> T) -> T {
        *self.commit_began.lock() = Some(Instant::now());
        let result = commit();
        *self.commit_began.lock() = None;
        result
    }

    pub fn shared_commit_bytes(&self) -> usize {
        self.shared_commit_bytes.load(SeqCst)
    }

    pub fn set_shared_commit_bytes(&self, bytes: usize) {
        self.shared_commit_bytes.store(bytes, SeqCst);
    }

    pub fn commit_has_taken(&self) -> Duration {
        self.commit_began.lock().map_or(Duration::ZERO, |began| began.elapsed())
    }

    pub fn is_stalled(&self) -> bool {
        self.commit_has_taken() >= STALLED_AFTER
    }

    pub fn why_not_committed(&self) -> HubError {
        match self.outage() {
            Some(cause) if !cause.is_transient() => HubError::Store(cause),
            _ if self.shutdown.is_draining() => HubError::ShuttingDown,
            _ => HubError::unavailable("the hub has had to reopen its store"),
        }
    }

    /// What becomes of the runs of an older epoch.
    pub fn why_abandoned(&self) -> Abandoned {
        if self.is_in_cluster {
            return Abandoned::Moved;
        }
        Abandoned::Failed(Box::new(self.why_not_committed()))
    }
}
