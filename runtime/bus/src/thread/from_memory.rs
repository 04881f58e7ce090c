//! Plans and prepares the next turn of a thread that its last run has left in memory.
//!
//! That reads nothing, so it is done on the actor's own OS thread. The rules are the same as for any
//! start. If they turn out to need the store after all, the start goes the usual way.

use std::cell::Cell;

use jiff::Timestamp;
use runbus_protocol::pieces::{Piece, PieceId, PieceKey};
use runbus_protocol::{NodeId, NodeRow, ThreadRows};
use runbus_store::StoreError;

use super::plan::{Plan, ReadyRun, ThreadOfRun, plan_start, prepare_run};
use super::{Preparer, Start};
use crate::error::HubError;
use crate::log::RecentThread;

/// Stands in for the store, and fails every read.
struct NoRows {
    key: PieceKey,
    was_read: Cell<bool>,
}

impl Preparer {
    /// The plan for a thread that has no live run, unless that needs the store.
    pub(super) fn plan_from_memory(&self, start: &Start) -> Option<Result<Plan, HubError>> {
        let summary = self.recent().summary(&start.thread())?;
        if !start.input.answer_ids().is_empty() {
            return None;
        }
        let thread = ThreadOfRun::of(summary, &start.caller, start.record.clone());
        let now = Timestamp::now();
        Some(thread.and_then(|thread| plan_start(start, thread, false, &[], self.limits(), now)))
    }

    /// The run that begins at once, unless that needs the store. It works on about this many `bytes`.
    pub(super) fn prepare_from_memory(
        &self,
        start: &Start,
        bytes: usize,
    ) -> Option<Result<Box<ReadyRun>, HubError>> {
        if !self.private_state().is_unused() {
            return None;
        }
        let key = start.thread();
        let RecentThread { summary, stored, .. } = *self.recent().take(&key)?;
        let rows = NoRows { key: self.keys().of_pieces(&key), was_read: Cell::new(false) };
        let thread = ThreadOfRun::of(summary, &start.caller, start.record.clone());
        let ready = thread.and_then(|thread| {
            let is_to_be_kept = self.recent().would_keep(bytes);
            let thread = ThreadOfRun { stored, is_to_be_kept, ..thread };
            prepare_run(start, thread, &rows, self.keys(), self.limits(), Timestamp::now())
        });
        (!rows.was_read.get()).then(|| ready.map(Box::new))
    }
}

impl NoRows {
    fn fail<T>(&self) -> Result<T, StoreError> {
        self.was_read.set(true);
        Err(StoreError::new("this start needs the store"))
    }
}

impl ThreadRows for NoRows {
    type Error = StoreError;

    fn key(&self) -> PieceKey {
        self.key
    }

    fn nodes(&self) -> Result<Vec<NodeRow>, StoreError> {
        self.fail()
    }

    fn state(&self, _: NodeId) -> Result<Option<String>, StoreError> {
        self.fail()
    }

    fn state_nodes(&self) -> Result<Vec<NodeId>, StoreError> {
        self.fail()
    }

    fn piece_ids(&self) -> Result<Vec<PieceId>, StoreError> {
        self.fail()
    }

    fn pieces(&self, _: &[PieceId]) -> Result<Vec<Piece>, StoreError> {
        self.fail()
    }

    fn is_answered(&self, _: &str) -> Result<bool, StoreError> {
        self.fail()
    }
}
