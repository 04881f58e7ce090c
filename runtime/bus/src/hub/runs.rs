//! Watching, stopping, steering and reading one run.
//!
//! Everywhere here, `run_id` is the hub's id, or the client's, which means its newest run on the thread.

use std::sync::Arc;

use jiff::Timestamp;
use runbus_protocol::{Ending, EventView, Finding, Message};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::{Hub, start};
use crate::error::HubError;
use crate::record::{Filter, Page, RunRecord};
use crate::run::{Run, Steer};
use crate::store::{Attachment, RunKey, RunSelector, StoreError, ThreadKey};
use crate::subscription::Subscription;

/// A page of stored events ends once it holds this much.
const PAGE_BYTES: usize = 4 << 20;

pub(super) enum Found {
    Live(Arc<Run>),
    Stored(Box<RunRecord>),
}

/// An event as the log holds it.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct StoredEvent {
    /// Its position in its run, from 1.
    pub seq: u64,
    /// When the first event of its commit reached the hub.
    pub at: Timestamp,
    /// The event's own JSON.
    pub event: Box<RawValue>,
}

impl Hub {
    /// The run's events after the sequence number `after`: an exact replay, then the live rest.
    pub async fn subscribe(
        &self,
        thread_id: &str,
        run_id: &str,
        after: u64,
    ) -> Result<Subscription, HubError> {
        self.attach(self.new_subscription()?, &self.thread_key(thread_id), run_id, after).await
    }

    /// Stops a run and its agent, and returns once that is durable. A run that has ended stays as it is.
    pub async fn cancel(&self, thread_id: &str, run_id: &str) -> Result<RunRecord, HubError> {
        match self
            .find_run(&self.thread_key(thread_id), run_id)
            .await?
            .ok_or(HubError::UnknownRun)?
        {
            Found::Stored(record) if record.ended_at.is_none() => Err(self.core().unavailable()),
            Found::Stored(record) => Ok(*record),
            Found::Live(run) => {
                let ending = if run.is_settled() { Ending::Complete } else { Ending::Cancelled };
                start::end_all(std::slice::from_ref(&run), &ending).await?;
                self.run(thread_id, &run.key.id.to_string()).await
            }
        }
    }

    /// Hands a running agent a message from its user, which also becomes part of the thread.
    pub async fn steer(
        &self,
        thread_id: &str,
        run_id: &str,
        text: &str,
    ) -> Result<Message, HubError> {
        let Found::Live(run) = self
            .find_run(&self.thread_key(thread_id), run_id)
            .await?
            .ok_or(HubError::UnknownRun)?
        else {
            return Err(HubError::RunEnded);
        };
        // JSON escapes can make text six times as long.
        let limit = self.limits().max_event_bytes / 8;
        if text.len() > limit {
            return Err(HubError::TooLarge(format!(
                "a steering message is limited to {limit} bytes"
            )));
        }
        let (message, (reply, answer)) =
            (Message::user(Uuid::now_v7().to_string(), text), oneshot::channel());
        run.tell(Steer(message.clone(), reply));
        answer.await.unwrap_or(Err(HubError::RunEnded)).map(|()| message)
    }

    /// A run's record.
    pub async fn run(&self, thread_id: &str, run_id: &str) -> Result<RunRecord, HubError> {
        self.stored_run(&self.thread_key(thread_id), run_id).await?.ok_or(HubError::UnknownRun)
    }

    /// A page of runs, newest first.
    pub async fn runs(&self, filter: Filter) -> Result<Page<RunRecord>, HubError> {
        self.list(filter, |store, tenant, filter| store.runs(tenant, filter)).await
    }

    /// What was repaired, flagged or refused in a run.
    pub async fn findings(&self, run: &RunRecord) -> Result<Vec<Finding>, HubError> {
        let key = self.key_of(run)?;
        self.core().read(move |store| store.findings(&key)).await
    }

    /// The input that a run began with, as JSON. A published run has none.
    pub async fn input(&self, run: &RunRecord) -> Result<Option<String>, HubError> {
        let key = self.key_of(run)?;
        self.core().read(move |store| store.attachment(&key, Attachment::Input)).await
    }

