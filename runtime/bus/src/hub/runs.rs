//! Watching, stopping, steering and reading one run.
//!
//! Everywhere here, `run_id` is the hub's id, or the client's, which means its newest run on the thread.

use std::sync::Arc;

use jiff::Timestamp;
use runbus_protocol::{Ending, Finding, Message, Redaction};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::{Hub, start};
use crate::cluster::Errand;
use crate::error::HubError;
use crate::run::{Run, Steer};
use crate::subscription::Subscription;
use runbus_store::{Attachment, RunKey, RunSelector, StoreError, ThreadKey};
use runbus_store::{Filter, Page, RunRecord};

/// A page of stored events ends once it holds this much.
const PAGE_BYTES: usize = 4 << 20;

pub(super) enum Found {
    Live(Arc<Run>),
    Stored(Box<RunRecord>),
}

impl Found {
    pub fn key(&self) -> RunKey {
        match self {
            Self::Live(run) => run.key.clone(),
            Self::Stored(run) => RunKey::from(&**run),
        }
    }

    pub fn is_open(&self) -> bool {
        !matches!(self, Self::Stored(run) if run.ended_at.is_some())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CancelRun {
    thread_id: String,
    run_id: String,
}

impl Errand for CancelRun {
    const NAME: &str = "cancel_run";
    type Answer = Uuid;

    async fn run(self, hub: Hub) -> Result<Uuid, HubError> {
        let found = hub.find_at_home(&hub.thread_key(&self.thread_id), &self.run_id).await?;
        if let Found::Live(run) = &found {
            let ending =
                if run.has_terminal_event() { Ending::Complete } else { Ending::Cancelled };
            start::end_all(std::slice::from_ref(run), &ending).await?;
        }
        Ok(found.key().id)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SteerRun {
    thread_id: String,
    run_id: String,
    message: Message,
}

impl Errand for SteerRun {
    const NAME: &str = "steer_run";
    type Answer = ();

    async fn run(self, hub: Hub) -> Result<(), HubError> {
        let Found::Live(run) =
            hub.find_at_home(&hub.thread_key(&self.thread_id), &self.run_id).await?
        else {
            return Err(HubError::RunEnded);
        };
        let (reply, answer) = oneshot::channel();
        run.tell(Steer(self.message, reply));
        answer.await.unwrap_or(Err(HubError::RunEnded))
    }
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
        let thread = self.thread_key(thread_id);
        self.attach(self.new_subscription(&thread).await?, &thread, run_id, after).await
    }

    /// Stops a run and its agent, and returns once that is durable. A run that has ended stays as it is.
    pub async fn cancel(&self, thread_id: &str, run_id: &str) -> Result<RunRecord, HubError> {
        let id =
            self.at_home(CancelRun { thread_id: thread_id.into(), run_id: run_id.into() }).await?;
        self.run(thread_id, &id.to_string()).await
    }

    /// Hands a running agent a message from its user, which also becomes part of the thread.
    pub async fn steer(
        &self,
        thread_id: &str,
        run_id: &str,
        text: &str,
    ) -> Result<Message, HubError> {
        // JSON escapes can make text six times as long.
        let limit = self.limits().max_event_bytes / 8;
        if text.len() > limit {
            return Err(HubError::TooLarge(format!(
                "a steering message is limited to {limit} bytes"
            )));
        }
        let message = Message::user(Uuid::now_v7().to_string(), text);
        let errand = SteerRun {
            thread_id: thread_id.into(),
            run_id: run_id.into(),
            message: message.clone(),
        };
        self.at_home(errand).await.map(|()| message)
    }

    /// A run's record.
    pub async fn run(&self, thread_id: &str, run_id: &str) -> Result<RunRecord, HubError> {
        let run = self.stored_run(&self.thread_key(thread_id), run_id).await?;
        Ok(self.redacted_record(run.ok_or(HubError::UnknownRun)?))
    }

    /// A page of runs, newest first.
    pub async fn runs(&self, filter: Filter) -> Result<Page<RunRecord>, HubError> {
        let page = self.list(filter, |store, tenant, filter| store.runs(tenant, filter)).await?;
        let entries = page.entries.into_iter().map(|run| self.redacted_record(run)).collect();
        Ok(Page { entries, ..page })
    }

    /// What was repaired, flagged or refused in a run.
    pub async fn findings(&self, run: &RunRecord) -> Result<Vec<Finding>, HubError> {
        let key = self.key_of(run)?;
        let redaction = self.redaction_of_errors(run);
        let mut findings = self.core().read(move |store| store.findings(&key)).await?;
        findings.iter_mut().for_each(|finding| redaction.finding(finding));
        Ok(findings)
    }

    /// The input that a run began with, as JSON. A published run has none.
    pub async fn input(&self, run: &RunRecord) -> Result<Option<String>, HubError> {
        let key = self.key_of(run)?;
        let redaction = self.redaction_of(run).await?;
        let input =
            self.core().read(move |store| store.attachment(&key, Attachment::Input)).await?;
        Ok(input.map(|json| redaction.input(&json).into_owned()))
    }

    /// Up to `limit` stored events after `after`, fewer if they are large, and the position reached.
    ///
    /// `with_hidden_events` adds the raw events that the agent hides from all viewers, but never for an end user.
    pub async fn stored_events(
        &self,
        run: &RunRecord,
        after: u64,
        limit: usize,
        with_hidden_events: bool,
    ) -> Result<(Vec<StoredEvent>, u64), HubError> {
        let key = self.key_of(run)?;
        let redaction = match with_hidden_events && !self.is_end_user() {
            true => Redaction::default(),
            false => self.redaction_of(run).await?,
        };
        let read = move |store: &dyn runbus_store::Store| {
            let batches = store.read(&key, after, PAGE_BYTES.min(limit.saturating_mul(1024)))?;
            let frames =
                batches.iter().flat_map(|batch| batch.frames.iter().map(|frame| (batch.at, frame)));
            let (mut events, mut reached) = (Vec::new(), after);
            for (at, frame) in frames.filter(|(_, frame)| frame.seq > Some(after)).take(limit) {
                reached += 1;
                if let Some(json) = redaction.event(frame.json) {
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

    pub(super) async fn attach(
        &self,
        subscription: Subscription,
        thread: &ThreadKey,
        run_id: &str,
        after: u64,
    ) -> Result<Subscription, HubError> {
        let (mut found, is_shared) =
            (self.find_run(thread, run_id).await?, self.core().store.cluster().is_some());
        match &found {
            // Another node's viewer can see a commit before this node has heard that it is made.
            Some(Found::Live(run))
                if is_shared && (after > run.feed.last_seq() || run.has_terminal_event()) =>
            {
                let stored = self.stored_run(thread, &run.key.id.to_string()).await?;
                found = stored.map(|run| Found::Stored(Box::new(run)));
            }
            // Whether anything follows the terminal event is known within seconds, and decides the answer.
            Some(Found::Live(run)) if run.has_terminal_event() && after >= run.feed.last_seq() => {
                run.feed.closed().await?;
                found = self.find_run(thread, &run.key.id.to_string()).await?;
            }
            _ => {}
        }
        let check = |last_seq| {
            if after > last_seq { Err(HubError::PastEnd { after, last_seq }) } else { Ok(()) }
        };
        match found.ok_or(HubError::UnknownRun)? {
            Found::Live(run) => {
                check(run.feed.last_seq()).map(|()| subscription.following(&run, after))
            }
            Found::Stored(run) if run.ended_at.is_none() && !is_shared => {
                Err(self.core().unavailable())
            }
            Found::Stored(run) => check(run.last_seq).map(|()| subscription.of_stored(&run, after)),
        }
    }

    /// A run that is live here, or closed. Fails with a redirect if it is live on another node.
    pub(super) async fn find_at_home(
        &self,
        thread: &ThreadKey,
        run_id: &str,
    ) -> Result<Found, HubError> {
        match self.find_run(thread, run_id).await?.ok_or(HubError::UnknownRun)? {
            Found::Stored(run) if run.ended_at.is_none() => Err(self.core().redirect(thread).await),
            found => Ok(found),
        }
    }

    /// A run that is stored, open and not live is another node's or being imported, or the store has failed.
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
            if self.core().store.cluster().is_none() {
                stored = self.stored_run(thread, run_id).await?;
            }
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
    pub(crate) fn key_of(&self, run: &RunRecord) -> Result<RunKey, HubError> {
        let is_own =
            run.tenant == *self.caller.tenant && self.caller.may_reach(run.user.as_deref());
        is_own.then(|| run.into()).ok_or(HubError::UnknownRun)
    }
}
