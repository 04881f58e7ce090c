//! Every stream ends with a terminal event, and a cut-off one never as a success.

use super::Pipeline;
use crate::PROTOCOL_VERSION;
use crate::finding::{Action, Code, Violation};
use crate::json::Object;
use crate::kind::EventType;
use crate::types::{Event, TokenUsage};
use crate::verify::Phase;
use crate::view::EventView;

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
    json: String,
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
    pub fn is_settled(&self) -> bool {
        self.is_settled || self.is_ended
    }

    /// The newest event, if it is a terminal one.
    pub fn terminal(&self) -> Option<&Terminal> {
        self.terminal.as_ref()
    }

    /// Whether the stream would be whole if it ended now, with its own terminal event.
    pub fn may_end(&self) -> bool {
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
            _ if self.is_settled && self.verifier.is_complete() => {}
            Ending::Complete if self.verifier.is_complete() => {}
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
        }
    }

    /// Starts the run for a producer that did not.
    pub(super) fn open_run(&mut self) -> Result<(), Violation> {
        self.admit_made(self.started())?;
        self.carry.is_opened_by_hub = true;
        Ok(())
    }

    /// Starts a finished run again for content that came late. It will finish as it did before.
    pub(super) fn reopen_run(&mut self) -> Result<(), Violation> {
        let finished =
            self.terminal.as_ref().map(|terminal| terminal.json.clone()).unwrap_or_default();
        let usage = std::mem::take(&mut self.usage);
        self.admit_made(self.boundary(EventType::RunStarted))?;
        self.usage = usage;
        // Its tokens have been reported once.
        self.carry.owed_finish = Some(EventView::parse(&finished)?.without("usage").into_owned());
        Ok(())
    }

    pub(super) fn finish_reopened_run(&mut self) -> Result<(), Violation> {
        match self.carry.owed_finish.take() {
            Some(finished) => self.deeper(|pipeline| pipeline.intake(&finished)),
            None => Ok(()),
        }
    }

    pub(super) fn track_ending(&mut self, event: &EventView<'_>) {
        match event.kind() {
            Some(EventType::RunStarted) => {
                self.terminal = None;
                self.usage.clear();
            }
            Some(kind) if kind.is_terminal() => {
                let Ok(typed) = Event::from_json(event.json()) else { return };
                let (usage, run_id) = match &typed {
                    Event::RunFinished(finished) => (&finished.usage, Some(&*finished.run_id)),
                    Event::RunError(error) => {
                        (&error.usage, self.verifier.run().map(|(_, run_id)| run_id))
                    }
                    _ => return,
                };
                self.is_settled |= run_id.is_none_or(|run_id| run_id == self.settings.run_id);
                if let Some(usage) = usage {
                    self.usage.clone_from(usage);
                }
                self.carry.forget_run();
                self.terminal =
                    Some(Terminal { event: Box::new(typed), json: event.json().to_owned() });
            }
            _ => {}
        }
    }

    fn started(&self) -> Object<'static> {
        Object::event(EventType::RunStarted)
            .with_text("threadId", &self.settings.thread_id)
            .with_text("runId", &self.settings.run_id)
            .with_text("protocolVersion", PROTOCOL_VERSION)
    }

    /// A `RUN_STARTED` or `RUN_FINISHED` with the ids of the newest run.
    pub(super) fn boundary(&self, kind: EventType) -> Object<'static> {
        let (thread_id, run_id) =
            self.verifier.run().unwrap_or((&self.settings.thread_id, &self.settings.run_id));
        Object::event(kind).with_text("threadId", thread_id).with_text("runId", run_id)
    }
}
