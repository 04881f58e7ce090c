//! Storing a tree that comes whole, from an export.

use foldhash::HashSet;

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
    /// The nodes whose path states have questions that can be answered.
    asking: HashSet<NodeId>,
}

impl TreeImport {
    /// For a thread that has no nodes, and the pieces that `packer` knows.
    pub fn new(packer: Packer) -> Self {
        Self {
            grafter: Grafter::default(),
            packer,
            change: TreeChange::default(),
            asking: HashSet::default(),
        }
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
        self.asking.extend(saved.notes.is_asking().then_some(node));
    }

    /// Sets the head. Returns `false` unless it and every other node has a path from the root.
    pub fn set_head(&mut self, node: NodeId, state_node: NodeId) -> bool {
        let is_asking = self.asking.contains(&state_node);
        self.change.head = Some(Head { node, state_node, is_asking });
        let tree = &self.grafter.tree;
        tree.is_whole() && (node == ROOT || tree.has(node))
    }

    /// Hands over what is to be stored so far.
    pub fn take_change(&mut self) -> TreeChange {
        TreeChange { pieces: self.packer.take_new(), ..std::mem::take(&mut self.change) }
    }
}
