//! The one connection that writes. It sends each commit to the journal or through a transaction.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::Connection;
use uuid::Uuid;

use super::clean_up;
use super::error::WriteError;
use super::flush::{Flusher, JournalFlush};
use super::index::{self, OpenRun, OpenRuns};
use super::journal::{BatchRow, Journal, Unflushed};
use super::open::BUSY_TIMEOUT;
use super::write::Commit;
use crate::OpenError;
use crate::write::{Append, Write};

/// A restart reads every batch after `indexed_through`. When there are twice this many, clean-up
/// writes extents for all but the newest this many.
const MAX_UNINDEXED_SPAN: i64 = 1 << 16;
/// One step of clean-up writes the extents of this many runs.
const RUNS_PER_STEP: usize = 256;
/// How long clean-up waits for readers to leave the WAL.
const READER_WAIT: Duration = Duration::from_millis(20);

pub(super) struct Writer {
    /// The flusher holds this lock while it is busy.
    pub connection: Arc<Mutex<Connection>>,
    pub open_runs: OpenRuns,
    pub unflushed: Unflushed,
    /// A temporary store has no journal.
    journal: Option<Journal>,
    flusher: Flusher,
    /// The `no` of the newest batch, whether that is in the table or in the journal.
    last_batch: i64,
    /// Every batch up to this `no` is listed in an extent.
    indexed_through: i64,
    /// Whether deleted runs may have left batches or free pages behind.
    needs_clean_up: bool,
}

impl Writer {
    pub fn new(connection: Connection, journal: Option<Journal>) -> Result<Self, OpenError> {
        let number = |sql| connection.query_one(sql, [], |row| row.get::<_, i64>(0));
        let indexed_through = number("SELECT indexed_through FROM meta")?;
        let newest = number("SELECT coalesce(max(no), 0) FROM batches")?;
        let open_runs = OpenRuns::new(index::load(&connection, indexed_through)?.into());
        let unflushed = Unflushed::default();
        Ok(Self {
            connection: Arc::new(connection.into()),
            flusher: Flusher::start(unflushed.clone(), open_runs.clone())
                .map_err(|error| OpenError::Database(error.to_string()))?,
            open_runs,
            unflushed,
            journal,
            last_batch: newest.max(indexed_through),
            indexed_through,
            needs_clean_up: true,
        })
    }

    pub fn commit(&mut self, writes: &[Write]) -> Result<(), WriteError> {
        self.begin_flush_if_due()?;
        if let Some(rows) = self.rows_for_journal(writes)
            && let Some(journal) = &mut self.journal
        {
            journal.add(rows.iter().map(|(_, row)| row))?;
            self.show_to_readers(rows);
            return Ok(());
        }
        self.needs_clean_up |= writes.iter().any(Write::needs_clean_up);
        self.transaction(|commit| {
            for write in writes {
                commit.apply(write)?;
            }
            Ok(())
        })
    }

    /// Flushes the whole journal, and waits for that.
    pub fn flush(&mut self) -> Result<(), WriteError> {
        self.transaction(|_| Ok(()))
    }

    /// Makes a write, which shows that writes work again. It also begins a new epoch, so that no
    /// record of a commit that was given up can count after a crash.
    pub fn probe(&mut self) -> Result<(), WriteError> {
        self.flush_and(true, |_| Ok(()))
    }

    pub fn wait_for_flusher(&mut self) -> Result<(), WriteError> {
        self.flusher.wait()
    }

    pub fn clean_up(&mut self) -> Result<bool, WriteError> {
        self.begin_flush_if_due()?;
        if self.last_batch - self.indexed_through > 2 * MAX_UNINDEXED_SPAN {
            self.index_old_batches()?;
            return Ok(true);
        }
        if !self.needs_clean_up {
            return Ok(false);
        }
        if self.transaction(|commit| clean_up::step(commit.connection))? {
            return Ok(true);
        }
        if let Some(journal) = &mut self.journal {
            journal.wipe()?;
        }
        self.needs_clean_up = false;
        // The file shrinks only at a checkpoint. If a reader is in the way, a later one does it.
        let connection = self.connection.lock();
        connection.busy_timeout(READER_WAIT)?;
        let shrunk = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        connection.busy_timeout(BUSY_TIMEOUT)?;
        shrunk?;
        Ok(false)
    }

