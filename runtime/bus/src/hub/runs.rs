//! Cancels, steers and reads one run.
//!
//! Everywhere here, `run_id` is the hub's id for a run, or the client's, which means its newest run
//! on the thread.

use runbus_protocol::{Finding, Message, Redaction, Transcript};
use runbus_store::{Attachment, Filter, Page, RunKey, RunRecord};
use uuid::Uuid;

use super::Hub;
use crate::agent::run_of_token;
use crate::cluster::NodeRequest;
use crate::error::HubError;
use crate::history::{self, StoredEvent};
use crate::log::LongRead;

impl Hub {
    /// Stops a run and its agent, and returns once that is durable. A run that has ended stays as
    /// it is.
    pub async fn cancel(&self, thread_id: &str, run_id: &str) -> Result<RunRecord, HubError> {
        let request = NodeRequest::CancelRun { thread_id: thread_id.into(), run_id: run_id.into() };
        let id: Uuid = self.parts.router.send(&self.caller, request).await?;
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
        let request = NodeRequest::SteerRun {
            thread_id: thread_id.into(),
            run_id: run_id.into(),
            message: Box::new(message.clone()),
        };
        self.parts.router.send::<()>(&self.caller, request).await?;
        Ok(message)
    }

    /// A run's record.
    pub async fn run(&self, thread_id: &str, run_id: &str) -> Result<RunRecord, HubError> {
        let thread = self.caller.thread_key(thread_id);
        let run = self.parts.threads.stored_run(&self.caller, &thread, run_id).await?;
        Ok(self.redacted_record(run.ok_or(HubError::UnknownRun)?))
    }

    /// A page of runs, newest first.
    pub async fn runs(&self, filter: Filter) -> Result<Page<RunRecord>, HubError> {
        let page = self.list(filter, |store, tenant, filter| store.runs(tenant, filter)).await?;
        let entries = page.entries.into_iter().map(|run| self.redacted_record(run)).collect();
        Ok(Page { entries, ..page })
    }

    /// The run whose [`Callback::token`](crate::Callback::token) is `token`, if there is one.
    pub fn run_of_token(&self, token: &str) -> Option<RunKey> {
        run_of_token(&self.parts.keys, token)
    }

    /// What was repaired, flagged or refused in a run.
    pub async fn findings(&self, run: &RunRecord) -> Result<Vec<Finding>, HubError> {
        let key = self.key_of(run)?;
        let redaction = self.redaction_of(run).await?;
        let mut findings = self.parts.reader.read(move |store| store.findings(&key)).await?;
        for finding in &mut findings {
            redaction.finding(finding);
        }
        Ok(findings)
    }

    /// The input that a run began with, as JSON. A published run has none.
    pub async fn input(&self, run: &RunRecord) -> Result<Option<String>, HubError> {
        let key = self.key_of(run)?;
        let redaction = self.redaction_of(run).await?;
        let thread = self.thread_record(&run.thread_id).await?;
        let _room = self.room_to_read(&thread).await?;
        let input = self
            .read_long(self.whole(&thread), move |store| store.document(&key, Attachment::Input))
            .await?;
        Ok(input.map(|json| redaction.input(&json).into_owned()))
    }

    /// Up to `limit` stored events after `after`, fewer if they are large, and the position
    /// reached.
    ///
    /// `with_hidden_events` adds the raw events that the agent hides from all viewers, but never
    /// for an end user.
    pub async fn stored_events(
        &self,
        run: &RunRecord,
        after: u64,
        limit: usize,
        with_hidden_events: bool,
    ) -> Result<(Vec<StoredEvent>, u64), HubError> {
        let key = self.key_of(run)?;
        let redaction = if with_hidden_events && !self.caller.is_end_user() {
            Redaction::default()
        } else {
            self.redaction_of(run).await?
        };
        self.read_long(LongRead::Page, move |store| {
            history::stored_events(store, &key, after, limit, &redaction)
        })
        .await
    }

    /// Messages, state and interrupts once the event `seq` of `run` has been applied. At 0 they are
    /// what the run began with: its input, or what the runs before a published one left.
    pub async fn transcript_at(&self, run: &RunRecord, seq: u64) -> Result<Transcript, HubError> {
        if seq > run.last_seq {
            return Err(HubError::PastEnd { after: seq, last_seq: run.last_seq });
        }
        let redaction = self.redaction_of(run).await?;
        let thread = self.thread_record(&run.thread_id).await?;
        let _room = self.room_to_read(&thread).await?;
        let run = run.clone();
        let cache = self.parts.rewind_cache.clone();
        let reading = self.read_long(self.whole(&thread), move |store| {
            history::transcript_at(store, &cache, &run, seq)
        });
        let mut transcript = reading.await?;
        redaction.transcript(&mut transcript);
        Ok(transcript)
    }
}
