//! The message list, in which finding, appending and inserting take constant time.
//!
//! Ids need not be unique. As in the official client, the first message with an id is the one meant.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::patch::Extent;
use crate::types::{Content, Map, Message, Role, ToolCall};

/// What a message or a call costs beyond its text.
const OVERHEAD_BYTES: usize = 256;

/// A message's place in the arena. It never changes, short of a whole new list.
pub(super) type Slot = usize;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(from = "Vec<Message>")]
pub(super) struct MessageList {
    nodes: Vec<Node>,
    /// The list is linked, and always begins at slot 0.
    last: Option<Slot>,
    /// `None` where an insertion left in doubt which of several comes first.
    by_id: HashMap<String, Option<Slot>>,
    calls: HashMap<String, Call>,
    /// Tool messages by message id and call id.
    results: HashMap<(String, String), Slot>,
    bytes: usize,
}

#[derive(Debug, Clone)]
struct Node {
    message: Message,
    next: Option<Slot>,
    /// The newest result put behind this message; the next goes no earlier.
    last_result: Option<Slot>,
    /// Of an activity's content.
    extent: Extent,
}

#[derive(Debug, Clone, Copy)]
struct Call {
    holder: Slot,
    index: usize,
    /// Some models number their calls from 1 in every turn.
    is_repeated: bool,
    has_result: bool,
}

impl MessageList {
    pub fn iter(&self) -> impl Iterator<Item = &Message> {
        self.slots().map(|slot| self.get(slot))
    }

    fn slots(&self) -> impl Iterator<Item = Slot> {
        std::iter::successors(self.last.map(|_| 0), |&slot| self.nodes[slot].next)
    }

    pub fn into_vec(self) -> Vec<Message> {
        let order: Vec<Slot> = self.slots().collect();
        let mut messages: Vec<Option<Message>> =
            self.nodes.into_iter().map(|node| Some(node.message)).collect();
        order.into_iter().filter_map(|slot| messages[slot].take()).collect()
    }

    /// Roughly the memory that the messages take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Accounts for a change made through [`Self::get_mut`].
    pub fn resized(&mut self, before: usize, after: usize) {
        self.bytes = (self.bytes + after).saturating_sub(before);
    }

    pub fn find(&self, id: &str) -> Option<Slot> {
        self.by_id.get(id)?.or_else(|| self.slots().find(|&slot| self.get(slot).id == id))
    }

    pub fn contains(&self, id: &str) -> bool {
        self.by_id.contains_key(id)
    }

    pub fn get(&self, slot: Slot) -> &Message {
        &self.nodes[slot].message
    }

    /// For changes that leave ids, role and the list of calls alone.
    pub fn get_mut(&mut self, slot: Slot) -> &mut Message {
        &mut self.nodes[slot].message
    }

    pub fn activity_mut(&mut self, slot: Slot) -> (&mut Message, &mut Extent) {
        let node = &mut self.nodes[slot];
        (&mut node.message, &mut node.extent)
    }

    /// The call `id`, and the message that holds it.
    pub fn call(&self, id: &str) -> Option<(&Message, &ToolCall)> {
        let call = self.calls.get(id)?;
        let holder = self.get(call.holder);
        Some((holder, holder.calls().get(call.index)?))
    }

    pub fn call_mut(&mut self, id: &str) -> Option<&mut ToolCall> {
        let call = *self.calls.get(id)?;
        self.get_mut(call.holder).tool_calls.as_mut()?.get_mut(call.index)
    }

    pub fn has_result(&self, call_id: &str) -> bool {
        self.calls.get(call_id).is_some_and(|call| call.has_result)
    }

    pub fn result(&self, message_id: &str, call_id: &str) -> Option<Slot> {
        self.results.get(&(message_id.to_owned(), call_id.to_owned())).copied()
    }

    pub fn push(&mut self, message: Message) -> Slot {
        self.insert_after(self.last, message)
    }

    pub fn add_call(&mut self, holder: Slot, call: ToolCall) {
        self.bytes += call_bytes(&call);
        let index = self.get(holder).calls().len();
        self.calls
            .insert(call.id.clone(), Call { holder, index, is_repeated: false, has_result: false });
        self.get_mut(holder).tool_calls.get_or_insert_default().push(call);
    }

    /// Puts a tool message behind its call and the results that are there, or else last.
    pub fn add_result(&mut self, result: Message) -> Slot {
        let Some(holder) = result.tool_call_id.as_deref().and_then(|id| self.awaiting(id)) else {
            return self.push(result);
        };
        let mut before = self.nodes[holder].last_result.unwrap_or(holder);
        while let Some(next) = self.nodes[before].next
            && matches!(self.get(next).role, Role::Tool | Role::Activity)
        {
            before = next;
        }
        let slot = self.insert_after(Some(before), result);
        self.nodes[holder].last_result = Some(slot);
        slot
    }

