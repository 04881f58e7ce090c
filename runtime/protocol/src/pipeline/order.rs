//! Stage 2: checking each event against the verifier's rules, and the repair for each broken rule.
//!
//! Content gets the start event that it lacks. Start and end events that say nothing new are
//! dropped. Whatever is open when the run finishes is closed, unless it is a call whose arguments
//! are cut off.

use super::{Pipeline, only};
use crate::event::{EventType, EventView, OpenKind, Verb, Violation, check_size};
use crate::json::Object;
use crate::verify::{OpenItem, OrderError};

impl Pipeline {
    /// Admits one of the producer's own events, after replacing its ids with those that clients
    /// know.
    pub(super) fn admit_from_producer(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        self.resume_state.inner_finish = None;
        match event.kind() {
            Some(EventType::RunStarted) => self.note_run_started(event)?,
            Some(EventType::RunFinished) if self.handle_extra_finish(event)? => return Ok(()),
            // The hook expander has already given each call an id of its own.
            Some(EventType::ToolCallStart) if self.is_repairing() && !self.is_in_hook => {
                self.rename_if_new_call(event)?
            }
            _ => {}
        }
        let Some(changed) = self.with_client_ids(event) else {
            self.end_chunked_calls(event)?;
            return self.admit(event);
        };
        self.end_chunked_calls(&EventView::parse(&changed.to_json())?)?;
        self.admit_generated(changed)
    }

    /// Passes `event` on to the content stage if the verifier accepts it, and otherwise repairs or
    /// refuses it.
    pub(super) fn admit(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        match self.verifier.check(event) {
            Ok(()) if self.handle_repeated_arguments(event)? => Ok(()),
            Ok(()) => self.apply(event),
            Err(OrderError::NotStarted) if self.settings.opens_run => {
                self.open_run()?;
                self.admit(event)
            }
            Err(error) if self.is_repairing() => {
                self.nested(|pipeline| pipeline.repair_order(event, error))
            }
            Err(error) => Err(self.verifier.describe(error, event)),
        }
    }

    /// Admits an event that the hub has made or changed. Its ids are already those that clients
    /// know.
    pub(super) fn admit_generated(&mut self, event: Object<'_>) -> Result<(), Violation> {
        let json = event.to_json();
        check_size(&json, &self.settings.limits)?;
        self.nested(|pipeline| pipeline.admit(&EventView::parse(&json)?))
    }

    fn repair_order(&mut self, event: &EventView<'_>, error: OrderError) -> Result<(), Violation> {
        let violation = self.verifier.describe(error, event);
        let verb = event.acts_on().map(|(verb, _)| verb);
        let id = event.item_id();
        let is_empty = event.field("delta") == Some("\"\"") && event.field("metadata").is_none();
        let can_be_dropped = verb == Some(Verb::Close)
            || (verb == Some(Verb::Continue) && is_empty)
            || (event.kind() == Some(EventType::ToolCallArgs) && self.has_whole_arguments(id));
        match error {
            OrderError::NotStarted => {
                self.report_repair(&violation, "added one");
                self.open_run()?;
            }
            OrderError::AfterFinish if !can_be_dropped && !self.repeats_finish(event) => {
                self.report_repair(&violation, "opened the run again to keep it");
                self.reopen_run()?;
            }
            OrderError::StillOpen => {
                self.check_calls_can_end()?;
                self.report_repair(&violation, "closed what was open");
                self.close_all(event.field("outcome"))?;
            }
            OrderError::WrongOwner(field) => {
                self.report_repair(&violation, "left that field out");
                return self.admit_generated(event.edit().without(field));
            }
            OrderError::NotOpen(OpenKind::Step) if let Some(step) = self.closer_of_step(id) => {
                self.report_repair(&violation, "gave it the tag of the step that was");
                return self.admit_generated(step);
            }
            OrderError::NotOpen(item)
                if id.is_empty()
                    && item.content().is_some()
                    && let Some(open) = only(self.verifier.open_of(item)) =>
            {
                let named = event.edit().with(item.id_field(), open.id_json.clone());
                self.report_repair(&violation, "gave it the id of the one that was");
                return self.admit_generated(named);
            }
            OrderError::NotOpen(OpenKind::ToolCall) if !can_be_dropped => {
                self.open_call_for(event, id, violation)?;
            }
            OrderError::NotOpen(item) if !can_be_dropped => {
                self.report_repair(&violation, "opened it");
                self.admit_generated(opener(event, item))?;
                // Opening may have given the item another id.
                return self.admit_from_producer(event);
            }
            _ => {
                if error == OrderError::AlreadyOpen(OpenKind::ToolCall)
                    && self.arguments(id) != Some("")
                {
                    self.resume_state.repeated_calls.insert(id.to_owned());
                }
                self.report_repair(&violation, "dropped it");
                return Ok(());
            }
        }
        self.admit(event)
    }

    /// Makes the end event for the newest open step of this name, whichever agent started it.
    fn closer_of_step(&self, name: &str) -> Option<Object<'static>> {
        self.verifier
            .open_of(OpenKind::Step)
            .filter(|step| step.id() == name)
            .max_by_key(|step| step.order)
            .map(|step| self.closer(step))
    }

    /// Closes everything that is open, newest first. The run's `outcome` decides how subagents and
    /// calls end.
    pub(super) fn close_all(&mut self, outcome: Option<&str>) -> Result<(), Violation> {
        let outcome = outcome.and_then(|outcome| Object::parse(outcome).ok()).unwrap_or_default();
        let outcome = outcome.text("type").unwrap_or_default();
        let mut closers = Vec::new();
        for open in self.verifier.open_items().into_iter().rev() {
            let closer = self.closer(open);
            match (open.item, &*outcome) {
                (OpenKind::Subagent, "interrupt") => {
                    closers.push(closer.with("outcome", r#"{"type":"suspended"}"#))
                }
                (OpenKind::Subagent, "cancelled") => {
                    let stopped = closer.with_text("type", EventType::SubagentError.as_str());
                    closers.push(
                        stopped
                            .with_text("message", "the run was cancelled")
                            .with_text("code", "cancelled"),
                    );
                }
                (OpenKind::ToolCall, outcome)
                    if outcome != "cancelled" && self.arguments(&open.id()) == Some("") =>
                {
                    closers.extend([
                        Object::call_event(EventType::ToolCallArgs, &open.id())
                            .with_text("delta", "{}"),
                        closer,
                    ]);
                }
                _ => closers.push(closer),
            }
        }
        for closer in closers {
            self.admit_generated(closer)?;
        }
        Ok(())
    }

    fn closer(&self, open: &OpenItem) -> Object<'static> {
        // A snapshot may have given the item another owner since it was opened.
        let tag = open.tag.as_deref().filter(|&tag| self.verifier.tag_of(open) == Some(tag));
        let closer = Object::event(open.item.closer()).with_some_text("subagentRunId", tag);
        closer.with(open.item.id_field(), open.id_json.clone())
    }
}

/// Makes the start event for the item that `content` continues.
pub(super) fn opener<'e>(content: &'e EventView<'_>, item: OpenKind) -> Object<'e> {
    let opener = Object::event(item.opener())
        .with_copies(&content.fields, &[item.id_field(), "subagentRunId"]);
    match item {
        OpenKind::Text => opener.with_text("role", "assistant"),
        OpenKind::Reasoning => opener.with_text("role", "reasoning"),
        _ => opener,
    }
}
