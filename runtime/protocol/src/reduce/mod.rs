//! Events to messages and state, exactly as the official client builds them.
//!
//! An event costs time in proportion to its own size, not to that of the conversation.

mod history;
mod list;
mod patch;
mod quirks;
mod run;
mod snapshot;
mod sparse;
mod work;

pub(crate) use history::transcript_object;
pub use history::{History, Transcript};
use list::{MessageList, Slot, content_bytes};
use patch::Extent;
pub(crate) use quirks::is_same;
pub(crate) use run::CUSTOM_INTERRUPT;
use run::RunMemory;
use serde::{Deserialize, Serialize};
pub(crate) use work::HOOK_ERROR;

use crate::event::{EventType, EventView, Item, Limits, Verb, Violation};
use crate::json;
use crate::types::*;

/// The messages, state and pending interrupts that a stream has built so far.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Conversation {
    messages: MessageList,
    state: Value,
    state_extent: Extent,
    interrupts: Vec<Interrupt>,
    run: RunMemory,
    /// Whether the stream has shown any work of its producer's.
    has_produced: bool,
    #[serde(skip)]
    limits: Limits,
}

/// Why an event had no effect. The official client carries on after all but the last.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Skipped {
    /// The message or call that it names is not held.
    #[error("names something that the conversation does not hold")]
    NoTarget,
    /// Its id is that of another kind of message.
    #[error("has the id of another kind of message")]
    IdTaken,
    /// One of its patch's operations failed, so none was applied.
    #[error("does not apply: {0}")]
    PatchFailed(String),
    /// It is malformed, or would take the conversation past a limit.
    #[error(transparent)]
    Refused(#[from] Violation),
}

impl Conversation {
    /// Begins from what a client already holds.
    pub fn new(transcript: Transcript, limits: Limits) -> Self {
        let Transcript { messages, state, interrupts, custom_interrupts } = transcript;
        let state_extent = Extent::of(&state);
        Self {
            messages: messages.into(),
            state,
            state_extent,
            interrupts,
            run: RunMemory { custom_interrupts, ..RunMemory::default() },
            has_produced: false,
            limits,
        }
    }

    /// The messages, in order.
    pub fn messages(&self) -> impl Iterator<Item = &Message> {
        self.messages.iter()
    }

    /// The first message with this id.
    pub fn message(&self, id: &str) -> Option<&Message> {
        self.messages.find(id).map(|slot| self.messages.get(slot))
    }

    /// The call with this id, and the message that holds it.
    pub fn call(&self, id: &str) -> Option<(&Message, &ToolCall)> {
        self.messages.call(id)
    }

    /// The state.
    pub fn state(&self) -> &Value {
        &self.state
    }

    /// What the newest finished run is waiting to have answered.
    pub fn interrupts(&self) -> &[Interrupt] {
        &self.interrupts
    }

    /// The ids of the calls that the newest run started and has not answered, oldest first.
    pub fn pending_calls(&self) -> impl Iterator<Item = &str> {
        let calls = &self.run.calls[self.run.answered_through..];
        calls.iter().filter(|(_, answered)| !**answered).map(|(id, _)| id.as_str())
    }

    /// Messages, state and interrupts, to keep or to begin another run from.
    pub fn into_transcript(self) -> Transcript {
        Transcript {
            messages: self.messages.into_vec(),
            state: self.state,
            interrupts: self.interrupts,
            custom_interrupts: self.run.custom_interrupts,
        }
    }

    /// Fails if the messages have outgrown [`Limits::max_thread_bytes`].
    pub fn check_size(&self) -> Result<(), Violation> {
        match self.bytes() > self.limits.max_thread_bytes {
            true => Err(Violation::too_large("the thread", self.limits.max_thread_bytes)),
            false => Ok(()),
        }
    }

    /// The JSON of [`Self::into_transcript`], with nothing copied for it.
    pub fn to_json(&self) -> String {
        transcript_object(&self.messages, &self.state, &self.interrupts, self.custom_interrupts())
            .to_json()
    }

