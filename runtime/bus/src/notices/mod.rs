//! Delivery of the notice that a run has ended, or that a user has been erased.
//!
//! A notice is stored in the commit that it tells of, and removed once it has been delivered. So
//! it is delivered at least once, whatever happens to the hub meanwhile. Each recipient has a queue
//! of its own, so one that is down delays no other.

mod body;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use dashmap::{DashMap, DashSet};
use jiff::{SignedDuration, Timestamp};
use parking_lot::RwLock;
use runbus_store::{AgentThread, Erasure, StoreError, UserKey, Write};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::agent::{Agents, Listener, Notice, Recipient};
use crate::error::HubError;
use crate::log::{LogReader, LogWriter, Uncommitted};
use crate::run::{CloseObserver, Recorder, RunInfo};
use crate::telemetry::Telemetry;

/// What may wait for one recipient: about 50,000 notices, each with the task that delivers it.
const QUEUE_BYTES: usize = 64 << 20;
const TASK_BYTES: usize = 1024;
/// How many attempts may be under way to one recipient.
const CONCURRENT_ATTEMPTS: usize = 8;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(30);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) type ListenersByTenant = HashMap<Arc<str>, Arc<dyn Listener>>;

#[derive(Clone)]
pub(crate) struct Notifier(Arc<Shared>);

struct Shared {
    listeners: RwLock<ListenersByTenant>,
    queues: DashMap<Recipient, RecipientQueue>,
    /// The ids of the notices that are being delivered.
    under_way: DashSet<String>,
    agents: Agents,
    reader: LogReader,
    writer: LogWriter,
    telemetry: Arc<Telemetry>,
}

#[derive(Clone)]
struct RecipientQueue {
    room: Arc<Semaphore>,
    attempts: Arc<Semaphore>,
}

/// A notice that has its room in its recipient's queue.
struct PendingNotice {
    notice: Notice,
    attempts: Arc<Semaphore>,
    _room: OwnedSemaphorePermit,
}

impl Notifier {
    pub fn new(
        listeners: ListenersByTenant,
        agents: Agents,
        reader: LogReader,
        writer: LogWriter,
        telemetry: Arc<Telemetry>,
    ) -> Self {
        let queues = DashMap::new();
        let listeners = listeners.into();
        let under_way = DashSet::new();
        Self(Arc::new(Shared { listeners, queues, under_way, agents, reader, writer, telemetry }))
    }

    pub fn set_listeners(&self, listeners: ListenersByTenant) {
        *self.0.listeners.write() = listeners;
    }

    /// Delivers the notices that a process or an epoch which is over has left in the store.
    pub async fn resume(&self) -> Result<(), HubError> {
        for json in self.0.reader.read(|store| store.notices()).await? {
            let notice = serde_json::from_str(&json).map_err(StoreError::new)?;
            if let Some(pending) = self.enqueue(notice) {
                self.0.reader.background().spawn(self.clone().deliver(pending));
            }
        }
        Ok(())
    }

    /// Commits one step of a user's erasure, with the notice for their tenant if that has a listener.
    pub async fn commit_erasure(
        &self,
        user: UserKey,
        agent_threads: Vec<AgentThread>,
        is_last: bool,
    ) -> Result<(), HubError> {
        let notice = body::of_erasure(&user, &agent_threads, is_last, Timestamp::now());
        let mut pending = None;
        if self.listener(&notice.to).is_some() {
            // The ids are forgotten with this commit, so it is refused if the queue has no room.
            pending = Some(self.enqueue(notice).ok_or(HubError::Overloaded)?);
        }
        let tenant = user.tenant.clone();
        let notice = pending.as_ref().map(PendingNotice::as_stored);
        let write = Write::EraseUser(Box::new(Erasure { user, agent_threads, notice }));
        self.0.writer.write(&tenant, write, None).await?;
        if let Some(pending) = pending {
            self.0.reader.background().spawn(self.clone().deliver(pending));
        }
        Ok(())
    }

    /// Whether the tenant's queue is empty, or becomes so within `timeout`.
    pub async fn wait_until_delivered(&self, tenant: &str, timeout: Duration) -> bool {
        let queue = self.0.queues.get(&Recipient::Tenant(tenant.into())).map(|queue| queue.clone());
        let Some(queue) = queue else { return true };
        let start = Instant::now();
        while queue.room.available_permits() < QUEUE_BYTES {
            if start.elapsed() >= timeout {
                return false;
            }
            self.0.reader.background().sleep(POLL_INTERVAL).await;
        }
        true
    }

