//! The list of messages. Finding, appending and inserting a message take constant time.
//!
//! It is a linked list whose messages live in one `Vec`, so a message's index stays valid when another
//! is inserted before it. Ids need not be unique. As in the official client, an id means the first
//! message that has it.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::size::{Size, table_bytes};
use crate::json::{self, block_bytes};
use crate::types::{Content, Message, Role, ToolCall};

/// A message's index in that `Vec`. It changes only when the whole list is rebuilt.
pub(super) type Slot = usize;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(from = "Vec<Message>")]
pub(super) struct MessageList {
    messages: Vec<Message>,
    /// The links of the message in the same slot.
    links: Vec<Links>,
    /// The last message, if there is any. The first is always in slot 0.
    last: Option<Slot>,
    /// The first message with each id. The value is `None` if an insertion has left it unclear
    /// which of several comes first, and the list must then be searched.
    by_id: HashMap<String, Option<Slot>>,
    calls: HashMap<String, CallEntry>,
    /// Tool messages by message id and call id.
    results: HashMap<(String, String), Slot>,
    /// The size of the messages, and of the ids in those tables.
    size: Size,
    /// The slots before this one have been neither edited nor moved apart.
    unchanged: Slot,
}

#[derive(Debug, Clone)]
struct Links {
    next: Option<Slot>,
    /// The newest tool result that was inserted after this message. The next one goes after it.
    last_result: Option<Slot>,
}

#[derive(Debug, Clone, Copy)]
struct CallEntry {
    /// The message that holds the call, and the call's position in it.
    holder: Slot,
    index: usize,
    /// Whether several calls have this id. Some models number their calls from 1 in every turn.
    is_repeated: bool,
    has_result: bool,
}

impl MessageList {
    pub fn iter(&self) -> impl Iterator<Item = &Message> {
        self.slots().map(|slot| self.get(slot))
    }

    /// The same list, in which no message counts as changed yet.
    pub fn counting_changes(self) -> Self {
        Self { unchanged: self.messages.len(), ..self }
    }

    pub fn unchanged(&self) -> usize {
        self.unchanged
    }

    fn slots(&self) -> impl Iterator<Item = Slot> {
        std::iter::successors(self.last.map(|_| 0), |&slot| self.links[slot].next)
    }

    pub fn into_vec(self) -> Vec<Message> {
        let order: Vec<Slot> = self.slots().collect();
        if order.is_sorted() {
            return self.messages;
        }
        let mut messages: Vec<Option<Message>> = self.messages.into_iter().map(Some).collect();
        order.into_iter().filter_map(|slot| messages[slot].take()).collect()
    }

    /// What the messages count toward the thread's limit.
    pub fn bytes(&self) -> usize {
        self.size.bytes
    }

    /// The memory that the list holds.
    pub fn heap_bytes(&self) -> usize {
        self.size.heap
            + (Size::of_slots(&self.messages) + Size::of_slots(&self.links)).heap
            + table_bytes::<(String, Option<Slot>)>(self.by_id.capacity())
            + table_bytes::<(String, CallEntry)>(self.calls.capacity())
            + table_bytes::<((String, String), Slot)>(self.results.capacity())
    }

    /// Accounts for a change made through [`Self::get_mut`].
    pub fn resized(&mut self, before: Size, after: Size) {
        self.size.resize(before, after);
    }

    pub fn find(&self, id: &str) -> Option<Slot> {
        self.by_id.get(id)?.or_else(|| self.slots().find(|&slot| self.get(slot).id == id))
    }

    pub fn contains(&self, id: &str) -> bool {
        self.by_id.contains_key(id)
    }

    pub fn get(&self, slot: Slot) -> &Message {
        &self.messages[slot]
    }

    /// Returns a message to edit. The caller must not change its id, its role or its list of calls,
    /// since those are indexed.
    pub fn get_mut(&mut self, slot: Slot) -> &mut Message {
        self.unchanged = self.unchanged.min(slot);
        &mut self.messages[slot]
    }

