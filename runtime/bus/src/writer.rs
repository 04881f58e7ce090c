//! The log writer: one thread that commits whatever is waiting, for all runs, with one sync.
//!
//! - Nothing is shown or acknowledged before its commit has returned.
//! - A commit starts at once. What arrives meanwhile makes up the next one.
//! - Tenants take turns within a commit, so a flood delays others by one commit at most.
//! - After a failed commit nothing more is written: a sync that failed once cannot be trusted again.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use indexmap::IndexMap;
use tokio::sync::oneshot;

use crate::core::Core;
use crate::run::{Pending, Run};
use crate::store::{StoreError, Write};
use crate::supervisor::StoreFailed;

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
}

pub(crate) enum Job {
    /// This run's outbox has something.
    Append(Arc<Run>),
    Write(Write, oneshot::Sender<()>),
    Stop,
}

impl Writer {
    pub fn new() -> (Self, Receiver<Job>) {
        let (jobs, queue) = crossbeam_channel::unbounded();
        (Self { jobs, failure: OnceLock::new() }, queue)
    }

    pub fn append(&self, run: &Arc<Run>, pending: Box<Pending>) {
        if run.outbox.add(pending) && self.jobs.send(Job::Append(run.clone())).is_err() {
            // The writer has stopped. Dropping the replies tells those who wait.
            run.outbox.take();
        }
    }

    /// Queues `write` at once. The receiver fails if it will never be durable.
    pub fn write(&self, write: Write) -> oneshot::Receiver<()> {
        let (reply, durable) = oneshot::channel();
        let _ = self.jobs.send(Job::Write(write, reply));
        durable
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
    writes: Vec<(Write, oneshot::Sender<()>)>,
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
pub(crate) fn serve(core: &Core, queue: &Receiver<Job>) {
    let mut backlog = Backlog::default();
    let (mut is_untidy, mut commits_since_tidy) = (true, 0);
    loop {
        backlog.extend(queue.try_iter());
        if backlog.is_empty() && backlog.is_stopping {
            return;
        }
        if is_untidy && (backlog.is_empty() || commits_since_tidy >= COMMITS_PER_TIDY) {
            is_untidy = attempt(core, || core.store.tidy()).unwrap_or(false);
            commits_since_tidy = 0;
        } else if backlog.is_empty() {
            backlog.extend([queue.recv().unwrap_or(Job::Stop)]);
        } else {
            backlog.next_group().commit(core);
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
        tracing::error!(%error, "the store failed; nothing more is acknowledged until a restart");
        core.writer.failure.get_or_init(|| error.clone());
    })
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
                Job::Write(write, reply) => self.writes.push((write, reply)),
                Job::Stop => self.is_stopping = true,
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.runs_by_tenant.is_empty()
    }

    /// Other writes come first, so a run is created before anything is appended to it.
    fn next_group(&mut self) -> Group {
        let mut group = Group::default();
        (group.writes, group.replies) = self.writes.drain(..).unzip();
        let mut bytes = 0;
        while bytes < COMMIT_BYTES && !self.runs_by_tenant.is_empty() {
            self.runs_by_tenant.retain(|_, runs| {
                bytes += runs.pop_front().map_or(0, |run| group.add(run));
                !runs.is_empty()
            });
        }
        group
    }
}

impl Group {
    /// Takes what `run` has in its outbox, and gives its size.
    fn add(&mut self, run: Arc<Run>) -> usize {
        let Some(mut pending) = run.outbox.take() else { return 0 };
        let bytes = pending.frames.len();
        let position = pending.take_append(&run.key).map(|append| {
            self.writes.push(Write::Append(append));
            self.writes.len() - 1
        });
        self.runs.push((run, pending, position));
        bytes
    }

    fn commit(self, core: &Core) {
        let started = Instant::now();
        let commit =
            || if self.writes.is_empty() { Ok(()) } else { core.store.commit(&self.writes) };
        if let Err(error) = attempt(core, commit) {
            return core.supervisor.do_send(StoreFailed(error));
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
