//! From an item's text to plain events with the right fields.

use super::order::only;
use super::{Pipeline, syntax};
use crate::event::shape::{self, Fill};
use crate::event::{
    Action, Code, EventType, EventView, Item, Verb, Violation, check_size, excerpt, legacy,
};
use crate::expand::{BadChunk, hooks};
use crate::json::{self, Object};
use crate::verify::Phase;

impl Pipeline {
    pub(super) fn intake(&mut self, text: &str) -> Result<(), Violation> {
        check_size(text, &self.settings.limits)?;
        match EventView::parse(text) {
            Ok(event) if shape::is_plainly_right(&event, &self.settings.limits) => {
                self.expand_chunks(&event)
            }
            Ok(event) if event.kind().is_some() => self.check_fields(&event),
            Ok(other) => self.translate(&other),
            Err(unreadable) => {
                let mended = syntax::mend(text).filter(|_| self.repairs()).ok_or(unreadable)?;
                self.note(Action::Repaired, true, mended.code, mended.message.into());
                mended.items.iter().try_for_each(|item| self.intake_again(item))
            }
        }
    }

    fn intake_again(&mut self, text: &str) -> Result<(), Violation> {
        self.deeper(|pipeline| pipeline.intake(text))
    }

    /// Takes an object whose `type` is not one of AG-UI 1.0.
    fn translate(&mut self, item: &EventView<'_>) -> Result<(), Violation> {
        if item.text("type").is_none() && item.field("hook").is_some() {
            return self.take_hook(&item.fields);
        }
        if let Some(reasoning) = self.carry.thinking.translate(item, &mut self.carry.ids) {
            return self.intake_again(&reasoning);
        }
        if self.repairs() && item.fields.len() == 0 {
            self.note(Action::Repaired, true, Code::NotAnEvent, "dropped an empty object".into());
            return Ok(());
        }
        if self.repairs()
            && let Some((key, name, kind)) = shape::misspelled_type(&item.fields)
        {
            let message = format!("read the {key} {} as the type {kind}", excerpt(&name));
            self.note(Action::Repaired, key != "type", Code::InvalidField, message);
            return self.intake_again(
                &item.edit().without(key).with_text("type", kind.as_str()).to_json(),
            );
        }
        shape::check(item, &self.settings.limits)?;
        self.record(item);
        Ok(())
    }

    pub(super) fn take_hook(&mut self, hook: &Object<'_>) -> Result<(), Violation> {
        let (thread_id, run_id) =
            self.verifier.run().unwrap_or((&self.settings.thread_id, &self.settings.run_id));
        let (conversation, verifier) = (&self.conversation, &self.verifier);
        let (ids, max_event_bytes) = (&mut self.carry.ids, self.settings.limits.max_event_bytes);
        let cut_off_calls = &self.settings.cut_off_calls;
        let run = hooks::Run {
            thread_id,
            run_id,
            ids,
            conversation,
            verifier,
            cut_off_calls,
            max_event_bytes,
        };
        let events = self.carry.hooks.expand(hook, run)?;
        if self.verifier.phase() == Phase::Unstarted {
            self.open_run()?;
        }
        self.is_in_hook = true;
        let taken = events.iter().try_for_each(|event| self.intake_again(event));
        self.is_in_hook = false;
        taken
    }

    fn check_fields(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        if self.repairs()
            && let Some(finished) = legacy::upgrade_draft_interrupt(event)
        {
            let message = "RUN_FINISHED: moved the interrupt into the outcome".into();
            self.note(Action::Repaired, true, Code::InvalidField, message);
            return self.intake_again(&finished);
        }
        let limits = self.settings.limits;
        let changed = if self.repairs() {
            let (mended, mends) = shape::mend(event, &limits, &mut |fill| self.fill(fill, event))?;
            if !mends.is_empty() {
                let is_violation = shape::check(event, &limits).is_err();
                self.note(
                    Action::Repaired,
                    is_violation,
                    Code::InvalidField,
                    format!("{}: {}", event.name(), mends.join("; ")),
                );
            }
            mended
        } else {
            shape::check(event, &limits)?
        };
        match changed {
            None => self.expand_chunks(event),
            Some(json) => {
                check_size(&json, &limits)?;
                self.expand_chunks(&EventView::parse(&json)?)
            }
        }
    }

