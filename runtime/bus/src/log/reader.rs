//! Reads of the store. They block, so each runs on an OS thread of the background runtime's pool.

use std::sync::Arc;

use runbus_store::{READERS, Store, StoreError};
use tokio::sync::Semaphore;

use crate::error::HubError;
use crate::memory::LARGE_BYTES;
use crate::os_threads::Background;
use crate::turns::{self, HeavyWork, LONG_READERS, TurnsByTenant};

/// What a long read does. A tenant's reads of one kind never hold up those of another.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LongRead {
    /// A page of a list, of messages or of events.
    Page,
    Search,
    /// Indexing or compacting.
    Upkeep,
    /// Work on a whole thread or input of about this many bytes.
    Whole(usize),
}

#[derive(Clone)]
pub(crate) struct LogReader {
    store: Arc<dyn Store>,
    background: Background,
    low_priority: Background,
    readers: Arc<Semaphore>,
    long_readers: Arc<Semaphore>,
    turns: TurnsByTenant,
}

impl LogReader {
    pub fn new(
        store: Arc<dyn Store>,
        background: Background,
        low_priority: Background,
        turns: TurnsByTenant,
    ) -> Self {
        Self {
            store,
            background,
            low_priority,
            readers: Arc::new(Semaphore::new(READERS)),
            long_readers: Arc::new(Semaphore::new(LONG_READERS)),
            turns,
        }
    }

    /// Runs a read that looks up a few records, or that a start waits for.
    pub async fn read<T: Send + 'static, E: Into<HubError>>(
        &self,
        read: impl FnOnce(&dyn Store) -> Result<T, E> + Send + 'static,
    ) -> Result<T, HubError> {
        self.read_on(&self.background, read).await
    }

    async fn read_on<T: Send + 'static, E: Into<HubError>>(
        &self,
        os_threads: &Background,
        read: impl FnOnce(&dyn Store) -> Result<T, E> + Send + 'static,
    ) -> Result<T, HubError> {
        let permit = self.readers.clone().acquire_owned().await;
        let permit = permit.map_err(|_| HubError::ShuttingDown)?;
        let store = self.store.clone();
        let reading = os_threads.spawn_blocking(move || {
            let _permit = permit;
            read(&*store).map_err(Into::into)
        });
        let result = match reading.await {
            Ok(result) => result,
            Err(error) if error.is_panic() => Err(StoreError::new("a read panicked").into()),
            Err(_) => Err(HubError::ShuttingDown),
        };
        if let Err(HubError::Store(error)) = &result {
            tracing::error!(%error, "a read of the store failed");
        }
        result
    }

    /// Runs a read that goes through events or through many threads, in the turn of `tenant`.
    pub async fn read_long<T: Send + 'static, E: Into<HubError>>(
        &self,
        tenant: &Arc<str>,
        kind: LongRead,
        read: impl FnOnce(&dyn Store) -> Result<T, E> + Send + 'static,
    ) -> Result<T, HubError> {
        let turns = self.turns.of(tenant);
        let known_work = match kind {
            LongRead::Search => Some(HeavyWork::Search),
            LongRead::Whole(LARGE_BYTES..) => Some(HeavyWork::Large),
            LongRead::Page | LongRead::Upkeep | LongRead::Whole(_) => None,
        };
        let mut held = Vec::new();
        if let Some(work) = known_work {
            held.push(turns.for_heavy(work).await);
        }
        held.push(turns.for_long_read().await);
        let mut is_heavy = known_work.is_some() || kind == LongRead::Upkeep;
        // Pages are judged only now, since those that were ahead have shown what they cost.
        if kind == LongRead::Page && turns.are_pages_heavy() {
            held.push(turns.for_heavy(HeavyWork::Page).await);
            is_heavy = true;
        } else if kind == LongRead::Page {
            // A burst of pages may all turn out to be heavy, so only some get a normal priority.
            let turn = turns.try_for_page();
            is_heavy = turn.is_none() && self.turns.are_several();
            held.extend(turn);
        }
        held.push(turns::take(&self.long_readers).await);

        let os_threads = if is_heavy { &self.low_priority } else { &self.background };
        self.read_on(os_threads, move |store| {
            // The turns go with the read, which runs on even if its caller stops waiting.
            let _held = held;
            if kind == LongRead::Page { turns.weigh_page(|| read(store)) } else { read(store) }
        })
        .await
    }

    /// The same for the hub's own work on its store, which takes its turns as one more tenant.
    pub async fn read_for_hub<T: Send + 'static, E: Into<HubError>>(
        &self,
        read: impl FnOnce(&dyn Store) -> Result<T, E> + Send + 'static,
    ) -> Result<T, HubError> {
        self.read_long(&Arc::default(), LongRead::Upkeep, read).await
    }

    /// Runs a read that a start waits for. It counts as long only if it works on many `bytes`.
    pub async fn read_for_start<T: Send + 'static, E: Into<HubError>>(
        &self,
        tenant: &Arc<str>,
        bytes: usize,
        read: impl FnOnce(&dyn Store) -> Result<T, E> + Send + 'static,
    ) -> Result<T, HubError> {
        if bytes < LARGE_BYTES {
            return self.read(read).await;
        }
        Box::pin(self.read_long(tenant, LongRead::Whole(bytes), read)).await
    }

    /// Waits for the reads in flight, refuses later ones, and closes the store.
    pub async fn close_store(&self) {
        let _all_permits = self.readers.acquire_many(READERS as u32).await;
        self.readers.close();
        self.store.close();
    }

    pub fn background(&self) -> &Background {
        &self.background
    }
}
