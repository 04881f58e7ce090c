//! A thread as a store holds it: what is read, and what is written.

use super::NodeId;
use crate::event::Violation;
use crate::pieces::{Piece, PieceId, PieceKey, Pieces};

/// One node of a thread.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeRow {
    /// The node's id.
    pub node: NodeId,
    /// The node before it, or [`ROOT`](super::ROOT).
    pub parent: NodeId,
    /// The id of its message, which other nodes may have too.
    pub message_id: String,
    /// A hash of its message's JSON.
    pub digest: u64,
    /// Its message's JSON, packed.
    pub message: String,
}

/// Where a thread stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Head {
    /// The last node of the path that viewers and agents see.
    pub node: NodeId,
    /// The node that has that path's state. It differs from `node` only while a run is live.
    pub state_node: NodeId,
    /// Whether that state has questions that can be answered.
    pub is_asking: bool,
}

/// What to change about a thread's messages, all in one commit.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TreeChange {
    /// The pieces to add. The thread may have some of them.
    pub pieces: Vec<Piece>,
    /// The nodes to add or replace.
    pub nodes: Vec<NodeRow>,
    /// The *path states* to set, each for the path that ends at a node. A path state is the packed
    /// JSON of the state, the pending questions and the hub's notes.
    pub states: Vec<(NodeId, String)>,
    /// The new head.
    pub head: Option<Head>,
    /// The thread's title, unless it has one.
    pub title: Option<String>,
}

impl TreeChange {
    /// About how many bytes the change adds to a store.
    pub fn bytes(&self) -> usize {
        let pieces = self.pieces.iter().map(|piece| piece.text.len());
        let nodes = self.nodes.iter().map(|node| node.message.len());
        pieces.chain(nodes).chain(self.states.iter().map(|(_, json)| json.len())).sum()
    }

    /// Changes `rows`, in which the node `n` is at the index `n - 1`, as a store would.
    pub(super) fn apply_to(&self, rows: &mut Vec<NodeRow>) {
        for row in &self.nodes {
            match rows.get_mut(row.node as usize - 1) {
                Some(old) => old.clone_from(row),
                None => rows.push(row.clone()),
            }
        }
    }

    /// Divides the change into some of about `max_bytes` each, which must be stored in order. Each
    /// refers only to pieces that it or an earlier one has, and the last moves the head.
    pub fn divided(self, max_bytes: usize) -> Vec<Self> {
        let Self { pieces, nodes, states, head, title } = self;
        let mut parts = Parts { full: Vec::new(), last: Self::default(), bytes: 0, max_bytes };
        for piece in pieces {
            parts.with_room_for(piece.text.len()).pieces.push(piece);
        }
        for row in nodes {
            parts.with_room_for(row.message.len() + row.message_id.len()).nodes.push(row);
        }
        for (node, json) in states {
            parts.with_room_for(json.len()).states.push((node, json));
        }
        parts.full.push(Self { head, title, ..parts.last });
        parts.full
    }
}

/// A change that is being divided.
struct Parts {
    full: Vec<TreeChange>,
    last: TreeChange,
    /// The size of `last`.
    bytes: usize,
    max_bytes: usize,
}

impl Parts {
    fn with_room_for(&mut self, text_bytes: usize) -> &mut TreeChange {
        /// About what a row costs a store beside its text.
        const ROW_BYTES: usize = 100;
        if self.bytes > 0 && self.bytes + text_bytes > self.max_bytes {
            self.full.push(std::mem::take(&mut self.last));
            self.bytes = 0;
        }
        self.bytes += text_bytes + ROW_BYTES;
        &mut self.last
    }
}

/// Reads one stored thread.
pub trait ThreadRows {
    /// Why a read failed.
    type Error: From<Violation>;

    /// The key of the thread's pieces.
    fn key(&self) -> PieceKey;

    /// Every node, in the order of their ids.
    fn nodes(&self) -> Result<Vec<NodeRow>, Self::Error>;

    /// The state of the path that ends at `node`, if one is stored.
    fn state(&self, node: NodeId) -> Result<Option<String>, Self::Error>;

    /// The nodes that have a path state.
    fn state_nodes(&self) -> Result<Vec<NodeId>, Self::Error>;

    /// The ids of all pieces.
    fn piece_ids(&self) -> Result<Vec<PieceId>, Self::Error>;

    /// Those of these pieces that exist.
    fn pieces(&self, ids: &[PieceId]) -> Result<Vec<Piece>, Self::Error>;

    /// Whether a run on any branch has answered this interrupt.
    fn is_answered(&self, interrupt_id: &str) -> Result<bool, Self::Error>;

    /// Returns the text that `packed` was made from.
    fn unpack(&self, packed: &str) -> Result<String, Self::Error> {
        let mut pieces = Pieces::default();
        pieces.load([packed], |ids| self.pieces(ids))?;
        Ok(pieces.unpack(packed)?)
    }

    /// Loads the thread's values to which `json` has links.
    fn linked_values(&self, json: &str) -> Result<Pieces, Self::Error> {
        let mut values = Pieces::default();
        let ids = crate::pieces::Link::ids_in(json);
        if !ids.is_empty() {
            for piece in self.pieces(&ids)? {
                values.insert(self.whole(piece)?);
            }
        }
        Ok(values)
    }

    /// The same piece with all of its text, even if that is stored in parts.
    fn whole(&self, piece: Piece) -> Result<Piece, Self::Error> {
        if !crate::pieces::has_references(piece.text.as_bytes()) {
            return Ok(piece);
        }
        Ok(Piece { id: piece.id, text: self.unpack(&piece.text)?.into() })
    }
}
