//! What repair does about tool calls.
//!
//! Clients act on a call's end, and take the first delta after a second start for the whole of the
//! arguments. So no end is added to arguments that are cut off, and nothing is appended twice.

use super::Pipeline;
use super::order::opener;
use crate::event::{Code, EventType, EventView, Item, Verb, Violation, excerpt};
use crate::json::{self, Object};

impl Pipeline {
    /// Opens the call that `arguments` is for. Without a name, there is no safe way.
    pub(super) fn open_call_for(
        &mut self,
        arguments: &EventView<'_>,
        id: &str,
        violation: Violation,
    ) -> Result<(), Violation> {
        let held = self.conversation.call(id).map(|(_, call)| call.function.clone());
        let name = held.as_ref().map(|held| held.name.as_str().into());
        let name = name.or(arguments.text("toolCallName")).ok_or(violation.clone())?;
        self.note_mended(&violation, "opened it");
        let mut start = opener(arguments, Item::ToolCall).with_text("toolCallName", &name);
        // Without its message, a start behind the result would pass for that of another call.
        if let Some((holder, _)) = self.conversation.call(id)
            && (self.conversation.has_result(id) || self.conversation.has_run_answered(id))
        {
            start = start.with_text("parentMessageId", &holder.id);
        }
        self.admit_made(start)?;
        match held.filter(|held| !held.arguments.is_empty()) {
            Some(held) => self.admit_made(
                call_event(EventType::ToolCallArgs, id).with_text("delta", &held.arguments),
            ),
            None => Ok(()),
        }
    }

    pub(super) fn check_calls_can_end(&self) -> Result<(), Violation> {
        // A call that has its result and never had arguments takes none.
        let can_end = |id: &str| {
            self.has_whole_arguments(id)
                || (self.arguments(id) == Some("")
                    && self.conversation.is_answered(id) == Some(true))
        };
        let cut_off = self.verifier.open_of(Item::ToolCall).filter(|call| !can_end(&call.id()));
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

    /// Ends parked calls where `next` shows that no more of their arguments will come.
    pub(super) fn release_parked_calls(&mut self, next: &EventView<'_>) -> Result<(), Violation> {
        use EventType::*;
        let parked = &mut self.carry.parked_calls;
        if parked.is_empty() {
            return Ok(());
        }
        let named = next.text("toolCallId").unwrap_or_default();
        let released = match next.kind() {
            Some(RunFinished | MessagesSnapshot) => std::mem::take(parked),
            Some(ToolCallStart | ToolCallResult) => parked.take(&*named).into_iter().collect(),
            Some(kind @ (ToolCallArgs | ToolCallEnd)) if parked.remove(&*named) => {
                let problem = format!("{kind} is for call {}, which was chunked", excerpt(&named));
                self.note_mended(
                    &Violation::new(Code::InvalidChunk, problem),
                    "kept the call open for it",
                );
                return Ok(());
            }
            _ => return Ok(()),
        };
        released.iter().try_for_each(|id| self.admit_made(call_event(ToolCallEnd, id)))
    }

    /// Deals with arguments that follow a second start of an open call, and says if it has.
    pub(super) fn takes_repeated_arguments(
        &mut self,
        event: &EventView<'_>,
    ) -> Result<bool, Violation> {
        if self.carry.repeated_calls.is_empty() {
            return Ok(false);
        }
        let Some((verb, Item::ToolCall, id)) = event.item() else { return Ok(false) };
        if !self.carry.repeated_calls.remove(&*id) || verb != Verb::Continue {
            return Ok(false);
        }
        let Some((_, held)) = self.conversation.call(&id) else { return Ok(false) };
        let (held, delta) = (&held.function, event.text("delta").unwrap_or_default());
        // Some producers announce a call before they know its arguments.
        if held.arguments == "{}" && delta.starts_with('{') && delta != "{}" {
            let start = opener(event, Item::ToolCall).with_text("toolCallName", &held.name);
            self.admit_made(call_event(EventType::ToolCallEnd, &id))?;
            self.admit_made(start)?;
            return Ok(false);
        }
        if json::is_whole(&held.arguments) {
            self.carry.repeated_calls.insert(id.into_owned());
            return Ok(true);
        }
        let Some(rest) = delta.strip_prefix(&*held.arguments) else { return Ok(false) };
        self.admit_made(event.edit().with_text("delta", rest))?;
        Ok(true)
    }

    pub(super) fn arguments(&self, call_id: &str) -> Option<&str> {
        self.conversation.call(call_id).map(|(_, call)| &*call.function.arguments)
    }

    pub(super) fn has_whole_arguments(&self, call_id: &str) -> bool {
        self.arguments(call_id).is_some_and(json::is_whole)
    }

    pub(super) fn is_open_and_partial(&self, call_id: &str) -> bool {
        self.verifier.is_open(Item::ToolCall, call_id) && !self.has_whole_arguments(call_id)
    }
}

pub(super) fn call_event(kind: EventType, call_id: &str) -> Object<'static> {
    Object::event(kind).with_text("toolCallId", call_id)
}
