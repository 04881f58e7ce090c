//! Ending a stream. Every stream ends with a terminal event, and one that was cut off never ends as
//! a success.

use super::Pipeline;
use crate::event::{Action, Code, EventType, EventView, Violation};
use crate::json::Object;
use crate::types::Event;
use crate::verify::Phase;

const CANCELLED: &str = r#"{"type":"cancelled"}"#;

/// Why no more items will come.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// The producer reached its end with no sign of trouble.
    Complete,
    /// Someone stopped the run on purpose.
    Cancelled,
    /// The producer sent something that its transport could not read.
    Unreadable(Violation),
    /// The producer failed or was lost.
    Failed {
        /// A stable word for the cause.
        code: String,
        /// What viewers are told.
        message: String,
    },
}

/// A `RUN_FINISHED` or `RUN_ERROR` that is the stream's newest event.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Terminal {
    /// The event.
    pub event: Box<Event>,
    pub(super) json: String,
    /// Whether the event is a `RUN_ERROR` that the hub made, and not one that the producer sent.
    pub(crate) is_hubs_error: bool,
}

impl Pipeline {
    /// Ends the stream, adding whatever it needs to be whole. Later items are refused.
    pub fn end(&mut self, ending: Ending) {
        if self.is_ended {
            return;
        }
        let before = self.before();
        if let Err(violation) = self.finish_reopened_run().and_then(|()| self.end_with(ending)) {
            self.refuse(&violation);
        }
        self.is_ended = true;
        self.complete_findings(before, None);
    }

    /// Whether later items are refused.
    pub fn is_ended(&self) -> bool {
        self.is_ended
    }

    /// Whether the requested run has had its terminal event. The terminal events of earlier runs,
    /// which some agents replay first, do not count.
    pub fn has_terminal_event(&self) -> bool {
        self.has_terminal_event || self.is_ended
    }

    /// The newest event, if it is a terminal one.
    pub fn terminal(&self) -> Option<&Terminal> {
        self.terminal.as_ref()
    }

    /// Whether the stream could end now with a terminal event of the producer's own.
    pub fn is_at_terminal_event(&self) -> bool {
        self.terminal.is_some() || self.resume_state.deferred_finish.is_some()
    }

    fn end_with(&mut self, ending: Ending) -> Result<(), Violation> {
        let is_unstarted = self.verifier.phase() == Phase::Unstarted;
        match ending {
            Ending::Unreadable(violation) => return Err(violation),
            _ if self.has_terminal_event && self.verifier.is_complete() => {}
            Ending::Complete if self.verifier.is_complete() => {}
            Ending::Complete if let Some(finished) = self.resume_state.inner_finish.take() => {
                self.intake(&finished)?;
            }
            Ending::Complete
                if self.settings.opens_run
                    && (is_unstarted || self.resume_state.is_opened_by_hub) =>
            {
                self.take_hook(&Object::default().with_text("hook", "done"))?;
            }
            Ending::Complete => {
                let message = "the agent's stream ended before its run did";
                self.add_finding(Action::Refused, true, Code::Truncated, message.into());
                self.fail("stream_truncated", message);
            }
            Ending::Cancelled => {
                self.is_ended = true;
                if self.verifier.phase() != Phase::Active {
                    self.open_run()?;
                }
                self.close_all(Some(CANCELLED))?;
                let finished = self.run_event(EventType::RunFinished).with("outcome", CANCELLED);
                self.admit_generated(self.with_usage_so_far(finished))?;
            }
            Ending::Failed { code, message } => self.fail(&code, &message),
        }
        Ok(())
    }

    /// Ends the run with `RUN_ERROR` because of `violation`.
    pub(super) fn refuse(&mut self, violation: &Violation) {
        self.add_finding(Action::Refused, true, violation.code, violation.message.clone());
        self.fail("protocol_violation", &violation.message);
    }

    /// Records a `RUN_ERROR`, bypassing every rule and limit so that it cannot fail. Open items
    /// stay open.
    fn fail(&mut self, code: &str, message: &str) {
        self.is_ended = true;
        let error = Object::event(EventType::RunError)
            .with_text("message", message)
            .with_text("code", code);
        let error = self.with_usage_so_far(error);
        let events = match self.verifier.phase() {
            Phase::Failed => vec![],
            Phase::Unstarted => vec![self.requested_run_started(), error],
            Phase::Active | Phase::Finished => vec![error],
        };
        for json in events.iter().map(Object::to_json) {
            if let Ok(event) = EventView::parse(&json) {
                self.record(&event);
            }
            if let Some(terminal) = &mut self.terminal {
                terminal.is_hubs_error = true;
            }
        }
    }

    /// Keeps track of terminal events and usage. Call this before the verifier records `event`,
    /// since it needs the run that was active until then.
    pub(super) fn track_ending(&mut self, event: &EventView<'_>) {
        match event.kind() {
            Some(EventType::RunStarted) => {
                self.terminal = None;
                // A run that the hub reopens keeps its id, its usage and its terminal event.
                if self.verifier.run().map(|(_, run_id)| run_id) != event.text("runId").as_deref() {
                    self.usage.clear();
                    self.has_terminal_event = false;
                }
            }
            Some(kind) if kind.is_terminal() => {
                let Ok(typed) = Event::from_json(event.json()) else { return };
                let (usage, finished_id) = match &typed {
                    Event::RunFinished(finished) => (&finished.usage, Some(&*finished.run_id)),
                    Event::RunError(error) => (&error.usage, None),
                    _ => return,
                };
                // Some producers give a run different ids in its start and its finish, so either id
                // counts.
                let is_requested = |run_id: &str| run_id == self.settings.run_id;
                if finished_id.is_some_and(is_requested)
                    || self.verifier.run().is_none_or(|(_, run_id)| is_requested(run_id))
                {
                    self.has_terminal_event = true;
                    self.resume_state.has_started_again = false;
                }
                self.note_reported_usage(usage.as_deref());
                self.resume_state.forget_run();
                let json = event.json().to_owned();
                self.terminal =
                    Some(Terminal { event: Box::new(typed), json, is_hubs_error: false });
            }
            Some(EventType::Raw) => self.note_raw_usage(event),
            _ => {}
        }
    }
}
