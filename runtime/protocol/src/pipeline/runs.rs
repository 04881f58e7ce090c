//! What repair does about a run's two boundaries.
//!
//! A finished run is opened again for content that comes late, and then finishes as it did before.
//! A run inside a run, as an agent that relays another sends it, becomes part of the outer one.

use super::Pipeline;
use crate::event::{Code, EventType, EventView, PROTOCOL_VERSION, Violation, excerpt};
use crate::json::Object;
use crate::verify::Phase;

/// Inner runs whose finish is waited for. That of any further one finishes the outer run.
const MAX_INNER_RUNS: usize = 64;

impl Pipeline {
    /// Starts the run for a producer that did not.
    pub(super) fn open_run(&mut self) -> Result<(), Violation> {
        self.admit_made(self.started())?;
        self.carry.is_opened_by_hub = true;
        Ok(())
    }

    pub(super) fn reopen_run(&mut self) -> Result<(), Violation> {
        let finished =
            self.terminal.as_ref().map(|terminal| terminal.json.clone()).unwrap_or_default();
        self.admit_made(self.boundary(EventType::RunStarted))?;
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

    /// Takes note of the producer's own `RUN_STARTED`, which is dropped if a run is active.
    pub(super) fn before_start(&mut self, started: &EventView<'_>) -> Result<(), Violation> {
        self.finish_reopened_run()?;
        self.has_terminal_event = false;
        let run_id = started.text("runId").unwrap_or_default();
        let is_inner = !std::mem::take(&mut self.carry.is_opened_by_hub)
            && self.verifier.phase() == Phase::Active
            && self.verifier.run().is_some_and(|(_, active)| active != run_id)
            && self.settings.run_id != run_id;
        if is_inner && self.carry.inner_runs.len() < MAX_INNER_RUNS {
            self.carry.inner_runs.insert(run_id.into_owned());
        }
        Ok(())
    }

    /// Deals with a producer's `RUN_FINISHED` that is not to be the run's last word, and says if it has.
    pub(super) fn sets_finish_aside(
        &mut self,
        finished: &EventView<'_>,
    ) -> Result<bool, Violation> {
        let run_id = finished.text("runId").unwrap_or_default();
        if is_interrupt(finished) {
            return Ok(false);
        }
        if self.carry.inner_runs.remove(&*run_id) {
            let problem = format!("RUN_FINISHED is for run {}, inside another", excerpt(&run_id));
            let violation = Violation::new(Code::RunAlreadyStarted, problem);
            self.note_mended(&violation, "it counts only if nothing follows");
            let ids = self.boundary(EventType::RunFinished);
            let outer = finished.edit().with_copies(&ids, &["threadId", "runId"]);
            self.carry.inner_finish = Some(outer.to_json());
            return Ok(true);
        }
        // A second finish must not take back the question that the first one asked.
        let is_repeat =
            self.carry.owed_finish.is_some() && !self.conversation.interrupts().is_empty();
        if is_repeat {
            self.finish_reopened_run()?;
        }
        Ok(is_repeat)
    }

    /// Whether `event`, which follows a `RUN_FINISHED`, is another that asks nothing new.
    pub(super) fn repeats_finish(&self, event: &EventView<'_>) -> bool {
        event.kind() == Some(EventType::RunFinished)
            && !(is_interrupt(event) && self.conversation.interrupts().is_empty())
    }

    pub(super) fn started(&self) -> Object<'static> {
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

fn is_interrupt(finished: &EventView<'_>) -> bool {
    let outcome = finished.field("outcome").and_then(|outcome| Object::parse(outcome).ok());
    outcome.is_some_and(|outcome| outcome.text("type").as_deref() == Some("interrupt"))
}
