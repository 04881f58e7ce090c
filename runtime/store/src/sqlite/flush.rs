//! Moves the journal's rows into the table `batches`, on an OS thread of its own so that commits to
//! the journal need not wait.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};

use foldhash::HashSet;
use parking_lot::Mutex;
use rusqlite::Connection;
use uuid::Uuid;

use super::error::WriteError;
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
    pub fn of(unflushed: &Unflushed, open_runs: &OpenRuns, next_epoch: i64) -> Self {
        let rows = unflushed.lock().clone();
        let ids: HashSet<Uuid> = rows.iter().map(|(id, _)| *id).collect();
        let open_runs = open_runs.lock();
        let if_full = |id| Some((id, open_runs.get(&id).filter(|run| run.is_full())?.clone()));
        Self { rows, full_runs: ids.into_iter().filter_map(if_full).collect(), next_epoch }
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

/// The handle of an OS thread that commits one flush at a time.
pub(super) struct Flusher {
    /// Each flush brings the connection along, so that the OS thread never keeps the database open.
    flushes: Sender<(JournalFlush, Arc<Mutex<Connection>>)>,
    results: Receiver<rusqlite::Result<()>>,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    Busy,
    /// The last flush was blocked, so its half of the journal is still needed. The writer's next
    /// transaction flushes both halves.
    Behind,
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
                let _ = report.send(result);
            }
        })?;
        Ok(Self { flushes, results, state: State::Idle })
    }

    /// Hands over a flush. The flusher must be idle.
    pub fn begin(&mut self, flush: JournalFlush, connection: &Arc<Mutex<Connection>>) {
        self.state = State::Busy;
        // If the OS thread has gone, the missing result reports that.
        let _ = self.flushes.send((flush, connection.clone()));
    }

    pub fn is_idle(&mut self) -> Result<bool, WriteError> {
        match self.results.try_recv() {
            Err(TryRecvError::Empty) => {}
            result => self.take_result(result.ok())?,
        }
        Ok(self.state == State::Idle)
    }

    /// Waits for the flush that is under way, if there is one.
    pub fn wait(&mut self) -> Result<(), WriteError> {
        if self.state == State::Busy { self.take_result(self.results.recv().ok()) } else { Ok(()) }
    }

    /// Notes that the writer has flushed the whole journal itself.
    pub fn caught_up(&mut self) {
        self.state = State::Idle;
    }

    fn take_result(&mut self, result: Option<rusqlite::Result<()>>) -> Result<(), WriteError> {
        self.state = State::Behind;
        let result = result.ok_or_else(|| WriteError::Broken("a flush panicked".into()))?;
        match result.map_err(WriteError::of_own_rows) {
            Ok(()) => self.state = State::Idle,
            Err(WriteError::Blocked(_)) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Drop for Flusher {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}
