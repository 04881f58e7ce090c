//! Deleting threads: one, a project's, a tenant's, or those past their retention.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use runbus_protocol::Ending;
use serde::{Deserialize, Serialize};

use super::{Hub, start};
use crate::caller::Caller;
use crate::cluster::Errand;
use crate::core::Core;
use crate::error::HubError;
use runbus_store::{Filter, ThreadRecord};
use runbus_store::{ThreadKey, Write};

/// Threads that are deleted together, and so share a commit.
const DELETE_BATCH: usize = 64;

impl Hub {
    /// Cancels what runs on a thread, and deletes it with all its runs.
    pub async fn delete_thread(&self, thread_id: &str) -> Result<(), HubError> {
        let (core, key, caller) =
            (self.core().clone(), self.thread_key(thread_id), self.caller.clone());
        let deleting = async move {
            let was_there =
                delete_if(&core, &key, |thread, _| caller.may_reach(thread.user.as_deref()))
                    .await?;
            if was_there {
                recount_storage(&core, &key.tenant).await
            } else {
                Err(HubError::UnknownThread)
            }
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
}

/// Deletes a thread if it exists and `is_meant`, which is told whether it has live runs.
async fn delete_if(
    core: &Arc<Core>,
    key: &ThreadKey,
    is_meant: impl Fn(&ThreadRecord, bool) -> bool,
) -> Result<bool, HubError> {
    let thread = key.clone();
    match delete_here(core, key, &is_meant).await {
        Err(HubError::Elsewhere(home)) => {
            let found = core.read(move |store| store.thread(&thread)).await?;
            let Some(meant) = found.filter(|thread| is_meant(thread, true)) else {
                return Ok(false);
            };
            let errand = DeleteThread { thread_id: meant.thread_id, created_at: meant.created_at };
            core.hub(Caller::tenant(key.tenant.clone()))?.beginning_at(home, errand).await
        }
        deleted => deleted,
    }
}

async fn delete_here(
    core: &Arc<Core>,
    key: &ThreadKey,
    is_meant: impl Fn(&ThreadRecord, bool) -> bool,
) -> Result<bool, HubError> {
    let (turn, thread) = (core.turn(key).await?, key.clone());
    let (found, live) =
        (core.read(move |store| store.thread(&thread)).await?, core.registry.on_thread(key));
    if !found.is_some_and(|thread| is_meant(&thread, !live.is_empty())) {
        return Ok(false);
    }
    start::end_all(&live, &Ending::Cancelled).await?;
    core.write_in(&turn, Write::DeleteThread(key.clone())).await.map(|()| true)
}

/// Deletes the thread that was begun at this time, and no later one of its name.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DeleteThread {
    thread_id: String,
    created_at: Timestamp,
}

impl Errand for DeleteThread {
    const NAME: &str = "delete_thread";
    type Answer = bool;

    async fn run(self, hub: Hub) -> Result<bool, HubError> {
        delete_here(hub.core(), &hub.thread_key(&self.thread_id), |thread, _| {
            thread.created_at == self.created_at
        })
        .await
    }
}

async fn delete_matching(
    core: &Arc<Core>,
    tenant: Arc<str>,
    mut filter: Filter,
    is_meant: impl Fn(&ThreadRecord, bool) -> bool + Copy,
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
        let deletions =
            keys.into_iter().map(|key| async move { delete_if(core, &key, is_meant).await });
        let done: Vec<bool> =
            futures::stream::iter(deletions).buffer_unordered(DELETE_BATCH).try_collect().await?;
        deleted += done.into_iter().map(u64::from).sum::<u64>();
        filter.cursor = page.next_cursor;
        if filter.cursor.is_none() {
            return recount_storage(core, &tenant).await.map(|()| deleted);
        }
    }
}

pub(crate) async fn recount_storage(core: &Arc<Core>, tenant: &Arc<str>) -> Result<(), HubError> {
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
    let is_stale = |thread: &ThreadRecord, is_busy: bool| thread.updated_at < until && !is_busy;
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