    /// The message whose call `id` a result answers: the newest with no result yet, or the newest.
    fn awaiting(&self, id: &str) -> Option<Slot> {
        let call = self.calls.get(id)?;
        if !call.is_repeated {
            return Some(call.holder);
        }
        let mut holders: Vec<(Slot, bool)> = Vec::new();
        for slot in self.slots() {
            let message = self.get(slot);
            if message.calls().iter().any(|call| call.id == id) {
                holders.push((slot, false));
            } else if let Some((_, answered)) = holders.last_mut() {
                *answered |= message.tool_call_id.as_deref() == Some(id);
            }
        }
        holders.iter().rfind(|(_, answered)| !answered).or(holders.last()).map(|(slot, _)| *slot)
    }

    /// Puts a message of another role in the place of the one at `slot`.
    pub fn overwrite(&mut self, slot: Slot, message: Message) {
        let extent = content_extent(&message);
        self.resized(message_bytes(self.get(slot)), message_bytes(&message));
        self.nodes[slot].extent = extent;
        let old = std::mem::replace(self.get_mut(slot), message);
        if old.tool_calls.is_some() || old.tool_call_id.is_some() {
            *self = std::mem::take(self).into_vec().into();
        }
    }

    fn insert_after(&mut self, before: Option<Slot>, mut message: Message) -> Slot {
        // A patch can leave any value as an activity's content, which is then read back as text or parts.
        if message.role == Role::Activity && !matches!(message.content, Some(Content::Activity(_)))
        {
            let content = serde_json::to_value(&message.content).unwrap_or_default();
            message.content = Some(Content::Activity(content));
        }
        let slot = self.nodes.len();
        let is_last = before == self.last;
        let next = before.and_then(|before| self.nodes[before].next.replace(slot));
        if is_last {
            self.last = Some(slot);
        }
        let first = self.by_id.entry(message.id.clone()).or_insert(Some(slot));
        if *first != Some(slot) && !is_last {
            *first = None;
        }
        for (index, call) in message.calls().iter().enumerate() {
            let new = Call { holder: slot, index, is_repeated: false, has_result: false };
            self.calls
                .entry(call.id.clone())
                .and_modify(|first| first.is_repeated = true)
                .or_insert(new);
        }
        if let Some(call_id) = &message.tool_call_id {
            self.results.entry((message.id.clone(), call_id.clone())).or_insert(slot);
            self.calls.get_mut(call_id).into_iter().for_each(|call| call.has_result = true);
        }
        self.bytes += message_bytes(&message);
        // Most runs hold a few messages, and a node is large: do not start with room for four.
        if self.nodes.len() < 4 {
            self.nodes.reserve_exact(1);
        }
        self.nodes.push(Node {
            extent: content_extent(&message),
            message,
            next,
            last_result: None,
        });
        slot
    }
}

impl From<Vec<Message>> for MessageList {
    fn from(messages: Vec<Message>) -> Self {
        let mut list = Self::default();
        for message in messages {
            list.push(message);
        }
        list
    }
}

impl Serialize for MessageList {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

fn content_extent(message: &Message) -> Extent {
    match &message.content {
        Some(Content::Activity(value)) => Extent::of(value),
        _ => Extent::default(),
    }
}

pub(super) fn content_bytes(content: Option<&Content>) -> usize {
    match content {
        None => 0,
        Some(Content::Text(text)) => text.len(),
        Some(Content::Activity(value)) => Extent::of(value).bytes,
        Some(parts) => crate::json::encode(parts).len(),
    }
}

fn message_bytes(message: &Message) -> usize {
    let labels = [
        &message.name,
        &message.error,
        &message.activity_type,
        &message.encrypted_value,
        &message.encrypted_value_type,
    ];
    OVERHEAD_BYTES
        + content_bytes(message.content.as_ref())
        + labels.into_iter().flatten().map(String::len).sum::<usize>()
        + message.calls().iter().map(call_bytes).sum::<usize>()
        + metadata_bytes(message.metadata.as_ref())
}

fn call_bytes(call: &ToolCall) -> usize {
    OVERHEAD_BYTES
        + call.function.name.len()
        + call.function.arguments.len()
        + metadata_bytes(call.metadata.as_ref())
}

fn metadata_bytes(metadata: Option<&Map>) -> usize {
    metadata.into_iter().flatten().map(|(key, value)| key.len() + Extent::of(value).bytes).sum()
}
