//! Chooses the node on which a run starts: its thread's owner if there is one, or else this node,
//! or for a worker's run a node that has such a worker. A node that is draining is passed over.

use std::sync::Arc;
use std::time::Duration;

use runbus_store::cluster::NodeId;

use super::request::{Blob, FreeThread, NodeRequest, StartRun};
use super::router::MAX_HOPS;
use super::succession::in_order_for;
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
        for _ in 0..MAX_HOPS {
            let mut refusal = None;
            for wanted in self.candidates(store, start).await? {
                match self.start_preferring(store, wanted, start, request).await {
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
            if let Some(refusal) = refusal {
                return Err(refusal);
            }
            self.background.sleep(RELEASE_PAUSE).await;
        }
        Err(HubError::unavailable("no node would take the run"))
    }

    /// The nodes to try, in order.
    async fn candidates(
        &self,
        store: &SharedStore,
        start: &Start,
    ) -> Result<Vec<NodeId>, HubError> {
        let is_draining = self.threads.is_draining();
        let mut members = Vec::new();
        if start.spec.source.is_worker() {
            members = self.staying_with_worker(store, start.agent()).await?;
        } else if is_draining && self.is_on_every_node(start) {
            members = self.staying(store, store.membership().await?.members);
        }
        let mut nodes = in_order_for(&start.thread(), &members);
        if !is_draining && !nodes.contains(&store.node()) {
            nodes.push(HERE);
        }
        if nodes.is_empty() { Err(HubError::ShuttingDown) } else { Ok(nodes) }
    }

    /// Starts the run on the thread's owner, or on `wanted` if the thread has none or its owner
    /// cannot serve the run. It gives `None` if `wanted` has gone or is draining.
    async fn start_preferring(
        &self,
        store: &SharedStore,
        wanted: NodeId,
        start: &Arc<Start>,
        request: &RunRequest,
    ) -> Result<Option<Started>, HubError> {
        let is_wanted =
            |node| node == wanted || (self.remote(node).is_none() && self.remote(wanted).is_none());
        let mut node = wanted;
        for _ in 0..MAX_HOPS {
            let refusal = match self.start_on(node, start, request).await {
                Ok(started) => return Ok(Some(started)),
                Err(ThreadError::Redirect(HERE))
                    if node == wanted && self.remote(node).is_some() =>
                {
                    break;
                }
                Err(ThreadError::Redirect(next)) => {
                    node = if next == HERE { wanted } else { next };
                    continue;
                }
                Err(ThreadError::Refused(refusal)) => refusal,
            };
            let is_draining = matches!(refusal, HubError::ShuttingDown);
            match refusal {
                HubError::ShuttingDown if is_wanted(node) => break,
                HubError::ShuttingDown | HubError::NoWorker(_) if !is_wanted(node) => {}
                refusal => return Err(refusal),
            }
            match self.check_has_worker(wanted, start).await {
                Err(ThreadError::Redirect(_) | ThreadError::Refused(HubError::ShuttingDown)) => {
                    break;
                }
                checked => checked?,
            }
            if is_draining {
                self.outlast_owner(store, node, start, request).await?;
            } else {
                self.free_thread_on(node, start, request).await?;
                self.background.sleep(RELEASE_PAUSE).await;
            }
            node = wanted;
        }
        Ok(None)
    }

    /// Waits until a draining owner has released the thread. A start that supersedes has the
    /// thread's runs cancelled first. One that would wait in the thread's queue waits here instead.
    async fn outlast_owner(
        &self,
        store: &SharedStore,
        owner: NodeId,
        start: &Start,
        request: &RunRequest,
    ) -> Result<(), HubError> {
        if start.spec.on_busy_thread == OnBusyThread::Supersede {
            match self.free_thread_on(owner, start, request).await {
                // The thread's runs have ended by themselves.
                Ok(()) | Err(HubError::ShuttingDown) => {}
                Err(refusal) => return Err(refusal),
            }
        }
        self.wait_for_release(store, &start.thread(), owner).await
    }

    /// Whether the start's agent is one of the hub's, which other nodes know by its name.
    fn is_on_every_node(&self, start: &Start) -> bool {
        self.agents.get(start.agent()).is_ok_and(|known| Arc::ptr_eq(&known, &start.spec))
    }

    async fn start_on(
        &self,
        node: NodeId,
        start: &Arc<Start>,
        request: &RunRequest,
    ) -> Result<Started, ThreadError> {
        let Some(rpc) = self.remote(node) else { return self.threads.start(start).await };
        // An agent that only this node has cannot go to the thread, so the thread must come to it.
        if !self.is_on_every_node(start) {
            return Err(HubError::NoWorker(start.agent().into()).into());
        }
        let RunRequest { body, project, headers, resume_after, .. } = request.clone();
        let mut sealed_headers = None;
        if !headers.is_empty() {
            let json = serde_json::json!(headers).to_string();
            let sealed = rpc.store().seal(node, json.as_bytes()).await.map_err(HubError::from)?;
            sealed_headers = Some(Blob(sealed.ok_or(ThreadError::Redirect(HERE))?.into()));
        }
        let hints = request.hints();
        let agent = start.agent().into();
        let body = Blob(body);
        let request = StartRun {
            agent,
            id: start.record.id,
            body,
            project,
            sealed_headers,
            resume_after,
            hints,
        };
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
        match self.ask(owner, &start.caller, NodeRequest::FreeThread(free)).await {
            // If the thread has moved, its new owner is asked to start the run first.
            Ok(()) | Err(ThreadError::Redirect(_)) => Ok(()),
            Err(ThreadError::Refused(refusal)) => Err(refusal),
        }
    }
}
