//! Moves the journal's rows into the table `batches`, on an OS thread of its own so that commits to
//! the journal need not wait.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};

use foldhash::HashSet;
use parking_lot::Mutex;
use rusqlite::Connection;
use uuid::Uuid;

use super::BoxError;
use super::index::{OpenRun, OpenRuns};
use super::journal::{self, BatchRow, Unflushed};

/// All the rows that were unflushed at one moment.
pub(super) struct JournalFlush {
    rows: Vec<(Uuid, Arc<BatchRow>)>,
    /// The runs among them that are due for an extent, as they were at that moment.
    pub full_runs: Vec<(Uuid, OpenRun)>,
    next_epoch: i64,
}

impl JournalFlush {
    /// Returns `None` if there is nothing to flush.
    pub fn of(unflushed: &Unflushed, open_runs: &OpenRuns, next_epoch: i64) -> Option<Self> {
        let rows = unflushed.lock().clone();
        if rows.is_empty() {
            return None;
        }
        let ids: HashSet<Uuid> = rows.iter().map(|(id, _)| *id).collect();
        let open_runs = open_runs.lock();
        let if_full = |id| Some((id, open_runs.get(&id).filter(|run| run.is_full())?.clone()));
        Some(Self { rows, full_runs: ids.into_iter().filter_map(if_full).collect(), next_epoch })
    }

    pub fn write(&self, transaction: &Connection) -> rusqlite::Result<()> {
        let rows = self.rows.iter().map(|(_, row)| &**row);
        journal::write_flush(transaction, rows, self.next_epoch)?;
        for (_, run) in &self.full_runs {
            run.write_extent(transaction)?;
        }
        Ok(())
    }

    /// Writes the flush in a transaction of its own. Then it removes from memory what it wrote, and
    /// leaves what has been added since.
    fn commit(
        self,
        connection: &mut Connection,
        unflushed: &Unflushed,
        open_runs: &OpenRuns,
    ) -> rusqlite::Result<()> {
        let transaction = connection.transaction()?;
        self.write(&transaction)?;
        transaction.commit()?;
        unflushed.lock().drain(..self.rows.len());
        let mut open_runs = open_runs.lock();
        for (id, written) in self.full_runs {
            open_runs.entry(id).and_modify(|run| run.forget(&written));
        }
        Ok(())
    }
}

/// The handle of an OS thread that commits one flush at a time. After a failure it is never idle
/// again, so the store takes no more commits.
pub(super) struct Flusher {
    /// Each flush brings the connection along, so that the OS thread never keeps the database open.
    flushes: Sender<(JournalFlush, Arc<Mutex<Connection>>)>,
    results: Receiver<rusqlite::Result<()>>,
    is_busy: bool,
}

impl Flusher {
    pub fn start(unflushed: Unflushed, open_runs: OpenRuns) -> std::io::Result<Self> {
        let (flushes, queue) = mpsc::channel::<(JournalFlush, Arc<Mutex<Connection>>)>();
        let (report, results) = mpsc::channel();
        std::thread::Builder::new().name("runbus-flusher".into()).spawn(move || {
            for (flush, connection) in queue {
                let result = flush.commit(&mut connection.lock(), &unflushed, &open_runs);
                // The store may close as soon as it has the result, and must then hold the last
                // reference.
                drop(connection);
                let has_failed = result.is_err();
                if report.send(result).is_err() || has_failed {
                    break;
                }
            }
        })?;
        Ok(Self { flushes, results, is_busy: false })
    }

    /// Hands over a flush. The flusher must be idle.
    pub fn begin(&mut self, flush: JournalFlush, connection: &Arc<Mutex<Connection>>) {
        self.is_busy = true;
        // If the OS thread has gone, the missing result reports that.
        let _ = self.flushes.send((flush, connection.clone()));
    }

    pub fn is_idle(&mut self) -> Result<bool, BoxError> {
        match self.results.try_recv() {
            Err(TryRecvError::Empty) => {}
            result => self.take_result(result.ok())?,
        }
        Ok(!self.is_busy)
    }

    pub fn wait_until_idle(&mut self) -> Result<(), BoxError> {
        if self.is_busy { self.take_result(self.results.recv().ok()) } else { Ok(()) }
    }

    fn take_result(&mut self, result: Option<rusqlite::Result<()>>) -> Result<(), BoxError> {
        result.ok_or("a flush of the journal has failed")??;
        self.is_busy = false;
        Ok(())
    }
}

impl Drop for Flusher {
    fn drop(&mut self) {
        let _ = self.wait_until_idle();
    }
}