    fn listener(&self, recipient: &Recipient) -> Option<Arc<dyn Listener>> {
        match recipient {
            Recipient::Tenant(tenant) => self.0.listeners.read().get(tenant).cloned(),
            Recipient::Agent(agent) => self.0.agents.get(agent).ok()?.source.listener(),
        }
    }

    fn enqueue(&self, notice: Notice) -> Option<PendingNotice> {
        let new_queue = || RecipientQueue {
            room: Arc::new(Semaphore::new(QUEUE_BYTES)),
            attempts: Arc::new(Semaphore::new(CONCURRENT_ATTEMPTS)),
        };
        let queue = self.0.queues.entry(notice.to.clone()).or_insert_with(new_queue).clone();
        let bytes = u32::try_from(notice.body.len() + TASK_BYTES).unwrap_or(u32::MAX);
        let Ok(room) = queue.room.try_acquire_many_owned(bytes) else {
            let reason = "too many are waiting for its recipient";
            self.0.telemetry.notice_lost(&notice.id, &notice.to, reason);
            return None;
        };
        Some(PendingNotice { notice, attempts: queue.attempts, _room: room })
    }

    async fn deliver(self, pending: PendingNotice) {
        let Notice { id, to, .. } = &pending.notice;
        if !self.0.under_way.insert(id.clone()) {
            return;
        }
        match self.keep_trying(&pending).await {
            Ok(()) => self.0.telemetry.notice_delivered(),
            Err(reason) => self.0.telemetry.notice_lost(id, to, reason),
        }
        // If this write fails, the notice is delivered once more after the store's recovery.
        let _ = self.0.writer.write_for_hub(Write::ForgetNotice(id.clone())).await;
        if id.ends_with(body::OF_ERASURE) {
            // The notice has held the user's name for longer than anything else.
            let _ = self.0.writer.write_for_hub(Write::Scrub).await;
        }
        self.0.under_way.remove(id);
    }

    /// Tries until the notice has arrived, or gives the reason for giving up.
    async fn keep_trying(&self, pending: &PendingNotice) -> Result<(), &'static str> {
        let notice = &pending.notice;
        let pauses =
            ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
        for pause in pauses.without_max_times().build() {
            let attempt = pending.attempts.acquire().await;
            // The listener is looked up each time, so that a corrected address gets what has been
            // waiting.
            let listener =
                self.listener(&notice.to).ok_or("its recipient is no longer configured")?;
            let Err(failure) = listener.deliver(notice).await else { return Ok(()) };
            drop(attempt);
            self.0.telemetry.notice_failed(&notice.id, &notice.to, &failure);
            if failure.is_final {
                return Err("its recipient has asked not to be sent it again");
            }
            if Timestamp::now().duration_since(notice.at) >= timeout(&notice.to) {
                break;
            }
            let asked_for = failure.retry_after.unwrap_or_default();
            tokio::time::sleep(asked_for.max(pause).min(LONGEST_PAUSE)).await;
        }
        Err("it has been tried for long enough")
    }
}

impl PendingNotice {
    fn as_stored(&self) -> (String, String) {
        (self.notice.id.clone(), serde_json::json!(self.notice).to_string())
    }
}

impl CloseObserver for Notifier {
    /// Adds the run's notices to the commit that closes it, and delivers them after that commit.
    fn closing(&self, run: &RunInfo, recorder: &Recorder, uncommitted: &mut Uncommitted) {
        let Some(close) = &uncommitted.changes().close else { return };
        let closed_at = close.at;
        let is_agent_unaware = run.calls_back
            && recorder.has_begun()
            && close.last_request.is_none()
            && !recorder.was_refused();
        let agent = run.agent.as_deref().filter(|_| is_agent_unaware);
        let agent = agent.map(|name| Recipient::Agent(name.into()));
        let tenant = Recipient::Tenant(run.key.thread.tenant.clone());
        for to in agent.into_iter().chain([tenant]).filter(|to| self.listener(to).is_some()) {
            let Some(pending) = self.enqueue(body::notice(run, recorder, to, closed_at)) else {
                continue;
            };
            if let Some(close) = &mut uncommitted.changes().close {
                close.notices.push(pending.as_stored());
            }
            let committed = uncommitted.committed();
            let notifier = self.clone();
            self.0.reader.background().spawn(async move {
                if committed.await.is_ok() {
                    notifier.deliver(pending).await;
                }
            });
        }
    }
}

/// How long delivery is tried. An agent needs less, since its next callback also tells it of the
/// end.
fn timeout(recipient: &Recipient) -> SignedDuration {
    match recipient {
        Recipient::Agent(_) => SignedDuration::from_hours(1),
        Recipient::Tenant(_) => SignedDuration::from_hours(24),
    }
}
