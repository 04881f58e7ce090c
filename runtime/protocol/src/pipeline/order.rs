//! Holding events to the verifier's rules, and the remedy for each rule that one breaks.
//!
//! Content gets the opener that it lacks. Openers and closers that say nothing new are dropped.
//! What is open at the finish is closed, unless it is a call whose arguments are cut off.

use super::Pipeline;
use crate::finding::{Code, Violation, excerpt};
use crate::json::{self, Object};
use crate::kind::{EventType, Item, Verb};
use crate::verify::{Misstep, Open};
use crate::view::{EventView, check_size};

impl Pipeline {
    /// Admits a plain event that is the producer's own, under the ids that clients know.
    pub(super) fn admit_from_producer(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        if !self.carry.parked_calls.is_empty() {
            self.release_parked_calls(event)?;
        }
        if event.kind() == Some(EventType::RunStarted) {
            self.finish_reopened_run()?;
            self.is_settled = false;
        }
        match self.with_client_ids(event) {
            Some(changed) => self.admit_made(changed),
            None => self.admit(event),
        }
    }

    pub(super) fn admit(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        match self.verifier.check(event) {
            Ok(())
                if !self.carry.repeated_calls.is_empty()
                    && self.drops_repeated_arguments(event) =>
            {
                Ok(())
            }
            Ok(()) => self.apply(event),
            Err(Misstep::NotStarted) if self.settings.opens_run => {
                self.open_run()?;
                self.admit(event)
            }
            Err(misstep) if self.repairs() => {
                self.deeper(|pipeline| pipeline.mend_order(event, misstep))
            }
            Err(misstep) => Err(self.verifier.describe(misstep, event)),
        }
    }

    /// Admits an event that a rule has made or changed.
    pub(super) fn admit_made(&mut self, event: Object<'_>) -> Result<(), Violation> {
        let json = event.to_json();
        check_size(&json, &self.settings.limits)?;
        self.deeper(|pipeline| pipeline.admit(&EventView::parse(&json)?))
    }

    fn mend_order(&mut self, event: &EventView<'_>, misstep: Misstep) -> Result<(), Violation> {
        let violation = self.verifier.describe(misstep, event);
        let (verb, id) = event.item().map(|(verb, _, id)| (verb, id)).unzip();
        let id = id.unwrap_or_default();
        let is_needless = verb == Some(Verb::Close)
            || (event.kind() == Some(EventType::ToolCallArgs) && self.has_whole_arguments(&id));
        match misstep {
            Misstep::NotStarted => {
                self.note_mended(&violation, "added one");
                self.open_run()?;
            }
            Misstep::AfterFinish
                if !is_needless && event.kind() != Some(EventType::RunFinished) =>
            {
                self.note_mended(&violation, "opened the run again to keep it");
                self.reopen_run()?;
            }
            Misstep::StillOpen => {
                self.check_calls_can_end()?;
                self.note_mended(&violation, "closed what was open");
                self.close_all(event.field("outcome"))?;
            }
            Misstep::WrongOwner(field) => {
                self.note_mended(&violation, "left that field out");
                return self.admit_made(event.edit().without(field));
            }
            Misstep::NotOpen(Item::Step) if let Some(step) = self.open_step_named(&id) => {
                self.note_mended(&violation, "gave it the tag of the step that was");
                return self.admit_made(step);
            }
            Misstep::NotOpen(item) if !is_needless => {
                return self.open_for(event, item, &id, violation);
            }
            _ => {
                if misstep == Misstep::AlreadyOpen(Item::ToolCall) && self.has_whole_arguments(&id)
                {
                    self.carry.repeated_calls.insert(id.into_owned());
                }
                self.note_mended(&violation, "dropped it");
                return Ok(());
            }
        }
        self.admit(event)
    }

    /// Opens the item that `content` is for, and admits `content`.
    fn open_for(
        &mut self,
        content: &EventView<'_>,
        item: Item,
        id: &str,
        violation: Violation,
    ) -> Result<(), Violation> {
        if item != Item::ToolCall {
            self.note_mended(&violation, "opened it");
            self.admit_made(opener(content, item))?;
            // Opening may have given the item another id.
            return self.admit_from_producer(content);
        }
        let held = self.conversation.call(id).map(|(_, call)| call.function.clone());
        let name = held.as_ref().map(|held| json::quote(&held.name));
        let name = name
            .or(content.text("toolCallName").map(|name| json::quote(&name)))
            .ok_or(violation.clone())?;
        self.note_mended(&violation, "opened it");
        self.admit_made(opener(content, item).with("toolCallName", name))?;
        // After a second start, clients take the first delta as the whole of the arguments so far.
        if let Some(held) = held.filter(|held| !held.arguments.is_empty()) {
            self.admit_made(
                call_event(EventType::ToolCallArgs, id).with_text("delta", &held.arguments),
            )?;
        }
        self.admit(content)
    }

