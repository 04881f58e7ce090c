//! The log writer: one OS thread that commits whatever is waiting, for all runs, with one sync.
//!
//! - Nothing is shown or acknowledged before its commit has returned.
//! - A commit starts at once. What arrives meanwhile makes up the next one.
//! - After a failed commit nothing more is written, because a sync that failed cannot be trusted
//!   again.
//! - A node of a cluster that has lost its lease begins a new *lease epoch*. Other nodes may have
//!   taken its threads over, so whatever it decided in an older epoch is dropped.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use runbus_protocol::TreeChange;
use runbus_protocol::sse::Frames;
use runbus_store::{Store, StoreError, Write};
use tokio::sync::{Notify, oneshot};

use super::backlog::{Backlog, size_of_append, size_of_write};
use super::{Abandoned, RunLog, ThreadWatchers, Uncommitted};
use crate::error::HubError;
use crate::shutdown::Shutdown;
use crate::telemetry::Telemetry;

/// Under constant load, the store gets one step of cleaning up after this many commits.
const COMMITS_PER_CLEAN_UP: u32 = 32;

/// A handle on the writer's OS thread.
///
/// The queue to it is bounded by its senders: a run has one entry at most, and any other write has
/// a request waiting for it.
#[derive(Clone)]
pub(crate) struct LogWriter {
    commands: Sender<Command>,
    status: Arc<Status>,
}

/// What the writer's OS thread tells the rest of the hub.
struct Status {
    failure: OnceLock<StoreError>,
    lease_epoch: AtomicU64,
    changed: Notify,
    shutdown: Shutdown,
    is_in_cluster: bool,
}

enum Command {
    Commit { tenant: Arc<str>, entry: Entry },
    CheckLease,
    Stop,
}

enum Entry {
    /// This run's outbox has something.
    Outbox(Arc<RunLog>),
    Write {
        write: Box<Write>,
        lease_epoch: Option<u64>,
        waiter: oneshot::Sender<()>,
    },
}

impl LogWriter {
    pub fn start(
        store: Arc<dyn Store>,
        telemetry: Arc<Telemetry>,
        watchers: ThreadWatchers,
        shutdown: Shutdown,
    ) -> Result<(Self, JoinHandle<()>), StoreError> {
        let status = Arc::new(Status {
            failure: OnceLock::new(),
            lease_epoch: AtomicU64::new(0),
            changed: Notify::new(),
            shutdown,
            is_in_cluster: store.cluster().is_some(),
        });
        let (commands, queue) = crossbeam_channel::unbounded();
        let committer = Committer { store, telemetry, watchers, status: status.clone() };
        let os_thread = std::thread::Builder::new().name("runbus-writer".into());
        let os_thread =
            os_thread.spawn(move || committer.serve(&queue)).map_err(StoreError::new)?;
        Ok((Self { commands, status }, os_thread))
    }

    pub fn append(&self, log: &Arc<RunLog>, uncommitted: Box<Uncommitted>) {
        if log.outbox.add(uncommitted) {
            let tenant = log.key().thread.tenant.clone();
            let entry = Entry::Outbox(log.clone());
            if self.commands.send(Command::Commit { tenant, entry }).is_err() {
                // The writer has stopped, so nobody must go on waiting for this log.
                log.abandon(Abandoned::Failed(Box::new(self.why_not_committed())));
            }
        }
    }

