//! The log writer: one thread that commits whatever is waiting, for all runs, with one sync.
//!
//! - Nothing is shown or acknowledged before its commit has returned.
//! - A commit starts at once. What arrives meanwhile makes up the next one.
//! - Tenants take turns within a commit, so a flood delays others by one commit at most.
//! - After a failed commit nothing more is written: a sync that failed once cannot be trusted again.
//! - A node that finds its lease gone begins a new *term*. What was decided in an older one is dropped.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use indexmap::IndexMap;
use tokio::sync::oneshot;

use crate::core::Core;
use crate::run::{Pending, Run};
use crate::supervisor::StoreFailed;
use runbus_store::{StoreError, Write};

/// A commit takes no further run once it holds this much: a few milliseconds of writing.
const COMMIT_BYTES: usize = 1 << 20;
/// Under constant load, housekeeping gets one step after this many commits.
const COMMITS_PER_TIDY: u32 = 32;

/// The way to the writer's thread.
///
/// Its queue is bounded by its senders: a run has one entry at most, and any other write has a
/// request waiting for it.
pub(crate) struct Writer {
    jobs: Sender<Job>,
    failure: OnceLock<StoreError>,
    term: AtomicU64,
}

pub(crate) enum Job {
    /// This run's outbox has something.
    Append(Arc<Run>),
    /// With the term that it holds in, if only in one.
    Write(Write, Option<u64>, oneshot::Sender<()>),
    /// Commit, even with nothing to write.
    CheckLease,
    Stop,
}

impl Writer {
    pub fn new() -> (Self, Receiver<Job>) {
        let (jobs, queue) = crossbeam_channel::unbounded();
        (Self { jobs, failure: OnceLock::new(), term: AtomicU64::new(0) }, queue)
    }

    pub fn append(&self, run: &Arc<Run>, pending: Box<Pending>) {
        if run.outbox.add(pending) && self.jobs.send(Job::Append(run.clone())).is_err() {
            // The writer has stopped. Dropping the replies tells those who wait.
            run.outbox.take();
        }
    }

    /// Queues `write` at once. The receiver fails if it will never be durable.
    pub fn write(&self, write: Write, term: Option<u64>) -> oneshot::Receiver<()> {
        let (reply, durable) = oneshot::channel();
        let _ = self.jobs.send(Job::Write(write, term, reply));
        durable
    }

    pub fn check_lease(&self) {
        let _ = self.jobs.send(Job::CheckLease);
    }

    pub fn term(&self) -> u64 {
        self.term.load(SeqCst)
    }

    /// Asks the thread to return once what is queued has been committed.
    pub fn stop(&self) {
        let _ = self.jobs.send(Job::Stop);
    }

    pub fn failure(&self) -> Option<&StoreError> {
        self.failure.get()
    }
}

/// What waits for a commit.
#[derive(Default)]
struct Backlog {
    writes: Vec<(Write, Option<u64>, oneshot::Sender<()>)>,
    must_commit: bool,
    runs_by_tenant: IndexMap<Arc<str>, VecDeque<Arc<Run>>>,
    is_stopping: bool,
}

/// One commit, and who is waiting for it.
#[derive(Default)]
struct Group {
    writes: Vec<Write>,
    replies: Vec<oneshot::Sender<()>>,
    /// Each with the position of its append among `writes`, if it has one.
    runs: Vec<(Arc<Run>, Box<Pending>, Option<usize>)>,
}

/// The writer's thread.
pub(crate) fn serve(core: &Arc<Core>, queue: &Receiver<Job>) {
    let mut backlog = Backlog::default();
    let (mut is_untidy, mut commits_since_tidy) = (true, 0);
    loop {
        backlog.extend(queue.try_iter());
        if backlog.is_empty() && backlog.is_stopping {
            return;
        }
        if is_untidy && (backlog.is_empty() || commits_since_tidy >= COMMITS_PER_TIDY) {
            is_untidy = attempt(core, || core.store.clean_up()).unwrap_or(false);
            commits_since_tidy = 0;
        } else if backlog.is_empty() {
            backlog.extend([queue.recv().unwrap_or(Job::Stop)]);
        } else {
            backlog.next_group(core).commit(core);
            (is_untidy, commits_since_tidy) = (true, commits_since_tidy + 1);
        }
    }
}

