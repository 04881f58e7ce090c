//! The workers of each agent, and which of them gets a run. Workers outlast a change of the agent's
//! settings.

use std::collections::HashMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use parking_lot::Mutex;
use runbus_store::RunKey;
use serde_json::value::RawValue;
use tokio::sync::Notify;
use uuid::Uuid;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::assignments::Assignments;
use crate::agent::{Agent, AgentError, AgentRun, Agents};
use crate::error::{HubError, Quota};
use crate::limits::Limits;
use crate::os_threads::Background;
use crate::run::{RunHandle, failure};
use crate::shutdown::Shutdown;

/// How many workers one tenant may have for one agent, counting those that may yet come back.
const MAX_WORKERS: usize = 1000;

pub(crate) struct WorkerPool {
    by_agent: Mutex<HashMap<Arc<str>, Vec<Arc<Worker>>>>,
    pub(super) agents: Agents,
    pub(super) limits: Arc<Limits>,
    pub(super) background: Background,
    pub(super) shutdown: Shutdown,
}

pub(super) struct Worker {
    identity: Identity,
    pub state: Mutex<State>,
    /// This wakes the worker's connection, which then asks the assignments what to send.
    pub changed: Notify,
}

/// Only a worker with the same grant can take up another's runs, whatever id it gives.
#[derive(PartialEq)]
pub(super) struct Identity {
    pub id: String,
    pub agent: Arc<str>,
    pub tenant: Arc<str>,
    /// The tenants whose runs the worker may serve, or `None` for all.
    pub serves: Option<Vec<String>>,
}

pub(super) struct State {
    pub assignments: Assignments<RunHandle>,
    /// The number of the worker's newest connection. Older ones are sent nothing.
    pub connection: u64,
    pub is_connected: bool,
}

/// One run's place on a worker, from its admission to its end. It acts as that run's agent.
struct Assignment {
    worker: Arc<Worker>,
    id: Uuid,
}

impl WorkerPool {
    pub fn new(
        agents: Agents,
        limits: Arc<Limits>,
        background: Background,
        shutdown: Shutdown,
    ) -> Self {
        Self { by_agent: Mutex::default(), agents, limits, background, shutdown }
    }

    /// Fails if no worker of `agent` would take a run of `tenant`, however long that run waited.
    pub fn check_present(&self, agent: &str, tenant: &str) -> Result<(), HubError> {
        let all = self.by_agent.lock();
        if all.get(agent).into_iter().flatten().any(|worker| worker.serves(tenant)) {
            return Ok(());
        }
        Err(HubError::NoWorker(agent.into()))
    }

    /// Gives `run` to the worker with the fewest runs. Among equals a thread always gets the same
    /// one, so that what a host remembers of the thread is of use.
    pub fn assign(
        &self,
        agent: &str,
        run: &RunKey,
        superseded: &[RunHandle],
    ) -> Result<Arc<dyn Agent>, HubError> {
        let all = self.by_agent.lock();
        let workers = all.get(agent).into_iter().flatten();
        let willing = workers.filter(|worker| worker.serves(&run.thread.tenant));
        // A viewer can see a run end, and start another, before the worker's job is gone.
        let is_over = |job: &RunHandle| {
            job.has_terminal_event() || superseded.iter().any(|run| run.key().id == job.key().id)
        };
        let thread_hash = xxh3_64(run.thread.thread_id.as_bytes());
        let rank = |worker: &&Arc<Worker>| {
            let load = worker.state.lock().assignments.load();
            (load, xxh3_64_with_seed(worker.identity.id.as_bytes(), thread_hash))
        };
        let with_room =
            willing.clone().filter(|worker| worker.state.lock().assignments.has_room(is_over));
        let Some(worker) = with_room.min_by_key(rank) else {
            let capacities = willing.map(|worker| worker.state.lock().assignments.capacity());
            return Err(match capacities.fold(0, usize::saturating_add) {
                0 => HubError::NoWorker(agent.into()),
                capacity => HubError::over(Quota::WorkerRuns, capacity),
            });
        };
        worker.state.lock().assignments.reserve(run.id);
        Ok(Arc::new(Assignment { worker: worker.clone(), id: run.id }))
    }

