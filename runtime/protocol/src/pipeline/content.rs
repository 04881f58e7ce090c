//! Applying events to the conversation, and keeping what a client would lose with only a warning.

use foldhash::{HashMap, HashSet};

use super::Pipeline;
use super::order::opener;
use crate::event::{Action, Code, EventType, EventView, Item, Verb, Violation};
use crate::json::{self, Object};
use crate::reduce::{Conversation, Skipped};
use crate::types::{Message, Role, ToolCall};

impl Pipeline {
    /// Applies and records an event that the verifier has passed.
    pub(super) fn apply(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        if !self.is_ended {
            self.check_growth()?;
        }
        match event.kind() {
            Some(EventType::MessagesSnapshot)
                if self.repairs()
                    && let Some(snapshot) = self.with_open_items(event) =>
            {
                let message =
                    "MESSAGES_SNAPSHOT left out what was still streaming; added it".into();
                self.note(Action::Repaired, false, Code::SnapshotConflict, message);
                return self.admit_made(snapshot);
            }
            Some(EventType::ActivitySnapshot)
                if self.repairs() && self.would_overwrite_open_message(event) =>
            {
                return self.rename(event);
            }
            Some(EventType::TextMessageStart | EventType::ReasoningMessageStart)
                if self.repairs() && self.has_id_of_another_role(event) =>
            {
                return self.rename(event);
            }
            _ => self.flag(event),
        }
        match self.conversation.apply(event) {
            Ok(()) => {}
            Err(Skipped::Refused(violation)) => return Err(violation),
            Err(skipped) if self.repairs() && self.keep(event, &skipped)? => return Ok(()),
            Err(skipped) => {
                let code = match skipped {
                    Skipped::IdTaken => Code::SharedId,
                    Skipped::NoTarget if event.item().is_some() => Code::SnapshotConflict,
                    _ => Code::PatchFailed,
                };
                self.note(Action::Flagged, false, code, format!("{} {skipped}", event.name()));
            }
        }
        self.record(event);
        self.restate_state_after(event)
    }

    /// Follows a patch that end users cannot be given a part of with the state that it has left.
    fn restate_state_after(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        if !self.settings.state_keys.as_ref().is_some_and(|keys| keys.cannot_split(event)) {
            return Ok(());
        }
        let state = json::encode(self.conversation.state());
        self.admit_made(Object::event(EventType::StateSnapshot).with("snapshot", state))
    }

    /// Admits `event` in a form that clients will not skip, if there is one.
    fn keep(&mut self, event: &EventView<'_>, skipped: &Skipped) -> Result<bool, Violation> {
        match (skipped, event.item()) {
            (Skipped::IdTaken, Some((Verb::Open, ..))) => self.rename(event)?,
            (
                Skipped::NoTarget,
                Some((Verb::Continue, item @ (Item::Text | Item::Reasoning), _)),
            ) => {
                let message = format!(
                    "{} is for a message that a snapshot removed; started it anew",
                    event.name()
                );
                self.note(Action::Repaired, false, Code::SnapshotConflict, message);
                self.admit_made(
                    Object::event(item.closer()).with_copies(&event.fields, &["messageId"]),
                )?;
                self.admit_made(opener(event, item))?;
                self.admit_made(event.edit())?;
            }
            (Skipped::PatchFailed(_), _) => {
                let Some(patch) = self.conversation.mend_patch(event) else { return Ok(false) };
                let message = format!("{} {skipped}; rewrote it to do what it meant", event.name());
                self.note(Action::Repaired, false, Code::PatchFailed, message);
                let field =
                    if event.kind() == Some(EventType::StateDelta) { "delta" } else { "patch" };
                self.admit_made(event.edit().with(field, json::encode(&patch)))?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn would_overwrite_open_message(&self, activity: &EventView<'_>) -> bool {
        let id = activity.text("messageId").unwrap_or_default();
        activity.field("replace") != Some("false")
            && [Item::Text, Item::Reasoning]
                .into_iter()
                .any(|item| self.verifier.is_open(item, &id))
    }

    /// The snapshot with each open message and call that it lacks, if it lacks any.
    fn with_open_items<'e>(&self, snapshot: &EventView<'e>) -> Option<Object<'e>> {
        let open = self.verifier.open_items();
        if !open.iter().any(|open| open.item.content().is_some()) {
            return None;
        }
        let mut listed = Listed::new(snapshot, &self.conversation);
        let mut is_changed = false;
        for open in open {
            let id = open.id();
            is_changed |= match open.item {
                Item::Text | Item::Reasoning => {
                    self.conversation.message(&id).is_some_and(|held| listed.add_message(held))
                }
                Item::ToolCall => self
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
struct Listed<'s> {
    messages: Vec<Object<'s>>,
    positions: HashMap<String, usize>,
    calls: HashSet<String>,
    /// The role and text of each message that is new to clients. It may be a held one, renamed.
    newcomers: HashSet<(Role, String)>,
    has_reasoning: bool,
}

impl<'s> Listed<'s> {
    fn new(snapshot: &'s EventView<'_>, conversation: &Conversation) -> Self {
        let mut listed = Self::default();
        for message in json::objects(snapshot.field("messages")) {
            let role = message.get("role").and_then(|role| json::decode(role).ok());
            listed.has_reasoning |= role == Some(Role::Reasoning);
            if !conversation.holds(&message.text("id").unwrap_or_default()) {
                let text = message.text("content").filter(|text| !text.is_empty());
                listed.newcomers.extend(role.zip(text.map(Into::into)));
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

    fn add_message(&mut self, held: &Message) -> bool {
        // Clients spare reasoning when a snapshot has none.
        let is_kept = self.positions.contains_key(&held.id)
            || held.role == Role::Activity
            || (held.role == Role::Reasoning && !self.has_reasoning)
            || self.newcomers.contains(&(held.role, held.text().into_owned()));
        !is_kept && self.push_held(held)
    }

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
