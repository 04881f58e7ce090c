//! A thread as it has been read from a store: its tree, and the messages and state of one path.

use foldhash::HashSet;

use super::graft::{Grafter, Writes};
use super::outline::Author;
use super::recent::Shortcuts;
use super::tree::{Node, NodeId, Tree};
use super::{Head, NodeRow, SavedThread, ThreadRows, TreeChange};
use crate::event::{Code, Violation};
use crate::json;
use crate::pieces::{Packer, Pieces};
use crate::types::Message;

/// A thread's tree, with one of its paths.
#[derive(Debug, Default)]
pub struct StoredThread {
    pub(super) tree: Tree,
    /// The node `n` is at the index `n - 1`.
    pub(super) rows: Vec<NodeRow>,
    pub(super) head: Head,
    /// The nodes of the messages in `saved`.
    pub(super) path: Vec<NodeId>,
    pub(super) saved: SavedThread,
    /// Whether the path is not the stored one.
    pub(super) is_trial: bool,
    /// This is present if the thread comes from its last run, and not from a store.
    pub(super) shortcuts: Option<Box<Shortcuts>>,
}

impl StoredThread {
    /// Reads the thread, with the path to its `head`.
    pub fn load<R: ThreadRows>(store: &R, head: Head) -> Result<Self, R::Error> {
        let mut thread = Self::of_rows(store.nodes()?, head);
        thread.path = thread.tree.path_to(head.node);
        thread.saved = read_state(store, head.state_node)?;
        thread.saved.transcript.messages = thread.read_messages(store, &thread.path)?;
        Ok(thread)
    }

    /// Reads only the path to the `head`, for someone who will not add to the thread.
    pub fn load_path<R: ThreadRows>(store: &R, head: Head) -> Result<SavedThread, R::Error> {
        Ok(Self::load(store, head)?.saved)
    }

    fn of_rows(rows: Vec<NodeRow>, head: Head) -> Self {
        let mut tree = Tree::default();
        for row in &rows {
            tree.add(Node { parent: row.parent, digest: row.digest });
        }
        Self { tree, rows, head, ..Self::default() }
    }

    /// The messages and the state of the path.
    pub fn saved(&self) -> &SavedThread {
        &self.saved
    }

    /// The ids of the messages on all branches.
    pub fn message_ids(&self) -> impl Iterator<Item = &str> {
        self.rows.iter().map(|row| &*row.message_id)
    }

    /// Returns the change that moves the head to the newest leaf under `top`, or `None` if the
    /// thread has no such node.
    pub fn switch_to<R: ThreadRows>(
        &self,
        store: &R,
        top: NodeId,
    ) -> Result<Option<TreeChange>, R::Error> {
        if !self.tree.has(top) {
            return Ok(None);
        }
        let with_state: HashSet<NodeId> = store.state_nodes()?.into_iter().collect();
        let leaf = self.newest_leaf(top, &with_state);
        let saved = self.state_of_path(store, &self.tree.path_to(leaf), &with_state)?;
        let mut packer = Packer::new(store.key(), store.piece_ids()?);
        let state = packer.pack(&saved.state_json());
        Ok(Some(TreeChange {
            pieces: packer.take_new(),
            states: vec![(leaf, state)],
            head: Some(Head { node: leaf, state_node: leaf, is_asking: saved.notes.is_asking() }),
            ..TreeChange::default()
        }))
    }

    /// Puts `saved` in the place of the current path, and returns the change that stores that.
    pub fn set_path(&mut self, saved: SavedThread, packer: &mut Packer) -> TreeChange {
        let mut change = TreeChange::default();
        let mut grafter = self.grafter();
        let messages: Vec<&Message> = saved.messages().iter().collect();
        grafter.graft(&messages, 0, Author::Agent, &mut Writes { packer, change: &mut change });
        let node = grafter.head();
        self.head = Head { node, state_node: node, is_asking: saved.notes.is_asking() };
        change.states.push((self.head.node, packer.pack(&saved.state_json())));
        change.head = Some(self.head);
        change.title = super::title::title_of(&messages);
        change.pieces = packer.take_new();

        self.path = grafter.path().collect();
        self.tree = grafter.tree;
        self.saved = saved;
        self.shortcuts = None;
        change.apply_to(&mut self.rows);
        change
    }

    /// The same for a trial that stores nothing. A run that is begun from it stays on this branch,
    /// since the store lacks the pieces of its newest messages.
    pub fn assume_path(&mut self, saved: SavedThread) {
        self.set_path(saved, &mut Packer::default());
        self.is_trial = true;
    }

    pub(super) fn grafter(&self) -> Grafter {
        Grafter::new(self.tree.clone(), &self.path, self.saved.messages())
    }

    /// A leaf at which a run has ended counts before one that a snapshot has left behind.
    pub(super) fn newest_leaf(&self, top: NodeId, with_state: &HashSet<NodeId>) -> NodeId {
        let leaves = self.tree.leaves_under(top);
        leaves.max_by_key(|leaf| (with_state.contains(leaf), *leaf)).unwrap_or(top)
    }

    /// The state in which the last run on `path` left it. Questions are the whole tree's: one that
    /// has been answered on any branch is dropped, and one from another branch still makes an
    /// answer stale.
    pub(super) fn state_of_path<R: ThreadRows>(
        &self,
        store: &R,
        path: &[NodeId],
        with_state: &HashSet<NodeId>,
    ) -> Result<SavedThread, R::Error> {
        let node = path.iter().rfind(|node| with_state.contains(node));
        let mut saved = node.map(|&node| read_state(store, node)).transpose()?.unwrap_or_default();
        // A question with no id can be answered only while its agent has done nothing since.
        let is_newest = node == path.last() && node == with_state.iter().max();
        let mut is_closed = !saved.transcript.custom_interrupts.is_empty() && !is_newest;
        for interrupt in &saved.transcript.interrupts {
            is_closed |= store.is_answered(&interrupt.id)?;
        }
        if is_closed {
            saved.drop_questions();
        }
        saved.notes.fingerprints.add(&self.saved.notes.fingerprints);
        Ok(saved)
    }

    pub(super) fn read_messages<R: ThreadRows>(
        &self,
        store: &R,
        nodes: &[NodeId],
    ) -> Result<Vec<Message>, R::Error> {
        let packed = nodes.iter().map(|&node| &*self.rows[node as usize - 1].message);
        let mut pieces = Pieces::default();
        pieces.load(packed.clone(), |ids| store.pieces(ids))?;
        let read = |packed| Message::from_stored(&pieces.unpack(packed)?);
        Ok(packed.map(read).collect::<Result<_, _>>()?)
    }
}

impl Message {
    /// Reads the unpacked JSON of a node's message.
    pub fn from_stored(json: &str) -> Result<Self, Violation> {
        json::decode(json).map_err(|error| {
            Violation::new(Code::InvalidJson, format!("not a stored message: {error}"))
        })
    }
}

/// The state that is stored at `node`, with no messages.
pub(super) fn read_state<R: ThreadRows>(store: &R, node: NodeId) -> Result<SavedThread, R::Error> {
    match store.state(node)? {
        Some(packed) => SavedThread::from_json(&store.unpack(&packed)?, || Ok(false)),
        None => Ok(SavedThread::default()),
    }
}