    /// Hands the unflushed rows to the flusher if there are enough. Fails if an earlier flush has
    /// broken something.
    fn begin_flush_if_due(&mut self) -> Result<(), WriteError> {
        if self.flusher.is_idle()?
            && let Some(journal) = &mut self.journal
            && journal.is_flush_due()
        {
            let flush = JournalFlush::of(&self.unflushed, &self.open_runs, journal.next_epoch());
            self.flusher.begin(flush, &self.connection);
            journal.begin_next_epoch();
        }
        Ok(())
    }

    /// Returns `None` unless all of `writes` only add events to open runs, and the journal has
    /// room.
    fn rows_for_journal(&self, writes: &[Write]) -> Option<Vec<(Uuid, BatchRow)>> {
        let appends: Vec<&Append> = writes
            .iter()
            .map(|write| write.as_append().filter(|append| append.changes.is_none()))
            .collect::<Option<_>>()?;
        if !self.journal.as_ref()?.has_room(&appends) {
            return None;
        }
        let row = |(no, append): (i64, &Append)| {
            let run = self.open_runs.lock().get(&append.run.id)?.no;
            Some((append.run.id, BatchRow::of(append, no, run)))
        };
        (self.last_batch + 1..).zip(appends).map(row).collect()
    }

    /// Lets readers find rows that the journal has made durable.
    fn show_to_readers(&mut self, rows: Vec<(Uuid, BatchRow)>) {
        let mut unflushed = self.unflushed.lock();
        let mut open_runs = self.open_runs.lock();
        for (id, row) in rows {
            open_runs.entry(id).and_modify(|run| run.add(row.added()));
            self.last_batch = row.no;
            unflushed.push((id, row.into()));
        }
    }

    /// Every transaction begins by flushing the journal, so that `work` finds the whole log.
    fn transaction<T>(
        &mut self,
        work: impl FnOnce(&mut Commit<'_>) -> rusqlite::Result<T>,
    ) -> Result<T, WriteError> {
        self.flush_and(false, work)
    }

    /// Changes nothing in memory unless the transaction is committed, so it can be tried again.
    fn flush_and<T>(
        &mut self,
        ends_empty_epoch: bool,
        work: impl FnOnce(&mut Commit<'_>) -> rusqlite::Result<T>,
    ) -> Result<T, WriteError> {
        self.flusher.wait()?;
        let is_due = ends_empty_epoch || !self.unflushed.lock().is_empty();
        let journal = self.journal.as_mut().filter(|_| is_due);
        let mut last_batch = self.last_batch;
        let mut connection = self.connection.lock();
        let transaction = connection.transaction()?;
        let mut commit = Commit::new(&transaction, &self.open_runs, &mut last_batch);
        if let Some(journal) = &journal {
            let flush = JournalFlush::of(&self.unflushed, &self.open_runs, journal.next_epoch());
            commit.flush(&flush).map_err(WriteError::of_own_rows)?;
        }
        let result = work(&mut commit)?;
        let index_changes = commit.into_index_changes();
        transaction.commit()?;

        self.last_batch = last_batch;
        index_changes.apply_to(&self.open_runs);
        if let Some(journal) = journal {
            journal.begin_next_epoch();
            self.unflushed.lock().clear();
            self.flusher.caught_up();
        }
        Ok(result)
    }

    /// Writes extents for some of the runs that have old batches in none. Once no such run is left,
    /// it advances `indexed_through`.
    fn index_old_batches(&mut self) -> Result<(), WriteError> {
        let horizon = self.last_batch - MAX_UNINDEXED_SPAN;
        let is_old =
            |run: &OpenRun| run.entries.first().is_some_and(|entry| entry.batch <= horizon);
        let old: Vec<Uuid> = (self.open_runs.lock().iter())
            .filter(|(_, run)| is_old(run))
            .map(|(id, _)| *id)
            .take(RUNS_PER_STEP)
            .collect();
        let is_last_step = old.len() < RUNS_PER_STEP;
        self.transaction(|commit| {
            for id in old {
                commit.write_extent(id)?;
            }
            if is_last_step {
                commit.execute("UPDATE meta SET indexed_through = ?", [horizon])?;
            }
            Ok(())
        })?;
        if is_last_step {
            self.indexed_through = horizon;
        }
        Ok(())
    }
}
