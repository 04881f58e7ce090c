//! Gets a run what it needs from the rest of the hub: its permit, its actor and its agent.

use std::sync::Arc;

use actix::ArbiterHandle;
use runbus_store::cluster::SlotRequest;
use runbus_store::{RunKey, RunRecord};

use super::{Budgets, Ownership, Start};
use crate::agent::{AdapterSpawner, Agent, AgentInput, AgentSpec};
use crate::error::HubError;
use crate::log::LogWriter;
use crate::run::{RunHandle, RunSpawner};
use crate::supervisor::{Admit, RunLimits, RunPermit, Superseded, Supervisor};
use crate::tenants::Tenants;
use crate::worker::WorkerPool;

pub(crate) struct Launcher {
    budgets: Budgets,
    supervisor: Supervisor,
    ownership: Arc<dyn Ownership>,
    runs: Arc<RunSpawner>,
    adapters: AdapterSpawner,
    workers: Arc<WorkerPool>,
}

impl Launcher {
    pub fn new(
        budgets: Budgets,
        supervisor: Supervisor,
        ownership: Arc<dyn Ownership>,
        runs: Arc<RunSpawner>,
        adapters: AdapterSpawner,
        workers: Arc<WorkerPool>,
    ) -> Self {
        Self { budgets, supervisor, ownership, runs, adapters, workers }
    }

    pub(super) fn budgets(&self) -> &Budgets {
        &self.budgets
    }

    pub(super) fn runs(&self) -> &Arc<RunSpawner> {
        &self.runs
    }

    pub(super) fn tenants(&self) -> &Tenants {
        self.runs.tenants()
    }

    fn writer(&self) -> &LogWriter {
        self.runs.writer()
    }

    /// Asks the supervisor, and then the cluster, for room for `run`. The `superseded` runs do not
    /// count, since they are about to be cancelled.
    pub(super) async fn admit(
        &self,
        run: &RunRecord,
        spec: &AgentSpec,
        superseded: &[RunHandle],
        runs_ahead: usize,
    ) -> Result<RunPermit, HubError> {
        let (permit, limits) = self.admit_on_node(run, spec, superseded, runs_ahead).await?;
        self.take_slot(run, limits, superseded).await?;
        Ok(permit)
    }

    /// The first half of [`Self::admit`], which is undone by dropping the permit.
    pub(super) async fn admit_on_node(
        &self,
        run: &RunRecord,
        spec: &AgentSpec,
        superseded: &[RunHandle],
        runs_ahead: usize,
    ) -> Result<(RunPermit, RunLimits), HubError> {
        let agent = run.agent.as_deref();
        let of_agent = superseded.iter().filter(|other| other.info().agent.as_deref() == agent);
        let counts = Superseded { all: superseded.len(), of_agent: of_agent.count() };
        let user = self.tenants().user_of(run);
        self.budgets.check(&run.tenant, user.as_deref()).await?;
        self.supervisor
            .admit(Admit::new(run, user, spec.max_concurrent_runs, counts, runs_ahead))
            .await
    }

    /// The second half. A cluster's slot is given back only when the run ends or its thread falls
    /// idle, so every other check must come first.
    pub(super) async fn take_slot(
        &self,
        run: &RunRecord,
        limits: RunLimits,
        superseded: &[RunHandle],
    ) -> Result<(), HubError> {
        let request = SlotRequest {
            run: &run.into(),
            agent: run.agent.as_deref(),
            user: run.user.as_deref(),
            superseded: superseded.iter().map(|other| other.key().id).collect(),
            of_user: limits.user,
            user_starts: limits.user_starts,
            of_tenant: limits.tenant,
            of_agent: limits.agent,
            of_hub: limits.hub,
            has_tenants: limits.has_tenants,
        };
        self.ownership.take_slot(&request).await
    }

    pub(super) fn readmit(&self, run: &RunRecord) -> RunPermit {
        self.supervisor.readmit(run)
    }

    /// Fails if nobody on this node would serve `start`, however long it waited.
    pub(super) fn check_agent_is_present(&self, start: &Start) -> Result<(), HubError> {
        if !start.spec.source.is_worker() {
            return Ok(());
        }
        self.workers
            .check_present(start.agent(), &start.caller.tenant)
            .map_err(|none| self.or_closed(none))
    }

    /// Who serves `start`: its agent, or one of that agent's workers.
    pub(super) fn choose_agent(
        &self,
        start: &Start,
        superseded: &[RunHandle],
    ) -> Result<Arc<dyn Agent>, HubError> {
        if let Some(agent) = start.spec.source.agent() {
            return Ok(agent.clone());
        }
        let assigned = self.workers.assign(start.agent(), &RunKey::from(&start.record), superseded);
        assigned.map_err(|refusal| self.or_closed(refusal))
    }

    /// Sets `agent` to work, if there is an input for it.
    pub(super) fn start_agent(
        &self,
        run: &RunHandle,
        agent: Arc<dyn Agent>,
        input: Option<AgentInput>,
        spec: &AgentSpec,
        arbiter: Option<&ArbiterHandle>,
    ) {
        if let Some(input) = input.filter(|_| !run.queue().is_closed()) {
            self.adapters.spawn(run, agent, input, spec, arbiter);
        }
    }

    /// A hub that is shutting down loses its workers, and should name the real cause.
    fn or_closed(&self, refusal: HubError) -> HubError {
        self.writer().check_accepts_runs().err().unwrap_or(refusal)
    }
}
