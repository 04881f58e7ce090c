//! Feeds a run that has no agent, or one whose agent calls back.

use actix::Arbiter;
use bytes::Bytes;
use runbus_protocol::Refusal;
use runbus_store::{RunKey, ThreadKey};
use tokio_util::task::task_tracker::TaskTrackerToken;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Hub;
use crate::error::HubError;
use crate::run::{Prepared, PublishAnswer, PublishedPart};
use crate::thread::{Found, new_record};

/// One request's worth of items for a run, which is created if need be. Send it in any number of
/// parts, then [`finish`](Self::finish).
pub struct Publisher {
    hub: Hub,
    thread: ThreadKey,
    run_id: String,
    project: Option<String>,
    lends_os_thread: bool,
    /// The one run that the publisher may feed, if it is that run's agent.
    callback_run: Option<Uuid>,
    /// Where the next part belongs, if the producer counts.
    offset: Option<u64>,
    /// A digest of the offset and the items so far, however they were split into parts.
    digest: u64,
    items_sent: u64,
    target: Option<Found>,
    next_offset: Option<u64>,
    awaits_finish: bool,
    _tracked: TaskTrackerToken,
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
            thread: self.caller.thread_key(thread_id),
            run_id: run_id.to_owned(),
            project: None,
            lends_os_thread: false,
            callback_run: None,
            offset,
            digest: offset.unwrap_or(u64::MAX),
            items_sent: 0,
            target: None,
            next_offset: None,
            awaits_finish: false,
            _tracked: self.parts.shutdown.track_publisher(),
        }
    }

    /// The same for the holder of a [`crate::Callback::token`]. It never creates a run.
    pub fn callback_publisher(&self, run: &RunKey, offset: Option<u64>) -> Publisher {
        let publisher = self.publisher(&run.thread.thread_id, &run.id.to_string(), offset);
        Publisher { callback_run: Some(run.id), ..publisher }
    }
}

impl Publisher {
    /// Puts the thread in this project, if the request creates the run.
    #[must_use]
    pub fn in_project(self, project: Option<String>) -> Self {
        Self { project, ..self }
    }

    /// Puts the actor of a run that this request creates on the caller's actix arbiter, which saves
    /// each request a hand-off between OS threads. That arbiter must last until the hub has been
    /// drained.
    #[doc(hidden)]
    #[must_use]
    pub fn lending_os_thread(self, lends_os_thread: bool) -> Self {
        Self { lends_os_thread, ..self }
    }

    /// Sends the JSON of some events or hooks, and returns once they are durable.
    ///
    /// On an error, the items ahead of the one at fault have been taken; see [`Self::next_offset`].
    pub async fn send(&mut self, items: Vec<Bytes>) -> Result<(), HubError> {
        self.send_part(items, false).await
    }

    async fn send_part(&mut self, items: Vec<Bytes>, is_last: bool) -> Result<(), HubError> {
        let offset = self.offset;
        self.offset = offset.map(|offset| offset.saturating_add(items.len() as u64));
        self.items_sent += items.len() as u64;
        for item in &items {
            self.digest = xxh3_64_with_seed(item, self.digest);
        }
        if self.target.is_none() {
            let target = match self.find(&self.run_id).await? {
                Some(found) => found,
                None => Box::pin(self.create_run(offset, items.first())).await?,
            };
            self.check_may_feed(&target)?;
            self.check_no_private_state().await?;
            self.target = Some(target);
        }
        if let Some(target) = self.target.as_ref().filter(|target| target.is_open()) {
            let part = PublishedPart { items, offset, digest: self.digest, is_last };
            let answer = self.deliver(target, part).await?;
            if let Some(answer) = answer {
                self.next_offset = Some(answer.next_offset);
                self.awaits_finish = answer.awaits_finish;
                return answer.verdict;
            }
            self.target = self.find(&target.key().id.to_string()).await?;
        }
        // The run has ended. Whether this request repeats its last one shows only at the finish.
        match &self.target {
            Some(Found::Stored(run)) if run.ended_at.is_none() => {
                Err(self.hub.parts.writer.why_not_committed())
            }
            Some(Found::Stored(run)) if self.items_sent <= run.next_offset => Ok(()),
            _ => Err(HubError::RunEnded),
        }
    }

    async fn deliver(
        &self,
        target: &Found,
        mut part: PublishedPart,
    ) -> Result<Option<PublishAnswer>, HubError> {
        let Hub { parts, caller, .. } = &self.hub;
        if let Found::Live(run) = target {
            let copy = parts.threads.has_peers().then(|| part.clone());
            match (run.handle.publish(part).await, copy) {
                // A run answers all that it has taken before it is handed to another node.
                (Err(HubError::ShuttingDown), Some(copy)) => part = copy,
                (answer, _) => return answer,
            }
        }
        Box::pin(parts.router.publish(caller, &target.key(), part)).await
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
                .map_or(0, |run| run.next_offset),
        }
    }

    async fn find(&self, run_id: &str) -> Result<Option<Found>, HubError> {
        self.hub.parts.threads.find_run(&self.hub.caller, &self.thread, run_id).await
    }

    /// Creates the run, unless the request's `first` item or its `offset` would be refused. A
    /// request that is refused whole must create nothing and supersede nothing.
    async fn create_run(
        &self,
        offset: Option<u64>,
        first: Option<&Bytes>,
    ) -> Result<Found, HubError> {
        if self.callback_run.is_some() {
            return Err(HubError::UnknownRun);
        }
        self.check_no_private_state().await?;
        if let Some(offset @ 1..) = offset {
            return Err(HubError::OffsetGap { offset, taken: 0 });
        }
        let Hub { parts, caller, .. } = &self.hub;
        let mut record = new_record(
            caller,
            &self.thread.thread_id,
            &self.run_id,
            self.project.clone(),
            &parts.limits,
        )?;
        record.trace = self.hub.new_trace();
        if let Some(first) = first {
            let settings = parts.agents.published().pipeline_settings(&record, &parts.limits);
            let mut trial = Prepared::blank(Vec::new(), settings, &record).pipeline;
            let first = first.clone();
            let tried = self.hub.work_on(first.len(), move || trial.push(&first)).await?;
            if let Err(Refusal::BadItem(bad)) = tried {
                return Err(HubError::InvalidInput(format!("the item at offset 0: {bad}")));
            }
        }
        let arbiter = Arbiter::try_current().filter(|_| self.lends_os_thread);
        let id = parts.router.create_published(caller, record, arbiter).await?;
        self.find(&id.to_string()).await?.ok_or(HubError::UnknownRun)
    }

    /// Events can set any key of the state, so an end user who may not do that cannot publish.
    async fn check_no_private_state(&self) -> Result<(), HubError> {
        match self.hub.visible_state_keys(&self.thread).await? {
            Some(_) => Err(HubError::PrivateState),
            None => Ok(()),
        }
    }

    fn check_may_feed(&self, run: &Found) -> Result<(), HubError> {
        let (id, has_agent) = match run {
            Found::Live(run) => (run.handle.key().id, run.handle.info().agent.is_some()),
            Found::Stored(run) => (run.id, run.agent.is_some()),
        };
        match self.callback_run {
            // The token's run has ended, and a client has given a live run that run's id.
            Some(own) if own != id => Err(HubError::RunEnded),
            None if has_agent => Err(HubError::RunHasAgent),
            _ => Ok(()),
        }
    }
}