    /// Up to `limit` stored events after `after`, fewer if they are large, and the position reached.
    ///
    /// Without `with_hidden_events`, they lack the raw events that the agent hides from viewers.
    pub async fn stored_events(
        &self,
        run: &RunRecord,
        after: u64,
        limit: usize,
        with_hidden_events: bool,
    ) -> Result<(Vec<StoredEvent>, u64), HubError> {
        let (key, hides) = (self.key_of(run)?, !with_hidden_events && self.hides_raw_events(run));
        let read = move |store: &dyn crate::store::Store| {
            let batches = store.read(&key, after, PAGE_BYTES.min(limit.saturating_mul(1024)))?;
            let frames =
                batches.iter().flat_map(|batch| batch.frames.iter().map(|frame| (batch.at, frame)));
            let (mut events, mut reached) = (Vec::new(), after);
            for (at, frame) in frames.filter(|(_, frame)| frame.seq > Some(after)).take(limit) {
                reached += 1;
                let event = EventView::parse(frame.json).map_err(StoreError::new)?;
                if let Some(json) =
                    if hides { event.without_raw() } else { Some(frame.json.into()) }
                {
                    events.push(StoredEvent {
                        seq: reached,
                        at,
                        event: RawValue::from_string(json.into_owned()).map_err(StoreError::new)?,
                    });
                }
            }
            Ok::<_, StoreError>((events, reached))
        };
        self.core().read(read).await
    }

    pub(crate) fn hides_raw_events(&self, run: &RunRecord) -> bool {
        run.agent
            .as_deref()
            .is_some_and(|agent| self.agent(agent).is_ok_and(|spec| spec.hide_raw_events))
    }

    pub(super) async fn attach(
        &self,
        subscription: Subscription,
        thread: &ThreadKey,
        run_id: &str,
        after: u64,
    ) -> Result<Subscription, HubError> {
        let mut found = self.find_run(thread, run_id).await?;
        // Whether anything follows the terminal event is known within seconds, and decides the answer.
        if let Some(Found::Live(run)) = &found
            && run.is_settled()
            && after >= run.feed.last_seq()
        {
            run.feed.closed().await?;
            found = self.find_run(thread, &run.key.id.to_string()).await?;
        }
        let check = |last_seq| {
            if after > last_seq { Err(HubError::PastEnd { after, last_seq }) } else { Ok(()) }
        };
        match found.ok_or(HubError::UnknownRun)? {
            Found::Live(run) => {
                check(run.feed.last_seq()).map(|()| subscription.following(&run, after))
            }
            Found::Stored(run) if run.ended_at.is_none() => Err(self.core().unavailable()),
            Found::Stored(run) => check(run.last_seq).map(|()| subscription.replaying(&run, after)),
        }
    }

    /// A run that is stored, open and not live is being imported, or could not be recovered.
    pub(super) async fn find_run(
        &self,
        thread: &ThreadKey,
        run_id: &str,
    ) -> Result<Option<Found>, HubError> {
        let live = || {
            self.core()
                .registry
                .find(thread, run_id)
                .filter(|run| self.caller.may_reach(run.user.as_deref()))
        };
        if let Some(run) = live() {
            return Ok(Some(Found::Live(run)));
        }
        let mut stored = self.stored_run(thread, run_id).await?;
        // It was created since the first look, and may have been closed since the second.
        if stored.as_ref().is_some_and(|run| run.ended_at.is_none()) {
            if let Some(run) = live() {
                return Ok(Some(Found::Live(run)));
            }
            stored = self.stored_run(thread, run_id).await?;
        }
        Ok(stored.map(|run| Found::Stored(Box::new(run))))
    }

    async fn stored_run(
        &self,
        thread: &ThreadKey,
        run_id: &str,
    ) -> Result<Option<RunRecord>, HubError> {
        let (thread, run_id) = (thread.clone(), run_id.to_owned());
        let run =
            self.core().read(move |store| store.run(&thread, RunSelector::Id(&run_id))).await?;
        Ok(run.filter(|run| self.caller.may_reach(run.user.as_deref())))
    }

    /// A record may have come from another handle, so its tenant and user are checked again.
    pub(super) fn key_of(&self, run: &RunRecord) -> Result<RunKey, HubError> {
        let is_own =
            run.tenant == *self.caller.tenant && self.caller.may_reach(run.user.as_deref());
        is_own.then(|| run.into()).ok_or(HubError::UnknownRun)
    }
}
