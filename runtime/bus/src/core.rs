//! What all of a hub's actors and handles share.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use actix::{Addr, ArbiterHandle};
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::RwLock;
use runbus_protocol::{Pipeline, SavedThread, Settings, Transcript, Validation};
use sha2::Sha256;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use crate::agent::AgentSpec;
use crate::caller::Caller;
use crate::cluster::Node;
use crate::courier::Courier;
use crate::error::HubError;
use crate::hub::Running;
use crate::limits::Limits;
use crate::metrics::Metrics;
use crate::private_state::StateKeysByAgent;
use crate::registry::{Registry, Turn};
use crate::supervisor::Supervisor;
use crate::tenant::Tenants;
use crate::waypoints::Waypoints;
use crate::worker::Workers;
use crate::writer::Writer;
use runbus_store::{RunRecord, RunStatus, ThreadRecord};
use runbus_store::{Store, StoreError, ThreadKey, Write};

pub(crate) struct Core {
    pub limits: Limits,
    pub publish_validation: Validation,
    pub agents: RwLock<BTreeMap<Arc<str>, Arc<AgentSpec>>>,
    pub state_keys_by_agent: RwLock<StateKeysByAgent>,
    pub store: Box<dyn Store>,
    /// Bounds the threads that are reading the store.
    pub readers: Arc<Semaphore>,
    pub writer: Writer,
    pub supervisor: Addr<Supervisor>,
    pub registry: Arc<Registry>,
    pub tenants: Tenants,
    pub node: Node,
    /// What makes a [`crate::Hub`] of this again, for as long as anyone else has one.
    pub running: OnceLock<Weak<Running>>,
    pub workers: Workers,
    pub courier: Courier,
    pub metrics: Metrics,
    pub waypoints: Waypoints,
    /// The supervisor's runtime. Work that must outlive its request is spawned here.
    pub runtime: tokio::runtime::Handle,
    pub run_threads: Threads,
    pub adapter_threads: Threads,
    pub adapters: TaskTracker,
    /// Starts that have not yet put their run in the registry.
    pub starts: TaskTracker,
    pub started_at: Instant,
    /// Fires when shutdown begins. No run is admitted after that.
    pub draining: CancellationToken,
    /// Fires when shutdown has ended the last run.
    pub drained: CancellationToken,
}

/// Actor threads, handed out in turn.
pub(crate) struct Threads {
    arbiters: Vec<ArbiterHandle>,
    handed_out: AtomicUsize,
}

impl Threads {
    pub fn new(arbiters: &[actix::Arbiter]) -> Self {
        Self {
            arbiters: arbiters.iter().map(actix::Arbiter::handle).collect(),
            handed_out: AtomicUsize::new(0),
        }
    }

    pub fn next(&self) -> &ArbiterHandle {
        &self.arbiters[self.handed_out.fetch_add(1, Relaxed) % self.arbiters.len()]
    }
}

impl Core {
    /// Runs `read` on a thread that may block.
    pub async fn read<T, E>(
        self: &Arc<Self>,
        read: impl FnOnce(&dyn Store) -> Result<T, E> + Send + 'static,
    ) -> Result<T, HubError>
    where
        T: Send + 'static,
        E: Into<HubError>,
    {
        let permit =
            self.readers.clone().acquire_owned().await.map_err(|_| HubError::ShuttingDown)?;
        let core = self.clone();
        let reading = self.runtime.spawn_blocking(move || {
            let _permit = permit;
            read(&*core.store).map_err(Into::into)
        });
        let result = reading.await.unwrap_or_else(|error| match error.is_panic() {
            true => Err(StoreError::new("a read panicked").into()),
            false => Err(HubError::ShuttingDown),
        });
        if let Err(HubError::Store(error)) = &result {
            tracing::error!(%error, "a read of the store failed");
        }
        result
    }

    /// Returns once `write` is durable. It is made even if the caller stops waiting.
    pub async fn write(&self, write: Write) -> Result<(), HubError> {
        self.writer.write(write, None).await.map_err(|_| self.unavailable())
    }

