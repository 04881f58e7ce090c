//! Each tenant's turns at the cores.
//!
//! Work that keeps a core busy for milliseconds is *heavy*. It runs at a low priority, and a tenant
//! gets half of the cores at most for each kind of it. The kinds do not wait for each other.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use dashmap::DashMap;
use runbus_store::READERS;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::os_threads::cores;

/// Long reads leave two readers free, so that searches and replays cannot hold up starts.
pub(crate) const LONG_READERS: usize = READERS - 2;
/// One tenant leaves two of those to the others.
const LONG_READERS_OF_TENANT: usize = LONG_READERS - 2;
/// A page is heavy if it takes this much CPU time, as one does that has an event of megabytes.
const HEAVY_PAGE_TIME: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub(crate) enum HeavyWork {
    Search,
    /// Reading a page, while the tenant's pages are heavy.
    Page,
    /// Work on less than a megabyte.
    Medium,
    Large,
    /// Taking in one piece of a large body. This alone stays on the OS thread of its connection.
    Upload,
}

#[derive(Clone)]
pub(crate) struct TurnsByTenant {
    by_name: Arc<DashMap<Arc<str>, Arc<Turns>>>,
    of_hub: Arc<Turns>,
}

pub(crate) struct Turns {
    long_reads: Arc<Semaphore>,
    searches: Arc<Semaphore>,
    pages: Arc<Semaphore>,
    medium: Arc<Semaphore>,
    large: Arc<Semaphore>,
    uploads: Arc<Semaphore>,
    /// What a page costs shows only once it has been read, so each is taken to be like the last.
    was_page_heavy: AtomicBool,
}

/// The next in line has its turn when this is dropped.
pub(crate) type Turn = OwnedSemaphorePermit;

impl TurnsByTenant {
    pub fn new() -> Self {
        Self { by_name: Arc::default(), of_hub: Arc::new(Turns::new()) }
    }

    /// The hub's own work takes its turns under the empty name.
    pub fn of(&self, tenant: &Arc<str>) -> Arc<Turns> {
        if tenant.is_empty() {
            return self.of_hub.clone();
        }
        self.by_name.entry(tenant.clone()).or_insert_with(|| Arc::new(Turns::new())).clone()
    }

    /// Whether more than one tenant has been set up or has called.
    pub fn are_several(&self) -> bool {
        self.by_name.len() > 1
    }
}

impl Turns {
    fn new() -> Self {
        let half_of_cores = cores().div_ceil(2);
        let readers_of_kind = half_of_cores.min(LONG_READERS_OF_TENANT / 2);
        let semaphore = |permits| Arc::new(Semaphore::new(permits));
        Self {
            long_reads: semaphore(LONG_READERS_OF_TENANT),
            searches: semaphore(readers_of_kind),
            pages: semaphore(readers_of_kind),
            medium: semaphore(half_of_cores),
            large: semaphore(half_of_cores),
            uploads: semaphore(half_of_cores),
            was_page_heavy: AtomicBool::new(false),
        }
    }

    pub async fn for_long_read(&self) -> Turn {
        take(&self.long_reads).await
    }

    pub async fn for_heavy(&self, work: HeavyWork) -> Turn {
        let semaphore = match work {
            HeavyWork::Search => &self.searches,
            HeavyWork::Page => &self.pages,
            HeavyWork::Medium => &self.medium,
            HeavyWork::Large => &self.large,
            HeavyWork::Upload => &self.uploads,
        };
        take(semaphore).await
    }

    /// The turn of [`HeavyWork::Page`], if it is free.
    pub fn try_for_page(&self) -> Option<Turn> {
        self.pages.clone().try_acquire_owned().ok()
    }

    pub fn are_pages_heavy(&self) -> bool {
        self.was_page_heavy.load(Relaxed)
    }

    /// Reads a page, and notes whether it was heavy.
    pub fn weigh_page<T>(&self, read: impl FnOnce() -> T) -> T {
        let began = cpu_time();
        let page = read();
        self.was_page_heavy.store(cpu_time() - began >= HEAVY_PAGE_TIME, Relaxed);
        page
    }
}

pub(crate) async fn take(semaphore: &Arc<Semaphore>) -> Turn {
    semaphore.clone().acquire_owned().await.expect("these semaphores are never closed")
}

/// How long the calling OS thread has run. Waiting for a database does not count.
fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_are_heavy_after_one_that_kept_a_core_busy_and_not_after_one_that_waited() {
        let turns = Turns::new();
        turns.weigh_page(|| {
            let began = cpu_time();
            while cpu_time() - began < HEAVY_PAGE_TIME {}
        });
        assert!(turns.are_pages_heavy());
        turns.weigh_page(|| std::thread::sleep(2 * HEAVY_PAGE_TIME));
        assert!(!turns.are_pages_heavy());
    }
}
