//! Deletes threads: one, a project's, a tenant's, or those past their retention.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use runbus_store::{Filter, ThreadKey};

use super::{Hub, Parts};
use crate::cluster::Router;
use crate::error::HubError;
use crate::log::{LogReader, LongRead};
use crate::thread::{DeleteIf, Threads};

/// How many threads are deleted at once, and so share a commit.
const DELETE_BATCH: usize = 64;

pub(super) struct Deleter {
    reader: LogReader,
    threads: Arc<Threads>,
    router: Arc<Router>,
}

impl Hub {
    /// Cancels what runs on a thread, and deletes it with all its runs.
    pub async fn delete_thread(&self, thread_id: &str) -> Result<(), HubError> {
        let deleter = self.parts.deleter();
        let thread = self.caller.thread_key(thread_id);
        let condition = DeleteIf::ReachableBy(self.caller.clone());
        let deleting = async move {
            if !deleter.router.delete(&thread, &condition).await? {
                return Err(HubError::UnknownThread);
            }
            deleter.threads.recount_storage(&thread.tenant).await
        };
        self.parts.reader.background().run_to_end(deleting).await
    }

    /// Deletes every thread that the caller can reach, in one project or in all. Gives their
    /// number.
    pub async fn delete_threads(&self, project: Option<&str>) -> Result<u64, HubError> {
        let deleter = self.parts.deleter();
        let tenant = self.caller.tenant.clone();
        let user = self.caller.user.as_deref().map(str::to_owned);
        let filter = Filter { project: project.map(str::to_owned), user, ..Filter::default() };
        let condition = DeleteIf::ReachableBy(self.caller.clone());
        let deleting = async move { deleter.delete_listed(tenant, filter, &condition).await };
        self.parts.reader.background().run_to_end(deleting).await
    }
}

impl Parts {
    pub(super) fn deleter(&self) -> Deleter {
        Deleter {
            reader: self.reader.clone(),
            threads: self.threads.clone(),
            router: self.router.clone(),
        }
    }
}

impl Deleter {
    /// Deletes threads as they grow older than `retention`, for as long as it is polled.
    pub async fn apply_retention(&self, retention: Option<Duration>) {
        let Some(retention) = retention else { return std::future::pending().await };
        let interval = (retention / 10).clamp(Duration::from_millis(100), Duration::from_mins(10));
        loop {
            if let Ok(until) = Timestamp::now().checked_sub(retention)
                && let Err(error) = self.delete_older(until).await
            {
                tracing::warn!(%error, "old threads could not be deleted");
            }
            tokio::time::sleep(interval).await;
        }
    }

    async fn delete_older(&self, until: Timestamp) -> Result<(), HubError> {
        for tenant in self.reader.read(|store| store.tenants()).await? {
            let filter = Filter { until: Some(until), ..Filter::default() };
            let threads = self
                .delete_listed(tenant.as_str().into(), filter, &DeleteIf::IdleSince(until))
                .await?;
            if threads > 0 {
                tracing::info!(tenant, threads, "deleted threads past their retention");
            }
        }
        Ok(())
    }

    /// Deletes the threads that `filter` lists and that still meet the `condition`. Gives their
    /// number.
    async fn delete_listed(
        &self,
        tenant: Arc<str>,
        mut filter: Filter,
        condition: &DeleteIf,
    ) -> Result<u64, HubError> {
        let mut deleted = 0;
        filter.limit = Some(DELETE_BATCH);
        loop {
            let name = tenant.clone();
            let query = filter.clone();
            let page = self
                .reader
                .read_long(&tenant, LongRead::Page, move |store| store.threads(&name, &query))
                .await?;
            let keys: Vec<ThreadKey> = page
                .entries
                .iter()
                .map(|thread| ThreadKey::new(tenant.clone(), &*thread.thread_id))
                .collect();
            let results =
                try_join_all(keys.iter().map(|key| self.router.delete(key, condition))).await?;
            deleted += results.into_iter().map(u64::from).sum::<u64>();
            filter.cursor = page.next_cursor;
            if filter.cursor.is_none() {
                self.threads.recount_storage(&tenant).await?;
                return Ok(deleted);
            }
        }
    }
}
