//! Has a request carried out by its thread's owner.
//!
//! Each request is first tried on this node. If another node owns the thread, the answer is a
//! redirect, and the request is sent there. A hub on one node never gets a redirect.

use std::sync::Arc;
use std::time::Duration;

use actix::ArbiterHandle;
use futures::future::{BoxFuture, join_all};
use parking_lot::RwLock;
use runbus_store::cluster::NodeId;
use runbus_store::{RunKey, RunRecord, ThreadKey, ThreadRecord};
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::SharedStore;
use super::forwarded_worker::ForwardedConnections;
use super::request::{Blob, LiveThreadAnswer, NodeRequest, read_outcome};
use super::rpc::NodeRpc;
use crate::agent::Agents;
use crate::caller::Caller;
use crate::error::HubError;
use crate::limits::Limits;
use crate::os_threads::Background;
use crate::run::{PublishAnswer, PublishedPart};
use crate::thread::{DeleteIf, HERE, LiveThread, ThreadError, ThreadForm, Threads};
use crate::worker::WorkerPool;

/// How often a request is passed on. A thread changes its owner only when it falls idle or its node
/// dies.
pub(super) const MAX_HOPS: usize = 16;
/// How long a request to all nodes waits for one that does not answer.
const BROADCAST_TIMEOUT: Duration = Duration::from_secs(2);

type ReloadSettings = Arc<dyn Fn() -> BoxFuture<'static, Result<(), HubError>> + Send + Sync>;

pub(crate) struct Router {
    pub(super) threads: Arc<Threads>,
    pub(super) workers: Arc<WorkerPool>,
    pub(super) agents: Agents,
    pub(super) limits: Arc<Limits>,
    pub(super) background: Background,
    /// This is `None` unless the hub is a node of a cluster.
    pub(super) rpc: Option<Arc<NodeRpc>>,
    pub(super) forwarded: ForwardedConnections,
    reload_settings: RwLock<Option<ReloadSettings>>,
}

impl Router {
    pub fn new(
        threads: Arc<Threads>,
        workers: Arc<WorkerPool>,
        agents: Agents,
        limits: Arc<Limits>,
        background: Background,
        store: Option<SharedStore>,
    ) -> Arc<Self> {
        Arc::new(Self {
            threads,
            workers,
            agents,
            limits,
            background,
            rpc: store.map(|store| Arc::new(NodeRpc::new(store))),
            forwarded: ForwardedConnections::default(),
            reload_settings: RwLock::default(),
        })
    }

    /// Has `request` carried out on this node, or else on the node that owns its thread.
    pub async fn send<T: DeserializeOwned>(
        &self,
        caller: &Caller,
        request: NodeRequest,
    ) -> Result<T, HubError> {
        self.route(HERE, caller, request).await
    }

    pub async fn create_published(
        &self,
        caller: &Caller,
        run: RunRecord,
        arbiter: Option<ArbiterHandle>,
    ) -> Result<Uuid, HubError> {
        let owner = match self.threads.create_published(caller, run.clone(), arbiter).await {
            Ok(id) => return Ok(id),
            Err(error) => self.next_to_ask(error)?,
        };
        let RunRecord { thread_id, run_id, project, trace, .. } = run;
        self.route(owner, caller, NodeRequest::CreateRun { thread_id, run_id, project, trace })
            .await
    }

    /// Publishes to a run that is known not to be live on this node.
    pub async fn publish(
        &self,
        caller: &Caller,
        run: &RunKey,
        part: PublishedPart,
    ) -> Result<Option<PublishAnswer>, HubError> {
        let owner = self.next_to_ask(self.threads.redirect(&run.thread).await)?;
        self.route(owner, caller, NodeRequest::Publish { run: run.clone(), part }).await
    }

    pub async fn read_live(
        &self,
        caller: &Caller,
        thread_id: &str,
        form: ThreadForm,
    ) -> Result<Option<LiveThread>, HubError> {
        let thread = caller.thread_key(thread_id);
        let owner = match self.threads.read_live(caller, &thread, &form).await {
            Ok(live) => return Ok(live),
            Err(error) => self.next_to_ask(error)?,
        };
        let request = NodeRequest::ReadLiveThread { thread_id: thread_id.into(), form };
        let answer: Option<LiveThreadAnswer> = self.route(owner, caller, request).await?;
        Ok(answer.map(|(run, last_seq, Blob(content))| LiveThread { run, last_seq, content }))
    }

