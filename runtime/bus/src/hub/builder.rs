//! Starts a hub: makes its parts from the lowest to the highest, and hands each only what it uses.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use actix::System;
use runbus_protocol::Validation;
use runbus_store::{Store, StoreError};
use tokio_util::sync::CancellationToken;

use super::recovery::Recovery;
use super::{Hub, Parts};
use crate::agent::{AdapterSpawner, AgentSpec, Agents, Listener};
use crate::caller::Caller;
use crate::cluster::{Maintenance, Node, Router, SharedOwnership, SharedStore};
use crate::error::HubError;
use crate::history::RewindCache;
use crate::keys::Keys;
use crate::limits::Limits;
use crate::log::{LogReader, LogWriter, ThreadWatchers, keep_compacting};
use crate::memory::Memory;
use crate::notices::{ListenersByTenant, Notifier};
use crate::os_threads::{ArbiterPool, Background, HeavyThreads, cores};
use crate::run::{RunSpawner, RunTracing};
use crate::search::Indexer;
use crate::shutdown::Shutdown;
use crate::spans::Tracing;
use crate::supervisor::Supervisor;
use crate::telemetry::Telemetry;
use crate::tenants::Tenants;
use crate::thread::{
    Budgets, Launcher, Ownership, Preparer, PrivateState, Registry, SingleNode, Threads,
};
use crate::turns::TurnsByTenant;
use crate::users::Users;
use crate::viewer::{RemoteFeeds, SharedBytes, ViewerContext};
use crate::worker::WorkerPool;

/// PostgreSQL refuses an index entry of more than 2,704 bytes, and escapes can double an id.
const MAX_INDEXED_ID_BYTES: usize = 1024;

/// A hub that has not been started.
#[must_use]
pub struct Builder {
    store: Arc<dyn Store>,
    limits: Limits,
    publish_validation: Validation,
    agents: BTreeMap<Arc<str>, Arc<AgentSpec>>,
    listeners: ListenersByTenant,
    public_url: Arc<str>,
    tracing: Option<Tracing>,
}

/// The OS threads that a hub starts, beside the one for its background runtime.
struct OsThreads {
    writer: JoinHandle<()>,
    pools: [ArbiterPool; 4],
    _heavy: HeavyThreads,
}

impl Hub {
    /// Begins to set up a hub that keeps its data in `store`.
    pub fn builder(store: impl Store) -> Builder {
        Builder {
            store: Arc::new(store),
            limits: Limits::default(),
            publish_validation: Validation::default(),
            agents: BTreeMap::new(),
            listeners: ListenersByTenant::new(),
            public_url: "".into(),
            tracing: None,
        }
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
        self.listeners.insert(tenant.into(), listener);
        self
    }

    /// Replaces the default limits.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Says where clients reach the hub's routes. Links to large values begin with this URL.
    pub fn public_url(self, url: &str) -> Self {
        Self { public_url: url.trim_end_matches('/').into(), ..self }
    }

    /// Has the hub make spans for its runs.
    pub fn tracing(self, tracing: Tracing) -> Self {
        Self { tracing: Some(tracing), ..self }
    }

    /// What [`Hub::settings`] will give. It is for what must be in place before runs are recovered.
    #[doc(hidden)]
    pub fn settings(&self, kind: &str) -> Result<Vec<(String, String)>, HubError> {
        Ok(self.store.settings(kind)?)
    }

    /// Sets how runs that have no agent are validated.
    pub fn publish_validation(self, publish_validation: Validation) -> Self {
        Self { publish_validation, ..self }
    }

    /// Starts the hub's OS threads, and returns once the runs that the last process left open are
    /// recovered.
    pub fn start(self) -> Result<Hub, HubError> {
        self.limits.check()?;
        if self.store.cluster().is_some() && self.limits.max_id_bytes > MAX_INDEXED_ID_BYTES {
            let problem =
                format!("max_id_bytes can be {MAX_INDEXED_ID_BYTES} at most with this store");
            return Err(HubError::InvalidInput(problem));
        }
        let (started, has_started) = mpsc::sync_channel(1);
        let serve = move || {
            let stopped = CancellationToken::new();
            // This is dropped last, so the hub counts as stopped only once its runtime is gone.
            let _stopped = stopped.clone().drop_guard();
            if let Err(error) = System::new().block_on(self.serve(&started, stopped)) {
                let _ = started.send(Err(error));
            }
        };
        let background = std::thread::Builder::new().name("runbus-hub".into());
        background.spawn(serve).map_err(StoreError::new)?;
        has_started.recv().unwrap_or(Err(HubError::ShuttingDown))
    }

    /// The life of a hub, on the OS thread of its background runtime.
    async fn serve(
        self,
        started: &mpsc::SyncSender<Result<Hub, HubError>>,
        stopped: CancellationToken,
    ) -> Result<(), HubError> {
        let (parts, os_threads) = self.assemble(stopped)?;
        // The hub stops when nobody holds its parts any more, so this function must not hold them.
        let drainer = parts.drainer();
        let deleter = parts.deleter();
        let retention = parts.limits.retention;
        let stop = parts.stop.clone();
        let reader = parts.reader.clone();
        let writer = parts.writer.clone();

        let recovered = parts.recover().await;
        if recovered.is_ok() {
            actix::spawn(parts.indexer.clone().keep_indexing());
            actix::spawn(keep_compacting(reader.clone(), writer.clone(), parts.telemetry.clone()));
            let base_url = parts.public_url.clone();
            let _ = started.send(Ok(Hub {
                parts: Arc::new(parts),
                caller: Caller::default(),
                base_url,
                trace_parent: None,
            }));
            stop.run_until_cancelled(deleter.apply_retention(retention)).await;
        }

        drainer.drain(Duration::ZERO).await;
        writer.stop();
        let _ = os_threads.writer.join();
        reader.close_store().await;
        for pool in &os_threads.pools {
            pool.stop();
        }
        recovered
    }