    /// Queues `write` at once, behind the tenant's earlier ones. The future resolves when it is
    /// durable, and dropping the future does not take the write back.
    ///
    /// With a `lease_epoch`, the write is made only if that epoch still lasts.
    pub fn write(
        &self,
        tenant: &Arc<str>,
        write: Write,
        lease_epoch: Option<u64>,
    ) -> impl Future<Output = Result<(), HubError>> + use<> {
        let (waiter, committed) = oneshot::channel();
        let entry = Entry::Write { write: Box::new(write), lease_epoch, waiter };
        let _ = self.commands.send(Command::Commit { tenant: tenant.clone(), entry });
        let status = self.status.clone();
        async move { committed.await.map_err(|_| status.why_not_committed()) }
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

    /// The number of times that this node has lost its lease.
    pub fn lease_epoch(&self) -> u64 {
        self.status.lease_epoch.load(SeqCst)
    }

    /// Why nothing more is written, if the store has failed or the writer has died.
    pub fn failure(&self) -> Option<&StoreError> {
        self.status.failure.get()
    }

    /// Resolves when the lease has been lost or the store has failed. Only the supervisor waits
    /// here.
    pub async fn status_changed(&self) {
        self.status.changed.notified().await;
    }

    /// The error for a caller whose commit will not come.
    pub fn why_not_committed(&self) -> HubError {
        self.status.why_not_committed()
    }

    /// Fails if the hub starts no more runs.
    pub fn check_accepts_runs(&self) -> Result<(), HubError> {
        if self.status.shutdown.is_draining() || self.failure().is_some() {
            return Err(self.why_not_committed());
        }
        Ok(())
    }
}

impl Status {
    fn why_not_committed(&self) -> HubError {
        match self.failure.get() {
            Some(failure) => HubError::Store(failure.clone()),
            None if self.is_in_cluster && !self.shutdown.is_draining() => {
                HubError::unavailable("this node has lost its lease")
            }
            None => HubError::ShuttingDown,
        }
    }

    fn fail(&self, error: StoreError) {
        tracing::error!(%error, "the store failed; nothing more is acknowledged until a restart");
        let _ = self.failure.set(error);
        self.changed.notify_one();
    }
}

/// The state of the writer's OS thread.
struct Committer {
    store: Arc<dyn Store>,
    telemetry: Arc<Telemetry>,
    watchers: ThreadWatchers,
    status: Arc<Status>,
}

/// One commit, and who waits for it.
#[derive(Default)]
struct Group {
    writes: Vec<Write>,
    waiters: Vec<oneshot::Sender<()>>,
    runs: Vec<RunInGroup>,
}

struct RunInGroup {
    log: Arc<RunLog>,
    uncommitted: Box<Uncommitted>,
    /// Where the run's append is among the group's writes, if it has one.
    position: Option<usize>,
}

impl Committer {
    fn serve(self, queue: &Receiver<Command>) {
        let mut backlog = Backlog::new();
        let mut must_check_lease = false;
        let mut is_stopping = false;
        let mut needs_clean_up = true;
        let mut commits_since_clean_up = 0;
        loop {
            let has_nothing_to_do = backlog.is_empty() && !needs_clean_up && !is_stopping;
            let awaited = has_nothing_to_do.then(|| queue.recv().unwrap_or(Command::Stop));
            for command in awaited.into_iter().chain(queue.try_iter()) {
                match command {
                    Command::Commit { tenant, entry } => backlog.push(tenant, entry),
                    Command::CheckLease => must_check_lease = true,
                    Command::Stop => is_stopping = true,
                }
            }
            if must_check_lease || !backlog.is_empty() {
                let mut group = Group::default();
                backlog.fill_commit(|entry| self.add(entry, &mut group));
                self.commit(group);
                must_check_lease = false;
                needs_clean_up = true;
                commits_since_clean_up += 1;
                if commits_since_clean_up < COMMITS_PER_CLEAN_UP {
                    continue;
                }
            } else if is_stopping {
                return;
            }
            needs_clean_up = self.call_store(|store| store.clean_up()).unwrap_or(false);
            commits_since_clean_up = 0;
        }
    }

