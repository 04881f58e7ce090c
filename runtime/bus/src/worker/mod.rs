//! Workers: long-lived hosts that connect to the hub and serve an agent's runs.
//!
//! This file is the registry, which picks a worker for each run. `ledger` holds the rules for one
//! worker, `link` is one of its connections, and `wire` their messages. In a cluster, `tunnel` carries
//! a connection to the node that has the worker's runs.

mod ledger;
mod link;
pub(crate) mod tunnel;
mod wire;

use std::collections::HashMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use ledger::Ledger;
use link::Hello;
pub use link::WorkerLink;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::Notify;
use uuid::Uuid;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::agent::{Agent, AgentError, AgentRun};
use crate::error::{HubError, Quota};
use crate::run::{Run, failure};
use runbus_store::RunKey;

/// Workers of one agent and one tenant, those that may yet come back included.
const MAX_WORKERS: usize = 1000;

/// The workers of each agent. They outlast a change of the agent's settings.
#[derive(Default)]
pub(crate) struct Workers {
    by_agent: Mutex<HashMap<Arc<str>, Vec<Arc<Worker>>>>,
    pub tunnels: tunnel::Tunnels,
}

struct Worker {
    identity: Identity,
    state: Mutex<State>,
    /// Wakes the connection, which then asks the ledger what is new.
    has_news: Notify,
}

/// Only a worker with the same grant can take up another's runs, whatever id it gives.
#[derive(PartialEq)]
struct Identity {
    id: String,
    agent: Arc<str>,
    tenant: Arc<str>,
    /// `None` for all.
    serves: Option<Vec<String>>,
}

#[derive(Default)]
struct State {
    ledger: Ledger,
    /// Counts connections. Only the newest has a say.
    connection: u64,
    is_connected: bool,
}

/// One run's place on a worker, from its admission to its end. It is that run's agent.
pub(crate) struct Assignment {
    worker: Arc<Worker>,
    id: Uuid,
}

/// What stands in a worker agent's settings until a run has been assigned.
pub(crate) struct Unassigned;

impl Workers {
    /// Fails if no worker of `agent` would take a run of `tenant`, however long that waited.
    pub fn check_present(&self, agent: &str, tenant: &str) -> Result<(), HubError> {
        let is_present =
            |workers: &Vec<Arc<Worker>>| workers.iter().any(|worker| worker.takes(tenant));
        self.by_agent
            .lock()
            .get(agent)
            .is_some_and(is_present)
            .then_some(())
            .ok_or_else(|| HubError::NoWorker(agent.into()))
    }

    /// Gives `run` to the worker with the fewest runs. Among equals a thread always gets the same
    /// one, so that what a host remembers of it is of use.
    pub fn assign(
        &self,
        agent: &str,
        run: &RunKey,
        leaving: &[Arc<Run>],
    ) -> Result<Assignment, HubError> {
        let (all, thread) = (self.by_agent.lock(), xxh3_64(run.thread.thread_id.as_bytes()));
        let willing = || {
            all.get(agent).into_iter().flatten().filter(|worker| worker.takes(&run.thread.tenant))
        };
        let rank = |worker: &&Arc<Worker>| {
            (
                worker.state.lock().ledger.load(),
                xxh3_64_with_seed(worker.identity.id.as_bytes(), thread),
            )
        };
        let with_room = willing().filter(|worker| worker.state.lock().ledger.has_room(leaving));
        let Some(worker) = with_room.min_by_key(rank) else {
            let capacities = willing().map(|worker| worker.state.lock().ledger.capacity);
            return Err(match capacities.fold(0, usize::saturating_add) {
                0 => HubError::NoWorker(agent.into()),
                capacity => HubError::over(Quota::WorkerRuns, capacity),
            });
        };
        worker.state.lock().ledger.reserve(run.id);
        Ok(Assignment { worker: worker.clone(), id: run.id })
    }

