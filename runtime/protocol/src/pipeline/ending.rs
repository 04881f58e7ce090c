//! Every stream ends with a terminal event, and a cut-off one never as a success.

use super::Pipeline;
use crate::event::{Action, Code, EventType, EventView, Violation};
use crate::json::Object;
use crate::types::{Event, TokenUsage};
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

/// The `RUN_FINISHED` or `RUN_ERROR` at which a stream stands.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Terminal {
    /// The event.
    pub event: Box<Event>,
    pub(super) json: String,
    /// Whether it is a `RUN_ERROR` that the hub made, and not the producer's own word.
    pub(crate) is_hubs_error: bool,
}

impl Pipeline {
    /// Ends the stream, adding whatever it needs to be whole. Later items are refused.
    pub fn end(&mut self, ending: Ending) {
        if self.is_ended {
            return;
        }
        let findings_before = self.output.findings.len();
        if let Err(violation) = self.finish_reopened_run().and_then(|()| self.end_with(ending)) {
            self.refuse(&violation);
        }
        self.is_ended = true;
        self.anchor_findings(findings_before);
    }

    /// Whether later items are refused.
    pub fn is_ended(&self) -> bool {
        self.is_ended
    }

    /// Whether the run that was asked for has had its terminal event. Replayed history has not.
    pub fn has_terminal_event(&self) -> bool {
        self.has_terminal_event || self.is_ended
    }

    /// The newest event, if it is a terminal one.
    pub fn terminal(&self) -> Option<&Terminal> {
        self.terminal.as_ref()
    }

    /// Whether the stream would be whole if it ended now, with its own terminal event.
    pub fn is_at_terminal_event(&self) -> bool {
        self.terminal.is_some() || self.carry.owed_finish.is_some()
    }

    /// The tokens that the newest run has reported.
    pub fn usage(&self) -> &[TokenUsage] {
        &self.usage
    }

    fn end_with(&mut self, ending: Ending) -> Result<(), Violation> {
        let is_unstarted = self.verifier.phase() == Phase::Unstarted;
        match ending {
            Ending::Unreadable(violation) => return Err(violation),
            _ if self.has_terminal_event && self.verifier.is_complete() => {}
            Ending::Complete if self.verifier.is_complete() => {}
            Ending::Complete if let Some(finished) = self.carry.inner_finish.take() => {
                self.intake(&finished)?;
            }
            Ending::Complete
                if self.settings.opens_run && (is_unstarted || self.carry.is_opened_by_hub) =>
            {
                self.take_hook(&Object::default().with_text("hook", "done"))?;
            }
            Ending::Complete => {
                let message = "the agent's stream ended before its run did";
                self.note(Action::Refused, true, Code::Truncated, message.into());
                self.fail("stream_truncated", message);
            }
            Ending::Cancelled => {
                self.is_ended = true;
                if self.verifier.phase() != Phase::Active {
                    self.open_run()?;
                }
                self.close_all(Some(CANCELLED))?;
                self.admit_made(self.boundary(EventType::RunFinished).with("outcome", CANCELLED))?;
            }
            Ending::Failed { code, message } => self.fail(&code, &message),
        }
        Ok(())
    }

    pub(super) fn refuse(&mut self, violation: &Violation) {
        self.note(Action::Refused, true, violation.code, violation.message.clone());
        self.fail("protocol_violation", &violation.message);
    }

    /// Records `RUN_ERROR` with no rule or limit in its way. It abandons whatever is open.
    fn fail(&mut self, code: &str, message: &str) {
        self.is_ended = true;
        let error = Object::event(EventType::RunError)
            .with_text("message", message)
            .with_text("code", code);
        let events = match self.verifier.phase() {
            Phase::Failed => vec![],
            Phase::Unstarted => vec![self.started(), error],
            Phase::Active | Phase::Finished => vec![error],
        };
        for json in events.iter().map(Object::to_json) {
            EventView::parse(&json).iter().for_each(|event| self.record(event));
            self.terminal.iter_mut().for_each(|terminal| terminal.is_hubs_error = true);
        }
    }

    /// Takes an event just before the verifier does.
    pub(super) fn track_ending(&mut self, event: &EventView<'_>) {
        match event.kind() {
            Some(EventType::RunStarted) => {
                self.terminal = None;
                // A run that is opened again has reported its tokens already.
                if self.verifier.run().map(|(_, run_id)| run_id) != event.text("runId").as_deref() {
                    self.usage.clear();
                }
            }
            Some(kind) if kind.is_terminal() => {
                let Ok(typed) = Event::from_json(event.json()) else { return };
                let (usage, finished_id) = match &typed {
                    Event::RunFinished(finished) => (&finished.usage, Some(&*finished.run_id)),
                    Event::RunError(error) => (&error.usage, None),
                    _ => return,
                };
                // Some producers name a run differently at its two ends.
                let is_requested = |run_id: &str| run_id == self.settings.run_id;
                self.has_terminal_event |= finished_id.is_some_and(is_requested)
                    || self.verifier.run().is_none_or(|(_, run_id)| is_requested(run_id));
                if let Some(usage) = usage {
                    self.usage.clone_from(usage);
                }
                self.carry.forget_run();
                let json = event.json().to_owned();
                self.terminal =
                    Some(Terminal { event: Box::new(typed), json, is_hubs_error: false });
            }
            _ => {}
        }
    }
}