    /// Applies one event of a valid stream whose chunks have been expanded.
    pub fn apply(&mut self, event: &EventView<'_>) -> Result<(), Skipped> {
        use EventType::*;
        self.has_produced = self.has_produced || self.is_work(event);
        match event.item() {
            Some((verb, item @ (Item::Text | Item::Reasoning), id)) => {
                self.apply_to_message(event, verb, item, &id)
            }
            Some((verb, Item::ToolCall, id)) => self.apply_to_call(event, verb, &id),
            Some((_, Item::Subagent, _)) => {
                self.run.keep_subagent_event(event);
                Ok(())
            }
            Some(_) => Ok(()),
            None if event.kind() == Some(Custom) => {
                self.run.keep_custom(event);
                Ok(())
            }
            None if matches!(event.kind(), None | Some(Raw | RunError)) => Ok(()),
            None if let Some(delta) = plain_state_patch(event) => {
                patch::apply(&mut self.state, &mut self.state_extent, &delta, &self.limits)
            }
            None => self.apply_whole(Event::from_json(event.json())?),
        }
    }

    fn apply_whole(&mut self, event: Event) -> Result<(), Skipped> {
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
                self.state_extent = Extent::of(&snapshot).check(&self.limits)?;
                self.state = snapshot;
                self.run.has_state_snapshot = true;
            }
            Event::StateDelta(StateDelta { delta, .. }) => {
                patch::apply(&mut self.state, &mut self.state_extent, &delta, &self.limits)?;
            }
            Event::MessagesSnapshot(snapshot) => {
                self.messages =
                    snapshot::reconcile(std::mem::take(&mut self.messages).into_vec(), snapshot)
                        .into();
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
        item: Item,
        id: &str,
    ) -> Result<(), Skipped> {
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
                message.subagent_run_id = event.tag().map(Into::into);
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

    fn apply_to_call(
        &mut self,
        event: &EventView<'_>,
        verb: Verb,
        id: &str,
    ) -> Result<(), Skipped> {
        if verb == Verb::Open {
            self.start_call(event, id);
        }
        let call = self.messages.call_mut(id).ok_or(Skipped::NoTarget)?;
        let before = call.function.arguments.len();
        if verb != Verb::Open && self.run.restating.remove(id) && verb == Verb::Continue {
            call.function.arguments.clear();
        }
        let (replaced, merged) = merge(&mut call.metadata, metadata_of(event));
        let after = call.function.arguments.len();
        self.messages.resized(before + replaced, after + merged);
        if verb == Verb::Continue {
            self.append(Item::ToolCall, id, event.field("delta").unwrap_or_default());
        }
        Ok(())
    }

    /// Adds the JSON string `delta` to a message or a call that is held.
    pub(crate) fn append(&mut self, item: Item, id: &str, delta: &str) {
        let delta = self.run.whole_characters(id, delta);
        let delta = json::unquote(&delta).unwrap_or_default();
        if item == Item::ToolCall {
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
            self.run.restating.insert(id.to_owned());
            return;
        }
        let parent_id = event.text("parentMessageId").filter(|parent| !parent.is_empty());
        let parent = parent_id.as_deref().and_then(|parent| self.messages.find(parent));
        let holder = parent
            .filter(|&slot| self.messages.get(slot).role == Role::Assistant)
            .unwrap_or_else(|| {
                let carrier_id = parent_id.as_deref().filter(|_| parent.is_none()).unwrap_or(id);
                let mut carrier = Message::new(carrier_id, Role::Assistant);
                carrier.subagent_run_id =
                    event.tag().filter(|_| !self.messages.contains(carrier_id)).map(Into::into);
                self.messages.push(carrier)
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
            None => drop(self.messages.push(activity)),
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
        let (activity, extent) = self.messages.activity_mut(slot);
        let Some(Content::Activity(content)) = &mut activity.content else {
            return Err(Skipped::NoTarget);
        };
        let before = extent.bytes;
        patch::apply(content, extent, &delta.patch, &self.limits)?;
        activity.activity_type = Some(delta.activity_type);
        let after = extent.bytes;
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

    /// A value that comes with no type has none, whatever the one before it had.
    fn apply_encrypted(&mut self, encrypted: ReasoningEncryptedValue) {
        let id = &encrypted.entity_id;
        let place = match encrypted.subtype {
            EncryptedSubtype::ToolCall => (self.messages.call_mut(id))
                .map(|call| (&mut call.encrypted_value, &mut call.encrypted_value_type)),
            EncryptedSubtype::Message => (self.messages.find(id))
                .map(|slot| self.messages.get_mut(slot))
                .filter(|message| message.role != Role::Activity)
                .map(|message| (&mut message.encrypted_value, &mut message.encrypted_value_type)),
        };
        let Some((value, value_type)) = place else { return };
        let weigh =
            |texts: [&Option<String>; 2]| texts.into_iter().flatten().map(String::len).sum();
        let before = weigh([value, value_type]);
        *value = Some(encrypted.encrypted_value);
        *value_type = encrypted.encrypted_value_type;
        let after = weigh([value, value_type]);
        self.messages.resized(before, after);
    }

    fn merge_into_message(&mut self, slot: Slot, metadata: Option<Map>) {
        if metadata.is_none() {
            return;
        }
        let (replaced, merged) = merge(&mut self.messages.get_mut(slot).metadata, metadata);
        self.messages.resized(replaced, merged);
    }

    /// The patch of a `STATE_DELTA` or an `ACTIVITY_DELTA` that failed, as its author meant it.
    pub(crate) fn mend_patch(&self, event: &EventView<'_>) -> Option<Vec<PatchOperation>> {
        match Event::from_json(event.json()).ok()? {
            Event::StateDelta(event) => patch::mend(&self.state, &event.delta, &self.limits),
            Event::ActivityDelta(event) => match &self.message(&event.message_id)?.content {
                Some(Content::Activity(content)) => {
                    patch::mend(content, &event.patch, &self.limits)
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// The state, if this run has sent all of it, so that every viewer can patch it.
    pub(crate) fn streamed_state(&self) -> Option<&Value> {
        self.run.has_state_snapshot.then_some(&self.state)
    }

    /// Whether this run has started the call `id`, and if so whether it has answered it.
    pub(crate) fn is_answered(&self, id: &str) -> Option<bool> {
        self.run.calls.get(id).copied()
    }

    /// Whether this run has given a result to the call `id`, its own or an earlier run's.
    pub(crate) fn has_run_answered(&self, id: &str) -> bool {
        self.is_answered(id) == Some(true) || self.run.answered_earlier.contains(id)
    }

    /// Whether a result of the call `id` is held, from any run or from the client.
    pub(crate) fn has_result(&self, id: &str) -> bool {
        self.messages.has_result(id)
    }

    pub(crate) fn has_produced(&self) -> bool {
        self.has_produced
    }

    /// Whether [`Self::interrupts`] are this run's own.
    pub(crate) fn has_interrupted(&self) -> bool {
        self.run.has_interrupted
    }

    pub(crate) fn custom_interrupts(&self) -> &[Map] {
        &self.run.custom_interrupts
    }

    /// The JSON of the run's events that no snapshot holds, and that a late viewer still needs.
    pub(crate) fn standing_events(&self) -> impl Iterator<Item = &str> {
        self.run.subagent_events.iter().chain(&self.run.predict_state).map(String::as_str)
    }

    pub(crate) fn holds(&self, message_id: &str) -> bool {
        self.messages.contains(message_id)
    }

    pub(crate) fn holds_result(&self, message_id: &str, call_id: &str) -> bool {
        self.messages.result(message_id, call_id).is_some()
    }

    pub(crate) fn is_restating(&self, call_id: &str) -> bool {
        self.run.restating.contains(call_id)
    }

    pub(crate) fn half_character(&self, id: &str) -> Option<u16> {
        self.run.halves.get(id).copied()
    }

    /// Roughly the memory that the messages take, with the events that are kept for late viewers.
    pub(crate) fn bytes(&self) -> usize {
        self.messages.bytes() + self.run.kept_bytes
    }

    pub(crate) fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }
}

/// The patch of a `STATE_DELTA` with nothing to strip. These come by the thousand, and building the
/// whole event takes several times as long.
fn plain_state_patch(event: &EventView<'_>) -> Option<Vec<PatchOperation>> {
    let delta = event.field("delta").filter(|_| event.kind() == Some(EventType::StateDelta))?;
    (!json::nests_deeper(delta, Limits::NESTING_CEILING)).then(|| json::decode(delta).ok())?
}

fn metadata_of(event: &EventView<'_>) -> Option<Map> {
    json::decode(event.field("metadata")?).ok()
}

/// Merges top-level keys, newest winning. Gives the bytes that went and the bytes that came.
fn merge(held: &mut Option<Map>, incoming: Option<Map>) -> (usize, usize) {
    let Some(incoming) = incoming else { return (0, 0) };
    let held = held.get_or_insert_default();
    incoming.into_iter().fold((0, 0), |(went, came), (key, value)| {
        let (key_bytes, value_bytes) = (key.len(), Extent::of(&value).bytes);
        let old_bytes = held.insert(key, value).map_or(0, |old| key_bytes + Extent::of(&old).bytes);
        (went + old_bytes, came + key_bytes + value_bytes)
    })
}