    /// Returns once the runs that the store has open on the thread are live on some node. A run is
    /// stored a moment before it is live, and one from before an outage may not have been recovered.
    pub async fn await_open_runs(&self, thread: &ThreadKey) -> Result<(), HubError> {
        self.next_to_ask(self.threads.redirect(thread).await).map(drop)
    }

    /// Deletes a thread if it exists and meets the `condition`. Says whether it did.
    pub async fn delete(&self, thread: &ThreadKey, condition: &DeleteIf) -> Result<bool, HubError> {
        let owner = match self.threads.delete(thread, condition.clone()).await {
            Ok(is_deleted) => return Ok(is_deleted),
            Err(error) => self.next_to_ask(error)?,
        };
        // The condition is checked here, and the owner is told which thread met it.
        let record = self.threads.record(thread).await?;
        let Some(ThreadRecord { thread_id, created_at, .. }) =
            record.filter(|record| condition.is_met(record, true))
        else {
            return Ok(false);
        };
        let caller = Caller::tenant(thread.tenant.clone());
        let is_by_request = condition.is_by_request();
        self.route(
            owner,
            &caller,
            NodeRequest::DeleteThread { thread_id, created_at, is_by_request },
        )
        .await
    }

    pub fn on_settings_change(&self, reload: ReloadSettings) {
        *self.reload_settings.write() = Some(reload);
    }

    /// Has the other nodes reload the settings, as far as they answer in time.
    pub async fn share_settings(self: &Arc<Self>) {
        let router = self.clone();
        let sharing = async move { router.broadcast(NodeRequest::ReloadSettings(())).await };
        let _ = self.background.run_to_end(sharing).await;
    }

    /// Reloads this node's settings. It gives `false` if no function for that has been registered
    /// yet.
    pub async fn reload_settings(&self) -> Result<bool, HubError> {
        let Some(reload) = self.reload_settings.read().clone() else { return Ok(false) };
        reload().await.map(|()| true)
    }

    /// Sends a request to every other node. This uses a Tokio timer, so it must run on that
    /// runtime.
    pub(super) async fn broadcast(&self, request: NodeRequest) -> Result<(), HubError> {
        let Some(rpc) = &self.rpc else { return Ok(()) };
        let caller = Caller::default();
        let members = rpc.store().membership().await?.members;
        let others = members.iter().filter(|member| self.remote(member.node).is_some());
        let answers =
            join_all(others.map(|member| rpc.ask::<()>(member.node, &caller, request.clone())));
        let _ = tokio::time::timeout(BROADCAST_TIMEOUT, answers).await;
        Ok(())
    }

    /// What to send requests for `node` through, or `None` if that is this node.
    pub(super) fn remote(&self, node: NodeId) -> Option<&Arc<NodeRpc>> {
        self.rpc.as_ref().filter(|rpc| node != HERE && node != rpc.store().node())
    }

    /// Where to [route](Self::route) a request that this node has not carried out, if anywhere.
    fn next_to_ask(&self, error: ThreadError) -> Result<NodeId, HubError> {
        match error {
            ThreadError::Redirect(owner) => Ok(owner),
            ThreadError::Refused(HubError::ShuttingDown) if self.rpc.is_some() => Ok(HERE),
            ThreadError::Refused(error) => Err(error),
        }
    }

    /// Sends `request` to `node`. It follows redirects, and goes past nodes that are draining.
    pub(super) async fn route<T: DeserializeOwned>(
        &self,
        mut node: NodeId,
        caller: &Caller,
        request: NodeRequest,
    ) -> Result<T, HubError> {
        for _ in 0..MAX_HOPS {
            match self.ask(node, caller, request.clone()).await {
                Err(ThreadError::Redirect(next)) => node = next,
                Err(ThreadError::Refused(HubError::ShuttingDown)) => {
                    let rpc = self.rpc.as_ref().ok_or(HubError::ShuttingDown)?;
                    let thread = request.thread(caller).ok_or(HubError::ShuttingDown)?;
                    node = Box::pin(self.successor(rpc.store(), &thread, node)).await?;
                }
                result => return Ok(result?),
            }
        }
        Err(HubError::unavailable("no node would take the request"))
    }

    /// Has `node`, which may be this one, serve `request`.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        node: NodeId,
        caller: &Caller,
        request: NodeRequest,
    ) -> Result<T, ThreadError> {
        match self.remote(node) {
            Some(rpc) => Box::pin(rpc.ask(node, caller, request)).await,
            None => read_outcome(Box::pin(self.serve(caller, request)).await),
        }
    }
}