    /// Returns a message's text to edit. Content of any other kind is first replaced with no text.
    pub fn text_mut(&mut self, slot: Slot) -> &mut String {
        self.unchanged = self.unchanged.min(slot);
        let content = &mut self.messages[slot].content;
        if !matches!(content, Some(Content::Text(_))) {
            self.size.resize(Size::of_content(content.as_ref()), Size::default());
            *content = Some("".into());
        }
        let Some(Content::Text(text)) = content else { unreachable!("it has just been made text") };
        text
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

    /// Adds a call to the message in the slot `holder`.
    pub fn add_call(&mut self, holder: Slot, call: ToolCall) {
        self.size += Size::of_call(&call) + size_in_table(&call.id);
        let index = self.get(holder).calls().len();
        self.calls.insert(
            call.id.clone(),
            CallEntry { holder, index, is_repeated: false, has_result: false },
        );
        let calls = self.get_mut(holder).tool_calls.get_or_insert_default();
        let before = Size::of_slots(calls);
        // Most messages make one call, and a call is large.
        if calls.is_empty() {
            calls.reserve_exact(1);
        }
        calls.push(call);
        let after = Size::of_slots(calls);
        self.resized(before, after);
    }

    /// Inserts a tool result after its call and the results that follow that call. A result with no
    /// call goes last.
    pub fn add_result(&mut self, result: Message) -> Slot {
        let Some(holder) = result.tool_call_id.as_deref().and_then(|id| self.holder_for_result(id))
        else {
            return self.push(result);
        };
        let mut before = self.links[holder].last_result.unwrap_or(holder);
        while let Some(next) = self.links[before].next
            && matches!(self.get(next).role, Role::Tool | Role::Activity)
        {
            before = next;
        }
        let slot = self.insert_after(Some(before), result);
        self.links[holder].last_result = Some(slot);
        slot
    }

    /// Finds the message whose call `id` a new result answers: the newest one that has no result
    /// yet, or else the newest.
    fn holder_for_result(&self, id: &str) -> Option<Slot> {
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
        self.resized(Size::of_message(self.get(slot)), Size::of_message(&message));
        let old = std::mem::replace(self.get_mut(slot), message);
        if old.tool_calls.is_some() || old.tool_call_id.is_some() {
            *self = std::mem::take(self).into_vec().into();
        }
    }

    fn insert_after(&mut self, before: Option<Slot>, message: Message) -> Slot {
        // A message is large, so the list grows by a quarter and does not double.
        if self.messages.len() == self.messages.capacity() {
            self.messages.reserve_exact(self.messages.len() / 4 + 1);
        }
        self.messages.push(message);
        self.unchanged = self.unchanged.min(before.map_or(0, |before| before + 1));
        self.link_next_after(before)
    }

    /// Links and indexes the first message that has not been yet.
    fn link_next_after(&mut self, before: Option<Slot>) -> Slot {
        let slot = self.links.len();
        let message = &mut self.messages[slot];
        // A patch can leave a string or a list as an activity's content. Deserializing reads that
        // as text or parts, so it is turned back here.
        if message.role == Role::Activity && !matches!(message.content, Some(Content::Activity(_)))
        {
            let content = json::decode(&json::encode(&message.content)).unwrap_or_default();
            message.content = Some(Content::Activity(content));
        }
        if let Some(calls) = &mut message.tool_calls {
            calls.shrink_to_fit();
        }
        let is_last = before == self.last;
        let next = before.and_then(|before| self.links[before].next.replace(slot));
        self.links.push(Links { next, last_result: None });
        if is_last {
            self.last = Some(slot);
        }
        let first = self.by_id.entry(message.id.clone()).or_insert(Some(slot));
        if *first != Some(slot) && !is_last {
            *first = None;
        }
        for (index, call) in message.calls().iter().enumerate() {
            let new = CallEntry { holder: slot, index, is_repeated: false, has_result: false };
            self.calls
                .entry(call.id.clone())
                .and_modify(|first| first.is_repeated = true)
                .or_insert(new);
            self.size += size_in_table(&call.id);
        }
        if let Some(call_id) = &message.tool_call_id {
            self.results.entry((message.id.clone(), call_id.clone())).or_insert(slot);
            self.size += size_in_table(&message.id) + size_in_table(call_id);
            if let Some(call) = self.calls.get_mut(call_id) {
                call.has_result = true;
            }
        }
        self.size += Size::of_message(message) + size_in_table(&message.id);
        slot
    }
}

/// The size of a copy of `id` that is the key of a table.
fn size_in_table(id: &str) -> Size {
    Size { bytes: 0, heap: block_bytes(id.len()) }
}

impl From<Vec<Message>> for MessageList {
    fn from(mut messages: Vec<Message>) -> Self {
        let count = messages.len();
        messages.shrink_to(count + count / 4);
        let mut list = Self { messages, links: Vec::with_capacity(count), ..Self::default() };
        list.by_id.reserve(count);
        for _ in 0..count {
            list.link_next_after(list.last);
        }
        list
    }
}

impl Serialize for MessageList {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}
