//! A worker that connects again, and reaches another node than the one that has its runs.
//!
//! The node with the connection forwards the worker's messages, and polls for the answers. If a
//! request is lost, the connection is dropped, and the worker resumes as it would after any other
//! drop.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use dashmap::DashMap;
use futures::FutureExt;
use runbus_store::cluster::NodeId;
use uuid::Uuid;

use super::Router;
use super::request::{Blob, NodeRequest, WorkerHello};
use super::rpc::NodeRpc;
use crate::caller::Caller;
use crate::error::HubError;
use crate::os_threads::Background;
use crate::thread::ThreadError;
use crate::worker::{WorkerConnection, WorkerPool};

/// How long a poll waits for a message, and how long a connection may go without one before it is
/// closed.
const LONG_POLL: Duration = Duration::from_secs(3);
const MAX_UNUSED: Duration = Duration::from_secs(10);
/// The answer to a poll takes no further message once it holds this much.
const POLL_BYTES: usize = 1 << 20;

/// The end on the node that has the worker's connection.
pub(crate) struct ForwardedWorker {
    rpc: Arc<NodeRpc>,
    background: Background,
    caller: Caller,
    node: NodeId,
    id: Uuid,
    unsent: tokio::sync::Mutex<VecDeque<String>>,
    is_leaving: bool,
}

/// The ends on the node that has the workers' runs, each with the time when it was last used.
#[derive(Default)]
pub(super) struct ForwardedConnections(DashMap<Uuid, (Arc<WorkerConnection>, Instant)>);

impl Router {
    /// Connects a worker to the other node that has its runs, if there is one.
    pub async fn forward_worker(
        &self,
        caller: &Caller,
        hello: &WorkerHello,
    ) -> Result<Option<ForwardedWorker>, HubError> {
        let Some(rpc) = &self.rpc else { return Ok(None) };
        for member in rpc.store().membership().await?.members {
            if !member.agents.contains(&hello.agent) || self.remote(member.node).is_none() {
                continue;
            }
            let id =
                match rpc.ask(member.node, caller, NodeRequest::ConnectWorker(hello.clone())).await
                {
                    Ok(Some(id)) => id,
                    Ok(None) | Err(ThreadError::Redirect(_)) => continue,
                    Err(ThreadError::Refused(error)) => return Err(error),
                };
            return Ok(Some(ForwardedWorker {
                rpc: rpc.clone(),
                background: self.background.clone(),
                caller: caller.clone(),
                node: member.node,
                id,
                unsent: Default::default(),
                is_leaving: false,
            }));
        }
        Ok(None)
    }
}

impl ForwardedWorker {
    pub async fn next(&self) -> Option<String> {
        let mut unsent = self.unsent.lock().await;
        while unsent.is_empty() {
            let polled = self.rpc.ask(self.node, &self.caller, NodeRequest::Poll(self.id)).await;
            *unsent = polled.unwrap_or(None)?;
        }
        unsent.pop_front()
    }

    pub async fn receive(&self, message: &Bytes) -> Result<(), HubError> {
        let request = NodeRequest::Forward(self.id, Blob(message.clone()));
        Ok(self.rpc.ask(self.node, &self.caller, request).await?)
    }

    /// Ends the connection of a worker that is not coming back.
    pub fn leave(mut self) {
        self.is_leaving = true;
    }
}

impl Drop for ForwardedWorker {
    fn drop(&mut self) {
        let rpc = self.rpc.clone();
        let caller = self.caller.clone();
        let node = self.node;
        let request = NodeRequest::Disconnect { id: self.id, is_leaving: self.is_leaving };
        self.background.spawn(async move { rpc.ask::<()>(node, &caller, request).await });
    }
}

impl ForwardedConnections {
    /// Takes the worker if this node has one of the runs that it holds, and gives the connection's
    /// id.
    pub fn connect(
        &self,
        workers: &Arc<WorkerPool>,
        caller: &Caller,
        WorkerHello { agent, serves, hello }: WorkerHello,
    ) -> Result<Option<Uuid>, HubError> {
        let hello = workers.read_hello(caller, &agent, serves, &hello)?;
        if !workers.has_runs_of(&hello) {
            return Ok(None);
        }
        let id = Uuid::new_v4();
        self.0.insert(id, (Arc::new(workers.connect(hello)?), Instant::now()));
        Ok(Some(id))
    }

    pub async fn receive(&self, id: Uuid, message: &Bytes) -> Result<(), HubError> {
        self.get(id)?.receive(message).await
    }

    /// The next messages for the worker, if any come soon, or `None` once its connection is over.
    pub async fn poll(&self, id: Uuid) -> Result<Option<Vec<String>>, HubError> {
        let connection = self.get(id)?;
        let Ok(first) = tokio::time::timeout(LONG_POLL, connection.next()).await else {
            return Ok(Some(Vec::new()));
        };
        let Some(first) = first else { return Ok(None) };
        let mut bytes = first.len();
        let mut messages = vec![first];
        while bytes < POLL_BYTES
            && let Some(Some(message)) = connection.next().now_or_never()
        {
            bytes += message.len();
            messages.push(message);
        }
        Ok(Some(messages))
    }

    pub fn disconnect(&self, id: Uuid, is_leaving: bool) {
        if let Some((_, (connection, _))) = self.0.remove(&id) {
            connection.close(is_leaving);
        }
    }

    pub fn close_unused(&self) {
        self.0.retain(|_, (_, last_used)| last_used.elapsed() < MAX_UNUSED);
    }

    fn get(&self, id: Uuid) -> Result<Arc<WorkerConnection>, HubError> {
        let closed = || HubError::unavailable("the forwarded connection has been closed");
        let (connection, last_used) = &mut *self.0.get_mut(&id).ok_or_else(closed)?;
        *last_used = Instant::now();
        Ok(connection.clone())
    }
}
