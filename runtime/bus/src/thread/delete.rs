//! How a thread's actor deletes the thread: on request, or because its import was not finished.
//!
//! `history/unfinished.rs` explains how such a thread is marked.

use std::sync::Arc;

use jiff::Timestamp;
use runbus_protocol::Ending;
use runbus_store::{Store, ThreadChange, ThreadKey, ThreadRecord, Tombstone, UserKey, Write};
use tokio::sync::oneshot;

use super::actor::Reply;
use super::agent_threads::agent_threads_of;
use super::busy_thread::BusyThread;
use super::tombstone::tombstone_of;
use super::{ThreadError, Threads};
use crate::caller::Caller;
use crate::error::HubError;
use crate::history::UnfinishedImports;
use crate::log::LongRead;
use crate::run::end_all;

/// A condition for deleting a thread. The actor checks it, since the thread may have changed
/// meanwhile.
#[derive(Clone)]
pub(crate) enum DeleteIf {
    ReachableBy(Caller),
    IdleSince(Timestamp),
    /// The thread that was begun at this time, and no later one of the same name.
    CreatedAt {
        time: Timestamp,
        is_by_request: bool,
    },
}

/// The sole right to write a new thread. Unless it is finished, the thread is deleted when this is
/// dropped.
pub(super) struct ImportLock {
    epoch: u64,
    finished: oneshot::Sender<()>,
}

impl DeleteIf {
    pub fn is_met(&self, thread: &ThreadRecord, has_live_runs: bool) -> bool {
        match self {
            Self::ReachableBy(caller) => caller.may_reach(thread.user.as_deref()),
            Self::IdleSince(time) => thread.updated_at < *time && !has_live_runs,
            Self::CreatedAt { time, .. } => thread.created_at == *time,
        }
    }

    /// Whether someone has asked for the deletion, who would not want a stale tab to undo it.
    pub fn is_by_request(&self) -> bool {
        matches!(self, Self::ReachableBy(_) | Self::CreatedAt { is_by_request: true, .. })
    }
}

impl BusyThread {
    pub async fn delete(&mut self, condition: DeleteIf) -> Result<bool, ThreadError> {
        let epoch = self.claim().await?;
        let record = self.threads.record(&self.key).await?;
        let has_live_runs = !self.threads.registry.on_thread(&self.key).is_empty();
        let Some(record) = record.filter(|record| condition.is_met(record, has_live_runs)) else {
            return Ok(false);
        };
        self.cancel_runs().await?;
        self.keep_agent_threads(&record, epoch).await?;
        let mut tombstone = None;
        if condition.is_by_request() {
            let thread = self.key.clone();
            let reading = self
                .threads
                .reader
                .read(move |store| tombstone_of(store, &thread, record.user.as_deref()));
            tombstone = Some(reading.await?);
        }
        self.remove(tombstone, epoch).await?;
        Ok(true)
    }

    /// Gives an importer the thread, and takes no other command until the import has ended.
    pub async fn lock_for_import(&mut self, reply: Reply<ImportLock>) {
        let epoch = match self.mark_new_thread().await {
            Ok(epoch) => epoch,
            Err(error) => return drop(reply.send(Err(error))),
        };
        let (finished, outcome) = oneshot::channel();
        let _ = reply.send(Ok(ImportLock { epoch, finished }));
        // If this fails, the mark stays, and the thread is discarded when it is next claimed.
        if outcome.await.is_err() && self.discard(epoch).await.is_err() {
            self.doubt_claim();
        }
    }

    /// Deletes what an import has left of a thread that has just been claimed. Says whether there
    /// was any such.
    pub async fn discard_unfinished_import(&self, epoch: u64) -> Result<bool, ThreadError> {
        // No import leaves its thread in memory.
        if self.threads.writer.recent_threads().summary(&self.key).is_some() {
            return Ok(false);
        }
        let unfinished = self.threads.reader.read(UnfinishedImports::read).await?;
        let is_unfinished = unfinished.has(&self.key.tenant, &self.key.thread_id);
        if is_unfinished {
            Box::pin(self.discard(epoch)).await?;
        }
        Ok(is_unfinished)
    }

    async fn mark_new_thread(&mut self) -> Result<u64, ThreadError> {
        let epoch = self.claim().await?;
        self.threads.writer.check_accepts_runs()?;
        if self.threads.record(&self.key).await?.is_some() {
            return Err(HubError::ThreadExists.into());
        }
        self.threads.mark_import(&self.key, true, epoch).await?;
        Ok(epoch)
    }

    async fn discard(&self, epoch: u64) -> Result<(), ThreadError> {
        self.cancel_runs().await?;
        self.remove(None, epoch).await?;
        self.threads.mark_import(&self.key, false, epoch).await?;
        Ok(self.threads.recount_storage(&self.key.tenant).await?)
    }

    /// Agents may remember a deleted thread, so its user's erasure must still be able to name it.
    async fn keep_agent_threads(&self, thread: &ThreadRecord, epoch: u64) -> Result<(), HubError> {
        let Some(user) = thread.user.as_deref().filter(|_| thread.agent.is_some()) else {
            return Ok(());
        };
        let tenant = &self.key.tenant;
        let keys = self.threads.preparer.keys().clone();
        let key = self.key.clone();
        let thread = thread.clone();
        let read = move |store: &dyn Store| agent_threads_of(store, &keys, &key, &thread);
        let ids = self.threads.reader.read_long(tenant, LongRead::Page, read).await?;
        let write = Write::KeepAgentThreads(UserKey::new(tenant.clone(), user), ids);
        self.threads.writer.write(tenant, write, Some(epoch)).await
    }

    async fn cancel_runs(&self) -> Result<(), ThreadError> {
        Ok(end_all(&self.threads.registry.on_thread(&self.key), &Ending::Cancelled).await?)
    }

    async fn remove(&self, tombstone: Option<Tombstone>, epoch: u64) -> Result<(), ThreadError> {
        let write = Write::DeleteThread(self.key.clone(), tombstone);
        Ok(self.threads.writer.write(&self.key.tenant, write, Some(epoch)).await?)
    }
}

impl ImportLock {
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Keeps the thread, and lets its actor go on.
    pub async fn finish(self, threads: &Threads, thread: &ThreadKey) -> Result<(), HubError> {
        threads.mark_import(thread, false, self.epoch).await?;
        let _ = self.finished.send(());
        // This changes nothing, and wakes the followers who have been waiting for the thread.
        let wake = Write::ChangeThread(thread.clone(), ThreadChange::default());
        let _ = threads.writer.write(&thread.tenant, wake, None).await;
        Ok(())
    }
}

impl Threads {
    /// Deletes what a process that is gone had half imported.
    pub async fn discard_unfinished_imports(self: &Arc<Self>) -> Result<(), HubError> {
        for thread in self.reader.read(UnfinishedImports::read).await?.threads() {
            // An import that is under way has an actor here, or its thread is owned by another
            // node.
            if !self.registry.has_actor(thread)
                && let Err(ThreadError::Refused(error)) = self.claim(thread).await
            {
                return Err(error);
            }
        }
        Ok(())
    }

    async fn mark_import(
        &self,
        thread: &ThreadKey,
        is_unfinished: bool,
        epoch: u64,
    ) -> Result<(), HubError> {
        let mark = UnfinishedImports::mark(thread, is_unfinished);
        self.writer.write(&thread.tenant, mark, Some(epoch)).await
    }
}
