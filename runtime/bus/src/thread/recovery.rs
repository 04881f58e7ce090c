//! Runs whose actor is gone, because its process or its epoch ended, because it panicked, or
//! because the store refused its events.

use std::sync::Arc;

use jiff::Timestamp;
use runbus_protocol::Ending;
use runbus_store::{RunRecord, RunSelector, RunStatus, StoreError};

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
    pub async fn recover(&self, record: RunRecord, epoch: u64) -> Result<(), ThreadError> {
        let agents = self.threads.preparer.agents();
        let spec = agents.of_run(record.agent.as_deref());
        let still_calls_back =
            record.calls_back && record.status != RunStatus::Queued && spec.source.calls_back();
        let spec = if still_calls_back { spec } else { agents.published().clone() };
        match self.threads.preparer.rebuild(&record, &spec).await? {
            Some(rebuilt) if record.agent.is_none() || (still_calls_back && rebuilt.has_input) => {
                let launcher = &self.threads.launcher;
                let user = launcher.tenants().user_of(&record);
                if let Some(user) = &user {
                    // This reads the user's count. The run is refused only when it adds to that.
                    let _ = launcher.budgets().check_storage(user).await;
                }
                self.resume(&record, spec, rebuilt, epoch);
            }
            rebuilt => {
                let log = self.threads.launcher.runs().log_for_ending(&record, epoch);
                let message =
                    "the hub was restarted, or lost its store, while the agent was running";
                self.threads.end(&record, &log, rebuilt, failure("hub_restarted", message)).await?;
            }
        }
        Ok(())
    }

    fn resume(&self, record: &RunRecord, spec: Arc<AgentSpec>, rebuilt: Rebuilt, epoch: u64) {
        let launcher = &self.threads.launcher;
        let used =
            Timestamp::now().duration_since(record.created_at).try_into().unwrap_or_default();
        let actor = NewActor {
            recorder: rebuilt.recorder,
            timeouts: spec.timeouts(self.threads.preparer.limits(), used),
            epoch,
            input_bytes: 0,
            permit: Box::new(launcher.readmit(record)),
            on_crash: self.actor.clone().recipient(),
        };
        let run = launcher.runs().spawn(record, actor, None);
        // The run's viewers have not had the time to make themselves known.
        run.feed().note_remote_viewer();
        self.threads.registry.add(LiveRun { handle: run.clone(), spec: spec.clone() });
        if let Some(agent) = spec.source.agent() {
            launcher.start_agent(&run, agent.clone(), rebuilt.undelivered, &spec, None);
        }
    }
}

impl Threads {
    /// Ends a run whose actor has crashed. What that actor had not had committed was never shown.
    pub(super) async fn end_crashed(self: Arc<Self>, run: LiveRun) {
        let id = run.handle.key().id;
        tracing::error!(run = %id, "a run has failed within the hub; ending it");
        if let Err(error) = self.end_from_store(&run).await {
            tracing::error!(run = %id, ?error, "the run cannot be ended just now");
            self.ownership.note_orphan().await;
            run.handle.abandon(Abandoned::Failed(Box::new(error.into())));
        }
    }

    async fn end_from_store(&self, run: &LiveRun) -> Result<(), ThreadError> {
        let log = run.handle.log();
        let all_is_stored = self.writer.append_and_wait(log, Uncommitted::rebuilt());
        if !all_is_stored.await {
            return Err(self.writer.why_not_committed().into());
        }
        let key = log.key().clone();
        let reading = self
            .reader
            .read(move |store| store.run(&key.thread, RunSelector::Id(&key.id.to_string())));
        if let Some(record) = reading.await?.filter(|record| record.ended_at.is_none()) {
            let rebuilt = self.preparer.rebuild(&record, &run.spec).await?;
            let crashed = failure("internal_error", "the hub failed while handling this run");
            self.end(&record, log, rebuilt, crashed).await?;
        }
        Ok(())
    }

    /// Ends a run with `ending`. It is ended as damaged if it could not be rebuilt, if its input was
    /// never stored, or if the store refuses what it would leave on its thread.
    async fn end(
        &self,
        record: &RunRecord,
        log: &Arc<RunLog>,
        rebuilt: Option<Rebuilt>,
        ending: Ending,
    ) -> Result<(), ThreadError> {
        let runs = self.launcher.runs();
        let rebuilt = rebuilt.filter(|rebuilt| rebuilt.has_input || record.agent.is_none());
        if let Some(rebuilt) = rebuilt
            && runs.end_rebuilt(record, log, rebuilt.recorder, ending).await
        {
            return Ok(());
        }
        let spec = self.preparer.agents().published();
        let settings = spec.pipeline_settings(record, self.preparer.limits());
        let blank = Recorder::new(Prepared::blank(Vec::new(), settings, record), record, 0);
        let is_same_epoch = || log.epoch() == self.writer.epoch();
        if is_same_epoch() && runs.end_damaged(record, log, blank).await {
            Ok(())
        } else if is_same_epoch() {
            Err(HubError::from(StoreError::refused("the store refuses the run's end")).into())
        } else {
            Err(self.writer.why_abandoned().into())
        }
    }
}
