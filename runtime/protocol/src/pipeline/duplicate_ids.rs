//! Two different messages or calls under one id. Clients would merge them, so the second is given
//! an id of its own. `renames` then puts that id into later events.

use super::Pipeline;
use crate::event::{Action, Code, EventType, EventView, OpenKind, Violation, excerpt, ids};
use crate::json::{self, Object};
use crate::types::Role;

impl Pipeline {
    /// Whether `start` opens a message under the id of one with another role. The usual case is an
    /// answer that comes under the id of its reasoning.
    pub(super) fn has_id_of_another_role(&self, start: &EventView<'_>) -> bool {
        let id = start.text("messageId").unwrap_or_default();
        let Some(held) = self.conversation.message(&id) else { return false };
        match start.field("role").and_then(|role| json::decode::<Role>(role).ok()) {
            _ if held.role == Role::Activity => false,
            Some(role) => role != held.role,
            None => matches!(held.role, Role::Reasoning | Role::Tool),
        }
    }

    /// Gives a new id to the message or activity that `event` begins, for the rest of the stream.
    pub(super) fn rename(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        let old = event.text("messageId").unwrap_or_default();
        let item = event.acts_on().map(|(_, item)| item);
        let new = match item.filter(|_| ids::split_message_id(&old).is_none()) {
            Some(item) => self.within_id_limit(ids::second_message_id(&old, item)),
            None => self.resume_state.ids.fresh(),
        };
        let message = format!(
            "{} has the id {} of another kind of message; renamed it to {}",
            event.name(),
            excerpt(&old),
            excerpt(&new)
        );
        self.add_finding(Action::Repaired, false, Code::SharedId, message);
        let renamed = event.edit().with_text("messageId", &new);
        let producers_id = ids::split_message_id(&old).map_or(&*old, |(id, _)| id);
        self.resume_state.renames_of(item).insert(producers_id.to_owned(), new);
        self.admit_generated(renamed)
    }

    /// Gives a new id to the call that `start` begins, if it is a new call under an earlier call's
    /// id.
    pub(super) fn rename_if_new_call(&mut self, start: &EventView<'_>) -> Result<(), Violation> {
        self.rename_reasoning_parent(start);
        let old = start.text("toolCallId").unwrap_or_default();
        let earlier_id = self.client_call_id(&old).to_owned();
        if !self.is_another_call(start, &earlier_id) {
            return Ok(());
        }
        let is_open = self.verifier.is_open(OpenKind::ToolCall, &earlier_id);
        let new = self.next_call_id(&old, &earlier_id);
        let message = format!(
            "TOOL_CALL_START has the id {} of an earlier call; renamed it to {}",
            excerpt(&old),
            excerpt(&new)
        );
        self.add_finding(Action::Repaired, is_open, Code::SharedId, message);
        self.resume_state.renamed_calls.insert(old.into_owned(), new);
        if is_open && self.has_whole_arguments(&earlier_id) {
            self.admit_generated(Object::call_event(EventType::ToolCallEnd, &earlier_id))?;
        }
        Ok(())
    }

    /// Renames a call's parent message if that id belongs to a reasoning message, which cannot hold
    /// calls.
    fn rename_reasoning_parent(&mut self, start: &EventView<'_>) {
        let Some(old) = start.text("parentMessageId") else { return };
        let is_reasoning =
            self.conversation.message(&old).is_some_and(|held| held.role == Role::Reasoning);
        if !is_reasoning || self.resume_state.renamed_messages.contains_key(&*old) {
            return;
        }
        let new = self.within_id_limit(ids::second_message_id(&old, OpenKind::Text));
        let message = format!(
            "TOOL_CALL_START has the reasoning {} as its parent; renamed the parent to {}",
            excerpt(&old),
            excerpt(&new)
        );
        self.add_finding(Action::Repaired, false, Code::SharedId, message);
        self.resume_state.renamed_messages.insert(old.into_owned(), new);
    }

    /// Whether `start` begins a new call, and does not announce the call `earlier_id` again.
    fn is_another_call(&self, start: &EventView<'_>, earlier_id: &str) -> bool {
        let Some((holder, earlier)) = self.conversation.call(earlier_id) else { return false };
        let name = start.text("toolCallName").unwrap_or_default();
        let earlier = &earlier.function;
        let is_other_tool = earlier.name != name && !earlier.name.is_empty() && !name.is_empty();
        let names_same_parent = start.text("parentMessageId").is_some_and(|parent| {
            self.resume_state.renamed_messages.get(&*parent).map_or(&*parent, String::as_str)
                == holder.id
        });
        if self.conversation.has_run_answered(earlier_id) {
            // A result can come before the last arguments. The call is then started again for the
            // rest, and is still the same call.
            return is_other_tool || !names_same_parent || json::is_whole(&earlier.arguments);
        }
        if self.conversation.is_answered(earlier_id).is_some() {
            // A call that has no arguments yet may be started again to correct its name.
            return is_other_tool && !earlier.arguments.is_empty();
        }
        // The call is from an earlier run. A result alone does not show that it is over, since some
        // clients also send an approval as the call's result.
        let is_among = |calls: &[String]| calls.iter().any(|id| id == earlier_id);
        let is_over = !is_among(&self.settings.resumed_calls)
            && (self.conversation.has_result(earlier_id)
                || is_among(&self.settings.cut_off_calls)
                || is_among(&self.settings.passed_calls));
        is_other_tool || (is_over && !names_same_parent)
    }

    fn next_call_id(&mut self, producers_id: &str, earlier_id: &str) -> String {
        let (_, earlier) = ids::split_call_id(earlier_id);
        let mut candidates = (earlier..u32::MAX).map(|nth| ids::nth_call_id(producers_id, nth + 1));
        match candidates.find(|id| self.conversation.call(id).is_none()) {
            Some(id) => self.within_id_limit(id),
            None => self.resume_state.ids.fresh(),
        }
    }

    /// Returns `id`, or a made-up id if it is too long. Clients send ids back, and the hub would
    /// refuse an input with an overlong one.
    fn within_id_limit(&mut self, id: String) -> String {
        if id.len() <= self.settings.limits.max_id_bytes {
            id
        } else {
            self.resume_state.ids.fresh()
        }
    }
}
