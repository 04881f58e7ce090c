//! Reads of the store. They block, so each runs on an OS thread of the background runtime's pool.

use std::sync::Arc;

use dashmap::DashMap;
use runbus_store::{READERS, Store, StoreError};
use tokio::sync::Semaphore;

use crate::error::HubError;
use crate::memory::LARGE_BYTES;
use crate::os_threads::{Background, cores};

/// Long reads leave two readers free, so that searches and replays cannot hold up starts.
const LONG_READERS: usize = READERS - 2;
/// One tenant leaves two of those to the others.
const LONG_READERS_OF_TENANT: usize = LONG_READERS - 2;

/// What a long read does. A tenant's reads of one kind never hold up those of another.
#[derive(Clone, Copy)]
pub(crate) enum LongRead {
    /// A page of a list, of messages or of events.
    Page,
    Search,
    /// Indexing or compacting.
    Upkeep,
    /// Work on a whole thread or input of about this many bytes.
    Whole(usize),
}

/// How many more long reads one tenant may begin.
struct Turns {
    all: Arc<Semaphore>,
    searches: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

#[derive(Clone)]
pub(crate) struct LogReader {
    store: Arc<dyn Store>,
    background: Background,
    low_priority: Background,
    readers: Arc<Semaphore>,
    long_readers: Arc<Semaphore>,
    by_tenant: Arc<DashMap<Arc<str>, Turns>>,
}

impl LogReader {
    pub fn new(store: Arc<dyn Store>, background: Background, low_priority: Background) -> Self {
        Self {
            store,
            background,
            low_priority,
            readers: Arc::new(Semaphore::new(READERS)),
            long_readers: Arc::new(Semaphore::new(LONG_READERS)),
            by_tenant: Arc::default(),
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
        let mut permits = Vec::new();
        for semaphore in self.semaphores(tenant, kind).into_iter().flatten() {
            permits.push(semaphore.acquire_owned().await);
        }
        let is_heavy =
            matches!(kind, LongRead::Search | LongRead::Upkeep | LongRead::Whole(LARGE_BYTES..));
        let os_threads = if is_heavy { &self.low_priority } else { &self.background };
        self.read_on(os_threads, move |store| {
            // The permits go with the read, which runs on even if its caller stops waiting.
            let _permits = permits;
            read(store)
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

    fn semaphores(&self, tenant: &Arc<str>, kind: LongRead) -> [Option<Arc<Semaphore>>; 3] {
        let turns = self.by_tenant.entry(tenant.clone()).or_insert_with(Turns::new);
        let of_kind = match kind {
            LongRead::Search => Some(turns.searches.clone()),
            LongRead::Whole(LARGE_BYTES..) => Some(turns.large.clone()),
            LongRead::Page | LongRead::Upkeep | LongRead::Whole(_) => None,
        };
        [of_kind, Some(turns.all.clone()), Some(self.long_readers.clone())]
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

impl Turns {
    /// A search or a large read keeps a core busy, so each kind gets half of the cores at most.
    fn new() -> Self {
        let of_kind = (cores() / 2).clamp(1, LONG_READERS_OF_TENANT / 2);
        let semaphore = |permits| Arc::new(Semaphore::new(permits));
        Self {
            all: semaphore(LONG_READERS_OF_TENANT),
            searches: semaphore(of_kind),
            large: semaphore(of_kind),
        }
    }
}
