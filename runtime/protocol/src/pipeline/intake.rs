//! Stage 1: from an item's text to plain events that have the right fields.

use super::{Pipeline, only, syntax};
use crate::event::shape::{self, Fill, MisspelledType, RepairedFields};
use crate::event::{
    Action, Code, EventType, EventView, OpenKind, Violation, check_size, excerpt, legacy,
};
use crate::expand::hooks;
use crate::json::{self, Object};
use crate::verify::Phase;

impl Pipeline {
    pub(super) fn intake(&mut self, text: &str) -> Result<(), Violation> {
        if let Err(too_large) = check_size(text, &self.settings.limits) {
            return if self.intake_with_links(text)? { Ok(()) } else { Err(too_large) };
        }
        match EventView::parse(text) {
            Ok(event) if shape::is_simple_and_valid(&event, &self.settings.limits) => {
                self.expand_chunks(&event)
            }
            Ok(event) if event.kind().is_some() => self.check_fields(&event),
            Ok(other) => self.translate(&other),
            Err(unreadable) => {
                let repaired =
                    syntax::repair(text).filter(|_| self.is_repairing()).ok_or(unreadable)?;
                self.add_finding(Action::Repaired, true, repaired.code, repaired.message.into());
                for item in &repaired.items {
                    self.intake_again(item)?;
                }
                Ok(())
            }
        }
    }

    /// Takes text that a repair or an expansion has made through all the stages.
    pub(super) fn intake_again(&mut self, text: &str) -> Result<(), Violation> {
        self.nested(|pipeline| pipeline.intake(text))
    }

    /// Takes an object whose `type` is not one of AG-UI 1.0: a hook, a 0.x event, a misspelled
    /// event, or an event of a later version, which is recorded unchanged.
    fn translate(&mut self, item: &EventView<'_>) -> Result<(), Violation> {
        if item.text("type").is_none() && item.field("hook").is_some() {
            return self.take_hook(&item.fields);
        }
        if let Some(reasoning) =
            self.resume_state.thinking.translate(item, &mut self.resume_state.ids)
        {
            return self.intake_again(&reasoning);
        }
        if self.is_repairing() && item.fields.len() == 0 {
            self.add_finding(
                Action::Repaired,
                true,
                Code::NotAnEvent,
                "dropped an empty object".into(),
            );
            return Ok(());
        }
        if self.is_repairing()
            && let Some(MisspelledType { key, name, kind }) = shape::misspelled_type(&item.fields)
        {
            let message = format!("read the {key} {} as the type {kind}", excerpt(&name));
            self.add_finding(Action::Repaired, key != "type", Code::InvalidField, message);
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
        let run = hooks::RunContext {
            thread_id,
            run_id,
            ids: &mut self.resume_state.ids,
            conversation: &self.conversation,
            verifier: &self.verifier,
            cut_off_calls: &self.settings.cut_off_calls,
            max_event_bytes: self.settings.limits.max_event_bytes,
        };
        let events = self.resume_state.hooks.expand(hook, run)?;
        if self.verifier.phase() == Phase::Unstarted {
            self.open_run()?;
        }
        self.is_in_hook = true;
        let result = events.iter().try_for_each(|event| self.intake_again(event));
        self.is_in_hook = false;
        result
    }

    fn check_fields(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        if self.is_repairing()
            && let Some(finished) = legacy::upgrade_draft_interrupt(event)
        {
            let message = "RUN_FINISHED: moved the interrupt into the outcome".into();
            self.add_finding(Action::Repaired, true, Code::InvalidField, message);
            return self.intake_again(&finished);
        }
        let limits = self.settings.limits;
        let changed = if self.is_repairing() {
            let RepairedFields { json, repairs } =
                shape::repair(event, &limits, &mut |fill| self.fill(fill, event))?;
            if !repairs.is_empty() {
                let is_violation = shape::check(event, &limits).is_err();
                self.add_finding(
                    Action::Repaired,
                    is_violation,
                    Code::InvalidField,
                    format!("{}: {}", event.name(), repairs.join("; ")),
                );
            }
            json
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

    /// Returns the JSON for a required field that `event` lacks, if the run so far shows what it
    /// must be.
    fn fill(&mut self, fill: Fill, event: &EventView<'_>) -> Option<String> {
        let is_new_run = event.kind() == Some(EventType::RunStarted);
        let requested = (&*self.settings.thread_id, &*self.settings.run_id);
        let (thread_id, run_id) = self.verifier.run().filter(|_| !is_new_run).unwrap_or(requested);
        match fill {
            Fill::Neutral(json) => Some(json.to_owned()),
            Fill::ThreadId => Some(json::quote(thread_id)),
            Fill::RunId => Some(json::quote(run_id)),
            Fill::FreshId => Some(json::quote(&self.resume_state.ids.fresh())),
            Fill::OpenItem => self.only_open(event.acts_on()?.1),
            Fill::UnansweredCall => only(self.conversation.pending_calls()).map(json::quote),
            Fill::ActivityType => {
                let held = event.text("messageId").and_then(|id| self.conversation.message(&id));
                Some(json::quote(
                    held.and_then(|held| held.activity_type.as_deref()).unwrap_or_default(),
                ))
            }
        }
    }

    /// Returns the id, as JSON, of the only open item of a kind. If none is open it returns a new
    /// id, and the order stage then opens that item or drops the event.
    pub(super) fn only_open(&mut self, item: OpenKind) -> Option<String> {
        match self.verifier.open_of(item).len() {
            0 => Some(json::quote(&self.resume_state.ids.fresh())),
            _ => only(self.verifier.open_of(item)).map(|open| open.id_json.clone()),
        }
    }
}
