//! What each event does to a [`Conversation`].

use super::list::Slot;
use super::run_memory::RunMemory;
use super::size::{Size, content_bytes};
use super::{Conversation, patch, snapshot};
use crate::event::{EventType, EventView, Limits, OpenKind, Verb, Violation};
use crate::json;
use crate::types::{
    ActivityDelta, ActivitySnapshot, Content, EncryptedSubtype, Event, Map, Message, Outcome,
    PatchOperation, ReasoningEncryptedValue, Role, RunFinished, StateDelta, StateSnapshot,
    ToolCall, ToolCallResult,
};

/// Why an event had no effect. The official client carries on after every reason but `Refused`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Skipped {
    /// The conversation does not have the message or call that the event names.
    #[error("names something that the conversation does not hold")]
    NoTarget,
    /// The event's id belongs to another kind of message.
    #[error("has the id of another kind of message")]
    IdTaken,
    /// One operation of the event's patch failed, so none was applied.
    #[error("does not apply: {0}")]
    PatchFailed(String),
    /// The event is malformed, or would take the conversation past a limit.
    #[error(transparent)]
    Refused(#[from] Violation),
}

impl Conversation {
    /// Applies one event of a valid stream whose chunks have been expanded.
    pub fn apply(&mut self, event: &EventView<'_>) -> Result<(), Skipped> {
        use EventType::*;
        self.has_produced = self.has_produced || self.shows_progress(event);
        match event.acts_on() {
            Some((verb, item @ (OpenKind::Text | OpenKind::Reasoning))) => {
                self.apply_to_message(event, verb, item)
            }
            Some((verb, OpenKind::ToolCall)) => self.apply_to_call(event, verb),
            Some((_, OpenKind::Subagent)) => {
                self.run.keep_subagent_event(event);
                Ok(())
            }
            Some(_) => Ok(()),
            None if event.kind() == Some(Custom) => {
                self.run.keep_custom(event);
                Ok(())
            }
            None if matches!(event.kind(), None | Some(Raw | RunError)) => Ok(()),
            None if let Some(delta) = state_patch_of(event) => {
                patch::apply(&mut self.state, &mut self.state_size, &delta, &self.limits)
            }
            None => self.apply_typed(Event::from_json(event.json())?),
        }
    }

    /// Applies the events that are rare enough to be worth parsing into Rust values.
    fn apply_typed(&mut self, event: Event) -> Result<(), Skipped> {
        match event {
            Event::RunStarted(started) => {
                // A message may be continued by the next run, even in the middle of a character.
                let halves = std::mem::take(&mut self.run.halves);
                self.run = RunMemory { halves, ..RunMemory::default() };
                for message in started.input.into_iter().flat_map(|input| input.messages) {
                    if !self.messages.contains(&message.id) {
                        self.messages.push(message);
                    }
                }
            }
            Event::RunFinished(RunFinished {
                outcome: Some(Outcome::Interrupt { interrupts }),
                ..
            }) => {
                self.interrupts = interrupts;
                self.run.has_interrupted = true;
            }
            Event::RunFinished(_) => self.interrupts.clear(),
            Event::StateSnapshot(StateSnapshot { snapshot, .. }) => {
                self.state_size = Size::of(&snapshot).check(&self.limits)?;
                self.state = snapshot;
                self.run.has_state_snapshot = true;
            }
            Event::StateDelta(StateDelta { delta, .. }) => {
                patch::apply(&mut self.state, &mut self.state_size, &delta, &self.limits)?;
            }
            Event::MessagesSnapshot(snapshot) => {
                let held = std::mem::take(&mut self.messages).into_vec();
                self.left_out.note_snapshot(&held, &snapshot.messages);
                self.messages = snapshot::reconcile(held, snapshot).into();
            }
            Event::ToolCallResult(result) => self.apply_result(result),
            Event::ActivitySnapshot(snapshot) => self.apply_activity(snapshot),
            Event::ActivityDelta(delta) => self.patch_activity(delta)?,
            Event::ReasoningEncryptedValue(encrypted) => self.apply_encrypted(encrypted),
            _ => {}
        }
        Ok(())
    }

