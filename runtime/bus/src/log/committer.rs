//! The log writer's OS thread. It commits whatever is waiting, for all runs, with one sync.
//!
//! - Nothing is shown or acknowledged before its commit has returned.
//! - A commit starts at once. What arrives meanwhile makes up the next one.
//! - A run's large values go ahead of it in commits of their own, between which others have a turn.
//! - A commit that the store refuses is made again in halves, so that only the write at fault fails.
//! - After any other failure nothing is written until the store has been reopened.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use runbus_protocol::TreeChange;
use runbus_protocol::sse::Frames;
use runbus_store::{Append, Store, StoreError, Write};
use tokio::sync::oneshot;

use super::backlog::{Backlog, Weighed, size_of_write};
use super::commit_size::CommitSize;
use super::status::Status;
use super::{Abandoned, RecentThreads, RunLog, ThreadWatchers, Uncommitted};
use crate::error::HubError;
use crate::telemetry::Telemetry;

/// Under constant load, the store gets one step of cleaning up after this many commits.
const COMMITS_PER_CLEAN_UP: u32 = 32;
const REOPEN_PAUSE: Duration = Duration::from_millis(250);

pub(super) enum Command {
    Commit { tenant: Arc<str>, entry: Entry },
    CheckLease,
    Stop,
}

pub(super) enum Entry {
    /// This run's outbox has something.
    Outbox(Arc<RunLog>),
    Write {
        write: Box<Write>,
        epoch: Option<u64>,
        reply: WriteReply,
    },
}

/// This is dropped if the write is lost with its epoch.
type WriteReply = oneshot::Sender<Result<(), HubError>>;

pub(super) struct Committer {
    pub store: Arc<dyn Store>,
    pub telemetry: Arc<Telemetry>,
    pub watchers: ThreadWatchers,
    pub status: Arc<Status>,
    pub recent: RecentThreads,
}

/// One commit, and who waits for it.
#[derive(Default)]
struct Group {
    writes: Vec<Write>,
    /// Whom each of `writes` is for.
    senders: Vec<Sender>,
    /// The runs that have nothing to store, and only wait for a commit.
    waiting: Vec<RunInGroup>,
}

enum Sender {
    Run(RunInGroup),
    /// The write has pieces of this run, whose outbox keeps the rest.
    Pieces(Arc<RunLog>),
    Caller(WriteReply),
}

struct RunInGroup {
    log: Arc<RunLog>,
    uncommitted: Box<Uncommitted>,
}

impl Weighed for Entry {
    fn bytes(&self) -> usize {
        match self {
            Self::Outbox(log) => log.outbox.bytes(),
            Self::Write { write, .. } => size_of_write(write),
        }
    }
}