/// Calls the store, unless it has failed before. Its first failure is final.
fn attempt<T>(core: &Core, write: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
    if let Some(failure) = core.writer.failure() {
        return Err(failure.clone());
    }
    let caught = std::panic::catch_unwind(std::panic::AssertUnwindSafe(write));
    caught.unwrap_or_else(|_| Err(StoreError::new("the store panicked"))).inspect_err(|error| {
        if !error.is_transient() {
            tracing::error!(%error, "the store failed; nothing more is acknowledged until a restart");
            core.writer.failure.get_or_init(|| error.clone());
        }
    })
}

/// Lets go of all that this node had, and asks for a new lease. Without one, the next commit comes here again.
fn begin_term(core: &Arc<Core>, cause: &StoreError) {
    core.writer.term.fetch_add(1, SeqCst);
    core.registry.all().iter().for_each(|run| core.shed(run));
    if let Some(cluster) = core.store.cluster().filter(|_| !core.draining.is_cancelled()) {
        match cluster.rejoin() {
            Ok(()) => {
                tracing::warn!(%cause, node = cluster.node(), "other nodes have this one's runs; it has joined anew")
            }
            Err(error) => {
                tracing::warn!(%error, "this node has lost its lease, and has no new one yet")
            }
        }
    }
}

impl Backlog {
    fn extend(&mut self, jobs: impl IntoIterator<Item = Job>) {
        for job in jobs {
            match job {
                Job::Append(run) => self
                    .runs_by_tenant
                    .entry(run.key.thread.tenant.clone())
                    .or_default()
                    .push_back(run),
                Job::Write(write, term, reply) => self.writes.push((write, term, reply)),
                Job::CheckLease => self.must_commit = true,
                Job::Stop => self.is_stopping = true,
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.runs_by_tenant.is_empty() && !self.must_commit
    }

    /// Other writes come first, so a run is created before anything is appended to it.
    fn next_group(&mut self, core: &Arc<Core>) -> Group {
        let (mut group, term) = (Group::default(), core.writer.term());
        let valid = self.writes.drain(..).filter(|(_, own, _)| own.is_none_or(|own| own == term));
        (group.writes, group.replies) = valid.map(|(write, _, reply)| (write, reply)).unzip();
        self.must_commit = false;
        let mut bytes = 0;
        while bytes < COMMIT_BYTES && !self.runs_by_tenant.is_empty() {
            self.runs_by_tenant.retain(|_, runs| {
                bytes += runs.pop_front().map_or(0, |run| group.add(core, run));
                !runs.is_empty()
            });
        }
        group
    }
}

impl Group {
    /// Takes what `run` has in its outbox, and gives its size.
    fn add(&mut self, core: &Arc<Core>, run: Arc<Run>) -> usize {
        let Some(mut pending) = run.outbox.take() else { return 0 };
        if run.term != core.writer.term() {
            core.shed(&run);
            return 0;
        }
        let bytes = pending.frames.len();
        let position = pending.take_append(&run.key).map(|append| {
            self.writes.push(Write::Append(append));
            self.writes.len() - 1
        });
        self.runs.push((run, pending, position));
        bytes
    }

    fn commit(self, core: &Arc<Core>) {
        let started = Instant::now();
        // With no writes this still checks the lease, so that no answer comes from a stale run.
        match attempt(core, || core.store.commit(&self.writes)) {
            Ok(()) => {}
            Err(error) if error.is_transient() => {
                begin_term(core, &error);
                return self.runs.iter().for_each(|(run, ..)| core.shed(run));
            }
            Err(error) => {
                // A run that is being recovered is not in the registry, where the supervisor finds the rest.
                self.runs.iter().for_each(|(run, ..)| run.feed.abandon(error.clone().into()));
                return core.supervisor.do_send(StoreFailed(error));
            }
        }
        core.metrics.committed(started.elapsed());
        for (run, pending, position) in self.runs {
            if let Some(Write::Append(append)) = position.map(|position| &self.writes[position]) {
                let closes = append.changes.as_ref().is_some_and(|changes| changes.close.is_some());
                let (frames, last_seq) = (append.batch.frames.clone(), append.batch.last_seq);
                run.tenant.stored_bytes.fetch_add(frames.bytes().len() as u64, Relaxed);
                core.metrics.recorded(last_seq.saturating_sub(run.feed.last_seq()));
                // Whoever sees the run end must find its thread free.
                if closes {
                    core.registry.remove(&run);
                    core.release_if_idle(&run.key.thread);
                }
                run.feed.show(frames, last_seq, closes);
            }
            run.inbox.release(pending.permits);
            pending.replies.into_iter().for_each(|reply| reply());
        }
        for reply in self.replies {
            let _ = reply.send(());
        }
    }
}
