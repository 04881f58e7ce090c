//! The one connection that writes: which way a commit takes to the disk, and housekeeping.

use std::sync::Arc;

use runbus_bus::store::{Append, Write};
use rusqlite::Connection;
use uuid::Uuid;

use super::index::{self, Entry, OpenRun, Recent};
use super::journal::{Journal, Row, Waiting};
use super::write::Commit;
use super::{Fault, garbage};

/// How many batches a restart may have to read through, at most about twice this.
const MAX_UNINDEXED_SPAN: i64 = 1 << 16;
/// One step of housekeeping writes the extents of this many runs.
const TIDY_RUNS: usize = 256;

pub(super) struct Writer {
    pub connection: Connection,
    pub recent: Recent,
    pub waiting: Waiting,
    /// A store that keeps nothing has none.
    journal: Option<Journal>,
    last_batch: i64,
    indexed_through: i64,
    has_garbage: bool,
}

impl Writer {
    pub fn new(connection: Connection, journal: Option<Journal>) -> rusqlite::Result<Self> {
        let number = |sql| connection.query_one(sql, [], |row| row.get::<_, i64>(0));
        let indexed_through = number("SELECT indexed_through FROM meta")?;
        let newest = number("SELECT coalesce(max(no), 0) FROM batches")?;
        Ok(Self {
            recent: Arc::new(index::load(&connection, indexed_through)?.into()),
            connection,
            waiting: Waiting::default(),
            journal,
            last_batch: newest.max(indexed_through),
            indexed_through,
            has_garbage: true,
        })
    }

    pub fn commit(&mut self, writes: &[Write]) -> Result<(), Fault> {
        if let Some(rows) = self.rows_for_journal(writes)
            && let Some(journal) = &mut self.journal
        {
            journal.add(rows.iter().map(|(_, row)| row))?;
            self.show(rows);
            return Ok(());
        }
        self.has_garbage |= writes.iter().any(|write| matches!(write, Write::DeleteThread(_)));
        Ok(self.transaction(|commit| writes.iter().try_for_each(|write| commit.apply(write)))?)
    }

    /// Leaves nothing in the journal.
    pub fn fold(&mut self) -> rusqlite::Result<()> {
        self.transaction(|_| Ok(()))
    }

    pub fn tidy(&mut self) -> Result<bool, Fault> {
        if self.last_batch - self.indexed_through > 2 * MAX_UNINDEXED_SPAN {
            self.index_old_batches()?;
            return Ok(true);
        }
        if self.has_garbage {
            self.has_garbage = self.transaction(|commit| garbage::collect(commit.connection))?;
            if !self.has_garbage {
                self.journal.iter_mut().try_for_each(Journal::wipe)?;
                // The file shrinks only at a checkpoint. With a reader in the way, a later one does it.
                self.connection.execute_batch("PRAGMA busy_timeout = 20; PRAGMA wal_checkpoint(TRUNCATE); PRAGMA busy_timeout = 5000")?;
            }
        }
        Ok(self.has_garbage)
    }

    /// `None` unless all of `writes` only add events to open runs, and the journal has room.
    fn rows_for_journal(&self, writes: &[Write]) -> Option<Vec<(Uuid, Row)>> {
        let appends = writes.iter().map(|write| match write {
            Write::Append(append @ Append { changes: None, .. }) => Some(append),
            _ => None,
        });
        let appends: Vec<&Append> = appends.collect::<Option<_>>()?;
        self.journal
            .as_ref()
            .filter(|journal| journal.has_room(self.waiting.lock().len(), &appends))?;
        let row = |(no, append): (i64, &Append)| {
            let run = self.recent.lock().get(&append.run.id)?.no;
            Some((append.run.id, Row::of(append, no, run)))
        };
        (self.last_batch + 1..).zip(appends).map(row).collect()
    }

    /// Lets readers find rows that the journal has taken.
    fn show(&mut self, rows: Vec<(Uuid, Row)>) {
        let (mut waiting, mut recent) = (self.waiting.lock(), self.recent.lock());
        for (id, row) in rows {
            let entry = Entry { last_seq: row.last_seq, batch: row.no };
            recent
                .entry(id)
                .and_modify(|run| run.add(entry, row.next_offset, row.bytes.cast_unsigned()));
            self.last_batch = row.no;
            waiting.push((id, row));
        }
    }

    /// Every transaction begins by folding the journal, so that `work` finds the whole log.
    fn transaction<T>(
        &mut self,
        work: impl FnOnce(&mut Commit<'_>) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        let transaction = self.connection.transaction()?;
        let mut commit = Commit::new(&transaction, &self.recent, &mut self.last_batch);
        let epoch = commit.fold(&self.waiting.lock())?;
        let result = work(&mut commit)?;
        let touched = commit.into_touched();
        transaction.commit()?;

        touched.apply_to(&self.recent);
        if let Some((journal, epoch)) = self.journal.as_mut().zip(epoch) {
            journal.restart(epoch);
            self.waiting.lock().clear();
        }
        Ok(result)
    }

    /// Writes extents for a few of the runs that hold `indexed_through` back, or moves it on.
    fn index_old_batches(&mut self) -> rusqlite::Result<()> {
        let horizon = self.last_batch - MAX_UNINDEXED_SPAN;
        let is_old =
            |run: &OpenRun| run.entries.first().is_some_and(|entry| entry.batch <= horizon);
        let old: Vec<Uuid> = self
            .recent
            .lock()
            .iter()
            .filter(|(_, run)| is_old(run))
            .map(|(id, _)| *id)
            .take(TIDY_RUNS)
            .collect();
        let is_last_step = old.len() < TIDY_RUNS;
        self.transaction(|commit| {
            old.into_iter().try_for_each(|id| commit.index(id, true))?;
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
