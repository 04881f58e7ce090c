//! Reads of the store. They block, so each runs on an OS thread of the background runtime's pool.

use std::sync::Arc;

use runbus_store::{READERS, Store, StoreError};
use tokio::sync::Semaphore;

use crate::error::HubError;
use crate::os_threads::Background;

/// Long reads leave two readers free, so that searches and replays cannot hold up starts.
const LONG_READERS: usize = READERS - 2;

#[derive(Clone)]
pub(crate) struct LogReader {
    store: Arc<dyn Store>,
    background: Background,
    readers: Arc<Semaphore>,
    long_readers: Arc<Semaphore>,
}

impl LogReader {
    pub fn new(store: Arc<dyn Store>, background: Background) -> Self {
        Self {
            store,
            background,
            readers: Arc::new(Semaphore::new(READERS)),
            long_readers: Arc::new(Semaphore::new(LONG_READERS)),
        }
    }

    /// Runs a read that looks up a few records, or that a start waits for.
    pub async fn read<T: Send + 'static, E: Into<HubError>>(
        &self,
        read: impl FnOnce(&dyn Store) -> Result<T, E> + Send + 'static,
    ) -> Result<T, HubError> {
        let permit = self.readers.clone().acquire_owned().await;
        let permit = permit.map_err(|_| HubError::ShuttingDown)?;
        let store = self.store.clone();
        let reading = self.background.spawn_blocking(move || {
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

    /// Runs a read that goes through events or through many threads.
    pub async fn read_long<T: Send + 'static, E: Into<HubError>>(
        &self,
        read: impl FnOnce(&dyn Store) -> Result<T, E> + Send + 'static,
    ) -> Result<T, HubError> {
        let permit = self.long_readers.clone().acquire_owned().await;
        self.read(move |store| {
            // The permit goes with the read, which runs on even if its caller stops waiting.
            let _permit = permit;
            read(store)
        })
        .await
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
