//! One connection of a worker, whatever carries it.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use runbus_protocol::Ending;
use runbus_protocol::items::Lines;
use uuid::Uuid;

use super::tunnel::{Open, Tunnel};
use super::wire::{Order, Report};
use super::{Identity, Worker, lose};
use crate::cluster::{self, Blob};
use crate::core::Core;
use crate::error::HubError;
use crate::hub::Hub;
use crate::run::{Counted, Delivery};

/// A worker's connection: pass it each message that comes, and send each that it gives.
///
/// Once it is dropped, the worker has [`crate::AgentSpec::reconnect_grace`] to connect again.
pub struct WorkerLink(End);

enum End {
    Attached(Attached),
    Tunnel(Tunnel),
}

/// A connection of a worker whose runs are on this node.
pub(super) struct Attached {
    core: Arc<Core>,
    worker: Arc<Worker>,
    connection: u64,
    grace: Duration,
}

pub(super) struct Hello {
    pub identity: Identity,
    capacity: usize,
    pub runs: HashMap<Uuid, usize>,
    grace: Duration,
}

impl Hub {
    /// Takes the `hello` with which a worker of `agent` begins a connection, and gives the answer to
    /// it. The worker is given the runs of the tenants that it `serves`, or with `None` of all.
    pub async fn link_worker(
        &self,
        agent: &str,
        serves: Option<Vec<String>>,
        hello: &Bytes,
    ) -> Result<(WorkerLink, String), HubError> {
        let open = Open { agent: agent.into(), serves, hello: Blob(hello.clone()) };
        let hello = self.read_hello(&open)?;
        let may_be_elsewhere = !hello.runs.is_empty() && !self.core().workers.has_runs_of(&hello);
        let end = match if may_be_elsewhere { Tunnel::open(self, open).await? } else { None } {
            Some(tunnel) => End::Tunnel(tunnel),
            None => End::Attached(self.attach_worker(hello)?),
        };
        // From its welcome on, every node knows where its runs can go. If this fails, the next beat tells them.
        let _ = cluster::beat(self.core()).await;
        let limits = self.limits();
        let welcome = Order::Welcome {
            window: limits.max_queue_bytes,
            max_item_bytes: limits.max_event_bytes,
        };
        Ok((WorkerLink(end), welcome.to_json()))
    }

    pub(super) fn read_hello(
        &self,
        Open { agent, serves, hello }: &Open,
    ) -> Result<Hello, HubError> {
        let grace = self.worker_agent(agent)?.reconnect_grace;
        let (Report::Hello { worker: id, capacity, runs }, _) = Report::parse(&hello.0)? else {
            return Err(HubError::InvalidInput("a worker's first message must be a hello".into()));
        };
        self.check_id("a worker's id", &id)?;
        let (agent, tenant) = (agent.as_str().into(), self.caller().tenant.clone());
        Ok(Hello {
            identity: Identity { id, agent, tenant, serves: serves.clone() },
            capacity,
            runs,
            grace,
        })
    }

    pub(super) fn attach_worker(
        &self,
        Hello { identity, capacity, runs, grace }: Hello,
    ) -> Result<Attached, HubError> {
        tracing::info!(
            agent = &*identity.agent,
            worker = identity.id,
            capacity,
            "a worker has connected"
        );
        let (worker, connection) = self.core().workers.connect(identity)?;
        let forgotten = worker.change(|state| {
            state.ledger.capacity = capacity;
            state.ledger.resume(runs)
        });
        forgotten.iter().for_each(lose);
        Ok(Attached { core: self.core().clone(), worker, connection, grace })
    }
}

impl WorkerLink {
    /// The next message for the worker. `None` once a newer connection has taken this one's place, or
    /// the hub has drained.
    pub async fn next(&self) -> Option<String> {
        match &self.0 {
            End::Attached(attached) => attached.next().await,
            End::Tunnel(tunnel) => tunnel.next().await,
        }
    }

    /// Takes a message from the worker. It waits while the run's queue is full, which is for one commit.
    pub async fn receive(&self, message: &Bytes) -> Result<(), HubError> {
        match &self.0 {
            End::Attached(attached) => attached.receive(message).await,
            End::Tunnel(tunnel) => tunnel.receive(message).await,
        }
    }

    /// Says that the worker is not coming back, so its runs end at once.
    pub fn leave(mut self) {
        match &mut self.0 {
            End::Attached(attached) => attached.grace = Duration::ZERO,
            End::Tunnel(tunnel) => tunnel.is_leaving = true,
        }
    }
}

impl Attached {
    pub async fn next(&self) -> Option<String> {
        loop {
            let news = pin!(self.worker.has_news.notified());
            {
                let mut state = self.worker.state.lock();
                (state.connection == self.connection && state.is_connected).then_some(())?;
                if let Some(order) = state.ledger.next_order() {
                    return Some(order);
                }
            }
            self.core.drained.run_until_cancelled(news).await?;
        }
    }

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

    /// Ends the connection, and the worker's runs unless it comes back in time.
    pub fn detach(&self, is_for_good: bool) {
        let (core, worker, connection) = (self.core.clone(), self.worker.clone(), self.connection);
        let grace = if is_for_good { Duration::ZERO } else { self.grace };
        let is_current = worker.change(|state| {
            state.connection == connection && std::mem::take(&mut state.is_connected)
        });
        if is_current {
            self.core.runtime.spawn(async move {
                tokio::time::sleep(grace).await;
                core.workers.dismiss(&worker, connection);
            });
        }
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

impl Drop for Attached {
    fn drop(&mut self) {
        self.detach(false);
    }
}

impl std::fmt::Debug for WorkerLink {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("WorkerLink").finish_non_exhaustive()
    }
}