    /// The agents that have workers on this node, or workers that may come back.
    pub fn served_agents(&self) -> Vec<String> {
        let all = self.by_agent.lock();
        let served = all.iter().filter(|(_, workers)| !workers.is_empty());
        served.map(|(agent, _)| agent.to_string()).collect()
    }

    pub(super) fn find(&self, identity: &Identity) -> Option<Arc<Worker>> {
        let all = self.by_agent.lock();
        all.get(&identity.agent)?.iter().find(|worker| worker.identity == *identity).cloned()
    }

    /// The worker of this identity, which is added if it is new, and the number of its new
    /// connection.
    pub(super) fn add_connection(
        &self,
        identity: Identity,
    ) -> Result<(Arc<Worker>, u64), HubError> {
        let mut all = self.by_agent.lock();
        let workers = all.entry(identity.agent.clone()).or_default();
        let of_tenant = workers.iter().filter(|worker| worker.identity.tenant == identity.tenant);
        let worker = match workers.iter().find(|worker| worker.identity == identity) {
            Some(known) => known.clone(),
            None if of_tenant.count() >= MAX_WORKERS => {
                return Err(HubError::over(Quota::Workers, MAX_WORKERS));
            }
            None => {
                let state =
                    State { assignments: Assignments::new(), connection: 0, is_connected: false };
                let new =
                    Arc::new(Worker { identity, state: state.into(), changed: Notify::new() });
                workers.push(new.clone());
                new
            }
        };
        let connection = worker.change(|state| {
            state.connection += 1;
            state.is_connected = true;
            state.connection
        });
        Ok((worker, connection))
    }

    /// Forgets a worker and ends its runs, unless it has connected again since `connection`.
    pub(super) fn dismiss(&self, worker: &Arc<Worker>, connection: u64) {
        let mut all = self.by_agent.lock();
        let mut state = worker.state.lock();
        if state.connection != connection {
            return;
        }
        let Identity { id, agent, .. } = &worker.identity;
        all.entry(agent.clone()).or_default().retain(|other| !Arc::ptr_eq(other, worker));
        let runs = state.assignments.close();
        tracing::info!(agent = &**agent, worker = id, runs = runs.len(), "a worker has gone");
        end_as_lost(&runs);
    }
}

impl Worker {
    fn serves(&self, tenant: &str) -> bool {
        let is_granted = |tenants: &Vec<String>| tenants.iter().any(|granted| granted == tenant);
        let state = self.state.lock();
        state.is_connected
            && state.assignments.capacity() > 0
            && self.identity.serves.as_ref().is_none_or(is_granted)
    }

    /// Changes the worker's state, and wakes its connection.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_waiters();
        result
    }
}

pub(super) fn end_as_lost(runs: &[RunHandle]) {
    for run in runs {
        run.queue().end(failure("worker_lost", "the worker that was serving the run has gone"));
    }
}

impl Agent for Assignment {
    /// The worker's items go from its connection straight to the run, so this only passes steering
    /// on.
    fn run(&self, run: AgentRun) -> LocalBoxFuture<'static, Result<(), AgentError>> {
        let AgentRun { input, emitter, .. } = run;
        let input = RawValue::from_string(input.to_json());
        let worker = self.worker.clone();
        let serving = async move {
            let run = emitter.run();
            let input = input?;
            if !worker.change(|state| state.assignments.begin(run.key(), run.clone(), input)) {
                return Err(AgentError::unavailable("the worker has gone"));
            }
            while let Some(message) = emitter.steering().await {
                worker.change(|state| state.assignments.steer(run.key().id, message));
            }
            emitter.cancelled().await;
            Ok(())
        };
        serving.boxed_local()
    }

    fn is_steerable(&self) -> bool {
        true
    }
}

impl Drop for Assignment {
    fn drop(&mut self) {
        self.worker.change(|state| state.assignments.end(self.id));
    }
}
