//! Applying events to the conversation, and keeping what a client would lose with only a warning.

use foldhash::HashSet;

use super::Pipeline;
use super::order::opener;
use crate::finding::{Action, Code, Violation, excerpt};
use crate::json::{self, Object};
use crate::kind::{EventType, Item, Verb};
use crate::reduce::Skipped;
use crate::types::{Message, ToolCall};
use crate::view::EventView;

impl Pipeline {
    /// Applies and records an event that the verifier has passed.
    pub(super) fn apply(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        let limit = self.settings.limits.max_thread_bytes;
        if self.conversation.bytes() + self.verifier.bytes() > limit && !self.is_ended {
            return Err(Violation::too_large("the thread", limit));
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
        Ok(())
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

    /// Gives the item that `event` begins an id of its own, for the rest of the stream.
    fn rename(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        let (old, new) = (event.text("messageId").unwrap_or_default(), self.carry.ids.fresh());
        let message = format!(
            "{} has the id {} of another kind of message; renamed it to {new}",
            event.name(),
            excerpt(&old)
        );
        self.note(Action::Repaired, false, Code::SharedId, message);
        let renamed = event.edit().with_text("messageId", &new);
        let renames = if event.item().is_some() {
            &mut self.carry.renamed_messages
        } else {
            &mut self.carry.renamed_activities
        };
        renames.insert(old.into_owned(), new);
        self.admit_made(renamed)
    }

    /// `event` with the ids that clients know, if they differ from the producer's.
    pub(super) fn with_client_ids<'e>(&self, event: &EventView<'e>) -> Option<Object<'e>> {
        use EventType::*;
        let (renames, field) = match event.kind()? {
            RunStarted | RunFinished => return self.with_client_thread(event),
            ActivitySnapshot | ActivityDelta => (&self.carry.renamed_activities, "messageId"),
            ToolCallStart => (&self.carry.renamed_messages, "parentMessageId"),
            ReasoningEncryptedValue if event.field("subtype") == Some("\"message\"") => {
                (&self.carry.renamed_messages, "entityId")
            }
            kind if matches!(kind.acts_on(), Some((_, Item::Text | Item::Reasoning))) => {
                (&self.carry.renamed_messages, "messageId")
            }
            _ => return None,
        };
        if renames.is_empty() {
            return None;
        }
        Some(event.edit().with_text(field, renames.get(&*event.text(field)?)?))
    }

    /// Takes back what only the agent was meant to see: its name for the thread, and who called.
    fn with_client_thread<'e>(&self, event: &EventView<'e>) -> Option<Object<'e>> {
        let restored = |fields: &Object<'e>| {
            let is_alias = self
                .settings
                .agent_thread_id
                .as_deref()
                .is_some_and(|alias| fields.text("threadId").as_deref() == Some(alias));
            let fields = (is_alias || fields.get("runbus").is_some())
                .then(|| fields.clone().without("runbus"))?;
            Some(if is_alias {
                fields.with_text("threadId", &self.settings.thread_id)
            } else {
                fields
            })
        };
        let input = event.field("input").and_then(|input| Object::parse(input).ok());
        match input.and_then(|input| restored(&input.into_owned())) {
            Some(input) => Some(
                restored(&event.fields)
                    .unwrap_or_else(|| event.edit())
                    .with("input", input.to_json()),
            ),
            None => restored(&event.fields),
        }
    }

    /// The snapshot with each open message and call that it lacks, if it lacks any.
    fn with_open_items<'e>(&self, snapshot: &EventView<'e>) -> Option<Object<'e>> {
        let open = self.verifier.open_items();
        if !open.iter().any(|open| open.item.content().is_some()) {
            return None;
        }
        let mut listed = Listed(json::objects(snapshot.field("messages")).collect());
        let mut is_changed = false;
        for open in open {
            is_changed |= match open.item {
                Item::Text | Item::Reasoning => {
                    self.conversation.message(&open.id()).is_some_and(|held| {
                        listed.add_message(held, open.item, |id| self.conversation.holds(id))
                    })
                }
                Item::ToolCall => self
                    .conversation
                    .call(&open.id())
                    .is_some_and(|(holder, call)| listed.add_call(holder, call)),
                _ => false,
            };
        }
        is_changed.then(|| {
            snapshot.edit().with("messages", json::array(listed.0.iter().map(Object::to_json)))
        })
    }
}

/// The messages of a snapshot, as they were sent.
struct Listed<'s>(Vec<Object<'s>>);

impl Listed<'_> {
    fn position(&self, id: &str) -> Option<usize> {
        self.0.iter().rposition(|message| message.text("id").as_deref() == Some(id))
    }

    fn push(&mut self, message: &Message) {
        self.0.extend(Object::parse(&json::encode(message)).map(Object::into_owned));
    }

    fn add_message(&mut self, held: &Message, item: Item, is_held: impl Fn(&str) -> bool) -> bool {
        let role = json::encode(&held.role);
        let mut of_role =
            self.0.iter().filter(|message| message.get("role") == Some(&*role)).peekable();
        // Clients spare reasoning when a snapshot has none.
        let is_spared =
            item == Item::Reasoning && role == "\"reasoning\"" && of_role.peek().is_none();
        let is_renamed = !held.text().is_empty()
            && of_role.any(|message| {
                message.text("content") == Some(held.text())
                    && !is_held(&message.text("id").unwrap_or_default())
            });
        let is_missing = self.position(&held.id).is_none() && !is_spared && !is_renamed;
        if is_missing {
            self.push(held);
        }
        is_missing
    }

    fn add_call(&mut self, holder: &Message, call: &ToolCall) -> bool {
        let calls = self.0.iter().flat_map(|message| json::objects(message.get("toolCalls")));
        let ids: HashSet<String> =
            calls.filter_map(|call| call.text("id").map(Into::into)).collect();
        if ids.contains(&call.id) {
            return false;
        }
        let Some(at) = self.position(&holder.id) else {
            self.push(holder);
            return true;
        };
        let listed = &mut self.0[at];
        if listed.get("role") != Some("\"assistant\"") {
            return false;
        }
        let (mut calls, added) = (
            listed.get("toolCalls").and_then(json::elements).unwrap_or_default(),
            json::encode(call),
        );
        calls.push(&added);
        listed.set("toolCalls", json::array(calls));
        true
    }
}
