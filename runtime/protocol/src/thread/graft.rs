//! Making a list of messages the path of a tree, with as few new nodes as will do.
//!
//! Each message in turn is given a node under the one before it:
//!
//! | If | The message |
//! | --- | --- |
//! | The current path goes on with this message, or with an earlier form of it | Has that node |
//! | Another branch goes on with exactly this message | Has that node |
//! | The current path goes on with a message that comes later in the list | Is put in between |
//! | None of these holds | Gets a new node, which forks the tree if the path went on |

use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::outline::{Author, Outline, identity_of};
use super::tree::{Node, NodeId, ROOT, Tree};
use super::{NodeRow, TreeChange};
use crate::pieces::Packer;
use crate::reduce::LeftOut;
use crate::types::{Message, Role};

/// A tree with its current path. A live run keeps this, and so holds each message only once.
#[derive(Debug, Clone, Default)]
pub(super) struct Grafter {
    pub tree: Tree,
    path: Vec<(NodeId, Outline)>,
}

/// Where the nodes that have changed are written.
pub(super) struct Writes<'w> {
    pub packer: &'w mut Packer,
    pub change: &'w mut TreeChange,
}

impl Grafter {
    /// `messages` are those of the nodes in `path`.
    pub fn new(tree: Tree, path: &[NodeId], messages: &[Message]) -> Self {
        Self { tree, path: path.iter().copied().zip(messages.iter().map(Outline::of)).collect() }
    }

    pub fn path(&self) -> impl DoubleEndedIterator<Item = NodeId> {
        self.path.iter().map(|(node, _)| *node)
    }

    pub fn head(&self) -> NodeId {
        self.path().next_back().unwrap_or(ROOT)
    }

    /// Makes `messages` the current path. The first `unchanged` of them are known to be those that
    /// the path begins with. Returns how many are so in fact.
    pub fn graft(
        &mut self,
        messages: &[&Message],
        mut unchanged: usize,
        author: Author,
        writes: &mut Writes<'_>,
    ) -> usize {
        let old_path = std::mem::replace(&mut self.path, Vec::with_capacity(messages.len()));
        writes.change.nodes.reserve(messages.len().saturating_sub(old_path.len()));
        let positions: HashMap<u64, usize> =
            messages.iter().enumerate().map(|(at, message)| (identity_of(message), at)).collect();
        let old_identities: HashSet<u64> = old_path.iter().map(|(_, old)| old.identity).collect();
        let mut branches = Branches::default();
        // What is left of the old path, for as long as the new one has not forked from it.
        let (known, mut ahead) = old_path.split_at(unchanged);
        self.path.extend_from_slice(known);
        debug_assert!(known.iter().zip(messages).all(|((node, _), message)| {
            self.tree.get(*node).digest == xxh3_64(message.to_json().as_bytes())
        }));
        for (at, &message) in messages.iter().enumerate().skip(known.len()) {
            let json = message.to_json();
            let wanted = Node { parent: self.head(), digest: xxh3_64(json.as_bytes()) };
            let is_new = !old_identities.contains(&identity_of(message));
            // A user's newest message under a new id is an edit, even if its text is the same.
            let may_be_renamed = is_new && (message.role != Role::User || at + 1 < messages.len());
            let has_place_of = |&&(node, old): &&(NodeId, Outline)| {
                self.tree.get(node).digest == wanted.digest
                    || old.is_continued_by(message, author)
                    || (may_be_renamed
                        && !positions.contains_key(&old.identity)
                        && old.is_renamed_to(message))
            };
            let comes_later = |(_, old): &(NodeId, Outline)| {
                let later = positions.get(&old.identity).filter(|&&later| later > at);
                later.is_some_and(|&later| old.is_continued_by(messages[later], author))
            };
            if let Some(&(node, old)) = ahead.first().filter(has_place_of) {
                let stored = self.tree.get(node);
                if (stored.parent, stored.digest) != (wanted.parent, wanted.digest) {
                    self.tree.set(node, wanted);
                    writes.node(node, wanted, message, &json);
                }
                let is_same = stored.digest == wanted.digest;
                unchanged += usize::from(is_same && unchanged == at);
                self.path.push((node, if is_same { old } else { Outline::of(message) }));
                ahead = &ahead[1..];
                continue;
            }
            let on_branch = branches.find(&self.tree, wanted);
            if on_branch.is_some() || !is_new || !ahead.first().is_some_and(comes_later) {
                ahead = &[];
            }
            let node = on_branch.unwrap_or_else(|| self.add(wanted, message, &json, writes));
            self.path.push((node, Outline::of(message)));
        }
        unchanged
    }

    /// Adds the messages that snapshots have dropped as branches. `earlier` is the tree as the run
    /// began, which has some of them.
    pub fn keep_left_out(&mut self, left_out: &[LeftOut], earlier: &Self, writes: &mut Writes<'_>) {
        let known = earlier.path.iter().chain(&self.path);
        let mut nodes: HashMap<u64, NodeId> =
            known.map(|(node, outline)| (outline.identity, *node)).collect();
        let mut branches = Branches::default();
        for LeftOut { after, message } in left_out {
            if nodes.contains_key(&identity_of(message)) {
                continue;
            }
            let parent = after.as_ref().and_then(|after| nodes.get(&identity_of(after)));
            let parent = parent.copied().unwrap_or(earlier.head());
            let json = message.to_json();
            let wanted = Node { parent, digest: xxh3_64(json.as_bytes()) };
            let node = branches.find(&self.tree, wanted);
            let node = node.unwrap_or_else(|| self.add(wanted, message, &json, writes));
            nodes.insert(identity_of(message), node);
        }
    }

    /// Adds a node for `message` under `parent`, and leaves the current path as it is.
    pub fn add_under(&mut self, parent: NodeId, message: &Message, writes: &mut Writes<'_>) {
        let json = message.to_json();
        self.add(Node { parent, digest: xxh3_64(json.as_bytes()) }, message, &json, writes);
    }

    fn add(&mut self, new: Node, message: &Message, json: &str, writes: &mut Writes<'_>) -> NodeId {
        let node = self.tree.add(new);
        writes.node(node, new, message, json);
        node
    }
}

impl Writes<'_> {
    fn node(&mut self, node: NodeId, Node { parent, digest }: Node, message: &Message, json: &str) {
        let message_id = message.id.clone();
        let message = self.packer.pack(json);
        self.change.nodes.push(NodeRow { node, parent, message_id, digest, message });
    }
}

/// A tree's nodes by their parent and their message. This is built when it is first asked.
#[derive(Default)]
struct Branches(Option<HashMap<(NodeId, u64), NodeId>>);

impl Branches {
    fn find(&mut self, tree: &Tree, wanted: Node) -> Option<NodeId> {
        let by_place = self.0.get_or_insert_with(|| {
            tree.iter().map(|(id, node)| ((node.parent, node.digest), id)).collect()
        });
        by_place.get(&(wanted.parent, wanted.digest)).copied()
    }
}