    /// The JSON for a required field that `event` lacks, if the run so far says what it must be.
    fn fill(&mut self, fill: Fill, event: &EventView<'_>) -> Option<String> {
        let is_new_run = event.kind() == Some(EventType::RunStarted);
        let asked = (&*self.settings.thread_id, &*self.settings.run_id);
        let (thread_id, run_id) = self.verifier.run().filter(|_| !is_new_run).unwrap_or(asked);
        match fill {
            Fill::Neutral(json) => Some(json.to_owned()),
            Fill::ThreadId => Some(json::quote(thread_id)),
            Fill::RunId => Some(json::quote(run_id)),
            Fill::FreshId => Some(json::quote(&self.carry.ids.fresh())),
            Fill::OpenItem => self.only_open(event.item()?.1),
            Fill::UnansweredCall => only(self.conversation.pending_calls()).map(json::quote),
            Fill::ActivityType => {
                let held = event.text("messageId").and_then(|id| self.conversation.message(&id));
                Some(json::quote(
                    held.and_then(|held| held.activity_type.as_deref()).unwrap_or_default(),
                ))
            }
        }
    }

    /// The id, as JSON, of the one open item of a kind. With none open it is a new id, which the
    /// order stage then opens or drops.
    fn only_open(&mut self, item: Item) -> Option<String> {
        match self.verifier.open_of(item).len() {
            0 => Some(json::quote(&self.carry.ids.fresh())),
            _ => only(self.verifier.open_of(item)).map(|open| open.id_json.clone()),
        }
    }

    fn expand_chunks(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        let Some((Verb::Chunk, item)) = event.kind().and_then(EventType::acts_on) else {
            let ends = self.carry.lanes.ends_before(event);
            self.admit_expanded(&ends)?;
            return self.admit_from_producer(event);
        };
        match self.carry.lanes.chunk(event, item) {
            Ok(events) => self.admit_expanded(&events),
            Err(bad) if self.repairs() => self.mend_chunk(event, item, bad),
            Err(bad) => Err(bad.describe(event)),
        }
    }

    fn admit_expanded(&mut self, events: &[String]) -> Result<(), Violation> {
        for json in events {
            check_size(json, &self.settings.limits)?;
            let event = EventView::parse(json)?;
            match event.item() {
                // Clients act on a call's end, and nameless chunks may yet complete the arguments.
                Some((Verb::Close, Item::ToolCall, id))
                    if self.repairs() && self.is_open_and_partial(self.client_call_id(&id)) =>
                {
                    self.carry.parked_calls.insert(self.client_call_id(&id).to_owned());
                    continue;
                }
                Some((Verb::Open, item, id)) => {
                    self.carry.last_chunked = Some((item, id.into_owned()))
                }
                _ => {}
            }
            self.admit_from_producer(&event)?;
        }
        Ok(())
    }

    fn mend_chunk(
        &mut self,
        chunk: &EventView<'_>,
        item: Item,
        bad: BadChunk,
    ) -> Result<(), Violation> {
        let violation = bad.describe(chunk);
        let (mended, remedy) = match bad {
            BadChunk::Contradicts(field) => (chunk.edit().without(field), "kept the first value"),
            BadChunk::Lacks("toolCallName") if chunk.field("toolCallId") == Some("\"\"") => {
                (chunk.edit().without("toolCallId"), "left out its empty id")
            }
            BadChunk::Lacks("toolCallName") => {
                let arguments = chunk.edit().with_text("type", EventType::ToolCallArgs.as_str());
                (
                    arguments.with("delta", chunk.field("delta").unwrap_or("\"\"")),
                    "read it as TOOL_CALL_ARGS",
                )
            }
            BadChunk::Lacks(id_field) => {
                let id = match &self.carry.last_chunked {
                    _ if chunk.field("toolCallName").is_some() => {
                        Some(json::quote(&self.carry.ids.fresh()))
                    }
                    Some((last, id)) if *last == item && self.verifier.open_of(item).len() == 0 => {
                        Some(json::quote(id))
                    }
                    _ => self.only_open(item),
                };
                (chunk.edit().with(id_field, id.ok_or(violation.clone())?), "gave it one")
            }
            BadChunk::Ambiguous | BadChunk::TooManyLanes => return Err(violation),
        };
        self.note_mended(&violation, remedy);
        self.intake_again(&mended.to_json())
    }
}
