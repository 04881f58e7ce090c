//! Threads: what they hold, joining them, listing and changing them.

use std::sync::Arc;

use runbus_protocol::types::{Outcome, RunError, RunFinished};
use runbus_protocol::{Ending, Event, Pipeline, Transcript};
use serde::Serialize;
use tokio::sync::oneshot;

use super::{Hub, start};
use crate::error::HubError;
use crate::record::{
    Filter, Page, Project, RunRecord, RunStatus, ThreadChange, ThreadRecord, Totals,
};
use crate::run::{Inspect, Run};
use crate::store::{Store, StoreError, ThreadKey, Write};
use crate::subscription::Subscription;

const MAX_NAME_BYTES: usize = 1024;

/// A thread with its messages, state and pending interrupts, as a client would hold them now.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ThreadView {
    /// What lists show.
    #[serde(flatten)]
    pub record: ThreadRecord,
    /// What it holds.
    #[serde(flatten)]
    pub transcript: Transcript,
}

impl Hub {
    /// A thread's record alone.
    pub async fn thread_record(&self, thread_id: &str) -> Result<ThreadRecord, HubError> {
        let key = self.thread_key(thread_id);
        let thread = self.core().read(move |store| store.thread(&key)).await?;
        thread
            .filter(|thread| self.caller.may_reach(thread.user.as_deref()))
            .ok_or(HubError::UnknownThread)
    }

    /// A thread as it stands, with what its live run has made durable.
    pub async fn thread(&self, thread_id: &str) -> Result<ThreadView, HubError> {
        let (record, key, core) =
            (self.thread_record(thread_id).await?, self.thread_key(thread_id), self.core().clone());
        let transcript = match self
            .inspect(&key, |pipeline| pipeline.conversation().clone().into_transcript())
            .await?
        {
            Some((_, transcript)) => transcript,
            None => self.core().read(move |store| core.transcript(store, &key)).await?,
        };
        Ok(ThreadView { record, transcript })
    }

    /// The thread as snapshots, then the rest of its live run if it has one.
    ///
    /// With `restates_failure`, a thread whose newest run failed ends with that `RUN_ERROR` again.
    pub async fn join_thread(
        &self,
        thread_id: &str,
        restates_failure: bool,
    ) -> Result<Subscription, HubError> {
        self.thread_record(thread_id).await?;
        let (subscription, key, core) =
            (self.new_subscription()?, self.thread_key(thread_id), self.core().clone());
        if let Some((run, (snapshot, seq))) =
            self.inspect(&key, |pipeline| (pipeline.catch_up(), pipeline.last_seq())).await?
        {
            return Ok(subscription.with_snapshot(snapshot).following(&run, seq));
        }
        let restate = move |store: &dyn Store| {
            let filter = Filter {
                thread_id: Some(key.thread_id.to_string()),
                limit: Some(1),
                ..Filter::default()
            };
            let newest = store.runs(&key.tenant, &filter)?.entries.pop().unwrap_or_default();
            let ending = ending_of(&newest)
                .filter(|ending| restates_failure || !matches!(ending, Event::RunError(_)));
            let transcript = core.transcript(store, &key)?;
            Ok::<_, StoreError>(transcript.to_frames(
                &key.thread_id,
                &newest.run_id,
                ending.as_ref(),
                &core.limits.of_stream(),
            ))
        };
        Ok(subscription.with_snapshot(self.core().read(restate).await?))
    }

    /// Cancels the thread's active and queued runs, or only those with the client's id `run_id`.
    /// Says whether there were any.
    pub async fn cancel_thread(
        &self,
        thread_id: &str,
        run_id: Option<&str>,
    ) -> Result<bool, HubError> {
        let mut runs = self.core().registry.on_thread(&self.thread_key(thread_id));
        runs.retain(|run| {
            self.caller.may_reach(run.user.as_deref())
                && !run.is_settled()
                && run_id.is_none_or(|id| *run.run_id == *id)
        });
        start::end_all(&runs, &Ending::Cancelled).await.map(|()| !runs.is_empty())
    }

    /// A page of threads, the most recently updated first.
    pub async fn threads(&self, filter: Filter) -> Result<Page<ThreadRecord>, HubError> {
        self.list(filter, |store, tenant, filter| store.threads(tenant, filter)).await
    }

    /// Renames, archives or brings back a thread.
    pub async fn change_thread(
        &self,
        thread_id: &str,
        change: ThreadChange,
    ) -> Result<ThreadRecord, HubError> {
        if change.name.as_ref().is_some_and(|name| name.len() > MAX_NAME_BYTES) {
            return Err(HubError::InvalidInput(format!(
                "a thread's name is limited to {MAX_NAME_BYTES} bytes"
            )));
        }
        self.thread_record(thread_id).await?;
        self.core().write(Write::ChangeThread(self.thread_key(thread_id), change)).await?;
        self.thread_record(thread_id).await
    }

    /// The projects that hold the caller's threads.
    pub async fn projects(&self) -> Result<Vec<Project>, HubError> {
        let caller = self.caller.clone();
        self.core().read(move |store| store.projects(&caller.tenant, caller.user.as_deref())).await
    }

    /// What the caller's tenant has stored, over all its users.
    pub async fn totals(&self) -> Result<Totals, HubError> {
        let tenant = self.caller.tenant.clone();
        self.core().read(move |store| store.totals(&tenant)).await
    }

    /// Lists within what the caller can reach.
    pub(super) async fn list<T: Send + 'static>(
        &self,
        mut filter: Filter,
        list: impl FnOnce(&dyn Store, &str, &Filter) -> Result<Page<T>, StoreError> + Send + 'static,
    ) -> Result<Page<T>, HubError> {
        if filter.cursor.is_some() && filter.position().is_none() {
            return Err(HubError::InvalidInput(
                "the cursor is not one that a list has given".into(),
            ));
        }
        if let Some(user) = self.caller.user.as_deref()
            && filter.user.get_or_insert_with(|| user.to_owned()) != user
        {
            return Ok(Page::from_rows(Vec::new(), 0));
        }
        let tenant = self.caller.tenant.clone();
        self.core().read(move |store| list(store, &tenant, &filter)).await
    }

    /// Asks the thread's live run, if it has one, and answers once what it saw is durable.
    async fn inspect<T: Send + 'static>(
        &self,
        thread: &ThreadKey,
        look: fn(&Pipeline) -> T,
    ) -> Result<Option<(Arc<Run>, T)>, HubError> {
        while let Some(run) = self.core().registry.on_thread(thread).into_iter().next() {
            if !self.caller.may_reach(run.user.as_deref()) {
                return Err(HubError::UnknownThread);
            }
            let (reply, answer) = oneshot::channel();
            run.tell(Inspect(Box::new(move |pipeline| {
                let seen = look(pipeline);
                Box::new(move || drop(reply.send(seen)))
            })));
            match answer.await {
                Ok(seen) => return Ok(Some((run, seen))),
                Err(_) => run.feed.closed().await?,
            }
        }
        Ok(None)
    }
}

/// The terminal event to restate for a closed run, if it is not a plain success.
fn ending_of(run: &RunRecord) -> Option<Event> {
    if run.status == RunStatus::Cancelled {
        return Some(
            RunFinished::new(&run.thread_id, &run.run_id).with_outcome(Outcome::Cancelled).into(),
        );
    }
    let failure = run.error.as_ref()?;
    let mut error = RunError::new(&failure.message);
    error.code.clone_from(&failure.code);
    Some(error.into())
}
