//! Two different things under one id. Clients would merge them, so the second gets an id of its own.

use super::Pipeline;
use super::calls::call_event;
use crate::event::{Action, Code, EventType, EventView, Item, Violation, excerpt, ids};
use crate::json;
use crate::types::Role;

impl Pipeline {
    /// Whether the message that `start` opens has the id of one that someone else said, as an answer
    /// has that comes under the id of its reasoning.
    pub(super) fn has_id_of_another_role(&self, start: &EventView<'_>) -> bool {
        let id = start.text("messageId").unwrap_or_default();
        let Some(held) = self.conversation.message(&id) else { return false };
        match start.field("role").and_then(|role| json::decode::<Role>(role).ok()) {
            _ if held.role == Role::Activity => false,
            Some(role) => role != held.role,
            None => matches!(held.role, Role::Reasoning | Role::Tool),
        }
    }

    /// Gives the message or activity that `event` begins an id of its own, for the rest of the stream.
    pub(super) fn rename(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        let old = event.text("messageId").unwrap_or_default();
        let item = event.item().map(|(_, item, _)| item);
        let new = match item.filter(|_| ids::split_message_id(&old).is_none()) {
            Some(item) => self.within_id_limit(ids::second_message_id(&old, item)),
            None => self.carry.ids.fresh(),
        };
        let message = format!(
            "{} has the id {} of another kind of message; renamed it to {}",
            event.name(),
            excerpt(&old),
            excerpt(&new)
        );
        self.note(Action::Repaired, false, Code::SharedId, message);
        let renamed = event.edit().with_text("messageId", &new);
        let producers_id = ids::split_message_id(&old).map_or(&*old, |(own, _)| own);
        self.carry.renames_of(item).insert(producers_id.to_owned(), new);
        self.admit_made(renamed)
    }

    /// Gives the call that `start` begins an id of its own, if it has that of an earlier call.
    pub(super) fn tell_calls_apart(&mut self, start: &EventView<'_>) -> Result<(), Violation> {
        self.keep_parent_apart_from_reasoning(start);
        let old = start.text("toolCallId").unwrap_or_default();
        let earlier_id = self.client_call_id(&old).to_owned();
        if !self.is_another_call(start, &earlier_id) {
            return Ok(());
        }
        let is_open = self.verifier.is_open(Item::ToolCall, &earlier_id);
        let new = self.next_call_id(&old, &earlier_id);
        let message = format!(
            "TOOL_CALL_START has the id {} of an earlier call; renamed it to {}",
            excerpt(&old),
            excerpt(&new)
        );
        self.note(Action::Repaired, is_open, Code::SharedId, message);
        self.carry.renamed_calls.insert(old.into_owned(), new);
        if is_open && self.has_whole_arguments(&earlier_id) {
            self.admit_made(call_event(EventType::ToolCallEnd, &earlier_id))?;
        }
        Ok(())
    }

    /// Gives an answer that begins with a call an id of its own, if it has that of its reasoning.
    fn keep_parent_apart_from_reasoning(&mut self, start: &EventView<'_>) {
        let Some(old) = start.text("parentMessageId") else { return };
        let is_reasoning =
            self.conversation.message(&old).is_some_and(|held| held.role == Role::Reasoning);
        if !is_reasoning || self.carry.renamed_messages.contains_key(&*old) {
            return;
        }
        let new = self.within_id_limit(ids::second_message_id(&old, Item::Text));
        let message = format!(
            "TOOL_CALL_START has the reasoning {} as its parent; renamed the parent to {}",
            excerpt(&old),
            excerpt(&new)
        );
        self.note(Action::Repaired, false, Code::SharedId, message);
        self.carry.renamed_messages.insert(old.into_owned(), new);
    }

    /// Whether `start` begins a new call, and does not announce the call `earlier_id` again.
    fn is_another_call(&self, start: &EventView<'_>, earlier_id: &str) -> bool {
        let Some((holder, earlier)) = self.conversation.call(earlier_id) else { return false };
        let name = start.text("toolCallName").unwrap_or_default();
        let earlier = &earlier.function;
        let is_other_tool = earlier.name != name && !earlier.name.is_empty() && !name.is_empty();
        let is_restated = start.text("parentMessageId").is_some_and(|parent| {
            self.carry.renamed_messages.get(&*parent).map_or(&*parent, String::as_str) == holder.id
        });
        if self.conversation.has_run_answered(earlier_id) {
            // A result can overtake the arguments, and the call is then opened again for the rest.
            return is_other_tool || !is_restated || json::is_whole(&earlier.arguments);
        }
        if self.conversation.is_answered(earlier_id).is_some() {
            // A call that is no more than a name so far may still have that name corrected.
            return is_other_tool && !earlier.arguments.is_empty();
        }
        // The call is an earlier run's. Some clients send an approval as its result too.
        let is_among = |calls: &[String]| calls.iter().any(|id| id == earlier_id);
        let is_over = !is_among(&self.settings.resumed_calls)
            && (self.conversation.has_result(earlier_id)
                || is_among(&self.settings.cut_off_calls)
                || is_among(&self.settings.passed_calls));
        is_other_tool || (is_over && !is_restated)
    }

    fn next_call_id(&mut self, producers_id: &str, earlier_id: &str) -> String {
        let (_, earlier) = ids::split_call_id(earlier_id);
        let mut candidates = (earlier..u32::MAX).map(|nth| ids::nth_call_id(producers_id, nth + 1));
        match candidates.find(|id| self.conversation.call(id).is_none()) {
            Some(id) => self.within_id_limit(id),
            None => self.carry.ids.fresh(),
        }
    }

    /// Clients send ids back, and an input with one that is too long would be refused.
    fn within_id_limit(&mut self, id: String) -> String {
        if id.len() <= self.settings.limits.max_id_bytes { id } else { self.carry.ids.fresh() }
    }
}
