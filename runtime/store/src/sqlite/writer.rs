//! The one connection that writes: which way a commit takes to the disk, and housekeeping.

use std::sync::Arc;

use crate::{Append, Write};
use parking_lot::Mutex;
use rusqlite::Connection;
use uuid::Uuid;

use super::flush::{Fold, Folder};
use super::index::{self, OpenRun, Recent};
use super::journal::{Journal, Row, Waiting};
use super::write::Commit;
use super::{Fault, clean_up};

/// How many batches a restart may have to read through, at most about twice this.
const MAX_UNINDEXED_SPAN: i64 = 1 << 16;
/// One step of housekeeping writes the extents of this many runs.
const TIDY_RUNS: usize = 256;

pub(super) struct Writer {
    /// The folder has it while it is busy.
    pub connection: Arc<Mutex<Connection>>,
    pub recent: Recent,
    pub waiting: Waiting,
    /// A store that keeps nothing has none.
    journal: Option<Journal>,
    folder: Folder,
    last_batch: i64,
    indexed_through: i64,
    has_garbage: bool,
}

impl Writer {
    pub fn new(connection: Connection, journal: Option<Journal>) -> Result<Self, Fault> {
        let number = |sql| connection.query_one(sql, [], |row| row.get::<_, i64>(0));
        let indexed_through = number("SELECT indexed_through FROM meta")?;
        let newest = number("SELECT coalesce(max(no), 0) FROM batches")?;
        let recent = Recent::new(index::load(&connection, indexed_through)?.into());
        let waiting = Waiting::default();
        Ok(Self {
            connection: Arc::new(connection.into()),
            folder: Folder::start(waiting.clone(), recent.clone())?,
            recent,
            waiting,
            journal,
            last_batch: newest.max(indexed_through),
            indexed_through,
            has_garbage: true,
        })
    }

    pub fn commit(&mut self, writes: &[Write]) -> Result<(), Fault> {
        self.fold_aside_if_due()?;
        if let Some(rows) = self.rows_for_journal(writes)
            && let Some(journal) = &mut self.journal
        {
            journal.add(rows.iter().map(|(_, row)| row))?;
            self.show(rows);
            return Ok(());
        }
        self.has_garbage |= writes.iter().any(|write| matches!(write, Write::DeleteThread(_)));
        self.transaction(|commit| writes.iter().try_for_each(|write| commit.apply(write)))
    }

    /// Leaves nothing in the journal.
    pub fn fold(&mut self) -> Result<(), Fault> {
        self.transaction(|_| Ok(()))
    }

    pub fn clean_up(&mut self) -> Result<bool, Fault> {
        self.fold_aside_if_due()?;
        if self.last_batch - self.indexed_through > 2 * MAX_UNINDEXED_SPAN {
            self.index_old_batches()?;
            return Ok(true);
        }
        if self.has_garbage {
            self.has_garbage = self.transaction(|commit| clean_up::collect(commit.connection))?;
            if !self.has_garbage {
                self.journal.iter_mut().try_for_each(Journal::wipe)?;
                // The file shrinks only at a checkpoint. With a reader in the way, a later one does it.
                self.connection.lock().execute_batch("PRAGMA busy_timeout = 20; PRAGMA wal_checkpoint(TRUNCATE); PRAGMA busy_timeout = 5000")?;
            }
        }
        Ok(self.has_garbage)
    }

    /// Hands what waits to the folder. It fails if an earlier fold there has.
    fn fold_aside_if_due(&mut self) -> Result<(), Fault> {
        if self.folder.is_free()?
            && let Some(journal) = self.journal.as_mut().filter(|journal| journal.is_due())
            && let Some(fold) = Fold::of(&self.waiting, &self.recent, journal.next_epoch())
        {
            self.folder.begin(fold, &self.connection);
            journal.turn();
        }
        Ok(())
    }

    /// `None` unless all of `writes` only add events to open runs, and the journal has room.
    fn rows_for_journal(&self, writes: &[Write]) -> Option<Vec<(Uuid, Row)>> {
        let appends = writes.iter().map(|write| match write {
            Write::Append(append @ Append { changes: None, .. }) => Some(append),
            _ => None,
        });
        let appends: Vec<&Append> = appends.collect::<Option<_>>()?;
        self.journal.as_ref().filter(|journal| journal.has_room(&appends))?;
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
            recent.entry(id).and_modify(|run| run.add(row.added()));
            self.last_batch = row.no;
            waiting.push((id, row.into()));
        }
    }

    /// Every transaction begins by folding the journal, so that `work` finds the whole log.
    fn transaction<T>(
        &mut self,
        work: impl FnOnce(&mut Commit<'_>) -> rusqlite::Result<T>,
    ) -> Result<T, Fault> {
        self.folder.wait()?;
        let next_epoch = self.journal.as_ref().map(Journal::next_epoch);
        let fold = next_epoch.and_then(|epoch| Fold::of(&self.waiting, &self.recent, epoch));
        let mut connection = self.connection.lock();
        let transaction = connection.transaction()?;
        let mut commit = Commit::new(&transaction, &self.recent, &mut self.last_batch);
        fold.iter().try_for_each(|fold| commit.fold(fold))?;
        let result = work(&mut commit)?;
        let touched = commit.into_touched();
        transaction.commit()?;

        touched.apply_to(&self.recent);
        if let Some(journal) = self.journal.as_mut().filter(|_| fold.is_some()) {
            journal.turn();
            self.waiting.lock().clear();
        }
        Ok(result)
    }

    /// Writes extents for a few of the runs that hold `indexed_through` back, or moves it on.
    fn index_old_batches(&mut self) -> Result<(), Fault> {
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