impl Committer {
    pub fn serve(self, queue: &Receiver<Command>) {
        let mut backlog = Backlog::new();
        let mut size = CommitSize::default();
        let mut must_check_lease = false;
        let mut is_stopping = false;
        let mut needs_clean_up = true;
        let mut commits_since_clean_up = 0;
        loop {
            if self.status.outage().is_some() {
                backlog.drain().for_each(|entry| self.drop_entry(entry));
                if is_stopping || !self.outwait_outage(queue) {
                    return;
                }
            }
            let has_nothing_to_do = backlog.is_empty() && !needs_clean_up && !is_stopping;
            let awaited = has_nothing_to_do.then(|| queue.recv().unwrap_or(Command::Stop));
            for command in awaited.into_iter().chain(queue.try_iter()) {
                match command {
                    Command::Commit { tenant, entry } => {
                        size.note_write(&tenant);
                        backlog.push(tenant, entry);
                    }
                    Command::CheckLease => must_check_lease = true,
                    Command::Stop => is_stopping = true,
                }
            }
            if must_check_lease || !backlog.is_empty() {
                self.commit_next(&mut backlog, &mut size);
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

    fn commit_next(&self, backlog: &mut Backlog<Entry>, size: &mut CommitSize) {
        let mut group = Group::default();
        let full = size.bytes();
        backlog.fill_commit(full, |entry| self.add(entry, full, &mut group));
        for sender in &group.senders {
            if let Sender::Pieces(log) = sender {
                backlog.push(log.key().thread.tenant.clone(), Entry::Outbox(log.clone()));
            }
        }
        let bytes = group.writes.iter().map(size_of_write).sum();
        let began = Instant::now();
        self.commit(group);
        size.note_commit(bytes, began.elapsed());
        self.status.set_shared_commit_bytes(size.shared_bytes());
    }

    /// Tries to reopen the store until that works, and turns every write away meanwhile. Gives
    /// `false` if the writer was stopped first.
    fn outwait_outage(&self, queue: &Receiver<Command>) -> bool {
        while !self.reopen() {
            let next_attempt = Instant::now() + REOPEN_PAUSE;
            while Instant::now() < next_attempt {
                match queue.recv_deadline(next_attempt) {
                    Ok(Command::Commit { entry, .. }) => self.drop_entry(entry),
                    Ok(Command::CheckLease) | Err(RecvTimeoutError::Timeout) => {}
                    Ok(Command::Stop) | Err(RecvTimeoutError::Disconnected) => return false,
                }
            }
        }
        true
    }

    fn reopen(&self) -> bool {
        // A node that is shutting down must not join its cluster again.
        if self.status.shutdown.is_draining() {
            return false;
        }
        match without_panic(|| self.store.reopen()) {
            Ok(()) => {
                tracing::info!("the store takes writes again; recovering the runs that were open");
                self.telemetry.store_reopened();
                self.status.end_outage();
                // The commit that failed may have been made, and was never announced.
                self.watchers.wake_all();
                true
            }
            Err(error) => {
                if self.status.outage().is_some_and(|last| last.to_string() != error.to_string()) {
                    tracing::warn!(%error, "the store cannot be reopened yet");
                }
                self.status.prolong_outage(error);
                false
            }
        }
    }

    fn drop_entry(&self, entry: Entry) {
        if let Entry::Outbox(log) = entry {
            log.abandon(self.status.why_abandoned());
        }
    }

    /// Adds `entry` to `group`, unless it was decided in an older epoch.
    fn add(&self, entry: Entry, commit_bytes: usize, group: &mut Group) {
        let epoch = match &entry {
            Entry::Outbox(log) => Some(log.epoch),
            Entry::Write { epoch, .. } => *epoch,
        };
        if epoch.is_some_and(|epoch| epoch != self.status.epoch()) {
            return self.drop_entry(entry);
        }
        match entry {
            Entry::Write { write, reply, .. } => {
                group.writes.push(*write);
                group.senders.push(Sender::Caller(reply));
            }
            Entry::Outbox(log) => {
                if let Some(pieces) = log.outbox.take_pieces(commit_bytes) {
                    group.writes.push(Write::ChangeTree(log.key().thread.clone(), pieces.into()));
                    return group.senders.push(Sender::Pieces(log));
                }
                let Some(mut uncommitted) = log.outbox.take() else { return };
                let append = uncommitted.take_append(log.key());
                let run = RunInGroup { log, uncommitted };
                match append {
                    Some(append) => {
                        group.writes.push(Write::Append(append));
                        group.senders.push(Sender::Run(run));
                    }
                    None => group.waiting.push(run),
                }
            }
        }
    }

    fn commit(&self, mut group: Group) {
        let started = Instant::now();
        // A commit with no writes still checks the lease, so that no answer comes from a run that
        // another node has taken over.
        match self.call_store(|store| store.commit(&group.writes)) {
            Ok(()) => {
                self.telemetry.commit_made(started.elapsed());
                self.announce(group);
            }
            Err(error) if error.is_refusal() && group.writes.len() > 1 => {
                let middle = group.writes.len() / 2;
                let later = Group {
                    writes: group.writes.split_off(middle),
                    senders: group.senders.split_off(middle),
                    waiting: std::mem::take(&mut group.waiting),
                };
                self.commit(group);
                self.commit(later);
            }
            Err(error) if error.is_refusal() && group.writes.len() == 1 => {
                group.writes.clear();
                self.refuse(group.senders.remove(0), error);
                self.commit(group);
            }
            Err(error) => {
                if error.is_refusal() {
                    self.begin_outage(&StoreError::new(error));
                }
                for run in group.runs() {
                    run.log.abandon(self.status.why_abandoned());
                }
            }
        }
    }

    fn refuse(&self, sender: Sender, error: StoreError) {
        match sender {
            Sender::Caller(reply) => {
                tracing::error!(%error, "the store refused a write");
                let _ = reply.send(Err(error.into()));
            }
            Sender::Run(RunInGroup { log, .. }) | Sender::Pieces(log) => {
                tracing::error!(run = %log.key().id, %error, "the store refused a run's events");
                log.outbox.refuse();
                self.status.changed.notify_one();
            }
        }
    }

    /// Shows viewers what has been committed, and then answers those who wait for it.
    fn announce(&self, group: Group) {
        let mut replies = Vec::new();
        for (write, sender) in group.writes.iter().zip(group.senders) {
            self.recent.note_committed(write);
            match sender {
                Sender::Run(mut run) => {
                    if let Write::Append(append) = write {
                        self.show(append, &mut run);
                    }
                    run.finish();
                }
                Sender::Pieces(log) => {
                    if let Write::ChangeTree(_, pieces) = write {
                        log.add_stored_bytes(pieces.bytes());
                    }
                }
                Sender::Caller(reply) => replies.push(reply),
            }
        }
        for run in group.waiting {
            run.finish();
        }
        for reply in replies {
            let _ = reply.send(Ok(()));
        }
        for thread in group.writes.iter().filter_map(Write::followed_thread) {
            self.watchers.wake(thread.wakeup_id());
        }
    }

    fn show(&self, append: &Append, RunInGroup { log, uncommitted }: &mut RunInGroup) {
        let batch = &append.batch;
        let closes = append.changes.as_ref().is_some_and(|changes| changes.close.is_some());
        let tree = append.changes.iter().flat_map(|changes| &changes.tree);
        let tree_bytes: usize = tree.map(TreeChange::bytes).sum();
        log.add_stored_bytes(batch.frames.bytes().len() + tree_bytes);
        self.telemetry.events_committed(batch.last_seq.saturating_sub(log.feed.last_seq()));
        let mut frames = match std::mem::take(&mut uncommitted.frames) {
            unpacked if unpacked.is_empty() => batch.frames.bytes().clone(),
            unpacked => unpacked.into(),
        };
        if let Some(mut memory) = uncommitted.memory.take() {
            memory.resize(frames.len());
            frames = memory.attach(frames);
        }
        if log.tenant.memory().is_short() {
            log.feed.forget_older();
        }
        if let Some(thread) = uncommitted.thread.take().filter(|_| log.is_newest()) {
            self.recent.add(log.key().thread.clone(), thread);
        }
        log.feed.show(Frames::from_written(frames), batch.last_seq, closes);
    }

    /// Calls the store, unless there is an outage. Any failure but a refusal begins one.
    fn call_store<T>(
        &self,
        call: impl FnOnce(&dyn Store) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        if let Some(cause) = self.status.outage() {
            return Err(StoreError::new(cause));
        }
        let result = self.status.while_committing(|| without_panic(|| call(&*self.store)));
        if let Err(error) = &result
            && !error.is_refusal()
        {
            self.begin_outage(error);
        }
        result
    }

    fn begin_outage(&self, error: &StoreError) {
        if error.is_transient() {
            tracing::warn!(cause = %error, "this node has lost its lease, and its runs with it");
        } else {
            tracing::error!(%error, "the store failed; nothing is acknowledged until it works again");
        }
        self.recent.forget_all();
        self.status.begin_outage(error.clone());
    }
}

impl Drop for Committer {
    /// A writer that has panicked commits nothing more, so the hub must not look healthy.
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.begin_outage(&StoreError::new("the log writer panicked"));
        }
    }
}

impl Group {
    fn runs(&self) -> impl Iterator<Item = &RunInGroup> {
        let appending = self.senders.iter().filter_map(|sender| match sender {
            Sender::Run(run) => Some(run),
            Sender::Pieces(_) | Sender::Caller(_) => None,
        });
        appending.chain(&self.waiting)
    }
}

impl RunInGroup {
    fn finish(self) {
        self.log.budget.release(self.uncommitted.cost);
        for waiter in self.uncommitted.waiters {
            let _ = waiter.send(());
        }
        if self.uncommitted.detaches {
            self.log.feed.abandon(Abandoned::Detached);
        }
    }
}

fn without_panic<T>(call: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
    catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|_| Err(StoreError::new("the store panicked")))
}
