//! What each event does to a [`Conversation`].

use serde::Deserialize;

use super::list::Slot;
use super::operation::Operation;
use super::run_memory::RunMemory;
use super::size::Size;
use super::{Conversation, Snapshot, patch, snapshot};
use crate::event::{Code, EventType, EventView, Limits, OpenKind, Verb, Violation, shape};
use crate::json::{self, Node};
use crate::types::{Content, EncryptedSubtype, Json, JsonMap, Message, Outcome, Role, ToolCall};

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

// These hold the fields of an event that the conversation needs. Reading a whole `Event` would
// build trees from its free-form values, which may be as large as the event.

#[derive(Deserialize)]
struct Started {
    input: Option<EchoedInput>,
}

#[derive(Deserialize)]
struct EchoedInput {
    messages: Vec<Message>,
}

#[derive(Deserialize)]
struct Finished {
    outcome: Option<Outcome>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CallResult {
    message_id: String,
    tool_call_id: String,
    content: Content,
    subagent_run_id: Option<String>,
    metadata: Option<JsonMap>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Activity {
    message_id: String,
    activity_type: String,
    content: JsonMap,
    replace: Option<bool>,
    subagent_run_id: Option<String>,
    metadata: Option<JsonMap>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Encrypted {
    subtype: EncryptedSubtype,
    entity_id: String,
    encrypted_value: String,
    encrypted_value_type: Option<String>,
}

impl Conversation {
    /// Applies one event of a valid stream whose chunks have been expanded.
    pub fn apply(&mut self, event: &EventView<'_>) -> Result<(), Skipped> {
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
            None => self.apply_other(event),
        }
    }

    /// Applies an event that does not open, continue or close an item.
    fn apply_other(&mut self, event: &EventView<'_>) -> Result<(), Skipped> {
        use EventType::*;
        let Some(kind) = event.kind() else { return Ok(()) };
        match kind {
            Custom => self.run.keep_custom(event),
            RunStarted => self.start_run(shape::decode(event)?),
            RunFinished => match shape::decode::<Finished>(event)?.outcome {
                Some(Outcome::Interrupt { interrupts }) => {
                    self.interrupts = interrupts;
                    self.run.has_interrupted = true;
                }
                _ => self.interrupts.clear(),
            },
            StateSnapshot => self.set_state(event)?,
            StateDelta => patch::apply(&mut self.state, &patch_of(event)?, &self.limits)?,
            MessagesSnapshot => {
                let snapshot: Snapshot = shape::decode(event)?;
                let held = std::mem::take(&mut self.messages).into_vec();
                self.left_out.note_snapshot(&held, &snapshot.messages);
                self.messages = snapshot::reconcile(held, snapshot).into();
            }
            ToolCallResult => self.apply_result(shape::decode(event)?),
            ActivitySnapshot => self.apply_activity(shape::decode(event)?),
            ActivityDelta => self.patch_activity(event)?,
            ReasoningEncryptedValue => self.apply_encrypted(shape::decode(event)?),
            _ => {}
        }
        Ok(())
    }

    fn start_run(&mut self, started: Started) {
        // A message may be continued by the next run, even in the middle of a character.
        let halves = std::mem::take(&mut self.run.halves);
        self.run = RunMemory { halves, ..RunMemory::default() };
        for message in started.input.into_iter().flat_map(|input| input.messages) {
            if !self.messages.contains(&message.id) {
                self.messages.push(message);
            }
        }
    }

    fn set_state(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        let snapshot = event.fields.get("snapshot").ok_or_else(|| malformed(event))?;
        if json::nests_deeper(snapshot, self.limits.nesting()) {
            return Err(Violation::too_deep("the state", self.limits.nesting()));
        }
        let state = Node::parse(snapshot).map_err(|_| malformed(event))?;
        if state.bytes() > self.limits.max_state_bytes {
            return Err(Violation::too_large("the state", self.limits.max_state_bytes));
        }
        self.state = state.into();
        self.run.has_state_snapshot = true;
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
        let before = Size::of_call(call);
        if verb != Verb::Open && self.run.restarted_calls.remove(id) && verb == Verb::Continue {
            call.function.arguments.clear();
        }
        merge(&mut call.metadata, metadata_of(event));
        let after = Size::of_call(call);
        self.messages.resized(before, after);
        if verb == Verb::Continue {
            self.append(OpenKind::ToolCall, id, event.field("delta").unwrap_or_default());
        }
        Ok(())
    }

    /// Adds the JSON string `delta` to the text of a message or the arguments of a call.
    pub(crate) fn append(&mut self, item: OpenKind, id: &str, delta: &str) {
        let delta = self.run.whole_characters(id, delta);
        let delta = json::unquote(&delta).unwrap_or_default();
        let text = if item == OpenKind::ToolCall {
            self.messages.call_mut(id).map(|call| &mut call.function.arguments)
        } else {
            self.messages.find(id).map(|slot| self.messages.text_mut(slot))
        };
        let Some(text) = text else { return };
        let before = Size::of_text(text);
        text.push_str(&delta);
        let after = Size::of_text(text);
        self.messages.resized(before, after);
    }

    fn start_call(&mut self, event: &EventView<'_>, id: &str) {
        let name = event.text("toolCallName").unwrap_or_default();
        self.run.calls.entry(id.to_owned()).or_insert(false);
        if let Some(known) = self.messages.call_mut(id) {
            let before = Size::of_text(&std::mem::replace(&mut known.function.name, name.into()));
            let after = Size::of_text(&known.function.name);
            self.messages.resized(before, after);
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

    fn apply_result(&mut self, result: CallResult) {
        self.run.answer(&result.tool_call_id);
        let slot = match self.messages.result(&result.message_id, &result.tool_call_id) {
            Some(slot) => {
                let after = Size::of_content(Some(&result.content));
                let before = self.messages.get_mut(slot).content.replace(result.content);
                self.messages.resized(Size::of_content(before.as_ref()), after);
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

    fn apply_activity(&mut self, snapshot: Activity) {
        let mut activity = Message::new(&snapshot.message_id, Role::Activity)
            .with_activity_type(snapshot.activity_type)
            .with_content(Content::Activity(snapshot.content.0));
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

    fn patch_activity(&mut self, event: &EventView<'_>) -> Result<(), Skipped> {
        let patch = patch_of(event)?;
        let text = |name| event.text(name).ok_or_else(|| malformed(event));
        let activity_type = text("activityType")?;
        let slot = self.find_activity(&text("messageId")?)?;
        self.merge_into_message(slot, metadata_of(event));
        self.change_activity(slot, |content, limits| patch::apply(content, &patch, limits))
            .ok_or(Skipped::NoTarget)??;
        let held_type = &mut self.messages.get_mut(slot).activity_type;
        let before = Size::of_labels([&held_type.replace(activity_type.into())]);
        let after = Size::of_labels([held_type]);
        self.messages.resized(before, after);
        Ok(())
    }

    /// Even a patch that fails can change the memory that the content takes, by opening it.
    fn change_activity<T>(
        &mut self,
        slot: Slot,
        change: impl FnOnce(&mut Json, &Limits) -> T,
    ) -> Option<T> {
        let Some(Content::Activity(content)) = &mut self.messages.get_mut(slot).content else {
            return None;
        };
        let before = Size::of_json(content);
        let result = change(content, &self.limits);
        let after = Size::of_json(content);
        self.messages.resized(before, after);
        Some(result)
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
    fn apply_encrypted(&mut self, encrypted: Encrypted) {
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
        let before = Size::of_labels([value, value_type]);
        *value = Some(encrypted.encrypted_value);
        *value_type = encrypted.encrypted_value_type;
        let after = Size::of_labels([value, value_type]);
        self.messages.resized(before, after);
    }

    fn merge_into_message(&mut self, slot: Slot, metadata: Option<JsonMap>) {
        if metadata.is_none() {
            return;
        }
        let held = &mut self.messages.get_mut(slot).metadata;
        let before = Size::of_metadata(held.as_ref());
        merge(held, metadata);
        let after = Size::of_metadata(held.as_ref());
        self.messages.resized(before, after);
    }

    /// Returns the JSON of a patch that does what the failed one of a `STATE_DELTA` or an
    /// `ACTIVITY_DELTA` meant. The conversation stays as it is.
    pub(crate) fn repair_patch(&mut self, event: &EventView<'_>) -> Option<String> {
        let failed = patch_of(event).ok()?;
        if event.kind() == Some(EventType::StateDelta) {
            return patch::repair(&mut self.state, &failed, &self.limits);
        }
        let slot = self.messages.find(&event.text("messageId")?)?;
        self.change_activity(slot, |content, limits| patch::repair(content, &failed, limits))?
    }
}

/// The patch of a `STATE_DELTA` or an `ACTIVITY_DELTA`, without any operations of unknown kinds.
fn patch_of(event: &EventView<'_>) -> Result<Vec<Operation>, Violation> {
    if json::nests_deeper(event.json(), Limits::NESTING_CEILING) {
        return Err(Violation::too_deep("an event", Limits::NESTING_CEILING));
    }
    let field = if event.kind() == Some(EventType::StateDelta) { "delta" } else { "patch" };
    let read = |event: &EventView<'_>| Operation::read_all(event.field(field)?);
    match read(event) {
        Some(patch) => Ok(patch),
        None => read(&EventView::parse(&shape::strip(event)?)?).ok_or_else(|| malformed(event)),
    }
}

fn malformed(event: &EventView<'_>) -> Violation {
    Violation::new(Code::InvalidField, format!("{} lacks a field that it needs", event.name()))
}

fn metadata_of(event: &EventView<'_>) -> Option<JsonMap> {
    json::decode(event.field("metadata")?).ok()
}

/// Merges the top-level keys of `incoming` into `held`, replacing those that it has already.
fn merge(held: &mut Option<JsonMap>, incoming: Option<JsonMap>) {
    let Some(incoming) = incoming else { return };
    let Some(JsonMap(merged)) = held else {
        *held = Some(incoming);
        return;
    };
    let members = merged.node_mut().0.container_mut();
    if let (Some(members), Some(incoming)) = (members, incoming.0.node().object()) {
        for (key, value) in incoming.members() {
            members.set(&key, value);
        }
    }
}