    /// The agents that have workers here, or ones that may come back.
    pub fn agents(&self) -> Vec<String> {
        let all = self.by_agent.lock();
        all.iter()
            .filter(|(_, workers)| !workers.is_empty())
            .map(|(agent, _)| agent.to_string())
            .collect()
    }

    /// Whether the worker has one of these runs on this node. It may be remembered here without.
    fn has_runs_of(&self, Hello { identity, runs, .. }: &Hello) -> bool {
        let all = self.by_agent.lock();
        let known = all
            .get(&identity.agent)
            .into_iter()
            .flatten()
            .find(|worker| worker.identity == *identity);
        known.is_some_and(|worker| runs.keys().any(|run| worker.state.lock().ledger.has(run)))
    }

    /// The worker of this identity, made if it is new, and the number of its new connection.
    fn connect(&self, identity: Identity) -> Result<(Arc<Worker>, u64), HubError> {
        let mut all = self.by_agent.lock();
        let workers = all.entry(identity.agent.clone()).or_default();
        let fellows =
            workers.iter().filter(|worker| worker.identity.tenant == identity.tenant).count();
        let worker = match workers.iter().find(|worker| worker.identity == identity) {
            Some(known) => known.clone(),
            None if fellows >= MAX_WORKERS => {
                return Err(HubError::over(Quota::Workers, MAX_WORKERS));
            }
            None => {
                let new =
                    Arc::new(Worker { identity, state: Mutex::default(), has_news: Notify::new() });
                workers.push(new.clone());
                new
            }
        };
        let connection = worker.change(|state| {
            (state.connection, state.is_connected) = (state.connection + 1, true);
            state.connection
        });
        Ok((worker, connection))
    }

    /// Forgets a worker and ends its runs, unless it has connected again since `connection`.
    fn dismiss(&self, worker: &Arc<Worker>, connection: u64) {
        let (mut all, mut state) = (self.by_agent.lock(), worker.state.lock());
        if state.connection == connection {
            all.entry(worker.identity.agent.clone())
                .or_default()
                .retain(|other| !Arc::ptr_eq(other, worker));
            let runs = state.ledger.close();
            let Identity { id, agent, .. } = &worker.identity;
            tracing::info!(agent = &**agent, worker = id, runs = runs.len(), "a worker has gone");
            runs.iter().for_each(lose);
        }
    }
}

impl Worker {
    fn takes(&self, tenant: &str) -> bool {
        let state = self.state.lock();
        state.is_connected
            && state.ledger.capacity > 0
            && self
                .identity
                .serves
                .as_ref()
                .is_none_or(|served| served.iter().any(|one| one == tenant))
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.has_news.notify_waiters();
        result
    }
}

fn lose(run: &Arc<Run>) {
    run.inbox.end(failure("worker_lost", "the worker that was serving the run has gone"));
}

impl Agent for Assignment {
    /// Items go from the connection straight to the run. This only passes steering on.
    fn run(&self, run: AgentRun) -> LocalBoxFuture<'static, Result<(), AgentError>> {
        let (worker, id, AgentRun { input, emitter, .. }) = (self.worker.clone(), self.id, run);
        let input = RawValue::from_string(input.to_json());
        let serving = async move {
            let input = input?;
            if !worker.change(|state| state.ledger.begin(emitter.run().clone(), input)) {
                return Err(AgentError::unavailable("the worker has gone"));
            }
            while let Some(message) = emitter.steering().await {
                worker.change(|state| state.ledger.steer(id, message));
            }
            emitter.cancelled().await;
            Ok(())
        };
        serving.boxed_local()
    }
}

impl Drop for Assignment {
    fn drop(&mut self) {
        self.worker.change(|state| state.ledger.end(self.id));
    }
}

impl Agent for Unassigned {
    fn run(&self, _: AgentRun) -> LocalBoxFuture<'static, Result<(), AgentError>> {
        async { Err(AgentError::unavailable("the run was given to no worker")) }.boxed_local()
    }

    fn is_steerable(&self) -> bool {
        true
    }
}
