//! The log writer as the rest of the hub sees it: a handle on the OS thread that commits.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::Sender;
use runbus_store::{Store, StoreError, Write};
use tokio::sync::oneshot;

use super::commit_size::MAX_COMMIT_BYTES;
use super::committer::{Command, Committer, Entry};
use super::status::Status;
use super::{Abandoned, RecentThreads, RunLog, ThreadWatchers, Uncommitted};
use crate::error::HubError;
use crate::shutdown::Shutdown;
use crate::telemetry::Telemetry;
use crate::turns::TurnsByTenant;

/// The queue to the writer is bounded by its senders: a run has one entry at most, and any other
/// write has a request waiting for it.
#[derive(Clone)]
pub(crate) struct LogWriter {
    commands: Sender<Command>,
    status: Arc<Status>,
    turns: TurnsByTenant,
    recent: RecentThreads,
}

impl LogWriter {
    pub fn start(
        store: Arc<dyn Store>,
        telemetry: Arc<Telemetry>,
        watchers: ThreadWatchers,
        shutdown: Shutdown,
        turns: TurnsByTenant,
    ) -> Result<(Self, JoinHandle<()>), StoreError> {
        let status = Arc::new(Status::new(shutdown, store.cluster().is_some()));
        let (commands, queue) = crossbeam_channel::unbounded();
        let recent = RecentThreads::new(store.cluster().is_some());
        let committer = Committer {
            store,
            telemetry,
            watchers,
            status: status.clone(),
            recent: recent.clone(),
        };
        let os_thread = std::thread::Builder::new().name("runbus-writer".into());
        let os_thread =
            os_thread.spawn(move || committer.serve(&queue)).map_err(StoreError::new)?;
        Ok((Self { commands, status, turns, recent }, os_thread))
    }

    pub fn recent_threads(&self) -> &RecentThreads {
        &self.recent
    }

    pub fn append(&self, log: &Arc<RunLog>, mut uncommitted: Box<Uncommitted>) {
        uncommitted.memory = Some(log.tenant.memory().count(uncommitted.held_bytes()));
        if log.outbox.add(uncommitted) {
            let tenant = log.key().thread.tenant.clone();
            let entry = Entry::Outbox(log.clone());
            if self.commands.send(Command::Commit { tenant, entry }).is_err() {
                // The writer has stopped, so nobody must go on waiting for this log.
                log.abandon(Abandoned::Failed(Box::new(self.why_not_committed())));
            }
        }
    }

    /// The same. The future says whether `uncommitted` was committed.
    pub fn append_and_wait(
        &self,
        log: &Arc<RunLog>,
        mut uncommitted: Box<Uncommitted>,
    ) -> impl Future<Output = bool> + use<> {
        let committed = uncommitted.committed();
        self.append(log, uncommitted);
        async { committed.await.is_ok() }
    }

    /// Queues `write` at once, behind the tenant's earlier ones. The future resolves when it is
    /// durable, and dropping the future does not take the write back.
    ///
    /// With an `epoch`, the write is made only if that epoch still lasts.
    pub fn write(
        &self,
        tenant: &Arc<str>,
        write: Write,
        epoch: Option<u64>,
    ) -> impl Future<Output = Result<(), HubError>> + use<> {
        let (reply, committed) = oneshot::channel();
        let entry = Entry::Write { write: Box::new(write), epoch, reply };
        let _ = self.commands.send(Command::Commit { tenant: tenant.clone(), entry });
        let status = self.status.clone();
        async move { committed.await.unwrap_or_else(|_| Err(status.why_not_committed())) }
    }

    /// The same as [`Self::write`], for what belongs to no tenant and needs no lease.
    pub fn write_for_hub(
        &self,
        write: Write,
    ) -> impl Future<Output = Result<(), HubError>> + use<> {
        self.write(&Arc::default(), write, None)
    }

    /// Makes a commit even if there is nothing to write, which is how a lost lease is noticed.
    pub fn check_lease(&self) {
        let _ = self.commands.send(Command::CheckLease);
    }

    /// Asks the OS thread to return once all that is queued has been committed.
    pub fn stop(&self) {
        let _ = self.commands.send(Command::Stop);
    }

    /// The number of times that a commit has failed, or this node has lost its lease.
    pub fn epoch(&self) -> u64 {
        self.status.epoch()
    }

    /// Why nothing is written just now, if the store has failed or the writer has died.
    pub fn failure(&self) -> Option<StoreError> {
        self.status.outage().filter(|cause| !cause.is_transient())
    }

    /// Whether the writer has been waiting for the store for seconds, or is reopening it.
    pub fn is_stalled(&self) -> bool {
        self.status.is_stalled() || self.status.outage().is_some()
    }

    /// How much the hub's own work on its store should write at once, since tenants wait for that.
    pub fn upkeep_bytes(&self) -> usize {
        if self.turns.are_several() { self.status.shared_commit_bytes() } else { MAX_COMMIT_BYTES }
    }

    /// For how long the commit that is under way has been.
    pub fn commit_has_taken(&self) -> Duration {
        self.status.commit_has_taken()
    }

    /// Resolves when an epoch has begun, or a run's events have been refused. Only the supervisor
    /// waits here.
    pub async fn status_changed(&self) {
        self.status.changed.notified().await;
    }

    /// The error for a caller whose commit will not come.
    pub fn why_not_committed(&self) -> HubError {
        self.status.why_not_committed()
    }

    /// What to tell those who wait for a run of an older epoch.
    pub fn why_abandoned(&self) -> Abandoned {
        self.status.why_abandoned()
    }

    /// Fails while the store is being reopened.
    pub fn check_accepts_writes(&self) -> Result<(), HubError> {
        match self.status.outage() {
            Some(_) => Err(self.why_not_committed()),
            None => Ok(()),
        }
    }

    /// The same, and it also fails once the hub is shutting down.
    pub fn check_accepts_runs(&self) -> Result<(), HubError> {
        if self.is_draining() {
            return Err(self.why_not_committed());
        }
        self.check_accepts_writes()
    }

    pub fn is_draining(&self) -> bool {
        self.status.shutdown.is_draining()
    }
}
