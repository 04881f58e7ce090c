//! Repairing the start and the finish of a run.
//!
//! A finished run is reopened for content that comes late, and then finishes as it did before. An
//! agent that relays another sends a run inside its own, and that inner run becomes part of the
//! outer one.

use super::Pipeline;
use crate::event::{Code, EventType, EventView, PROTOCOL_VERSION, Violation, excerpt};
use crate::json::Object;
use crate::verify::Phase;

/// How many inner runs are tracked. The `RUN_FINISHED` of any further one finishes the outer run.
const MAX_INNER_RUNS: usize = 64;

impl Pipeline {
    /// Starts the run for a producer that did not.
    pub(super) fn open_run(&mut self) -> Result<(), Violation> {
        self.admit_generated(self.requested_run_started())?;
        self.resume_state.is_opened_by_hub = true;
        Ok(())
    }

    /// Starts the finished run again, and keeps its `RUN_FINISHED` to repeat later.
    pub(super) fn reopen_run(&mut self) -> Result<(), Violation> {
        let finished =
            self.terminal.as_ref().map(|terminal| terminal.json.clone()).unwrap_or_default();
        self.admit_generated(self.run_event(EventType::RunStarted))?;
        // The usage is left out, since it must not be counted twice.
        self.resume_state.deferred_finish =
            Some(EventView::parse(&finished)?.without("usage").into_owned());
        Ok(())
    }

    pub(super) fn finish_reopened_run(&mut self) -> Result<(), Violation> {
        match self.resume_state.deferred_finish.take() {
            Some(finished) => self.nested(|pipeline| pipeline.intake(&finished)),
            None => Ok(()),
        }
    }

    /// Prepares for the producer's own `RUN_STARTED`. If a run is active, the order stage then
    /// drops the event.
    pub(super) fn note_run_started(&mut self, started: &EventView<'_>) -> Result<(), Violation> {
        self.finish_reopened_run()?;
        if self.has_terminal_event {
            self.has_terminal_event = false;
            self.resume_state.has_started_again = true;
        }
        let run_id = started.text("runId").unwrap_or_default();
        let is_inner = !std::mem::take(&mut self.resume_state.is_opened_by_hub)
            && self.verifier.phase() == Phase::Active
            && self.verifier.run().is_some_and(|(_, active)| active != run_id)
            && self.settings.run_id != run_id;
        if is_inner && self.resume_state.inner_runs.len() < MAX_INNER_RUNS {
            self.resume_state.inner_runs.insert(run_id.into_owned());
        }
        Ok(())
    }

    /// Handles a `RUN_FINISHED` that belongs to an inner run, or that repeats an earlier one.
    /// Returns `true` if the event needs nothing more.
    pub(super) fn handle_extra_finish(
        &mut self,
        finished: &EventView<'_>,
    ) -> Result<bool, Violation> {
        let run_id = finished.text("runId").unwrap_or_default();
        if is_interrupt(finished) {
            return Ok(false);
        }
        if self.resume_state.inner_runs.remove(&*run_id) {
            let problem = format!("RUN_FINISHED is for run {}, inside another", excerpt(&run_id));
            let violation = Violation::new(Code::RunAlreadyStarted, problem);
            self.report_repair(&violation, "it counts only if nothing follows");
            let ids = self.run_event(EventType::RunFinished);
            let outer = finished.edit().with_copies(&ids, &["threadId", "runId"]);
            self.resume_state.inner_finish = Some(outer.to_json());
            return Ok(true);
        }
        // A second finish must not take back the question that the first one asked.
        let is_repeat = self.resume_state.deferred_finish.is_some()
            && !self.conversation.interrupts().is_empty();
        if is_repeat {
            self.finish_reopened_run()?;
        }
        Ok(is_repeat)
    }

    /// Whether `event`, which follows a `RUN_FINISHED`, is another one that raises no new
    /// interrupt.
    pub(super) fn repeats_finish(&self, event: &EventView<'_>) -> bool {
        event.kind() == Some(EventType::RunFinished)
            && !(is_interrupt(event) && self.conversation.interrupts().is_empty())
    }

    pub(super) fn requested_run_started(&self) -> Object<'static> {
        Object::run_event(EventType::RunStarted, &self.settings.thread_id, &self.settings.run_id)
            .with_text("protocolVersion", PROTOCOL_VERSION)
    }

    /// If `event` is a `RUN_STARTED` in a trace, its JSON with `metadata.traceId`. An agent that
    /// sets that itself keeps its own.
    pub(super) fn with_trace_id(&self, event: &EventView<'_>) -> Option<String> {
        let is_start = event.kind() == Some(EventType::RunStarted);
        let trace_id = self.settings.trace_id.as_deref().filter(|_| is_start)?;
        let metadata = Object::parse(event.field("metadata").unwrap_or("{}")).ok()?;
        if metadata.present("traceId").is_some() {
            return None;
        }
        let metadata = metadata.with_text("traceId", trace_id).to_json();
        let json = event.edit().with("metadata", metadata).to_json();
        (json.len() <= self.settings.limits.max_event_bytes).then_some(json)
    }

    /// A `RUN_STARTED` or `RUN_FINISHED` with the ids of the newest run.
    pub(super) fn run_event(&self, kind: EventType) -> Object<'static> {
        let (thread_id, run_id) = self.run_ids();
        Object::run_event(kind, thread_id, run_id)
    }
}

fn is_interrupt(finished: &EventView<'_>) -> bool {
    let outcome = finished.field("outcome").and_then(|outcome| Object::parse(outcome).ok());
    outcome.is_some_and(|outcome| outcome.text("type").as_deref() == Some("interrupt"))
}
