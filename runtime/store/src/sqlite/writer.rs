//! Makes each commit durable: in the journal if it can, and otherwise with a flush.

use std::sync::Arc;
use std::time::Duration;

use rusqlite::Connection;

use super::clean_up;
use super::error::WriteError;
use super::flusher::Flusher;
use super::index::{IndexChanges, OpenRun};
use super::journal::{BatchRow, Journal};
use super::open::BUSY_TIMEOUT;
use super::staging::{Extras, Staging};
use super::statements::Statements;
use super::transaction::Transaction;
use super::write::{Commit, threads_if_journalled};
use crate::ThreadKey;
use crate::write::Write;

/// A restart reads every batch after `indexed_through`. When there are twice this many, clean-up
/// writes extents for all but the newest this many.
const MAX_UNINDEXED_SPAN: i64 = 1 << 16;
/// How long clean-up waits for readers to leave the WAL.
const READER_WAIT: Duration = Duration::from_millis(20);

pub(super) struct Writer {
    staging: Arc<Staging>,
    flusher: Arc<Flusher>,
    /// The `no` of the newest row, whether that is in the table `batches` or in the journal.
    last_row: i64,
    /// Every batch up to this `no` is listed in an extent.
    indexed_through: i64,
    /// Whether deleted runs may have left batches or free pages behind.
    needs_clean_up: bool,
}

/// The part of a commit that is not events, as the journal takes it.
struct Journalled {
    statements: Vec<u8>,
    threads: Vec<ThreadKey>,
}

impl Writer {
    pub fn new(staging: Arc<Staging>, flusher: Arc<Flusher>) -> rusqlite::Result<Self> {
        let number =
            |sql| staging.transaction.lock().connection.query_one(sql, [], |row| row.get(0));
        let indexed_through: i64 = number("SELECT indexed_through FROM meta")?;
        let last_row = number("SELECT coalesce(max(no), 0) FROM batches")?.max(indexed_through);
        Ok(Self { staging, flusher, last_row, indexed_through, needs_clean_up: true })
    }

    pub fn commit(&mut self, writes: &[Write]) -> Result<(), WriteError> {
        if let Some(changes) = self.events_alone(writes)
            && self.add_to_journal(changes, None)?.is_none()
        {
            return Ok(());
        }
        self.needs_clean_up |= writes.iter().any(Write::needs_clean_up);
        self.in_transaction(|writer, transaction| writer.commit_in(transaction, writes))
    }

    /// Flushes the whole journal.
    pub fn flush(&mut self) -> Result<(), WriteError> {
        self.flush_with(Extras::default(), |_| Ok(()))
    }

    /// Makes a write, which shows that writes work again. It also begins a new epoch, so that no
    /// record of a commit that was given up can count after a crash.
    pub fn probe(&mut self) -> Result<(), WriteError> {
        self.flush_with(Extras { ends_epoch: true, ..Extras::default() }, |_| Ok(()))
    }

    pub fn clean_up(&mut self) -> Result<bool, WriteError> {
        if self.last_row - self.indexed_through > 2 * MAX_UNINDEXED_SPAN {
            self.index_old_batches()?;
            return Ok(true);
        }
        if !self.needs_clean_up {
            return Ok(false);
        }
        if self.flush_with(Extras::default(), clean_up::step)? {
            return Ok(true);
        }
        let _no_other_checkpoint = self.staging.checkpointer.lock();
        let connection = &self.staging.transaction.lock().connection;
        if let Some(journal) = &mut *self.staging.journal.lock() {
            journal.wipe()?;
        }
        self.needs_clean_up = false;
        // The file shrinks only at a checkpoint. If a reader is in the way, a later one does it.
        connection.busy_timeout(READER_WAIT)?;
        let shrunk = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        connection.busy_timeout(BUSY_TIMEOUT)?;
        shrunk?;
        Ok(false)
    }

    /// Returns `None` unless all of `writes` only add events to open runs.
    fn events_alone(&self, writes: &[Write]) -> Option<IndexChanges> {
        let appends = writes.iter().map(|write| write.as_append());
        if !appends.clone().all(|append| append.is_some_and(|append| append.changes.is_none())) {
            return None;
        }
        let mut changes = IndexChanges::default();
        for (no, append) in (self.last_row + 1..).zip(appends.flatten()) {
            let run = changes.number_of_open(append.run.id, &self.staging.open_runs)?;
            changes.batches.push(BatchRow::of(append, no, run));
        }
        Some(changes)
    }

