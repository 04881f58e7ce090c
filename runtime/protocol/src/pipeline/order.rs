//! Holding events to the verifier's rules, and the remedy for each rule that one breaks.
//!
//! Content gets the opener that it lacks. Openers and closers that say nothing new are dropped.
//! What is open at the finish is closed, unless it is a call whose arguments are cut off.

use super::Pipeline;
use super::calls::call_event;
use crate::event::{EventType, EventView, Item, Verb, Violation, check_size};
use crate::json::Object;
use crate::verify::{Misstep, Open};

impl Pipeline {
    /// Admits a plain event that is the producer's own, under the ids that clients know.
    pub(super) fn admit_from_producer(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        self.carry.inner_finish = None;
        match event.kind() {
            Some(EventType::RunStarted) => self.before_start(event)?,
            Some(EventType::RunFinished) if self.sets_finish_aside(event)? => return Ok(()),
            // Hooks have told their calls apart already.
            Some(EventType::ToolCallStart) if self.repairs() && !self.is_in_hook => {
                self.tell_calls_apart(event)?
            }
            _ => {}
        }
        let Some(changed) = self.with_client_ids(event) else {
            self.release_parked_calls(event)?;
            return self.admit(event);
        };
        self.release_parked_calls(&EventView::parse(&changed.to_json())?)?;
        self.admit_made(changed)
    }

    pub(super) fn admit(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        match self.verifier.check(event) {
            Ok(()) if self.takes_repeated_arguments(event)? => Ok(()),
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
        let is_empty = event.field("delta") == Some("\"\"") && event.field("metadata").is_none();
        let is_needless = verb == Some(Verb::Close)
            || (verb == Some(Verb::Continue) && is_empty)
            || (event.kind() == Some(EventType::ToolCallArgs) && self.has_whole_arguments(&id));
        match misstep {
            Misstep::NotStarted => {
                self.note_mended(&violation, "added one");
                self.open_run()?;
            }
            Misstep::AfterFinish if !is_needless && !self.repeats_finish(event) => {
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
            Misstep::NotOpen(item)
                if id.is_empty()
                    && item.content().is_some()
                    && let Some(open) = only(self.verifier.open_of(item)) =>
            {
                let named = event.edit().with(item.id_field(), open.id_json.clone());
                self.note_mended(&violation, "gave it the id of the one that was");
                return self.admit_made(named);
            }
            Misstep::NotOpen(Item::ToolCall) if !is_needless => {
                self.open_call_for(event, &id, violation)?;
            }
            Misstep::NotOpen(item) if !is_needless => {
                self.note_mended(&violation, "opened it");
                self.admit_made(opener(event, item))?;
                // Opening may have given the item another id.
                return self.admit_from_producer(event);
            }
            _ => {
                if misstep == Misstep::AlreadyOpen(Item::ToolCall)
                    && self.arguments(&id) != Some("")
                {
                    self.carry.repeated_calls.insert(id.into_owned());
                }
                self.note_mended(&violation, "dropped it");
                return Ok(());
            }
        }
        self.admit(event)
    }

    fn open_step_named(&self, name: &str) -> Option<Object<'static>> {
        self.verifier
            .open_of(Item::Step)
            .filter(|step| step.id() == name)
            .max_by_key(|step| step.order)
            .map(|step| self.closer(step))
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
        // A snapshot may have given the item another owner since it was opened.
        let tag = open.tag.as_deref().filter(|&tag| self.verifier.tag_of(open) == Some(tag));
        let closer = Object::event(open.item.closer()).with_some_text("subagentRunId", tag);
        closer.with(open.item.id_field(), open.id_json.clone())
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

pub(super) fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
