//! What lies between a commit and the database: the journal, the open transaction, and what readers
//! know of them. A *flush* moves all of it into the database.
//!
//! The writer, the flusher and readers share this. Its locks are taken in the order of its fields.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::{Mutex, MutexGuard};

use super::checkpoint::Checkpointer;
use super::error::{Breakage, WriteError};
use super::index::{IndexChanges, OpenRun, OpenRuns};
use super::journal::{self, BatchRow, Journal};
use super::statements::Statements;
use super::transaction::Transaction;
use super::unflushed::Unflushed;

pub(super) struct Staging {
    /// A temporary store has no WAL.
    pub checkpointer: Mutex<Option<Checkpointer>>,
    /// A commit of nothing but events does not need this, and so goes on during a flush.
    pub transaction: Mutex<Transaction>,
    /// A temporary store has no journal.
    pub journal: Mutex<Option<Journal>>,
    pub unflushed: Mutex<Unflushed>,
    pub open_runs: OpenRuns,
    pub breakage: Breakage,
}

/// What a flush writes beside the journal's content.
#[derive(Default)]
pub(super) struct Extras {
    /// The commit whose statements are in the transaction alone.
    pub changes: IndexChanges,
    /// The runs that have batches in no extent up to this number get one.
    pub index_through: Option<i64>,
    /// Whether the epoch ends even if the journal is empty.
    pub ends_epoch: bool,
}

impl Staging {
    /// Gives the table `batches` all unflushed ones, as a write needs that may remove some.
    pub fn insert_batches(&self, transaction: &mut Transaction) -> Result<(), WriteError> {
        let unflushed = self.unflushed.lock().batches.clone();
        transaction.insert(&unflushed)
    }

    /// Flushes while commits go on in the journal's other half.
    pub fn flush_aside(&self, transaction: &mut Transaction) -> Result<(), WriteError> {
        transaction.attempt(|transaction| {
            let mut journal = self.journal.lock();
            let Some(free) = journal.as_mut().filter(|journal| journal.may_switch_halves()) else {
                return self.flush_in_turn(transaction, journal, Extras::default());
            };
            let batches = self.unflushed.lock().batches.clone();
            let full_runs = self.full_runs(&batches, &Extras::default());
            let next_epoch = free.switch_halves();
            drop(journal);
            self.write(
                transaction,
                &batches,
                full_runs,
                Some(next_epoch),
                IndexChanges::default(),
            )?;
            self.journal.lock().iter_mut().for_each(Journal::free_other_half);
            Ok(())
        })
    }

    /// Flushes while no commit is made. This must be part of a [`Transaction::attempt`].
    pub fn flush(&self, transaction: &mut Transaction, extras: Extras) -> Result<(), WriteError> {
        self.flush_in_turn(transaction, self.journal.lock(), extras)
    }

    fn flush_in_turn(
        &self,
        transaction: &mut Transaction,
        mut journal: MutexGuard<'_, Option<Journal>>,
        extras: Extras,
    ) -> Result<(), WriteError> {
        let journal = journal.as_mut().filter(|journal| extras.ends_epoch || !journal.is_empty());
        let batches = self.unflushed.lock().batches.clone();
        let full_runs = self.full_runs(&batches, &extras);
        let next_epoch = journal.as_deref().map(Journal::next_epoch);
        self.write(transaction, &batches, full_runs, next_epoch, extras.changes)?;
        if let Some(journal) = journal {
            journal.switch_halves();
            journal.free_other_half();
        }
        Ok(())
    }

    /// The runs that are due for an extent, as they are now.
    fn full_runs(&self, unflushed: &[Arc<BatchRow>], extras: &Extras) -> Vec<OpenRun> {
        /// A flush that indexes old batches writes the extents of this many runs at most.
        const MAX_OLD_RUNS: usize = 256;
        let Extras { changes, index_through, ends_epoch: _ } = extras;
        let open_runs = self.open_runs.lock();
        let is_open = |run: &&OpenRun| !run.is_closed && !changes.closed.contains(&run.id);
        if let Some(horizon) = index_through {
            let old = open_runs.values().filter(is_open).filter(|run| run.has_batch_by(*horizon));
            return old.take(MAX_OLD_RUNS).cloned().collect();
        }
        let rows = unflushed.iter().map(|row| &**row).chain(&changes.batches);
        let grown: HashSet<_> = rows.map(|row| row.run_id).collect();
        let grown = grown.iter().filter_map(|id| open_runs.get(id));
        grown.filter(is_open).filter(|run| run.is_full()).cloned().collect()
    }

    /// Commits the transaction. Then it removes from memory what it wrote, and leaves what has been
    /// added since.
    fn write(
        &self,
        transaction: &mut Transaction,
        unflushed: &[Arc<BatchRow>],
        full_runs: Vec<OpenRun>,
        next_epoch: Option<i64>,
        changes: IndexChanges,
    ) -> Result<(), WriteError> {
        transaction.insert(unflushed)?;
        let connection = &transaction.connection;
        for row in &changes.batches {
            row.insert(connection)?;
        }
        for run in &full_runs {
            run.write_extent(&mut Statements::new(connection, 0))
                .map_err(WriteError::of_own_rows)?;
        }
        if let Some(epoch) = next_epoch {
            journal::note_flushed_before(connection, epoch).map_err(WriteError::of_own_rows)?;
        }
        transaction.commit()?;

        let mut still_unflushed = self.unflushed.lock();
        let mut open_runs = self.open_runs.lock();
        for written in full_runs {
            open_runs.entry(written.id).and_modify(|run| run.forget(&written));
        }
        changes.apply_to(&mut open_runs);
        for id in still_unflushed.closed.drain(..).chain(changes.closed) {
            open_runs.remove(&id);
        }
        still_unflushed.note_flushed(unflushed.len());
        Ok(())
    }
}
