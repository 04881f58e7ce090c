//! Repairing the order of tool call events.
//!
//! Clients run a tool when its call ends, so repair never ends a call whose arguments are cut off.
//! After a second start event, clients replace the arguments with the next delta, so repair takes
//! care that no argument text is lost or added twice.

use super::Pipeline;
use super::order::opener;
use crate::event::{Code, EventType, EventView, OpenKind, Verb, Violation, excerpt};
use crate::json::{self, Object};

impl Pipeline {
    /// Opens the call that the event `arguments` continues. Fails with `violation` if the tool's
    /// name is not known.
    pub(super) fn open_call_for(
        &mut self,
        arguments: &EventView<'_>,
        id: &str,
        violation: Violation,
    ) -> Result<(), Violation> {
        let held = self.conversation.call(id).map(|(_, call)| call.function.clone());
        let name = held.as_ref().map(|held| held.name.as_str().into());
        let name = name.or(arguments.text("toolCallName")).ok_or(violation.clone())?;
        self.report_repair(&violation, "opened it");
        let mut start = opener(arguments, OpenKind::ToolCall).with_text("toolCallName", &name);
        // The start names the call's message, since a bare start after a result would look like a
        // new call.
        if let Some((holder, _)) = self.conversation.call(id)
            && (self.conversation.has_result(id) || self.conversation.has_run_answered(id))
        {
            start = start.with_text("parentMessageId", &holder.id);
        }
        self.admit_generated(start)?;
        match held.filter(|held| !held.arguments.is_empty()) {
            Some(held) => self.admit_generated(
                Object::call_event(EventType::ToolCallArgs, id).with_text("delta", &held.arguments),
            ),
            None => Ok(()),
        }
    }

    /// Fails if an open call's arguments are cut off.
    pub(super) fn check_calls_can_end(&self) -> Result<(), Violation> {
        // A call that has a result and never had arguments is a call of a tool that takes none.
        let can_end = |id: &str| {
            self.has_whole_arguments(id)
                || (self.arguments(id) == Some("")
                    && self.conversation.is_answered(id) == Some(true))
        };
        let cut_off = self.verifier.open_of(OpenKind::ToolCall).filter(|call| !can_end(&call.id()));
        match cut_off.min_by_key(|call| call.order) {
            None => Ok(()),
            Some(call) => {
                let message = format!(
                    "the run finished in the middle of the arguments of tool call {}",
                    excerpt(&call.id())
                );
                Err(Violation::new(Code::IncompleteArguments, message))
            }
        }
    }

    /// Ends the chunked calls that were left open, where `next` shows that no more of their
    /// arguments will come.
    pub(super) fn end_chunked_calls(&mut self, next: &EventView<'_>) -> Result<(), Violation> {
        use EventType::*;
        let incomplete = &mut self.resume_state.incomplete_chunked_calls;
        if incomplete.is_empty() {
            return Ok(());
        }
        let named = next.text("toolCallId").unwrap_or_default();
        let ended = match next.kind() {
            Some(RunFinished | MessagesSnapshot) => std::mem::take(incomplete),
            Some(ToolCallStart | ToolCallResult) => incomplete.take(&*named).into_iter().collect(),
            Some(kind @ (ToolCallArgs | ToolCallEnd)) if incomplete.remove(&*named) => {
                let problem = format!("{kind} is for call {}, which was chunked", excerpt(&named));
                self.report_repair(
                    &Violation::new(Code::InvalidChunk, problem),
                    "kept the call open for it",
                );
                return Ok(());
            }
            _ => return Ok(()),
        };
        for id in &ended {
            self.admit_generated(Object::call_event(ToolCallEnd, id))?;
        }
        Ok(())
    }

    /// Handles arguments that follow a second start of an open call, which often repeat the first
    /// ones. Returns `true` if `event` needs nothing more.
    pub(super) fn handle_repeated_arguments(
        &mut self,
        event: &EventView<'_>,
    ) -> Result<bool, Violation> {
        if self.resume_state.repeated_calls.is_empty() {
            return Ok(false);
        }
        let Some((verb, OpenKind::ToolCall)) = event.acts_on() else { return Ok(false) };
        let id = event.item_id();
        if !self.resume_state.repeated_calls.remove(id) || verb != Verb::Continue {
            return Ok(false);
        }
        let Some((_, held)) = self.conversation.call(id) else { return Ok(false) };
        let held = &held.function;
        let delta = event.text("delta").unwrap_or_default();
        // Some producers announce a call before they know its arguments.
        if held.arguments == "{}" && delta.starts_with('{') && delta != "{}" {
            let start = opener(event, OpenKind::ToolCall).with_text("toolCallName", &held.name);
            self.admit_generated(Object::call_event(EventType::ToolCallEnd, id))?;
            self.admit_generated(start)?;
            return Ok(false);
        }
        if json::is_whole(&held.arguments) {
            self.resume_state.repeated_calls.insert(id.to_owned());
            return Ok(true);
        }
        let Some(rest) = delta.strip_prefix(&*held.arguments) else { return Ok(false) };
        self.admit_generated(event.edit().with_text("delta", rest))?;
        Ok(true)
    }

    pub(super) fn arguments(&self, call_id: &str) -> Option<&str> {
        self.conversation.call(call_id).map(|(_, call)| &*call.function.arguments)
    }

    pub(super) fn has_whole_arguments(&self, call_id: &str) -> bool {
        self.arguments(call_id).is_some_and(json::is_whole)
    }

    pub(super) fn is_open_and_partial(&self, call_id: &str) -> bool {
        self.verifier.is_open(OpenKind::ToolCall, call_id) && !self.has_whole_arguments(call_id)
    }
}