    fn apply_to_message(
        &mut self,
        event: &EventView<'_>,
        verb: Verb,
        item: OpenKind,
    ) -> Result<(), Skipped> {
        let id = event.item_id();
        let slot = match self.messages.find(id) {
            Some(slot) if self.messages.get(slot).role == Role::Activity => {
                return Err(Skipped::IdTaken);
            }
            Some(slot) => slot,
            None if verb == Verb::Open => {
                let role = event.field("role").and_then(|role| json::decode(role).ok());
                let mut message =
                    Message::new(id, role.unwrap_or(Role::Assistant)).with_content("");
                message.name =
                    event.text("name").filter(|_| message.role != Role::Reasoning).map(Into::into);
                message.subagent_run_id = event.subagent_run_id().map(Into::into);
                self.messages.push(message)
            }
            None => return Err(Skipped::NoTarget),
        };
        if verb == Verb::Continue {
            self.append(item, id, event.field("delta").unwrap_or_default());
        }
        self.merge_into_message(slot, metadata_of(event));
        Ok(())
    }

    fn apply_to_call(&mut self, event: &EventView<'_>, verb: Verb) -> Result<(), Skipped> {
        let id = event.item_id();
        if verb == Verb::Open {
            self.start_call(event, id);
        }
        let call = self.messages.call_mut(id).ok_or(Skipped::NoTarget)?;
        let before = call.function.arguments.len();
        if verb != Verb::Open && self.run.restarted_calls.remove(id) && verb == Verb::Continue {
            call.function.arguments.clear();
        }
        let change = merge(&mut call.metadata, metadata_of(event));
        let after = call.function.arguments.len();
        self.messages.resized(before + change.removed, after + change.added);
        if verb == Verb::Continue {
            self.append(OpenKind::ToolCall, id, event.field("delta").unwrap_or_default());
        }
        Ok(())
    }

    /// Adds the JSON string `delta` to the text of a message or the arguments of a call.
    pub(crate) fn append(&mut self, item: OpenKind, id: &str, delta: &str) {
        let delta = self.run.whole_characters(id, delta);
        let delta = json::unquote(&delta).unwrap_or_default();
        if item == OpenKind::ToolCall {
            let Some(call) = self.messages.call_mut(id) else { return };
            call.function.arguments.push_str(&delta);
        } else {
            let Some(slot) = self.messages.find(id) else { return };
            match &mut self.messages.get_mut(slot).content {
                Some(Content::Text(text)) => text.push_str(&delta),
                other => *other = Some(Content::from(&*delta)),
            }
        }
        self.messages.resized(0, delta.len());
    }

    fn start_call(&mut self, event: &EventView<'_>, id: &str) {
        let name = event.text("toolCallName").unwrap_or_default();
        self.run.calls.entry(id.to_owned()).or_insert(false);
        if let Some(known) = self.messages.call_mut(id) {
            known.function.name = name.into_owned();
            self.run.restarted_calls.insert(id.to_owned());
            return;
        }
        let parent_id = event.text("parentMessageId").filter(|parent| !parent.is_empty());
        let parent = parent_id.as_deref().and_then(|parent| self.messages.find(parent));
        let holder = parent
            .filter(|&slot| self.messages.get(slot).role == Role::Assistant)
            .unwrap_or_else(|| {
                let new_id = parent_id.as_deref().filter(|_| parent.is_none()).unwrap_or(id);
                let mut parent_message = Message::new(new_id, Role::Assistant);
                parent_message.subagent_run_id = event
                    .subagent_run_id()
                    .filter(|_| !self.messages.contains(new_id))
                    .map(Into::into);
                self.messages.push(parent_message)
            });
        self.messages.add_call(holder, ToolCall::function(id, name, ""));
    }

    fn apply_result(&mut self, result: ToolCallResult) {
        self.run.answer(&result.tool_call_id);
        let slot = match self.messages.result(&result.message_id, &result.tool_call_id) {
            Some(slot) => {
                let after = content_bytes(Some(&result.content));
                let before = self.messages.get_mut(slot).content.replace(result.content);
                self.messages.resized(content_bytes(before.as_ref()), after);
                slot
            }
            None => self.messages.add_result(Message::tool(
                result.message_id,
                result.tool_call_id,
                result.content,
            )),
        };
        self.messages.get_mut(slot).subagent_run_id = result.subagent_run_id;
        self.merge_into_message(slot, result.metadata);
    }

    fn apply_activity(&mut self, snapshot: ActivitySnapshot) {
        let mut activity = Message::new(&snapshot.message_id, Role::Activity)
            .with_activity_type(snapshot.activity_type)
            .with_content(Content::Activity(snapshot.content.into()));
        activity.subagent_run_id = snapshot.subagent_run_id;
        match self.messages.find(&snapshot.message_id) {
            None => {
                self.messages.push(activity);
            }
            Some(slot) if snapshot.replace != Some(false) => {
                let held = self.messages.get(slot);
                activity.metadata = held.metadata.clone().filter(|_| held.role == Role::Activity);
                self.messages.overwrite(slot, activity);
            }
            Some(_) => {}
        }
        if let Ok(slot) = self.find_activity(&snapshot.message_id) {
            self.merge_into_message(slot, snapshot.metadata);
        }
    }

