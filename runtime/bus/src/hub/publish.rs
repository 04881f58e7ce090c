//! Feeding a run that has no agent, or one that calls back.

use actix::{Arbiter, ArbiterHandle};
use bytes::Bytes;
use runbus_protocol::SavedThread;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::runs::Found;
use super::{Hub, Prepared, start};
use crate::cluster::{Blob, Errand};
use crate::core::Core;
use crate::error::HubError;
use crate::run::{Delivery, Publish, Published, Run};
use runbus_store::RunRecord;
use runbus_store::{NewRun, RunKey, ThreadKey};

/// One request's worth of items for a run, which is created if need be. Send it in any number of
/// parts, then [`finish`](Self::finish).
pub struct Publisher {
    hub: Hub,
    thread: ThreadKey,
    run_id: String,
    project: Option<String>,
    lends_thread: bool,
    /// The one run that it may feed, if it is that run's agent.
    only: Option<Uuid>,
    /// Where the next part belongs, if the producer counts.
    offset: Option<u64>,
    /// Of the offset and items so far, however they were split into parts.
    digest: u64,
    items_sent: u64,
    target: Option<Found>,
    next_offset: Option<u64>,
    awaits_finish: bool,
}

/// The answer to a request whose items are all durable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The hub's id for the run.
    pub id: Uuid,
    /// The number of items that the run has taken.
    pub next_offset: u64,
}

impl Hub {
    /// Begins a request to the run `run_id`. `offset` says how many items the producer has sent
    /// before: those taken already are skipped and a gap is refused, which makes a retry safe.
    pub fn publisher(&self, thread_id: &str, run_id: &str, offset: Option<u64>) -> Publisher {
        Publisher {
            hub: self.clone(),
            thread: self.thread_key(thread_id),
            run_id: run_id.to_owned(),
            project: None,
            lends_thread: false,
            only: None,
            offset,
            digest: offset.unwrap_or(u64::MAX),
            items_sent: 0,
            target: None,
            next_offset: None,
            awaits_finish: false,
        }
    }

    /// The same for the holder of a [`crate::Callback::token`]. It never creates a run.
    pub fn callback_publisher(&self, run: &RunKey, offset: Option<u64>) -> Publisher {
        let publisher = self.publisher(&run.thread.thread_id, &run.id.to_string(), offset);
        Publisher { only: Some(run.id), ..publisher }
    }

    /// The run that a publisher means. A new one supersedes a published run, and never an agent's.
    async fn find_or_create(self, request: CreateRun) -> Result<Found, HubError> {
        let CreateRun { thread_id, run_id, project, arbiter } = request;
        let thread = self.thread_key(&thread_id);
        let mut record = self.new_record(Uuid::now_v7(), &thread_id, &run_id, project)?;
        let core = self.core().clone();
        let turn = core.turn_to_start(&thread).await?;
        let adopted = self.adopt_thread(&mut record).await?;
        if !adopted.is_new
            && let Some(found) = self.find_run(&thread, &run_id).await?
        {
            return Ok(found);
        }
        let busy = self.busy_runs(&thread).await?;
        if !busy.iter().all(|run| run.agent.is_none()) {
            return Err(HubError::ThreadBusy);
        }
        let slot = self.admit(&record, None, &busy).await?;
        let shared = core.clone();
        let saved = match adopted.is_new {
            true => SavedThread::default(),
            false => core.read(move |store| shared.saved_thread(store, &thread)).await?,
        };
        let prepared =
            Prepared::new(saved.begin_published(), core.settings(&record, None), &record);
        let new =
            NewRun { record, agent_thread_id: adopted.new_agent_thread_id(), ..NewRun::default() };
        let arbiter = arbiter.as_ref().unwrap_or_else(|| core.run_threads.next());
        let created = start::create(&core, arbiter, new, None, prepared, slot, turn.term);
        created.await.map(Found::Live)
    }
}

impl Publisher {
    /// Puts the thread in this project, if the request creates the run.
    #[must_use]
    pub fn in_project(self, project: Option<String>) -> Self {
        Self { project, ..self }
    }

    /// Puts the actor of a run that this request creates on the caller's arbiter, which saves each of
    /// the connection's requests a hand-off. That arbiter must last until the hub has been drained.
    #[doc(hidden)]
    #[must_use]
    pub fn lending_thread(self, lends_thread: bool) -> Self {
        Self { lends_thread, ..self }
    }

    /// Sends the JSON of some events or hooks, and returns once they are durable.
    ///
    /// On an error, the items ahead of the one at fault have been taken; see [`Self::next_offset`].
    pub async fn send(&mut self, items: Vec<Bytes>) -> Result<(), HubError> {
        self.send_part(items, false).await
    }

    async fn send_part(&mut self, items: Vec<Bytes>, is_last: bool) -> Result<(), HubError> {
        let (offset, count) = (self.offset, items.len() as u64);
        self.digest =
            items.iter().fold(self.digest, |digest, item| xxh3_64_with_seed(item, digest));
        self.offset = offset.map(|offset| offset.saturating_add(count));
        self.items_sent += count;
        if self.target.is_none() {
            let target = self.find_target(offset, items.first()).await?;
            self.check_is_meant(&target)?;
            self.check_state_is_open().await?;
            self.target = Some(target);
        }
        if let Some(target) = self.target.as_ref().filter(|target| target.is_open()) {
            let (run, items, digest) =
                (target.key(), items.into_iter().map(Blob).collect(), self.digest);
            let part = Deliver { run: run.clone(), items, offset, digest, is_last };
            let answer = match target {
                Found::Live(live) => part.to(self.hub.core(), live).await?,
                Found::Stored(_) => self.hub.at_home_of(&run.thread, part).await?,
            };
            if let Some(answer) = answer {
                (self.next_offset, self.awaits_finish) =
                    (Some(answer.next_offset), answer.awaits_finish);
                return answer.verdict;
            }
            self.target = self.hub.find_run(&self.thread, &run.id.to_string()).await?;
        }
        // The run has ended. Whether this request repeats its last one shows only at the finish.
        match &self.target {
            Some(Found::Stored(run)) if run.ended_at.is_none() => {
                Err(self.hub.core().unavailable())
            }
            Some(Found::Stored(run)) if self.items_sent <= run.next_offset => Ok(()),
            _ => Err(HubError::RunEnded),
        }
    }