    fn open_step_named(&self, name: &str) -> Option<Object<'static>> {
        self.verifier
            .open_of(Item::Step)
            .find(|step| step.id() == name)
            .map(|step| self.closer(step))
    }

    fn check_calls_can_end(&self) -> Result<(), Violation> {
        // A call that has its result and never had arguments takes none.
        let can_end = |id: &str| {
            self.has_whole_arguments(id)
                || (self.arguments(id) == Some("")
                    && self.conversation.is_answered(id) == Some(true))
        };
        match self.verifier.open_of(Item::ToolCall).find(|call| !can_end(&call.id())) {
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

    /// Closes everything that is open, newest first, as befits a run with this `outcome`.
    pub(super) fn close_all(&mut self, outcome: Option<&str>) -> Result<(), Violation> {
        let outcome = outcome.and_then(|outcome| Object::parse(outcome).ok()).unwrap_or_default();
        let outcome = outcome.text("type").unwrap_or_default();
        let mut closers = Vec::new();
        for open in self.verifier.open_items().into_iter().rev() {
            let closer = self.closer(open);
            match (open.item, &*outcome) {
                (Item::Subagent, "interrupt") => {
                    closers.push(closer.with("outcome", r#"{"type":"suspended"}"#))
                }
                (Item::Subagent, "cancelled") => {
                    let stopped = closer.with_text("type", EventType::SubagentError.as_str());
                    closers.push(
                        stopped
                            .with_text("message", "the run was cancelled")
                            .with_text("code", "cancelled"),
                    );
                }
                (Item::ToolCall, outcome)
                    if outcome != "cancelled" && self.arguments(&open.id()) == Some("") =>
                {
                    closers.extend([
                        call_event(EventType::ToolCallArgs, &open.id()).with_text("delta", "{}"),
                        closer,
                    ]);
                }
                _ => closers.push(closer),
            }
        }
        closers.into_iter().try_for_each(|closer| self.admit_made(closer))
    }

    fn closer(&self, open: &Open) -> Object<'static> {
        let closer = Object::event(open.item.closer())
            .with_some_text("subagentRunId", self.verifier.tag_of(open));
        closer.with(open.item.id_field(), open.id_json.clone())
    }

    /// Ends parked calls where `next` shows that no more of their arguments will come.
    fn release_parked_calls(&mut self, next: &EventView<'_>) -> Result<(), Violation> {
        use EventType::*;
        let named = next.text("toolCallId").unwrap_or_default();
        let parked = &mut self.carry.parked_calls;
        let released = match next.kind() {
            Some(RunFinished | MessagesSnapshot) => std::mem::take(parked),
            Some(ToolCallStart | ToolCallResult) => parked.take(&*named).into_iter().collect(),
            // From here the call is the producer's to end.
            Some(ToolCallArgs | ToolCallEnd) => {
                parked.remove(&*named);
                return Ok(());
            }
            _ => return Ok(()),
        };
        released.iter().try_for_each(|id| self.admit_made(call_event(ToolCallEnd, id)))
    }

    /// A call that was announced again while open with whole arguments is having them repeated.
    fn drops_repeated_arguments(&mut self, event: &EventView<'_>) -> bool {
        match event.item() {
            Some((Verb::Continue, Item::ToolCall, id)) => self.carry.repeated_calls.contains(&*id),
            Some((Verb::Close, Item::ToolCall, id)) => {
                self.carry.repeated_calls.remove(&*id);
                false
            }
            _ => false,
        }
    }

    pub(super) fn arguments(&self, call_id: &str) -> Option<&str> {
        self.conversation.call(call_id).map(|(_, call)| &*call.function.arguments)
    }

    fn has_whole_arguments(&self, call_id: &str) -> bool {
        self.arguments(call_id).is_some_and(json::is_whole)
    }

    pub(super) fn is_open_and_partial(&self, call_id: &str) -> bool {
        self.verifier.is_open(Item::ToolCall, call_id) && !self.has_whole_arguments(call_id)
    }
}

/// The start event for the item that `content` continues.
pub(super) fn opener<'e>(content: &'e EventView<'_>, item: Item) -> Object<'e> {
    let opener = Object::event(item.opener())
        .with_copies(&content.fields, &[item.id_field(), "subagentRunId"]);
    match item {
        Item::Text => opener.with_text("role", "assistant"),
        Item::Reasoning => opener.with_text("role", "reasoning"),
        _ => opener,
    }
}

pub(super) fn call_event(kind: EventType, call_id: &str) -> Object<'static> {
    Object::event(kind).with_text("toolCallId", call_id)
}