    fn patch_activity(&mut self, delta: ActivityDelta) -> Result<(), Skipped> {
        let slot = self.find_activity(&delta.message_id)?;
        self.merge_into_message(slot, delta.metadata);
        let (activity, size) = self.messages.activity_mut(slot);
        let Some(Content::Activity(content)) = &mut activity.content else {
            return Err(Skipped::NoTarget);
        };
        let before = size.bytes;
        patch::apply(content, size, &delta.patch, &self.limits)?;
        activity.activity_type = Some(delta.activity_type);
        let after = size.bytes;
        self.messages.resized(before, after);
        Ok(())
    }

    fn find_activity(&self, id: &str) -> Result<Slot, Skipped> {
        let slot = self.messages.find(id).ok_or(Skipped::NoTarget)?;
        if self.messages.get(slot).role == Role::Activity {
            Ok(slot)
        } else {
            Err(Skipped::IdTaken)
        }
    }

    /// Replaces an encrypted value and its type together, so a value with no type clears the old
    /// type.
    fn apply_encrypted(&mut self, encrypted: ReasoningEncryptedValue) {
        let id = &encrypted.entity_id;
        let fields = match encrypted.subtype {
            EncryptedSubtype::ToolCall => (self.messages.call_mut(id))
                .map(|call| (&mut call.encrypted_value, &mut call.encrypted_value_type)),
            EncryptedSubtype::Message => (self.messages.find(id))
                .map(|slot| self.messages.get_mut(slot))
                .filter(|message| message.role != Role::Activity)
                .map(|message| (&mut message.encrypted_value, &mut message.encrypted_value_type)),
        };
        let Some((value, value_type)) = fields else { return };
        let total_bytes =
            |texts: [&Option<String>; 2]| texts.into_iter().flatten().map(String::len).sum();
        let before = total_bytes([value, value_type]);
        *value = Some(encrypted.encrypted_value);
        *value_type = encrypted.encrypted_value_type;
        let after = total_bytes([value, value_type]);
        self.messages.resized(before, after);
    }

    fn merge_into_message(&mut self, slot: Slot, metadata: Option<Map>) {
        if metadata.is_none() {
            return;
        }
        let change = merge(&mut self.messages.get_mut(slot).metadata, metadata);
        self.messages.resized(change.removed, change.added);
    }

    /// Rewrites the failed patch of a `STATE_DELTA` or an `ACTIVITY_DELTA` to do what it meant.
    pub(crate) fn repair_patch(&self, event: &EventView<'_>) -> Option<Vec<PatchOperation>> {
        match Event::from_json(event.json()).ok()? {
            Event::StateDelta(event) => patch::repair(&self.state, &event.delta, &self.limits),
            Event::ActivityDelta(event) => match &self.message(&event.message_id)?.content {
                Some(Content::Activity(content)) => {
                    patch::repair(content, &event.patch, &self.limits)
                }
                _ => None,
            },
            _ => None,
        }
    }
}

/// Parses only the patch of a `STATE_DELTA`, unless it has unknown operations. These events come by
/// the thousand, and parsing a whole [`Event`] takes several times as long.
fn state_patch_of(event: &EventView<'_>) -> Option<Vec<PatchOperation>> {
    let delta = event.field("delta").filter(|_| event.kind() == Some(EventType::StateDelta))?;
    if json::nests_deeper(delta, Limits::NESTING_CEILING) {
        return None;
    }
    json::decode(delta).ok()
}

fn metadata_of(event: &EventView<'_>) -> Option<Map> {
    json::decode(event.field("metadata")?).ok()
}

#[derive(Default)]
struct ByteChange {
    removed: usize,
    added: usize,
}

/// Merges the top-level keys of `incoming` into `held`, replacing those that it has already.
fn merge(held: &mut Option<Map>, incoming: Option<Map>) -> ByteChange {
    let mut change = ByteChange::default();
    let Some(incoming) = incoming else { return change };
    let held = held.get_or_insert_default();
    for (key, value) in incoming {
        let key_bytes = key.len();
        change.added += key_bytes + Size::of(&value).bytes;
        if let Some(old) = held.insert(key, value) {
            change.removed += key_bytes + Size::of(&old).bytes;
        }
    }
    change
}
