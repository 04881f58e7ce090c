//! Runs whose actor is gone, because its process ended or because it panicked.

use std::sync::Arc;

use jiff::Timestamp;
use runbus_protocol::Ending;
use runbus_store::{RunRecord, RunSelector, RunStatus};

use super::busy_thread::BusyThread;
use super::prepare::Rebuilt;
use super::{LiveRun, ThreadError, Threads};
use crate::agent::AgentSpec;
use crate::error::HubError;
use crate::log::{Abandoned, RunLog, Uncommitted};
use crate::run::{NewActor, Prepared, Recorder, failure};

impl BusyThread {
    /// Takes over a run that another process left open. A published run goes on. One whose agent
    /// was attached to that process is ended, and so is one that is damaged.
    pub async fn recover(&self, record: RunRecord, lease_epoch: u64) -> Result<(), ThreadError> {
        let agents = self.threads.preparer.agents();
        let spec = agents.of_run(record.agent.as_deref());
        let still_calls_back =
            record.calls_back && record.status != RunStatus::Queued && spec.source.calls_back();
        let spec = if still_calls_back { spec } else { agents.published().clone() };
        match self.threads.preparer.rebuild(&record, &spec).await? {
            Some(rebuilt) if record.agent.is_none() || still_calls_back => {
                self.resume(&record, spec, rebuilt, lease_epoch);
            }
            rebuilt => {
                let log = self.threads.launcher.runs().log_for_ending(&record, lease_epoch);
                let message = "the hub was restarted while the agent was running";
                self.threads.end(&record, &log, rebuilt, failure("hub_restarted", message));
                log.feed().closed().await?;
            }
        }
        Ok(())
    }

    fn resume(&self, record: &RunRecord, spec: Arc<AgentSpec>, rebuilt: Rebuilt, lease_epoch: u64) {
        let launcher = &self.threads.launcher;
        let used =
            Timestamp::now().duration_since(record.created_at).try_into().unwrap_or_default();
        let actor = NewActor {
            recorder: rebuilt.recorder,
            timeouts: spec.timeouts(self.threads.preparer.limits(), used),
            lease_epoch,
            permit: Box::new(launcher.readmit(record)),
            on_crash: self.actor.clone().recipient(),
        };
        let run = launcher.runs().spawn(record, actor, None);
        // The run's viewers have not had the time to make themselves known.
        run.feed().note_remote_viewer();
        self.threads.registry.add(LiveRun { handle: run.clone(), spec: spec.clone() });
        if let Some(agent) = spec.source.agent() {
            launcher.start_agent(&run, agent.clone(), rebuilt.undelivered);
        }
    }
}

impl Threads {
    /// Ends a run whose actor has panicked. What that actor had not handed to the log writer was
    /// never shown.
    pub(super) async fn end_crashed(self: Arc<Self>, run: LiveRun) {
        let id = run.handle.key().id;
        tracing::error!(run = %id, "a run's actor panicked; ending the run");
        if let Err(error) = self.end_from_store(&run).await {
            tracing::error!(run = %id, ?error, "the run stays open until a restart");
            run.handle.abandon(Abandoned::Failed(error.into()));
        }
    }

    async fn end_from_store(&self, run: &LiveRun) -> Result<(), HubError> {
        let log = run.handle.log();
        let mut nothing = Box::<Uncommitted>::default();
        let all_is_stored = nothing.committed();
        self.writer.append(log, nothing);
        all_is_stored.await.map_err(|_| self.writer.why_not_committed())?;

        let key = log.key().clone();
        let reading = self
            .reader
            .read(move |store| store.run(&key.thread, RunSelector::Id(&key.id.to_string())));
        if let Some(record) = reading.await?.filter(|record| record.ended_at.is_none()) {
            let rebuilt = self.preparer.rebuild(&record, &run.spec).await?;
            let crashed = failure("internal_error", "the hub failed while handling this run");
            self.end(&record, log, rebuilt, crashed);
        }
        Ok(())
    }

    /// Ends a run with `ending`, or as damaged if it could not be rebuilt.
    fn end(&self, record: &RunRecord, log: &Arc<RunLog>, rebuilt: Option<Rebuilt>, ending: Ending) {
        let runs = self.launcher.runs();
        if let Some(rebuilt) = rebuilt {
            return runs.end_rebuilt(record, log, rebuilt.recorder, ending);
        }
        let spec = self.preparer.agents().published();
        let settings = spec.pipeline_settings(record, self.preparer.limits());
        runs.end_damaged(
            record,
            log,
            Recorder::new(Prepared::blank(Vec::new(), settings, record), record, 0),
        );
    }
}
