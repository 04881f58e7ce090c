//! What the journal has and the database lacks, as readers need to know it.
//!
//! Readers find unflushed batches here. Any other change is only in the open transaction, which a
//! reader must use or have flushed if the change is to what it reads.

use std::sync::Arc;

use foldhash::HashSet;
use uuid::Uuid;

use super::journal::BatchRow;
use crate::ThreadKey;

/// Nothing is removed from this until its flush has been committed.
#[derive(Default)]
pub(super) struct Unflushed {
    /// They are in the order of their numbers.
    pub batches: Vec<Arc<BatchRow>>,
    /// The runs that have been closed. The index keeps them until their last extent is flushed.
    pub closed: Vec<Uuid>,
    /// This is present if the journal has statements, and names the threads that they change.
    changed: Option<HashSet<ThreadKey>>,
}

/// Which changes a read depends on.
#[derive(Clone, Copy)]
pub(super) enum Scope<'s> {
    /// It reads only tables whose writes never go to the journal.
    Nothing,
    Thread(&'s ThreadKey),
    /// A few rows of sums, which any of a tenant's threads may change.
    Sums(&'s str),
    Tenant(&'s str),
    All,
}

impl Unflushed {
    pub fn note_statements(&mut self, threads: Vec<ThreadKey>) {
        self.changed.get_or_insert_default().extend(threads);
    }

    pub fn has_changes_in(&self, scope: Scope<'_>) -> bool {
        self.changed.as_ref().is_some_and(|threads| match scope {
            Scope::Nothing => false,
            Scope::Thread(thread) => threads.contains(thread),
            Scope::Sums(tenant) | Scope::Tenant(tenant) => {
                threads.iter().any(|thread| *thread.tenant == *tenant)
            }
            Scope::All => true,
        })
    }

    /// Notes that the database has all statements, and the oldest `batches`.
    pub fn note_flushed(&mut self, batches: usize) {
        self.batches.drain(..batches);
        self.changed = None;
    }
}
