//! The ids that clients know, where those are not the producer's.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::Pipeline;
use super::calls::call_event;
use crate::finding::{Action, Code, Violation, excerpt};
use crate::json::{self, Object};
use crate::kind::{EventType, Item};
use crate::view::EventView;

impl Pipeline {
    /// Gives the item that `event` begins an id of its own, for the rest of the stream.
    pub(super) fn rename(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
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

    /// Gives a call of another tool under a known id one of its own. Clients would overwrite the first.
    pub(super) fn tell_calls_apart(&mut self, start: &EventView<'_>) -> Result<(), Violation> {
        let old = start.text("toolCallId").unwrap_or_default();
        let Some((_, first)) = self.conversation.call(self.client_call_id(&old)) else {
            return Ok(());
        };
        let (first_id, first) = (first.id.clone(), &first.function);
        let name = start.text("toolCallName").unwrap_or_default();
        // A call that is no more than a name so far may still have that name corrected.
        let is_bare =
            first.arguments.is_empty() && self.conversation.is_answered(&first_id) == Some(false);
        if is_bare || first.name == name || first.name.is_empty() || name.is_empty() {
            return Ok(());
        }
        let is_open = self.verifier.is_open(Item::ToolCall, &first_id);
        let new = self.carry.ids.fresh();
        let message = format!(
            "TOOL_CALL_START has the id {} of a call of another tool; renamed it to {new}",
            excerpt(&old)
        );
        self.note(Action::Repaired, is_open, Code::SharedId, message);
        self.carry.renamed_calls.insert(old.into_owned(), new);
        if is_open && self.has_whole_arguments(&first_id) {
            self.admit_made(call_event(EventType::ToolCallEnd, &first_id))?;
        }
        Ok(())
    }

    /// The newest call that the producer has started under `id`.
    pub(super) fn client_call_id<'s>(&'s self, id: &'s str) -> &'s str {
        self.carry.renamed_calls.get(id).map_or(id, String::as_str)
    }

    /// `event` with the ids that clients know, if they differ from the producer's.
    pub(super) fn with_client_ids<'e>(&self, event: &EventView<'e>) -> Option<Object<'e>> {
        use EventType::*;
        let carry = &self.carry;
        let (messages, calls) = (&carry.renamed_messages, &carry.renamed_calls);
        let fields = &event.fields;
        match event.kind()? {
            RunStarted => self.with_client_thread(event),
            RunFinished => {
                let changed = self.with_client_thread(event);
                self.with_pending_calls(changed.as_ref().unwrap_or(fields)).or(changed)
            }
            ActivitySnapshot | ActivityDelta => {
                renamed(fields, "messageId", &carry.renamed_activities)
            }
            ToolCallStart => {
                let changed = renamed(fields, "toolCallId", calls);
                renamed(changed.as_ref().unwrap_or(fields), "parentMessageId", messages).or(changed)
            }
            ToolCallArgs | ToolCallEnd => renamed(fields, "toolCallId", calls),
            ToolCallResult => renamed(fields, "toolCallId", calls)
                .filter(|_| !self.awaits_result(&event.text("toolCallId").unwrap_or_default())),
            ReasoningEncryptedValue => match &*event.text("subtype")? {
                "message" => renamed(fields, "entityId", messages),
                _ => renamed(fields, "entityId", calls),
            },
            kind if matches!(kind.acts_on(), Some((_, Item::Text | Item::Reasoning))) => {
                renamed(fields, "messageId", messages)
            }
            _ => None,
        }
    }

    /// Of two calls that came under one id, the first is answered first.
    fn awaits_result(&self, call_id: &str) -> bool {
        self.conversation.is_answered(call_id) == Some(false)
    }

    /// A finish whose list of pending calls names a renamed one, with the list as the stream shows it.
    fn with_pending_calls<'e>(&self, finished: &Object<'e>) -> Option<Object<'e>> {
        let outcome = Object::parse(finished.get("outcome")?).ok()?;
        let listed = json::elements(outcome.get("pendingToolCallIds")?)?;
        let is_renamed = |id: Cow<'_, str>| self.carry.renamed_calls.contains_key(&*id);
        listed.into_iter().filter_map(json::unquote).any(is_renamed).then(|| {
            let pending = json::array(self.conversation.pending_calls().map(json::quote));
            finished.clone().with("outcome", outcome.with("pendingToolCallIds", pending).to_json())
        })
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
}

fn renamed<'e>(
    fields: &Object<'e>,
    name: &'static str,
    renames: &BTreeMap<String, String>,
) -> Option<Object<'e>> {
    if renames.is_empty() {
        return None;
    }
    let new = renames.get(&*fields.text(name)?)?;
    Some(fields.clone().with_text(name, new))
}
