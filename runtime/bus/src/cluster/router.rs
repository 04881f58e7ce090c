//! Has a request carried out by its thread's owner.
//!
//! Each request is first tried on this node. If another node owns the thread, the answer is a redirect,
//! and the request is sent there. A hub on one node never gets a redirect.

use std::sync::Arc;
use std::time::Duration;

use actix::ArbiterHandle;
use futures::future::{BoxFuture, join_all};
use parking_lot::RwLock;
use runbus_protocol::Message;
use runbus_store::cluster::NodeId;
use runbus_store::{RunKey, RunRecord, ThreadKey};
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::SharedStore;
use super::forwarded_worker::ForwardedConnections;
use super::request::{LiveThreadAnswer, NodeRequest};
use super::rpc::NodeRpc;
use crate::agent::Agents;
use crate::caller::Caller;
use crate::error::HubError;
use crate::limits::Limits;
use crate::os_threads::Background;
use crate::run::{PublishAnswer, PublishedPart};
use crate::thread::{DeleteIf, HERE, LiveThread, ThreadError, Threads};
use crate::worker::WorkerPool;

/// How often a request is passed on. A thread changes its owner only when it falls idle or its node dies.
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

    pub async fn create_published(
        &self,
        caller: &Caller,
        run: &RunRecord,
        arbiter: Option<ArbiterHandle>,
    ) -> Result<Uuid, HubError> {
        let here = || self.threads.create_published(caller, run.clone(), arbiter.clone());
        let request = || NodeRequest::CreateRun {
            thread_id: run.thread_id.clone(),
            run_id: run.run_id.clone(),
            project: run.project.clone(),
        };
        self.route(HERE, caller, here, request).await
    }

    /// Publishes to a run that is known not to be live on this node.
    pub async fn publish(
        &self,
        caller: &Caller,
        run: &RunKey,
        part: PublishedPart,
    ) -> Result<Option<PublishAnswer>, HubError> {
        let owner = match self.threads.redirect(&run.thread).await {
            ThreadError::Redirect(owner) => owner,
            ThreadError::Refused(error) => return Err(error),
        };
        let here = || self.threads.publish(caller, run, part.clone());
        let request = || NodeRequest::Publish { run: run.clone(), part: part.clone() };
        self.route(owner, caller, here, request).await
    }

    pub async fn cancel_run(
        &self,
        caller: &Caller,
        thread_id: &str,
        run_id: &str,
    ) -> Result<Uuid, HubError> {
        let thread = caller.thread_key(thread_id);
        let here = || self.threads.cancel_run(caller, &thread, run_id);
        let request =
            || NodeRequest::CancelRun { thread_id: thread_id.into(), run_id: run_id.into() };
        self.route(HERE, caller, here, request).await
    }

    pub async fn cancel_thread(
        &self,
        caller: &Caller,
        thread_id: &str,
        run_id: Option<&str>,
    ) -> Result<bool, HubError> {
        let thread = caller.thread_key(thread_id);
        let here = || self.threads.cancel_thread(caller, &thread, run_id);
        let request = || NodeRequest::CancelThread {
            thread_id: thread_id.into(),
            run_id: run_id.map(Into::into),
        };
        self.route(HERE, caller, here, request).await
    }

    pub async fn steer(
        &self,
        caller: &Caller,
        thread_id: &str,
        run_id: &str,
        message: &Message,
    ) -> Result<(), HubError> {
        let thread = caller.thread_key(thread_id);
        let here = || self.threads.steer(caller, &thread, run_id, message.clone());
        let request = || NodeRequest::SteerRun {
            thread_id: thread_id.into(),
            run_id: run_id.into(),
            message: Box::new(message.clone()),
        };
        self.route(HERE, caller, here, request).await
    }

    pub async fn read_live(
        &self,
        caller: &Caller,
        thread_id: &str,
        as_frames: bool,
    ) -> Result<Option<LiveThread>, HubError> {
        let here = || self.read_live_here(caller, thread_id, as_frames);
        let request = || NodeRequest::ReadLiveThread { thread_id: thread_id.into(), as_frames };
        let answer = self.route(HERE, caller, here, request).await?;
        Ok(answer.map(|LiveThreadAnswer(run, last_seq, content)| LiveThread {
            run,
            last_seq,
            content: content.0,
        }))
    }

    /// Deletes a thread if it exists and meets the `condition`. Says whether it did.
    pub async fn delete(&self, thread: &ThreadKey, condition: &DeleteIf) -> Result<bool, HubError> {
        let owner = match self.threads.delete(thread, condition.clone()).await {
            Err(ThreadError::Redirect(owner)) => owner,
            deleted => return Ok(deleted?),
        };
        // The condition is checked here, and the owner is told which thread met it.
        let record = self.threads.record(thread).await?;
        let Some(meant) = record.filter(|record| condition.is_met(record, true)) else {
            return Ok(false);
        };
        let created_at = meant.created_at;
        let here = || self.threads.delete(thread, DeleteIf::CreatedAt(created_at));
        let request =
            || NodeRequest::DeleteThread { thread_id: meant.thread_id.clone(), created_at };
        self.route(owner, &Caller::tenant(thread.tenant.clone()), here, request).await
    }

    pub fn on_settings_change(&self, reload: ReloadSettings) {
        *self.reload_settings.write() = Some(reload);
    }

    /// Has the other nodes reload the settings, as far as they answer in time.
    pub async fn share_settings(self: &Arc<Self>) {
        let router = self.clone();
        let sharing = async move { router.broadcast(|| NodeRequest::ReloadSettings(())).await };
        let _ = self.background.run_to_end(sharing).await;
    }

    /// Reloads this node's settings. Says whether anyone has asked to be told of changes yet.
    pub(super) async fn reload_settings(&self) -> Result<bool, HubError> {
        let Some(reload) = self.reload_settings.read().clone() else { return Ok(false) };
        reload().await.map(|()| true)
    }

    /// Sends a request to every other node. It needs the background runtime's clock.
    pub(super) async fn broadcast(
        &self,
        request: impl Fn() -> NodeRequest,
    ) -> Result<(), HubError> {
        let Some(rpc) = &self.rpc else { return Ok(()) };
        let caller = Caller::default();
        let members = rpc.store().membership().await?.members;
        let others = members.iter().filter(|member| self.remote(member.node).is_some());
        let answers = join_all(others.map(|member| rpc.ask::<()>(member.node, &caller, request())));
        let _ = tokio::time::timeout(BROADCAST_TIMEOUT, answers).await;
        Ok(())
    }

    /// The way to `node`, unless that is this node.
    pub(super) fn remote(&self, node: NodeId) -> Option<&Arc<NodeRpc>> {
        self.rpc.as_ref().filter(|rpc| node != HERE && node != rpc.store().node())
    }

    /// Follows redirects from `node` on. On this node it calls `here`, and to another it sends the `request`.
    pub(super) async fn route<T: DeserializeOwned, F: Future<Output = Result<T, ThreadError>>>(
        &self,
        mut node: NodeId,
        caller: &Caller,
        here: impl Fn() -> F,
        request: impl Fn() -> NodeRequest,
    ) -> Result<T, HubError> {
        for _ in 0..MAX_HOPS {
            let result = match self.remote(node) {
                Some(rpc) => Box::pin(rpc.ask(node, caller, request())).await,
                None => Box::pin(here()).await,
            };
            match result {
                Err(ThreadError::Redirect(next)) => node = next,
                result => return Ok(result?),
            }
        }
        Err(HubError::unavailable("no node would take the request"))
    }
}