    fn assemble(self, stopped: CancellationToken) -> Result<(Parts, OsThreads), HubError> {
        let Self { store, limits, publish_validation, agents, listeners, public_url, tracing } =
            self;
        let limits = Arc::new(limits.fitted_to_memory());
        let keys = Keys::new(store.secret());
        let background = Background::current();
        let heavy = HeavyThreads::start().map_err(StoreError::new)?;
        let shutdown = Shutdown::default();
        let memory = Memory::new(limits.memory_bytes(), background.clone());
        let turns = TurnsByTenant::new();
        let tenants = Tenants::new(
            limits.max_run_starts_per_minute,
            memory,
            heavy.low_priority(),
            turns.clone(),
            Users::new(keys.clone()),
        );
        let telemetry = Arc::new(Telemetry::new());

        let reader =
            LogReader::new(store.clone(), background.clone(), heavy.low_priority(), turns.clone());
        let thread_watchers = ThreadWatchers::default();
        let (writer, writer_os_thread) = LogWriter::start(
            store.clone(),
            telemetry.clone(),
            thread_watchers.clone(),
            shutdown.clone(),
            turns,
        )?;
        let stop = CancellationToken::new();
        let remote_feeds = Arc::new(RemoteFeeds::default());
        let viewer_context = ViewerContext {
            reader: reader.clone(),
            remote_feeds: remote_feeds.clone(),
            _stop: stop.clone().drop_guard(),
        };

        let pools = [cores(), cores(), cores().div_ceil(2), 1].map(ArbiterPool::start);
        let [for_runs, for_adapters, for_large_inputs, for_supervisor] = pools.clone();

        let agents = Agents::new(agents, publish_validation);
        let adapters = AdapterSpawner::new(
            for_adapters,
            for_large_inputs,
            keys.clone(),
            shutdown.clone(),
            limits.item_bytes(),
            tracing.as_ref().map(|tracing| tracing.exporter.clone()),
        );
        let workers =
            WorkerPool::new(agents.clone(), limits.clone(), background.clone(), shutdown.clone());
        let workers = Arc::new(workers);
        let notifier = Notifier::new(
            listeners,
            agents.clone(),
            reader.clone(),
            writer.clone(),
            telemetry.clone(),
        );
        let runs = RunSpawner::new(
            for_runs.clone(),
            writer.clone(),
            tenants.clone(),
            telemetry.clone(),
            Arc::new(notifier.clone()),
            tracing
                .clone()
                .map(|settings| RunTracing { settings, agents: Box::new(agents.clone()) }),
            limits.max_queue_bytes,
        );
        let registry = Arc::new(Registry::default());
        let supervisor = Supervisor::start(
            for_supervisor.next(),
            limits.max_concurrent_runs,
            tenants.clone(),
            writer.clone(),
            registry.clone(),
        );

        let shared_store = SharedStore::of(&store);
        let ownership: Arc<dyn Ownership> = match &shared_store {
            Some(store) => Arc::new(SharedOwnership::new(store.clone(), writer.clone())),
            None => Arc::new(SingleNode::new(reader.clone(), writer.clone())),
        };
        let private_state = PrivateState::default();
        let threads = Threads::new(
            registry,
            for_runs,
            ownership.clone(),
            Preparer::new(
                reader.clone(),
                writer.recent_threads().clone(),
                limits.clone(),
                keys.clone(),
                agents.clone(),
                private_state.clone(),
                public_url.clone(),
            ),
            Launcher::new(
                Budgets::new(tenants.clone(), reader.clone()),
                supervisor.clone(),
                ownership,
                runs,
                adapters,
                workers.clone(),
            ),
            writer.clone(),
            shutdown.clone(),
        );
        let router = Router::new(
            threads.clone(),
            workers.clone(),
            agents.clone(),
            limits.clone(),
            background,
            shared_store,
        );

        let parts = Parts {
            limits,
            keys,
            tenants,
            telemetry,
            tracing,
            indexer: Indexer::new(reader.clone(), writer.clone()),
            reader,
            writer,
            shared_bytes: Arc::<SharedBytes>::default(),
            public_url,
            viewer_context: Arc::new(viewer_context),
            rewind_cache: Arc::new(RewindCache::new()),
            agents,
            workers,
            notifier,
            supervisor,
            private_state,
            threads,
            node: Node::of(&router, &remote_feeds, &thread_watchers),
            thread_watchers,
            router,
            imports: heavy.imports(),
            shutdown,
            started_at: Instant::now(),
            stop,
            stopped,
        };
        Ok((parts, OsThreads { writer: writer_os_thread, pools, _heavy: heavy }))
    }
}

impl Parts {
    /// Takes over what the last process left. In a cluster, the node's background tasks do that.
    async fn recover(&self) -> Result<(), HubError> {
        self.private_state.load(&self.reader).await?;
        self.private_state.update(&self.agents, &self.writer).await?;
        if let Some(node) = &self.node {
            node.start(
                Maintenance { tenants: self.tenants.clone(), notifier: self.notifier.clone() },
                self.supervisor.clone(),
                self.reader.clone(),
                self.writer.clone(),
                self.shutdown.clone(),
                self.telemetry.clone(),
            );
            return Ok(());
        }
        let mut recovery = Recovery::of(self);
        recovery.recover().await?;
        actix::spawn(recovery.keep_recovering());
        Ok(())
    }
}
