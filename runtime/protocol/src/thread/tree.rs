//! The shape of a thread: which message follows which.
//!
//! A *node* is one message in its place. A *path* is the nodes from a root down to some node, and
//! the thread's *head* ends the path that viewers and agents see. No node is ever removed, and a
//! node that has come before another always will.

use foldhash::HashMap;

/// The hub's own id for a node. A thread numbers its nodes from 1, in the order of their adding.
pub type NodeId = u32;

/// Stands for the parent of a thread's first messages, and for the head of an empty thread.
pub const ROOT: NodeId = 0;

/// The nodes of one thread, without their messages.
#[derive(Debug, Clone, Default)]
pub(super) struct Tree {
    /// The node `n` is at the index `n - 1`.
    nodes: Vec<Node>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Node {
    pub parent: NodeId,
    /// A hash of the message's JSON.
    pub digest: u64,
}

impl Tree {
    pub fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() as NodeId
    }

    pub fn has(&self, node: NodeId) -> bool {
        (1..=self.nodes.len()).contains(&(node as usize))
    }

    pub fn get(&self, node: NodeId) -> Node {
        self.nodes[node as usize - 1]
    }

    pub fn set(&mut self, node: NodeId, new: Node) {
        self.nodes[node as usize - 1] = new;
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (NodeId, Node)> {
        self.nodes.iter().enumerate().map(|(at, node)| (at as NodeId + 1, *node))
    }

    /// The path that ends at `last`, from its first node on.
    pub fn path_to(&self, last: NodeId) -> Vec<NodeId> {
        let parent = |&node: &NodeId| self.has(node).then(|| self.get(node).parent);
        let upwards = std::iter::successors(Some(last), parent).take_while(|&node| self.has(node));
        // The count keeps damaged data from making an endless path.
        let mut path: Vec<NodeId> = upwards.take(self.nodes.len()).collect();
        path.reverse();
        path
    }

    /// Whether every node has a path from the root.
    pub fn is_whole(&self) -> bool {
        self.descendants(ROOT).len() == self.nodes.len() + 1
    }

    /// The nodes at or under `top` that have no child.
    pub fn leaves_under(&self, top: NodeId) -> impl Iterator<Item = NodeId> {
        let descendants = self.descendants(top).into_iter();
        descendants.filter_map(|(node, has_children)| (!has_children).then_some(node))
    }

    /// `top` and each node under it, with whether it has children.
    fn descendants(&self, top: NodeId) -> Vec<(NodeId, bool)> {
        let mut children: HashMap<NodeId, Vec<NodeId>> = HashMap::default();
        for (id, node) in self.iter() {
            children.entry(node.parent).or_default().push(id);
        }
        let mut found = Vec::new();
        let mut unvisited = vec![top];
        while let Some(node) = unvisited.pop() {
            let below = children.remove(&node);
            found.push((node, below.is_some()));
            unvisited.extend(below.into_iter().flatten());
        }
        found
    }
}