    /// Ends the request. For a run that had ended, it succeeds only as an exact repeat of its last.
    pub async fn finish(&mut self) -> Result<Receipt, HubError> {
        if self.target.is_none() || self.awaits_finish {
            self.send_part(Vec::new(), true).await?;
        }
        match &self.target {
            Some(open) if open.is_open() => {
                Ok(Receipt { id: open.key().id, next_offset: self.next_offset.unwrap_or(0) })
            }
            Some(Found::Stored(run)) if run.last_request == Some(self.digest) => {
                Ok(Receipt { id: run.id, next_offset: run.next_offset })
            }
            _ => Err(HubError::RunEnded),
        }
    }

    /// How many items the run has durably taken, which is where a producer goes on after an error.
    pub async fn next_offset(&self) -> u64 {
        match (&self.target, self.next_offset) {
            (Some(target), Some(next_offset)) if target.is_open() => next_offset,
            _ => self
                .hub
                .run(&self.thread.thread_id, &self.run_id)
                .await
                .map_or(0, |run: RunRecord| run.next_offset),
        }
    }

    async fn find_target(
        &mut self,
        offset: Option<u64>,
        first: Option<&Bytes>,
    ) -> Result<Found, HubError> {
        match self.hub.find_run(&self.thread, &self.run_id).await? {
            Some(found) => return Ok(found),
            None if self.only.is_some() => return Err(HubError::UnknownRun),
            None => {}
        }
        // A request that is refused whole creates nothing, and supersedes nothing.
        self.check_state_is_open().await?;
        if let Some(offset @ 1..) = offset {
            return Err(HubError::OffsetGap { offset, taken: 0 });
        }
        if let Some(first) = first {
            let record =
                self.hub.new_record(Uuid::nil(), &self.thread.thread_id, &self.run_id, None)?;
            if let Err(runbus_protocol::Refusal::BadItem(bad)) =
                self.hub.core().blank_pipeline(&record, None).push(first)
            {
                return Err(HubError::InvalidInput(format!("the item at offset 0: {bad}")));
            }
        }
        let request = CreateRun {
            thread_id: self.thread.thread_id.to_string(),
            run_id: self.run_id.clone(),
            project: self.project.take(),
            arbiter: Arbiter::try_current().filter(|_| self.lends_thread),
        };
        let id = self.hub.at_home(request).await?;
        self.hub.find_run(&self.thread, &id.to_string()).await?.ok_or(HubError::UnknownRun)
    }

    /// Events can set any key of the state.
    async fn check_state_is_open(&self) -> Result<(), HubError> {
        match self.hub.visible_state_keys(&self.thread).await? {
            Some(_) => Err(HubError::PrivateState),
            None => Ok(()),
        }
    }

    fn check_is_meant(&self, run: &Found) -> Result<(), HubError> {
        let (id, has_agent) = match run {
            Found::Live(run) => (run.key.id, run.agent.is_some()),
            Found::Stored(run) => (run.id, run.agent.is_some()),
        };
        match self.only {
            // It has ended, and a client has given a live run its id.
            Some(only) if only != id => Err(HubError::RunEnded),
            None if has_agent => Err(HubError::RunHasAgent),
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CreateRun {
    thread_id: String,
    run_id: String,
    project: Option<String>,
    #[serde(skip)]
    arbiter: Option<ArbiterHandle>,
}

impl Errand for CreateRun {
    const NAME: &str = "create_run";
    type Answer = Uuid;

    async fn run(self, hub: Hub) -> Result<Uuid, HubError> {
        let creating = hub.clone().find_or_create(self);
        Ok(hub.core().detached(hub.core().starts.track_future(Box::pin(creating))).await?.key().id)
    }
}

/// Part of a publisher's request, on its way to the run.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Deliver {
    run: RunKey,
    items: Vec<Blob>,
    offset: Option<u64>,
    digest: u64,
    is_last: bool,
}

impl Deliver {
    /// Gives the run's answer, or `None` if it was closed before it came to these items.
    async fn to(self, core: &Core, run: &Run) -> Result<Option<Published>, HubError> {
        let (Self { items, offset, digest, is_last, .. }, (reply, answer)) =
            (self, oneshot::channel());
        let items = items.into_iter().map(|Blob(item)| item).collect();
        let publish = Publish { items, offset, digest, is_last, reply };
        // A refused delivery is dropped, and its reply with it.
        let _ = run.inbox.send(Delivery::Publish(Box::new(publish))).await;
        match answer.await {
            Ok(answer) => Ok(Some(answer)),
            Err(_) => match run.feed.closed().await {
                // They may have been committed, so only their producer can send them again.
                Err(HubError::Elsewhere(_)) => Err(core.unavailable()),
                closed => closed.map(|()| None),
            },
        }
    }
}

impl Errand for Deliver {
    const NAME: &str = "deliver";
    type Answer = Option<Published>;

    async fn run(self, hub: Hub) -> Result<Self::Answer, HubError> {
        match hub.find_at_home(&self.run.thread, &self.run.id.to_string()).await? {
            Found::Live(run) if run.key == self.run => self.to(hub.core(), &run).await,
            _ => Ok(None),
        }
    }
}
