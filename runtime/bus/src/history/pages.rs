//! A thread's messages, a page at a time. A page costs the same however long its thread is.

use std::collections::HashMap;

use runbus_protocol::pieces::Pieces;
use runbus_protocol::{Message, NodeId, NodeRow, ROOT, ThreadRows};
use runbus_store::{InStore, NodeSelector, Store, StoreError, ThreadKey};
use serde::{Deserialize, Serialize};

use crate::error::HubError;

const DEFAULT_PAGE_SIZE: u32 = 50;
const MAX_PAGE_SIZE: u32 = 1000;
/// A page ends once it holds this much.
const PAGE_BYTES: usize = 4 << 20;
/// The pieces of this many messages are read at once.
const MESSAGES_PER_READ: usize = 16;

/// Which page of a path to read. The default is the newest page of the path to the head.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct MessageQuery {
    /// The most messages to give: 50 by default, 1,000 at most. A page of large messages is shorter.
    pub limit: Option<u32>,
    /// A node. The page ends just before it.
    pub before: Option<NodeId>,
    /// The node at which the path ends, if not the head.
    pub leaf: Option<NodeId>,
}

/// A message in its place in a thread's tree.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct MessageNode {
    /// The hub's id for this place. An edit can give one message id to several nodes.
    pub node: NodeId,
    /// The node before it, unless the message begins the thread.
    pub parent: Option<NodeId>,
    /// In a page of a path: the nodes that have the same parent, this one among them, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub siblings: Vec<NodeId>,
    /// The message.
    pub message: Message,
}

/// A page of the path that `query` names, oldest first.
pub(crate) fn path_page(
    store: &dyn Store,
    thread: &ThreadKey,
    head: NodeId,
    query: MessageQuery,
) -> Result<Vec<MessageNode>, HubError> {
    let skipped = u32::from(query.before.is_some());
    let named = query.before.or(query.leaf);
    let limit = page_size(query.limit) + skipped;
    let rows = store.nodes(thread, NodeSelector::Upwards { node: named.unwrap_or(head), limit })?;
    if let Some(unknown) = named.filter(|_| rows.is_empty()) {
        return Err(HubError::UnknownNode(unknown));
    }
    let mut page = unpacked(&InStore::new(store, thread), &rows[skipped as usize..])?;
    page.reverse();
    let parents: Vec<NodeId> = page.iter().map(|entry| entry.parent.unwrap_or(ROOT)).collect();
    let mut children: HashMap<NodeId, Vec<NodeId>> = HashMap::new();
    for (parent, child) in store.children(thread, &parents)? {
        children.entry(parent).or_default().push(child);
    }
    for (entry, parent) in page.iter_mut().zip(parents) {
        entry.siblings = children.remove(&parent).unwrap_or_default();
    }
    Ok(page)
}

/// The nodes of all branches whose ids come after `after`.
pub(crate) fn nodes_page(
    store: &dyn Store,
    thread: &ThreadKey,
    after: NodeId,
    limit: Option<u32>,
) -> Result<Vec<MessageNode>, StoreError> {
    let rows = store.nodes(thread, NodeSelector::After { node: after, limit: page_size(limit) })?;
    unpacked(&InStore::new(store, thread), &rows)
}

fn page_size(limit: Option<u32>) -> u32 {
    limit.unwrap_or(DEFAULT_PAGE_SIZE).clamp(1, MAX_PAGE_SIZE)
}

/// The messages of the first of `rows` that fill a page.
pub(super) fn unpacked(
    thread: &impl ThreadRows<Error = StoreError>,
    rows: &[NodeRow],
) -> Result<Vec<MessageNode>, StoreError> {
    let mut page = Vec::new();
    let mut bytes = 0;
    for rows in rows.chunks(MESSAGES_PER_READ) {
        let mut pieces = Pieces::default();
        pieces.load(rows.iter().map(|row| &*row.message), |ids| thread.pieces(ids))?;
        for row in rows {
            let json = pieces.unpack(&row.message)?;
            let parent = Some(row.parent).filter(|&parent| parent != ROOT);
            let message = Message::from_stored(&json)?;
            page.push(MessageNode { node: row.node, parent, siblings: Vec::new(), message });
            bytes += json.len();
            if bytes >= PAGE_BYTES {
                return Ok(page);
            }
        }
    }
    Ok(page)
}
