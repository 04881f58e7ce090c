//! The OS thread that flushes the journal and makes checkpoints, so that the writer does neither.
//!
//! It also flushes for readers. Some of those have a low priority, and must hold no lock that a
//! commit needs.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::checkpoint;
use super::error::WriteError;
use super::journal::Journal;
use super::staging::Staging;
use super::transaction::Transaction;
use super::unflushed::Scope;
use crate::READERS;

/// Statements are flushed at least this often, since their transaction locks other programs out.
const INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Flusher {
    requests: SyncSender<Request>,
    os_thread: Mutex<Option<JoinHandle<()>>>,
}

enum Request {
    FlushIfDue,
    Checkpoint,
    /// A reader waits for the reply. It is dropped if the flush fails.
    Flush(SyncSender<()>),
    Stop,
}

/// All that has been asked for since the flusher last looked.
#[derive(Default)]
struct Work {
    readers: Vec<SyncSender<()>>,
    /// Whether to flush all statements, however few they are.
    flushes_statements: bool,
}

impl Flusher {
    pub fn start(staging: Arc<Staging>) -> std::io::Result<Self> {
        let (requests, queue) = mpsc::sync_channel(4 * READERS);
        let builder = std::thread::Builder::new().name("runbus-flusher".into());
        let os_thread = builder.spawn(move || serve(&staging, &queue))?;
        Ok(Self { requests, os_thread: Mutex::new(Some(os_thread)) })
    }

    /// Has the journal flushed if that is due. If the queue is full, the flusher will look anyway.
    pub fn wake(&self) {
        let _ = self.requests.try_send(Request::FlushIfDue);
    }

    /// Call this after `transaction` may have been committed on another OS thread.
    pub fn ask_for_checkpoint_if_due(&self, transaction: &Transaction) {
        if !transaction.is_open() && checkpoint::is_due(&transaction.connection) {
            let _ = self.requests.try_send(Request::Checkpoint);
        }
    }

    /// Returns once the database has all statements so far, or a flush has failed, and says which.
    pub fn wait_for_flush(&self) -> bool {
        let (reply, flushed) = mpsc::sync_channel(1);
        self.requests.send(Request::Flush(reply)).is_ok() && flushed.recv().is_ok()
    }

    pub fn stop(&self) {
        if let Some(os_thread) = self.os_thread.lock().take() {
            let _ = self.requests.send(Request::Stop);
            let _ = os_thread.join();
        }
    }
}

impl Drop for Flusher {
    fn drop(&mut self) {
        self.stop();
    }
}

fn serve(staging: &Staging, queue: &Receiver<Request>) {
    let mut next_interval = Instant::now() + INTERVAL;
    loop {
        let first = match queue.recv_timeout(next_interval.duration_since(Instant::now())) {
            Err(RecvTimeoutError::Disconnected) => return,
            first => first.ok(),
        };
        let mut work = Work::default();
        for request in first.into_iter().chain(queue.try_iter()) {
            // A checkpoint cannot be made within a transaction.
            work.flushes_statements |= matches!(request, Request::Flush(_) | Request::Checkpoint);
            match request {
                Request::FlushIfDue | Request::Checkpoint => {}
                Request::Flush(reader) => work.readers.push(reader),
                Request::Stop => return,
            }
        }
        work.flushes_statements |= Instant::now() >= next_interval;
        if work.flushes_statements {
            next_interval = Instant::now() + INTERVAL;
        }
        // If this breaks something, the next commit reports it. If it is blocked, it is tried again.
        let _ = staging.breakage.guard(|| work.perform(staging));
        // Readers learn of a failure only now that it has been noted.
        drop(work);
    }
}

impl Work {
    fn perform(&self, staging: &Staging) -> Result<(), WriteError> {
        let checkpointer = staging.checkpointer.lock();
        let mut transaction = staging.transaction.lock();
        let has_statements =
            transaction.is_open() || staging.unflushed.lock().has_changes_in(Scope::All);
        let is_due = (self.flushes_statements && has_statements)
            || staging.journal.lock().as_ref().is_some_and(Journal::is_flush_due);
        if is_due {
            staging.flush_aside(&mut transaction)?;
        }
        for reader in &self.readers {
            let _ = reader.send(());
        }
        match &*checkpointer {
            Some(checkpointer) if !transaction.is_open() => checkpointer.work(&mut transaction),
            Some(_) | None => Ok(()),
        }
    }
}
