//! Threads: what they hold, joining them, listing, changing and deleting them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use runbus_protocol::types::{Outcome, RunError, RunFinished};
use runbus_protocol::{Ending, Event, Pipeline, Transcript};
use serde::Serialize;
use tokio::sync::oneshot;

use super::{Hub, start};
use crate::core::Core;
use crate::error::HubError;
use crate::record::{
    Filter, Page, Project, RunRecord, RunStatus, ThreadChange, ThreadRecord, Totals,
};
use crate::run::{Inspect, Run};
use crate::store::{Store, StoreError, ThreadKey, Write};
use crate::subscription::Subscription;

const MAX_NAME_BYTES: usize = 1024;
/// Threads that are deleted together, and so share a commit.
const DELETE_BATCH: usize = 64;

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

    /// Cancels what runs on a thread, and deletes it with all its runs.
    pub async fn delete_thread(&self, thread_id: &str) -> Result<(), HubError> {
        let (core, key, caller) =
            (self.core().clone(), self.thread_key(thread_id), self.caller.clone());
        let deleting = async move {
            let was_there =
                delete_if(&core, &key, |thread| caller.may_reach(thread.user.as_deref())).await?;
            recount_storage(&core, &key.tenant).await?;
            if was_there { Ok(()) } else { Err(HubError::UnknownThread) }
        };
        self.core().detached(deleting).await
    }

    /// Deletes every thread that the caller can reach, in one project or in all. Gives their number.
    pub async fn delete_threads(&self, project: Option<&str>) -> Result<u64, HubError> {
        let user = self.caller.user.as_deref().map(str::to_owned);
        let filter = Filter { project: project.map(str::to_owned), user, ..Filter::default() };
        let (core, tenant) = (self.core().clone(), self.caller.tenant.clone());
        self.core()
            .detached(async move { delete_matching(&core, tenant, filter, |_, _| true).await })
            .await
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

/// Deletes a thread if it exists and, with no run able to start on it, still `is_meant`.
pub(super) async fn delete_if(
    core: &Arc<Core>,
    key: &ThreadKey,
    is_meant: impl Fn(&ThreadRecord) -> bool,
) -> Result<bool, HubError> {
    let (_turn, thread) = (core.registry.turn(key).await, key.clone());
    if !core.read(move |store| store.thread(&thread)).await?.is_some_and(|thread| is_meant(&thread))
    {
        return Ok(false);
    }
    start::end_all(&core.registry.on_thread(key), &Ending::Cancelled).await?;
    core.write(Write::DeleteThread(key.clone())).await.map(|()| true)
}

async fn delete_matching(
    core: &Arc<Core>,
    tenant: Arc<str>,
    mut filter: Filter,
    is_meant: impl Fn(&ThreadKey, &ThreadRecord) -> bool + Copy,
) -> Result<u64, HubError> {
    let mut deleted = 0;
    filter.limit = Some(DELETE_BATCH);
    loop {
        let (listed, query) = (tenant.clone(), filter.clone());
        let page = core.read(move |store| store.threads(&listed, &query)).await?;
        let keys: Vec<ThreadKey> = page
            .entries
            .iter()
            .map(|thread| ThreadKey::new(tenant.clone(), &*thread.thread_id))
            .collect();
        let deletions = keys
            .into_iter()
            .map(|key| async move { delete_if(core, &key, |thread| is_meant(&key, thread)).await });
        let done: Vec<bool> =
            futures::stream::iter(deletions).buffer_unordered(DELETE_BATCH).try_collect().await?;
        deleted += done.into_iter().map(u64::from).sum::<u64>();
        filter.cursor = page.next_cursor;
        if filter.cursor.is_none() {
            return recount_storage(core, &tenant).await.map(|()| deleted);
        }
    }
}

pub(super) async fn recount_storage(core: &Arc<Core>, tenant: &Arc<str>) -> Result<(), HubError> {
    let name = tenant.clone();
    let totals = core.read(move |store| store.totals(&name)).await?;
    core.tenants.get(tenant).stored_bytes.store(totals.stored_bytes, Relaxed);
    Ok(())
}

/// Deletes threads as they grow too old, for as long as it is polled.
pub(super) async fn apply_retention(core: &Arc<Core>) {
    let Some(retention) = core.limits.retention else { return std::future::pending().await };
    loop {
        if let Ok(until) = Timestamp::now().checked_sub(retention)
            && let Err(error) = delete_older(core, until).await
        {
            tracing::warn!(%error, "old threads could not be deleted");
        }
        tokio::time::sleep(
            (retention / 10).clamp(Duration::from_millis(100), Duration::from_mins(10)),
        )
        .await;
    }
}

async fn delete_older(core: &Arc<Core>, until: Timestamp) -> Result<(), HubError> {
    let is_stale = |key: &ThreadKey, thread: &ThreadRecord| {
        thread.updated_at < until && core.registry.on_thread(key).is_empty()
    };
    for tenant in core.read(|store| store.tenants()).await? {
        let threads = delete_matching(
            core,
            tenant.as_str().into(),
            Filter { until: Some(until), ..Filter::default() },
            is_stale,
        )
        .await?;
        if threads > 0 {
            tracing::info!(tenant, threads, "deleted threads past their retention");
        }
    }
    Ok(())
}
