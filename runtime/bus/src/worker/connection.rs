//! One connection of a worker whose runs are on this node, whatever transport carries it.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use runbus_protocol::Ending;
use runbus_protocol::items::Lines;
use uuid::Uuid;

use super::WorkerPool;
use super::pool::{Identity, Worker, end_as_lost};
use super::wire::{FromWorker, ToWorker};
use crate::caller::Caller;
use crate::error::HubError;
use crate::log::DurableReply;
use crate::run::{Delivery, WorkerItems};

/// A worker's first message, and who has sent it.
pub(crate) struct Hello {
    identity: Identity,
    capacity: usize,
    runs: HashMap<Uuid, usize>,
    reconnect_grace: Duration,
}

pub(crate) struct WorkerConnection {
    pool: Arc<WorkerPool>,
    worker: Arc<Worker>,
    number: u64,
    reconnect_grace: Duration,
    /// The messages whose items are not yet durable. Each gives its run and how many items that has
    /// taken. The runs' queues bound their number.
    unacknowledged: Mutex<FuturesUnordered<PendingAck>>,
}

type PendingAck = BoxFuture<'static, Option<(Uuid, u64)>>;

impl Hello {
    /// Whether the worker says that it is in the middle of some runs.
    pub fn holds_runs(&self) -> bool {
        !self.runs.is_empty()
    }
}

impl WorkerPool {
    pub fn read_hello(
        &self,
        caller: &Caller,
        agent: &str,
        serves: Option<Vec<String>>,
        message: &Bytes,
    ) -> Result<Hello, HubError> {
        let reconnect_grace = self.agents.get_worker(agent)?.reconnect_grace;
        let (FromWorker::Hello { worker: id, capacity, runs }, _) = FromWorker::parse(message)?
        else {
            return Err(HubError::InvalidInput("a worker's first message must be a hello".into()));
        };
        self.limits.check_id("a worker's id", &id)?;
        let identity = Identity { id, agent: agent.into(), tenant: caller.tenant.clone(), serves };
        Ok(Hello { identity, capacity, runs, reconnect_grace })
    }

    /// The answer to a hello.
    pub fn welcome(&self) -> String {
        let window = self.limits.max_queue_bytes;
        ToWorker::Welcome { window, max_item_bytes: self.limits.max_event_bytes }.to_json()
    }

    /// Whether one of the runs that the worker holds is on this node.
    pub fn has_runs_of(&self, hello: &Hello) -> bool {
        let Some(worker) = self.find(&hello.identity) else { return false };
        let state = worker.state.lock();
        hello.runs.keys().any(|run| state.assignments.has(run))
    }

    pub fn connect(self: &Arc<Self>, hello: Hello) -> Result<WorkerConnection, HubError> {
        let Hello { identity, capacity, runs, reconnect_grace } = hello;
        tracing::info!(
            agent = &*identity.agent,
            worker = identity.id,
            capacity,
            "a worker has connected"
        );
        let (worker, number) = self.add_connection(identity)?;
        let forgotten = worker.change(|state| {
            state.assignments.set_capacity(capacity);
            state.assignments.resume(runs)
        });
        end_as_lost(&forgotten);
        let unacknowledged = Mutex::default();
        Ok(WorkerConnection { pool: self.clone(), worker, number, reconnect_grace, unacknowledged })
    }
}

impl WorkerConnection {
    /// The next message for the worker, or `None` once this connection is over or the hub has
    /// drained.
    pub async fn next(&self) -> Option<String> {
        loop {
            let changed = pin!(self.worker.changed.notified());
            {
                let mut state = self.worker.state.lock();
                if state.connection != self.number || !state.is_connected {
                    return None;
                }
                if let Some(message) = state.assignments.next_message() {
                    return Some(message);
                }
            }
            let committed = poll_fn(|context| self.poll_commits(context));
            self.pool.shutdown.unless_drained(futures::future::select(changed, committed)).await?;
        }
    }

    pub async fn receive(&self, message: &Bytes) -> Result<(), HubError> {
        let (head, lines) = FromWorker::parse(message)?;
        match head {
            FromWorker::Items { run, offset, end } => {
                self.take_items(run, offset, end, &lines).await
            }
            FromWorker::Capacity { capacity } => {
                self.worker.state.lock().assignments.set_capacity(capacity);
            }
            FromWorker::Hello { .. } => {
                return Err(HubError::InvalidInput("a connection has only one hello".into()));
            }
            FromWorker::Unknown => {}
        }
        Ok(())
    }

    /// Ends the connection. The worker's runs end too: at once if it `is_leaving`, or else unless
    /// it comes back in time.
    pub fn close(&self, is_leaving: bool) {
        let number = self.number;
        let was_connected = self
            .worker
            .change(|state| state.connection == number && std::mem::take(&mut state.is_connected));
        if was_connected {
            let grace = if is_leaving { Duration::ZERO } else { self.reconnect_grace };
            let pool = self.pool.clone();
            let worker = self.worker.clone();
            self.pool.background.spawn(async move {
                tokio::time::sleep(grace).await;
                pool.dismiss(&worker, number);
            });
        }
    }

    async fn take_items(&self, id: Uuid, offset: u64, is_last: bool, lines: &Bytes) {
        // A worker may send items for a run of whose stop it has not heard yet.
        let Some(run) = self.worker.state.lock().assignments.heard_of(id) else { return };
        let mut splitter = Lines::new(self.pool.limits.max_event_bytes);
        let mut items = Vec::new();
        let ending = match splitter.push(lines, &mut items) {
            Ok(()) => {
                items.extend(splitter.finish());
                is_last.then_some(Ending::Complete)
            }
            Err(overlong) => Some(Ending::Unreadable(overlong)),
        };
        let (reply, mut taken) = DurableReply::channel();
        let items = Box::new(WorkerItems { items, offset, ending, reply });
        // A run that refuses the items has ended, and the worker will be told to stop.
        if run.queue().send(Delivery::FromWorker(items)).await.is_ok() {
            let ack = async move { Some((id, taken.receive().await?)) };
            self.unacknowledged.lock().push(Box::pin(ack));
            // A worker that reads nothing must not make the list grow, so it is cleared here too.
            let _ = self.poll_commits(&mut Context::from_waker(Waker::noop()));
            self.worker.changed.notify_waiters();
        }
    }

    /// Turns the commits that have been made into acknowledgements. It is ready if there were any.
    fn poll_commits(&self, context: &mut Context<'_>) -> Poll<()> {
        let mut unacknowledged = self.unacknowledged.lock();
        let mut progress = Poll::Pending;
        while let Poll::Ready(Some(ack)) = unacknowledged.poll_next_unpin(context) {
            if let Some((run, offset)) = ack {
                self.worker.state.lock().assignments.acknowledge(run, offset);
            }
            progress = Poll::Ready(());
        }
        progress
    }
}

impl Drop for WorkerConnection {
    fn drop(&mut self) {
        self.close(false);
    }
}