    /// Adds `entry` to `group`, unless it was decided in an older lease epoch. Gives its size.
    fn add(&self, entry: Entry, group: &mut Group) -> usize {
        let current_epoch = self.status.lease_epoch.load(SeqCst);
        match entry {
            Entry::Write { lease_epoch: Some(epoch), .. } if epoch != current_epoch => 0,
            Entry::Write { write, waiter, .. } => {
                let bytes = size_of_write(&write);
                group.writes.push(*write);
                group.waiters.push(waiter);
                bytes
            }
            Entry::Outbox(log) if log.lease_epoch != current_epoch => {
                log.abandon(Abandoned::Moved);
                0
            }
            Entry::Outbox(log) => {
                let Some(mut uncommitted) = log.outbox.take() else { return 0 };
                let append = uncommitted.take_append(log.key());
                let bytes = append.as_ref().map_or(0, size_of_append);
                let position = append.is_some().then_some(group.writes.len());
                group.writes.extend(append.map(Write::Append));
                group.runs.push(RunInGroup { log, uncommitted, position });
                bytes
            }
        }
    }

    fn commit(&self, group: Group) {
        let started = Instant::now();
        // A commit with no writes still checks the lease, so that no answer comes from a run that
        // another node has taken over.
        if let Err(error) = self.call_store(|store| store.commit(&group.writes)) {
            let reason = if error.is_transient() {
                self.begin_lease_epoch(&error);
                Abandoned::Moved
            } else {
                Abandoned::Failed(Box::new(error.into()))
            };
            for run in &group.runs {
                run.log.abandon(reason.clone());
            }
            return;
        }
        self.telemetry.commit_made(started.elapsed());
        for RunInGroup { log, mut uncommitted, position } in group.runs {
            if let Some(Write::Append(append)) = position.map(|position| &group.writes[position]) {
                let batch = &append.batch;
                let closes = append.changes.as_ref().is_some_and(|changes| changes.close.is_some());
                let tree = append.changes.iter().flat_map(|changes| &changes.tree);
                log.tenant.add_stored_bytes(
                    batch.frames.bytes().len() + tree.map(TreeChange::bytes).sum::<usize>(),
                );
                self.telemetry.events_committed(batch.last_seq.saturating_sub(log.feed.last_seq()));
                let frames = match std::mem::take(&mut uncommitted.frames) {
                    unpacked if unpacked.is_empty() => batch.frames.clone(),
                    unpacked => Frames::from_written(unpacked),
                };
                log.feed.show(frames, batch.last_seq, closes);
            }
            log.budget.release(uncommitted.cost);
            signal(uncommitted.waiters);
            if uncommitted.detaches {
                log.feed.abandon(Abandoned::Detached);
            }
        }
        signal(group.waiters);
        for thread in group.writes.iter().filter_map(Write::followed_thread) {
            self.watchers.wake(thread.wakeup_id());
        }
    }

    /// Calls the store, unless it has failed before. A failure that is not transient is final.
    fn call_store<T>(
        &self,
        call: impl FnOnce(&dyn Store) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        if let Some(failure) = self.status.failure.get() {
            return Err(failure.clone());
        }
        let result = catch_unwind(AssertUnwindSafe(|| call(&*self.store)))
            .unwrap_or_else(|_| Err(StoreError::new("the store panicked")));
        if let Err(error) = &result
            && !error.is_transient()
        {
            self.status.fail(error.clone());
        }
        result
    }

    /// Asks for a new lease. If there is none, the next commit fails and leads here again.
    fn begin_lease_epoch(&self, cause: &StoreError) {
        self.status.lease_epoch.fetch_add(1, SeqCst);
        self.status.changed.notify_one();
        let Some(cluster) = self.store.cluster() else { return };
        if self.status.shutdown.is_draining() {
            return;
        }
        match self.store.reopen() {
            Ok(()) => {
                tracing::warn!(%cause, node = cluster.node(), "other nodes have this one's runs; it has joined anew")
            }
            Err(error) => {
                tracing::warn!(%error, "this node has lost its lease, and has no new one yet")
            }
        }
    }
}

impl Drop for Committer {
    /// A writer that has panicked commits nothing more, so the hub must not look healthy.
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.status.fail(StoreError::new("the log writer panicked"));
        }
    }
}

fn signal(waiters: Vec<oneshot::Sender<()>>) {
    for waiter in waiters {
        let _ = waiter.send(());
    }
}
