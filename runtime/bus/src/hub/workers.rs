//! Connects a worker.

use bytes::Bytes;

use super::Hub;
use crate::cluster::{ForwardedWorker, WorkerHello};
use crate::error::HubError;
use crate::worker::WorkerConnection;

/// A worker's connection: pass it each message that comes, and send each that it gives.
///
/// Once it is dropped, the worker has [`crate::AgentSpec::reconnect_grace`] to connect again.
pub struct WorkerLink(Link);

enum Link {
    Local(WorkerConnection),
    /// The worker's runs are on another node.
    Forwarded(ForwardedWorker),
}

impl Hub {
    /// Takes the `hello` with which a worker of `agent` begins a connection, and gives the answer
    /// to it. The worker is given the runs of the tenants that it `serves`, or with `None` of all.
    pub async fn link_worker(
        &self,
        agent: &str,
        serves: Option<Vec<String>>,
        hello: &Bytes,
    ) -> Result<(WorkerLink, String), HubError> {
        let workers = &self.parts.workers;
        let read = workers.read_hello(&self.caller, agent, serves.clone(), hello)?;
        let mut forwarded = None;
        if read.holds_runs() && !workers.has_runs_of(&read) {
            let hello = WorkerHello { agent: agent.into(), serves, hello: hello.clone() };
            forwarded = self.parts.router.forward_worker(&self.caller, &hello).await?;
        }
        let link = match forwarded {
            Some(forwarded) => Link::Forwarded(forwarded),
            None => Link::Local(workers.connect(read)?),
        };
        // From the welcome on, every node must know of the worker. If this fails, the heartbeat
        // tells them.
        if let Some(node) = &self.parts.node {
            let _ = node.renew_lease().await;
        }
        Ok((WorkerLink(link), workers.welcome()))
    }
}

impl WorkerLink {
    /// The next message for the worker. It is `None` once a newer connection has taken this one's
    /// place, or the hub has drained.
    pub async fn next(&self) -> Option<String> {
        match &self.0 {
            Link::Local(connection) => connection.next().await,
            Link::Forwarded(forwarded) => forwarded.next().await,
        }
    }

    /// Takes a message from the worker. It waits while the run's queue is full, which is for one
    /// commit.
    pub async fn receive(&self, message: &Bytes) -> Result<(), HubError> {
        match &self.0 {
            Link::Local(connection) => connection.receive(message).await,
            Link::Forwarded(forwarded) => forwarded.receive(message).await,
        }
    }

    /// Says that the worker is not coming back, so its runs end at once.
    pub fn leave(self) {
        match self.0 {
            Link::Local(connection) => connection.close(true),
            Link::Forwarded(forwarded) => forwarded.leave(),
        }
    }
}

impl std::fmt::Debug for WorkerLink {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("WorkerLink").finish_non_exhaustive()
    }
}
