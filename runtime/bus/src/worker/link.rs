//! One connection of a worker, whatever carries it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use runbus_protocol::Ending;
use runbus_protocol::items::Lines;
use uuid::Uuid;

use super::wire::{Order, Report};
use super::{Identity, Worker, lose};
use crate::error::HubError;
use crate::hub::Hub;
use crate::run::{Counted, Delivery};

/// A worker's connection: pass it each message that comes, and send each that it gives.
///
/// Once it is dropped, the worker has [`crate::AgentSpec::reconnect_grace`] to connect again.
pub struct WorkerLink {
    hub: Hub,
    worker: Arc<Worker>,
    connection: u64,
    grace: Duration,
}

impl Hub {
    /// Takes the `hello` with which a worker of `agent` begins a connection, and gives the answer to
    /// it. The worker is given the runs of the tenants that it `serves`, or with `None` of all.
    pub fn link_worker(
        &self,
        agent: &str,
        serves: Option<Vec<String>>,
        hello: &Bytes,
    ) -> Result<(WorkerLink, String), HubError> {
        let grace = self.worker_agent(agent)?.reconnect_grace;
        let (Report::Hello { worker: id, capacity, runs }, _) = Report::parse(hello)? else {
            return Err(HubError::InvalidInput("a worker's first message must be a hello".into()));
        };
        self.check_id("a worker's id", &id)?;
        tracing::info!(agent, worker = id, capacity, "a worker has connected");
        let identity =
            Identity { id, agent: agent.into(), tenant: self.caller().tenant.clone(), serves };
        let (worker, connection) = self.core().workers.connect(identity)?;
        let forgotten = worker.change(|state| {
            state.ledger.capacity = capacity;
            state.ledger.resume(runs)
        });
        forgotten.iter().for_each(lose);
        let limits = self.limits();
        let welcome = Order::Welcome {
            window: limits.max_queue_bytes,
            max_item_bytes: limits.max_event_bytes,
        };
        Ok((WorkerLink { hub: self.clone(), worker, connection, grace }, welcome.to_json()))
    }
}

impl WorkerLink {
    /// The next message for the worker. `None` once a newer connection has taken this one's place, or
    /// the hub has drained.
    pub async fn next(&self) -> Option<String> {
        loop {
            let news = pin!(self.worker.has_news.notified());
            {
                let mut state = self.worker.state.lock();
                (state.connection == self.connection).then_some(())?;
                if let Some(order) = state.ledger.next_order() {
                    return Some(order);
                }
            }
            self.hub.core().drained.run_until_cancelled(news).await?;
        }
    }

    /// Takes a message from the worker. It waits while the run's queue is full, which is for one commit.
    pub async fn receive(&self, message: &Bytes) -> Result<(), HubError> {
        match Report::parse(message)? {
            (Report::Items { run, offset, end }, lines) => {
                self.take_items(run, offset, end, &lines).await
            }
            (Report::Capacity { capacity }, _) => {
                self.worker.state.lock().ledger.capacity = capacity
            }
            (Report::Hello { .. }, _) => {
                return Err(HubError::InvalidInput("a connection has only one hello".into()));
            }
            (Report::Unknown, _) => {}
        }
        Ok(())
    }

    /// Says that the worker is not coming back, so its runs end at once.
    pub fn leave(mut self) {
        self.grace = Duration::ZERO;
    }

    async fn take_items(&self, id: Uuid, offset: u64, is_last: bool, lines: &Bytes) {
        // The worker may not have had the run's stop yet.
        let Some(run) = self.worker.state.lock().ledger.heard_of(id) else { return };
        let (mut splitter, mut items) = (Lines::new(run.max_event_bytes), Vec::new());
        let overlong = splitter.push(lines, &mut items).err();
        items.extend(splitter.finish().filter(|_| overlong.is_none()));
        let ending = overlong.map(Ending::Unreadable).or(is_last.then_some(Ending::Complete));
        let worker = self.worker.clone();
        let on_durable =
            Box::new(move |taken| worker.change(|state| state.ledger.acknowledge(id, taken)));
        let counted = Counted { items, offset, ending, on_durable };
        // A run that refuses them has ended.
        let _ = run.inbox.send(Delivery::Counted(Box::new(counted))).await;
    }
}

impl Drop for WorkerLink {
    fn drop(&mut self) {
        let (worker, connection, grace) = (self.worker.clone(), self.connection, self.grace);
        worker.change(|state| state.is_connected &= state.connection != connection);
        let core = self.hub.core().clone();
        self.hub.core().runtime.spawn(async move {
            tokio::time::sleep(grace).await;
            core.workers.dismiss(&worker, connection);
        });
    }
}

impl std::fmt::Debug for WorkerLink {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("WorkerLink").field(&self.worker.identity.id).finish()
    }
}
