//! Starting a hub's threads, and stopping them in order.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use actix::{Actor, Arbiter, System};
use futures::TryFutureExt;
use futures::future::join_all;
use runbus_protocol::Validation;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Hub, delete, import};
use crate::admission::Admission;
use crate::agent::AgentSpec;
use crate::caller::Caller;
use crate::cluster;
use crate::core::{Core, Threads};
use crate::courier::{self, Courier};
use crate::error::HubError;
use crate::limits::Limits;
use crate::metrics::Metrics;
use crate::notice::Listener;
use crate::run::{Detach, failure, recovery};
use crate::supervisor::Supervisor;
use crate::tenant::Tenants;
use crate::worker::Workers;
use crate::writer::{self, Writer};
use runbus_store::{READERS, Store, StoreError};

/// How long shutdown waits for agents that have been told to stop.
const AGENT_EXIT_WAIT: Duration = Duration::from_secs(5);

/// How long past its runs' time a node waits for a store that is away, before it leaves all the same.
const STORE_WAIT: Duration = Duration::from_secs(10);
/// PostgreSQL refuses an index entry of more than 2,704 bytes, and escapes can double an id.
const MAX_INDEXED_ID_BYTES: usize = 1024;

/// A hub that has not been started.
#[must_use]
pub struct Builder {
    store: Box<dyn Store>,
    limits: Limits,
    publish_validation: Validation,
    agents: BTreeMap<Arc<str>, Arc<AgentSpec>>,
    courier: Courier,
}

/// What keeps a hub's threads alive.
pub(crate) struct Running {
    pub core: Arc<Core>,
    stop: CancellationToken,
    stopped: CancellationToken,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

impl Hub {
    /// Begins to set up a hub that keeps its data in `store`.
    pub fn builder(store: impl Store) -> Builder {
        Builder {
            store: Box::new(store),
            limits: Limits::default(),
            publish_validation: Validation::default(),
            agents: BTreeMap::new(),
            courier: Courier::default(),
        }
    }

    /// Admits no more runs, and gives the live ones [`Limits::shutdown_timeout`] to finish.
    ///
    /// Those that do not are ended with `RUN_ERROR`. Published runs stay open for the next start.
    /// Reads still work afterwards.
    pub async fn drain(&self) {
        self.drain_within(self.limits().shutdown_timeout).await;
    }

    /// As [`Self::drain`], with this much time for runs to finish.
    pub async fn drain_within(&self, patience: Duration) {
        let core = self.core().clone();
        let _ = self.core().runtime.spawn(async move { drain(&core, patience).await }).await;
    }

    /// Drains the hub, stops its threads and closes its store.
    pub async fn shutdown(&self) {
        self.drain().await;
        self.running.stop.cancel();
        self.running.stopped.cancelled().await;
    }
}

impl Builder {
    /// Adds an agent, or an [`AgentSpec`].
    pub fn agent(mut self, name: &str, agent: impl Into<AgentSpec>) -> Self {
        self.agents.insert(name.into(), Arc::new(agent.into()));
        self
    }

    /// Has `listener` told whenever a run of `tenant` ends or waits for approval.
    pub fn listener(mut self, tenant: &str, listener: Arc<dyn Listener>) -> Self {
        self.courier.listeners.get_mut().insert(tenant.into(), listener);
        self
    }

    /// Replaces the default limits.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Sets how runs that have no agent are validated.
    pub fn publish_validation(self, publish_validation: Validation) -> Self {
        Self { publish_validation, ..self }
    }

    /// Starts the hub's threads, and returns once the runs left open by the last process are recovered.
    pub fn start(self) -> Result<Hub, HubError> {
        self.limits.check()?;
        if self.store.cluster().is_some() && self.limits.max_id_bytes > MAX_INDEXED_ID_BYTES {
            let problem =
                format!("max_id_bytes can be {MAX_INDEXED_ID_BYTES} at most with this store");
            return Err(HubError::InvalidInput(problem));
        }
        let (stop, stopped) = (CancellationToken::new(), CancellationToken::new());
        let (started, has_started) = mpsc::sync_channel(1);
        let signals = (stop.clone(), stopped.clone().drop_guard());
        let thread = std::thread::Builder::new().name("runbus-supervisor".into());
        let serve = move || {
            let (stop, _stopped) = signals;
            System::new().block_on(self.serve(&started, &stop));
        };
        thread.spawn(serve).map_err(StoreError::new)?;
        let core = has_started.recv().unwrap_or(Err(HubError::ShuttingDown))?;
        let running = Arc::new(Running { core, stop, stopped });
        let _ = running.core.running.set(Arc::downgrade(&running));
        cluster::start(&running.core);
        Ok(Hub { running, caller: Caller::default() })
    }