    fn commit_in(
        &mut self,
        transaction: &mut Transaction,
        writes: &[Write],
    ) -> Result<(), WriteError> {
        let threads = threads_if_journalled(writes);
        let mut room = self.staging.journal.lock().as_ref().map_or(0, Journal::room);
        if threads.is_none() {
            room = 0;
            self.staging.insert_batches(transaction)?;
        }
        let statements = Statements::new(&transaction.connection, room);
        let mut commit = Commit::new(statements, &self.staging.open_runs, self.last_row);
        for write in writes {
            commit.apply(write)?;
        }
        let (statements, mut changes) = commit.finish();

        if let Some((statements, threads)) = statements.zip(threads) {
            let journalled = Journalled { statements, threads };
            match self.add_to_journal(changes, Some((journalled, transaction)))? {
                None => return Ok(()),
                Some(given_back) => changes = given_back,
            }
        }
        let rows = changes.batches.len() as i64;
        self.staging.flush(transaction, Extras { changes, ..Extras::default() })?;
        self.last_row += rows;
        Ok(())
    }

    /// Makes a commit durable and lets readers find it. If the journal has no room, this gives
    /// `changes` back.
    fn add_to_journal(
        &mut self,
        changes: IndexChanges,
        journalled: Option<(Journalled, &mut Transaction)>,
    ) -> Result<Option<IndexChanges>, WriteError> {
        let mut journal = self.staging.journal.lock();
        let Some(journal) = &mut *journal else { return Ok(Some(changes)) };
        let mut last_row = self.last_row + changes.batches.len() as i64;
        let mut others = None;
        if let Some((Journalled { statements, threads }, transaction)) = journalled {
            last_row += 1;
            others = Some((BatchRow::of_statements(last_row, statements), threads, transaction));
        }
        if !journal.add(changes.batches.iter().chain(others.iter().map(|(row, ..)| row)))? {
            return Ok(Some(changes));
        }
        self.last_row = last_row;

        let mut unflushed = self.staging.unflushed.lock();
        changes.apply_to(&mut self.staging.open_runs.lock());
        unflushed.batches.extend(changes.batches.into_iter().map(Arc::new));
        unflushed.closed.extend(changes.closed);
        if let Some((row, threads, transaction)) = others {
            transaction.note_journalled(&row.frames);
            unflushed.note_statements(threads);
        }
        if journal.is_flush_due() {
            self.flusher.wake();
        }
        Ok(None)
    }

    fn in_transaction<T>(
        &mut self,
        work: impl FnOnce(&mut Self, &mut Transaction) -> Result<T, WriteError>,
    ) -> Result<T, WriteError> {
        let staging = self.staging.clone();
        let mut transaction = staging.transaction.lock();
        let result = transaction.attempt(|transaction| work(self, transaction))?;
        self.flusher.ask_for_checkpoint_if_due(&transaction);
        Ok(result)
    }

    /// Makes a flush, in which `work` finds the whole log.
    fn flush_with<T>(
        &mut self,
        extras: Extras,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, WriteError> {
        self.in_transaction(|writer, transaction| {
            writer.staging.insert_batches(transaction)?;
            let result = work(&transaction.connection)?;
            writer.staging.flush(transaction, extras).map(|()| result)
        })
    }

    /// Writes extents for some of the runs that have old batches in none. Once no such run is left,
    /// it advances `indexed_through`.
    fn index_old_batches(&mut self) -> Result<(), WriteError> {
        let horizon = self.last_row - MAX_UNINDEXED_SPAN;
        let is_old = |run: &OpenRun| !run.is_closed && run.has_batch_by(horizon);
        if self.staging.open_runs.lock().values().any(is_old) {
            let extras = Extras { index_through: Some(horizon), ..Extras::default() };
            return self.flush_with(extras, |_| Ok(()));
        }
        self.flush_with(Extras::default(), |connection| {
            connection.execute("UPDATE meta SET indexed_through = ?", [horizon])
        })?;
        self.indexed_through = horizon;
        Ok(())
    }
}