    /// As [`Self::write`], for what only the holder of a thread's `turn` may do.
    pub async fn write_in(&self, turn: &Turn, write: Write) -> Result<(), HubError> {
        self.writer.write(write, Some(turn.term)).await.map_err(|_| self.unavailable())
    }

    /// Waits, on any executor.
    pub async fn pause(&self, time: Duration) {
        let _ = self.runtime.spawn(async move { tokio::time::sleep(time).await }).await;
    }

    /// Runs `work` to its end, even if the caller stops waiting.
    pub async fn detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, HubError>> + Send + 'static,
    ) -> Result<T, HubError> {
        self.runtime.spawn(work).await.unwrap_or(Err(HubError::ShuttingDown))
    }

    /// Waits for the right to start a run on `thread`. An import can hold it for long, and
    /// shutdown waits for starts, so the wait ends when shutdown begins.
    pub async fn turn_to_start(self: &Arc<Self>, thread: &ThreadKey) -> Result<Turn, HubError> {
        tokio::select! {
            biased;
            turn = self.turn(thread) => turn,
            () = self.draining.cancelled() => Err(HubError::ShuttingDown),
        }
    }

    /// Why a reply that waited for a commit will not come.
    pub fn unavailable(&self) -> HubError {
        match self.writer.failure() {
            Some(failure) => HubError::Store(failure.clone()),
            None if self.store.cluster().is_none() || self.draining.is_cancelled() => {
                HubError::ShuttingDown
            }
            None => StoreError::unavailable("this node has lost its lease").into(),
        }
    }

    /// Fails if the hub starts no more runs.
    pub fn check_open(&self) -> Result<(), HubError> {
        if self.draining.is_cancelled() || self.writer.failure().is_some() {
            Err(self.unavailable())
        } else {
            Ok(())
        }
    }

    /// The thread as its newest closed run left it.
    pub fn saved_thread(
        &self,
        store: &dyn Store,
        thread: &ThreadKey,
    ) -> Result<SavedThread, StoreError> {
        let was_cut_off = || {
            let status = store.thread(thread)?.map(|thread| thread.status);
            Ok(matches!(status, Some(RunStatus::Cancelled | RunStatus::Failed)))
        };
        match store.transcript(thread)? {
            Some(json) => SavedThread::from_json(&json, was_cut_off),
            None => Ok(SavedThread::default()),
        }
    }

    /// A pipeline that knows nothing of the run's thread.
    pub fn blank_pipeline(&self, run: &RunRecord, spec: Option<&AgentSpec>) -> Pipeline {
        Pipeline::new(self.settings(run, spec), Transcript::default(), &run.id.to_string())
    }

    pub fn settings(&self, run: &RunRecord, spec: Option<&AgentSpec>) -> Settings {
        let mut settings = Settings::new(&run.thread_id, &run.run_id);
        settings.limits = self.limits.of_stream();
        settings.validation = spec.map_or(self.publish_validation, |spec| spec.validation);
        settings.opens_run = !run.calls_back && spec.is_some_and(|spec| !spec.agent.speaks_ag_ui());
        settings.returns_bad_items = spec.is_none() || run.calls_back;
        settings
    }

    /// The id under which agents know `thread`, if that is not its own.
    ///
    /// Agents keep memory by thread id. So it must differ between tenants, and from that of a deleted
    /// thread of the same name, and nobody may be able to work out another's. Some agents need a UUID.
    pub fn agent_thread_id(&self, tenant: &str, thread: &ThreadRecord) -> Option<String> {
        if thread.agent_thread_id.is_some() || tenant == Caller::DEFAULT_TENANT {
            return thread.agent_thread_id.clone();
        }
        let begun = thread.created_at.as_millisecond();
        let key = self
            .derive_key(serde_json::json!(["thread", tenant, thread.thread_id, begun]).to_string());
        Some(Uuid::new_v8(std::array::from_fn(|at| key[at])).to_string())
    }

    pub fn derive_key(&self, purpose: impl AsRef<[u8]>) -> [u8; 32] {
        let mac = Hmac::<Sha256>::new_from_slice(&self.store.secret())
            .expect("HMAC takes a key of any length");
        mac.chain_update(purpose).finalize().into_bytes().into()
    }
}