    /// The supervisor's thread, from start to stop.
    async fn serve(
        self,
        started: &mpsc::SyncSender<Result<Arc<Core>, HubError>>,
        stop: &CancellationToken,
    ) {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let arbiters: Vec<Arbiter> = (0..2 * cores).map(|_| Arbiter::new()).collect();
        let (writer, jobs) = Writer::new();
        let core = Arc::new_cyclic(|core| Core {
            tenants: Tenants::new(self.limits.max_run_starts_per_minute),
            limits: self.limits,
            publish_validation: self.publish_validation,
            agents: self.agents.into(),
            state_keys_by_agent: Default::default(),
            store: self.store,
            readers: Arc::new(Semaphore::new(READERS)),
            writer,
            supervisor: Supervisor { core: core.clone(), admission: Admission::default() }.start(),
            registry: Arc::default(),
            node: cluster::Node::default(),
            running: Default::default(),
            workers: Workers::default(),
            courier: self.courier,
            metrics: Metrics::new(),
            waypoints: Default::default(),
            runtime: tokio::runtime::Handle::current(),
            run_threads: Threads::new(&arbiters[..cores]),
            adapter_threads: Threads::new(&arbiters[cores..]),
            adapters: TaskTracker::new(),
            starts: TaskTracker::new(),
            started_at: Instant::now(),
            draining: CancellationToken::new(),
            drained: CancellationToken::new(),
        });
        let shared = core.clone();
        let writing = std::thread::Builder::new()
            .name("runbus-writer".into())
            .spawn(move || writer::serve(&shared, &jobs));

        let recovered = match &writing {
            Ok(_) => recover(&core).and_then(|()| core.load_state_keys()).await,
            Err(error) => Err(StoreError::new(error).into()),
        };
        if recovered.is_ok() {
            let _ = started.send(Ok(core.clone()));
            stop.run_until_cancelled(delete::apply_retention(&core)).await;
        }

        drain(&core, Duration::ZERO).await;
        core.writer.stop();
        let _ = writing.map(|thread| thread.join());
        // Every read in flight holds a permit.
        let _ = core
            .readers
            .acquire_many(READERS as u32)
            .await
            .map(tokio::sync::SemaphorePermit::forget);
        core.readers.close();
        core.store.close();
        for arbiter in &arbiters {
            arbiter.stop();
        }
        if let Err(error) = recovered {
            let _ = started.send(Err(error));
        }
    }
}

/// Takes over what the last process left. A node of a cluster does that as it goes.
async fn recover(core: &Arc<Core>) -> Result<(), HubError> {
    if core.store.cluster().is_some() {
        return Ok(());
    }
    import::discard_unfinished(core).await?;
    for tenant in core.read(|store| store.tenants()).await? {
        delete::recount_storage(core, &tenant.into()).await?;
    }
    courier::resume(core).await?;
    recovery::recover(core, core.read(|store| store.open_runs()).await?, core.writer.term()).await
}

async fn drain(core: &Core, patience: Duration) {
    let mut ending = std::pin::pin!(end_runs(core, patience));
    let Some(cluster) = core.store.cluster() else { return ending.await };
    let has_ended =
        tokio::time::timeout(patience.saturating_add(STORE_WAIT), &mut ending).await.is_ok();
    // Other nodes take its published runs over at once. If this fails, they do when the lease runs out.
    let _ = cluster.leave().await;
    if !has_ended {
        ending.await;
    }
}

async fn end_runs(core: &Core, patience: Duration) {
    core.draining.cancel();
    core.starts.close();
    core.starts.wait().await;

    let (published, attached): (Vec<_>, Vec<_>) =
        core.registry.all().into_iter().partition(|run| run.is_published());
    let _ = tokio::time::timeout(patience, join_all(attached.iter().map(|run| run.feed.closed())))
        .await;
    attached.iter().for_each(|run| {
        run.end(failure("hub_shutdown", "the hub was shut down before the run had finished"))
    });
    published.iter().for_each(|run| run.tell(Detach));
    join_all(attached.iter().chain(&published).map(|run| run.feed.closed())).await;

    core.adapters.close();
    let _ = tokio::time::timeout(AGENT_EXIT_WAIT, core.adapters.wait()).await;
    core.drained.cancel();
}
