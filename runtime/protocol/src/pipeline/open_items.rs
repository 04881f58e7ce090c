//! Adding to a `MESSAGES_SNAPSHOT` the messages and calls that are still streaming.
//!
//! Clients remove whatever a snapshot omits, and would then drop the rest of its deltas.

use foldhash::{HashMap, HashSet};

use super::Pipeline;
use crate::event::{EventView, OpenKind};
use crate::json::{self, Object};
use crate::reduce::Conversation;
use crate::types::{Message, Role, ToolCall};

impl Pipeline {
    /// Returns the snapshot with each open message and call that it lacks, or `None` if it lacks
    /// none.
    pub(super) fn with_open_items<'e>(&self, snapshot: &EventView<'e>) -> Option<Object<'e>> {
        let open = self.verifier.open_items();
        if !open.iter().any(|open| open.item.content().is_some()) {
            return None;
        }
        let mut listed = SnapshotMessages::new(snapshot, &self.conversation);
        let mut is_changed = false;
        for open in open {
            let id = open.id();
            is_changed |= match open.item {
                OpenKind::Text | OpenKind::Reasoning => {
                    self.conversation.message(&id).is_some_and(|held| listed.add_message(held))
                }
                OpenKind::ToolCall => self
                    .conversation
                    .call(&id)
                    .is_some_and(|(holder, call)| listed.add_call(holder, call)),
                _ => false,
            };
        }
        is_changed.then(|| {
            snapshot
                .edit()
                .with("messages", json::array(listed.messages.iter().map(Object::to_json)))
        })
    }
}

/// The messages of a snapshot, as they were sent.
#[derive(Default)]
struct SnapshotMessages<'s> {
    messages: Vec<Object<'s>>,
    positions: HashMap<String, usize>,
    calls: HashSet<String>,
    /// The role and text of each message whose id is new to clients. Such a message may be an open
    /// one under another id.
    new_messages: HashSet<(Role, String)>,
    has_reasoning: bool,
}

impl<'s> SnapshotMessages<'s> {
    fn new(snapshot: &'s EventView<'_>, conversation: &Conversation) -> Self {
        let mut listed = Self::default();
        for message in json::objects(snapshot.field("messages")) {
            let role = message.get("role").and_then(|role| json::decode(role).ok());
            listed.has_reasoning |= role == Some(Role::Reasoning);
            if !conversation.has_message(&message.text("id").unwrap_or_default()) {
                let text = message.text("content").filter(|text| !text.is_empty());
                listed.new_messages.extend(role.zip(text.map(Into::into)));
            }
            listed.push(message);
        }
        listed
    }

    fn push(&mut self, message: Object<'s>) {
        let id = |object: &Object<'_>| object.text("id").unwrap_or_default().into_owned();
        self.positions.insert(id(&message), self.messages.len());
        self.calls.extend(json::objects(message.get("toolCalls")).map(|call| id(&call)));
        self.messages.push(message);
    }

    fn push_held(&mut self, held: &Message) -> bool {
        Object::parse(&json::encode(held)).map(|held| self.push(held.into_owned())).is_ok()
    }

    /// Adds `held` if clients would otherwise lose it, and says whether it did.
    fn add_message(&mut self, held: &Message) -> bool {
        // Clients keep their reasoning messages when a snapshot has none.
        let is_kept = self.positions.contains_key(&held.id)
            || held.role == Role::Activity
            || (held.role == Role::Reasoning && !self.has_reasoning)
            || self.new_messages.contains(&(held.role, held.text().into_owned()));
        !is_kept && self.push_held(held)
    }

    /// Adds `call`, which the message `holder` made, if it is missing, and says whether it did.
    fn add_call(&mut self, holder: &Message, call: &ToolCall) -> bool {
        if !self.calls.insert(call.id.clone()) {
            return false;
        }
        let Some(&at) = self.positions.get(&holder.id) else { return self.push_held(holder) };
        let listed = &mut self.messages[at];
        if listed.text("role").as_deref() != Some("assistant") {
            return false;
        }
        let added = json::encode(call);
        let mut calls = listed.get("toolCalls").and_then(json::elements).unwrap_or_default();
        calls.push(&added);
        listed.set("toolCalls", json::array(calls));
        true
    }
}
