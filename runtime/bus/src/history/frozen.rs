//! A thread as it stood at one moment, for an export, which may take minutes to be read.
//!
//! Later runs move the head and rewrite nodes, so those are copied at once, in their packed form.
//! Pieces and stored events never change, and are read when they are needed. Only a deletion takes
//! them away, which [`FrozenThread::read`] notices.

use std::collections::{BTreeMap, HashMap};

use runbus_protocol::pieces::{Piece, PieceId, PieceKey};
use runbus_protocol::{Head, NodeId, NodeRow, ThreadRows, TreeChange};
use runbus_store::{InStore, RunKey, RunRecord, Store, StoreError, ThreadKey, ThreadRecord};

use super::UnfinishedImports;
use crate::error::HubError;

/// A copy is taken again if a run begins or ends while it is read, but only this many times.
const ATTEMPTS: usize = 20;

pub(crate) struct FrozenThread {
    pub key: ThreadKey,
    pub record: ThreadRecord,
    /// Oldest first.
    pub runs: Vec<RunRecord>,
    /// The node `n` is at the index `n - 1`.
    pub nodes: Vec<NodeRow>,
    /// The nodes that have a path state. Only the current path's can still change, so the others'
    /// are left in the store.
    states: BTreeMap<NodeId, Option<String>>,
    /// The pieces that the changes of [`Self::apply`] have added.
    pieces: HashMap<PieceId, Piece>,
    /// No other thread of the same name has this run.
    first_run: RunKey,
}

/// A [`FrozenThread`] with the store that has the rest of it.
pub(crate) struct FrozenRows<'f> {
    thread: &'f FrozenThread,
    stored: InStore<'f>,
}

impl FrozenThread {
    pub fn take(store: &dyn Store, key: &ThreadKey) -> Result<Self, HubError> {
        for _ in 0..ATTEMPTS {
            match UnfinishedImports::around(store, || Self::try_to_take(store, key))? {
                (_, unfinished) if unfinished.has(&key.tenant, &key.thread_id) => {
                    return Err(HubError::UnknownThread);
                }
                (Some(thread), _) => return Ok(thread),
                (None, _) => {}
            }
        }
        Err(HubError::unavailable("the thread changes too fast to be exported"))
    }

    /// Returns `None` if the thread has changed between the first read and the last.
    fn try_to_take(store: &dyn Store, key: &ThreadKey) -> Result<Option<Self>, HubError> {
        let read_record = || store.thread(key)?.ok_or(HubError::UnknownThread);
        let rows = InStore::new(store, key);
        let record = read_record()?;
        let mut runs = store.all_runs(key)?;
        runs.reverse();
        let first_run = runs.first().map(RunKey::from).ok_or(HubError::UnknownThread)?;
        let nodes = rows.nodes()?;
        let mut states: BTreeMap<_, _> =
            rows.state_nodes()?.into_iter().map(|node| (node, None)).collect();
        let state_node = record.position.head.state_node;
        states.extend(rows.state(state_node)?.map(|state| (state_node, Some(state))));

        let standing = |ThreadRecord { created_at, position, .. }: &ThreadRecord| {
            (*created_at, position.head, position.last_closed_run, position.switches)
        };
        let is_unchanged = standing(&read_record()?) == standing(&record);
        let key = key.clone();
        let pieces = HashMap::new();
        Ok(is_unchanged.then_some(Self { key, record, runs, nodes, states, pieces, first_run }))
    }

    pub fn head(&self) -> Head {
        self.record.position.head
    }

    pub fn state_nodes(&self) -> Vec<NodeId> {
        self.states.keys().copied().collect()
    }

    /// About the memory that the copy holds.
    pub fn held_bytes(&self) -> usize {
        let nodes = self.nodes.iter().map(|row| row.message.len() + row.message_id.len());
        let pieces = self.pieces.values().map(|piece| piece.text.len());
        size_of_val(&*self.runs) + size_of_val(&*self.nodes) + nodes.chain(pieces).sum::<usize>()
    }

    /// Changes the copy as a commit would change the store.
    pub fn apply(&mut self, change: TreeChange) {
        let TreeChange { pieces, nodes, states, head, title: _ } = change;
        self.pieces.extend(pieces.into_iter().map(|piece| (piece.id, piece)));
        for row in nodes {
            match self.nodes.get_mut(row.node as usize - 1) {
                Some(old) => *old = row,
                None => self.nodes.push(row),
            }
        }
        self.states.extend(states.into_iter().map(|(node, state)| (node, Some(state))));
        self.record.position.head = head.unwrap_or(self.head());
    }

    /// Calls `read`, and fails if the thread has been deleted by the time that it returns. It may
    /// then have found too little, or a part of another thread that has taken the name.
    pub fn read<T, E: Into<HubError>>(
        &self,
        store: &dyn Store,
        read: impl FnOnce(&FrozenRows<'_>) -> Result<T, E>,
    ) -> Result<T, HubError> {
        let result = read(&FrozenRows { thread: self, stored: InStore::new(store, &self.key) });
        store.run_number(&self.first_run)?.ok_or(HubError::UnknownThread)?;
        result.map_err(Into::into)
    }
}

impl ThreadRows for FrozenRows<'_> {
    type Error = StoreError;

    fn key(&self) -> PieceKey {
        self.stored.key()
    }

    fn nodes(&self) -> Result<Vec<NodeRow>, StoreError> {
        Ok(self.thread.nodes.clone())
    }

    fn state(&self, node: NodeId) -> Result<Option<String>, StoreError> {
        match self.thread.states.get(&node) {
            Some(None) => self.stored.state(node),
            copied => Ok(copied.cloned().flatten()),
        }
    }

    fn state_nodes(&self) -> Result<Vec<NodeId>, StoreError> {
        Ok(self.thread.state_nodes())
    }

    fn piece_ids(&self) -> Result<Vec<PieceId>, StoreError> {
        let mut ids = self.stored.piece_ids()?;
        ids.extend(self.thread.pieces.keys());
        Ok(ids)
    }

    fn pieces(&self, ids: &[PieceId]) -> Result<Vec<Piece>, StoreError> {
        let mut pieces = self.stored.pieces(ids)?;
        pieces.extend(ids.iter().filter_map(|id| self.thread.pieces.get(id)).cloned());
        Ok(pieces)
    }

    fn is_answered(&self, interrupt_id: &str) -> Result<bool, StoreError> {
        self.stored.is_answered(interrupt_id)
    }
}
