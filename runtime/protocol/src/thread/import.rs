//! Storing a tree that comes whole, from an export.

use super::graft::{Grafter, Writes};
use super::title::title_of;
use super::{Head, NodeId, ROOT, SavedThread, TreeChange};
use crate::pieces::Packer;
use crate::types::Message;

/// Writes the nodes and the path states of a thread that is being imported.
#[derive(Debug)]
pub struct TreeImport {
    grafter: Grafter,
    packer: Packer,
    change: TreeChange,
}

impl TreeImport {
    /// For a thread that has no nodes, and the pieces that `packer` knows.
    pub fn new(packer: Packer) -> Self {
        Self { grafter: Grafter::default(), packer, change: TreeChange::default() }
    }

    /// Adds the next node, and returns its id.
    pub fn add_node(&mut self, parent: NodeId, message: &Message) -> NodeId {
        let mut writes = Writes { packer: &mut self.packer, change: &mut self.change };
        self.grafter.add_under(parent, message, &mut writes);
        self.change.title = self.change.title.take().or_else(|| title_of(&[message]));
        self.change.nodes.last().map_or(ROOT, |row| row.node)
    }

    /// Sets the state of the path that ends at `node`.
    pub fn add_state(&mut self, node: NodeId, saved: &SavedThread) {
        self.change.states.push((node, self.packer.pack(&saved.state_json())));
    }

    /// Sets the head. Returns `false` unless it and every other node has a path from the root.
    pub fn set_head(&mut self, head: Head) -> bool {
        self.change.head = Some(head);
        let tree = &self.grafter.tree;
        tree.is_whole() && (head.node == ROOT || tree.has(head.node))
    }

    /// Hands over what is to be stored so far.
    pub fn take_change(&mut self) -> TreeChange {
        TreeChange { pieces: self.packer.take_new(), ..std::mem::take(&mut self.change) }
    }
}
