//! Chooses the node on which a run starts: its thread's owner if there is one, or else this node,
//! or for a worker's run a node that has such a worker.

use std::sync::Arc;
use std::time::Duration;

use runbus_store::cluster::NodeId;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::request::{Blob, FreeThread, NodeRequest, StartRun};
use super::router::MAX_HOPS;
use super::{Router, SharedStore};
use crate::agent::OnBusyThread;
use crate::error::{HubError, Quota};
use crate::thread::{ClientHints, HERE, RunRequest, Start, Started, ThreadError};

/// The time that the owner of a thread which has fallen idle is given to release it.
const RELEASE_PAUSE: Duration = Duration::from_millis(25);

impl Router {
    /// Makes `start`, which has been read from `request`, on the right node.
    pub async fn start(
        &self,
        start: &Arc<Start>,
        request: &RunRequest,
    ) -> Result<Started, HubError> {
        match &self.rpc {
            Some(rpc) => Box::pin(self.start_in_cluster(rpc.store(), start, request)).await,
            None => Ok(self.threads.start(start).await?),
        }
    }

    async fn start_in_cluster(
        &self,
        store: &SharedStore,
        start: &Arc<Start>,
        request: &RunRequest,
    ) -> Result<Started, HubError> {
        let mut refusal = None;
        for wanted in candidates(store, start).await? {
            match self.start_preferring(wanted, start, request).await {
                Ok(Some(started)) => return Ok(started),
                Ok(None) => {}
                // That the workers are busy tells the caller more than that one node has none.
                Err(full @ HubError::OverQuota { quota: Quota::WorkerRuns, .. }) => {
                    refusal = Some(full)
                }
                Err(none @ HubError::NoWorker(_)) => refusal = refusal.or(Some(none)),
                Err(error) => return Err(error),
            }
        }
        Err(refusal.unwrap_or_else(|| HubError::unavailable("no node would take the run")))
    }

    /// Starts the run on the thread's owner, or on `wanted` if the thread has none or its owner
    /// cannot serve the run. It gives `None` if `wanted` has gone.
    async fn start_preferring(
        &self,
        wanted: NodeId,
        start: &Arc<Start>,
        request: &RunRequest,
    ) -> Result<Option<Started>, HubError> {
        let is_wanted =
            |node| node == wanted || (self.remote(node).is_none() && self.remote(wanted).is_none());
        let mut node = wanted;
        for _ in 0..MAX_HOPS {
            match self.start_on(node, start, request).await {
                Ok(started) => return Ok(Some(started)),
                Err(ThreadError::Redirect(HERE))
                    if node == wanted && self.remote(node).is_some() =>
                {
                    break;
                }
                Err(ThreadError::Redirect(owner)) => node = owner,
                Err(ThreadError::Refused(HubError::NoWorker(_))) if !is_wanted(node) => {
                    match self.check_has_worker(wanted, start).await {
                        Err(ThreadError::Redirect(_)) => break,
                        checked => checked?,
                    }
                    self.free_thread_on(node, start, request).await?;
                    node = wanted;
                }
                Err(ThreadError::Refused(error)) => return Err(error),
            }
        }
        Ok(None)
    }

    async fn start_on(
        &self,
        node: NodeId,
        start: &Arc<Start>,
        request: &RunRequest,
    ) -> Result<Started, ThreadError> {
        let Some(rpc) = self.remote(node) else { return self.threads.start(start).await };
        // An agent that only this node has cannot go to the thread, so the thread must come to it.
        if !self.agents.get(start.agent()).is_ok_and(|known| Arc::ptr_eq(&known, &start.spec)) {
            return Err(HubError::NoWorker(start.agent().into()).into());
        }
        let RunRequest { body, project, headers, resume_after, .. } = request.clone();
        let hints = request.hints();
        let agent = start.agent().into();
        let body = Blob(body);
        let request =
            StartRun { agent, id: start.record.id, body, project, headers, resume_after, hints };
        let (id, after) = rpc.ask(node, &start.caller, NodeRequest::StartRun(request)).await?;
        Ok(Started::Existing { id, after })
    }

    /// Fails if `start` needs a worker and `node` has none with room, so that nothing is cancelled
    /// in vain.
    async fn check_has_worker(&self, node: NodeId, start: &Start) -> Result<(), ThreadError> {
        if !start.spec.source.is_worker() {
            return Ok(());
        }
        let request = NodeRequest::FindWorker { agent: start.agent().into() };
        self.ask(node, &start.caller, request).await
    }

    async fn free_thread_on(
        &self,
        owner: NodeId,
        start: &Start,
        request: &RunRequest,
    ) -> Result<(), HubError> {
        let free = FreeThread {
            agent: start.agent().into(),
            body: Blob(request.body.clone()),
            hints: ClientHints { history: Some(start.history), ..request.hints() },
            supersedes: start.spec.on_busy_thread == OnBusyThread::Supersede,
            max_concurrent_runs: start.spec.max_concurrent_runs,
        };
        self.route::<()>(owner, &start.caller, NodeRequest::FreeThread(free)).await?;
        self.background.sleep(RELEASE_PAUSE).await;
        Ok(())
    }
}

/// The nodes to try, in an order that is always the same for one thread and spreads threads evenly.
async fn candidates(store: &SharedStore, start: &Start) -> Result<Vec<NodeId>, HubError> {
    let mut nodes = Vec::new();
    if start.spec.source.is_worker() {
        for member in store.membership().await?.members {
            if member.agents.iter().any(|served| served == start.agent()) {
                nodes.push(member.node);
            }
        }
    }
    let thread_hash = xxh3_64(start.record.thread_id.as_bytes());
    nodes.sort_by_key(|node| xxh3_64_with_seed(&node.to_le_bytes(), thread_hash));
    if !nodes.contains(&store.node()) {
        nodes.push(HERE);
    }
    Ok(nodes)
}
