//! Reading what a thread has stored, with its pieces put back.

use runbus_protocol::pieces::{Piece, PieceId, PieceKey, Pieces, has_references};
use runbus_protocol::sse::Frames;
use runbus_protocol::{NodeId, NodeRow, ThreadRows};

use crate::contract::Store;
use crate::error::StoreError;
use crate::keys::{NodeSelector, RunKey, ThreadKey};
use crate::paging::Filter;
use crate::records::RunRecord;
use crate::write::{Attachment, Batch};

/// One thread in a store.
#[derive(Clone, Copy)]
pub struct InStore<'s> {
    store: &'s dyn Store,
    thread: &'s ThreadKey,
}

impl<'s> InStore<'s> {
    /// The thread need not exist.
    pub fn new(store: &'s dyn Store, thread: &'s ThreadKey) -> Self {
        Self { store, thread }
    }
}

impl ThreadRows for InStore<'_> {
    type Error = StoreError;

    fn key(&self) -> PieceKey {
        PieceKey::new(&self.store.secret(), &self.thread.tenant, &self.thread.thread_id)
    }

    fn nodes(&self) -> Result<Vec<NodeRow>, StoreError> {
        self.store.nodes(self.thread, NodeSelector::After { node: 0, limit: u32::MAX })
    }

    fn state(&self, node: NodeId) -> Result<Option<String>, StoreError> {
        self.store.path_state(self.thread, node)
    }

    fn state_nodes(&self) -> Result<Vec<NodeId>, StoreError> {
        self.store.state_nodes(self.thread)
    }

    fn piece_ids(&self) -> Result<Vec<PieceId>, StoreError> {
        self.store.piece_ids(self.thread)
    }

    fn pieces(&self, ids: &[PieceId]) -> Result<Vec<Piece>, StoreError> {
        self.store.pieces(self.thread, ids)
    }

    fn is_answered(&self, interrupt_id: &str) -> Result<bool, StoreError> {
        self.store.is_answered(self.thread, interrupt_id)
    }
}

impl dyn Store {
    /// The same as [`Store::batches`], compacted or not, with the events exactly as viewers got them.
    pub fn events(
        &self,
        run: &RunKey,
        after: u64,
        max_bytes: usize,
    ) -> Result<Vec<Batch>, StoreError> {
        let mut pieces = Pieces::default();
        let mut batches = Vec::new();
        let mut bytes = 0;
        for mut batch in self.read(run, after, max_bytes)? {
            if has_references(batch.frames.bytes()) {
                let packed = str::from_utf8(batch.frames.bytes()).map_err(StoreError::new)?;
                pieces.load([packed], |ids| self.pieces(&run.thread, ids))?;
                batch.frames = Frames::from_written(pieces.unpack(packed)?);
            }
            bytes += batch.frames.bytes().len();
            batches.push(batch);
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(batches)
    }

    /// The same as [`Store::attachment`], with the JSON exactly as it was given.
    pub fn document(&self, run: &RunKey, which: Attachment) -> Result<Option<String>, StoreError> {
        match self.attachment(run, which)? {
            Some(packed) if has_references(packed.as_bytes()) => {
                InStore::new(self, &run.thread).unpack(&packed).map(Some)
            }
            plain => Ok(plain),
        }
    }

    /// Every run of `thread`, newest first.
    pub fn all_runs(&self, thread: &ThreadKey) -> Result<Vec<RunRecord>, StoreError> {
        let thread_id = Some(thread.thread_id.to_string());
        let mut filter = Filter { thread_id, limit: Some(usize::MAX), ..Filter::default() };
        let mut runs = Vec::new();
        loop {
            let page = self.runs(&thread.tenant, &filter)?;
            runs.extend(page.entries);
            filter.cursor = page.next_cursor;
            if filter.cursor.is_none() {
                return Ok(runs);
            }
        }
    }
}
