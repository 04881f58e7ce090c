//! Each tenant's limits, and how much of them it is using.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use dashmap::DashMap;
use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, RateLimiter};
use parking_lot::RwLock;
use runbus_store::{RunRecord, UserKey};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{HubError, Quota};
use crate::limits::TenantLimits;
use crate::memory::{Account, Accounts, COPIES_AT_WORK, LARGE_BYTES, Memory, Reservation};
use crate::os_threads::Background;
use crate::turns::{HeavyWork, Turns, TurnsByTenant};
use crate::users::{User, Users};

/// How many large threads a tenant may be reading at once, however much memory there is.
const LARGE_READS: usize = 2;
/// Work on this much holds up other tenants' runs. A tenant that is alone is not as particular.
const HEAVY_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub(crate) struct Tenants {
    by_name: Arc<DashMap<Arc<str>, Arc<Tenant>>>,
    default_starts: NonZeroU32,
    memory: Memory,
    low_priority: Background,
    turns: TurnsByTenant,
    users: Users,
}

pub(crate) struct Tenant {
    rules: RwLock<Rules>,
    viewers: AtomicUsize,
    stored_bytes: AtomicU64,
    memory: Accounts,
    large_reads: Arc<Semaphore>,
    low_priority: Background,
    turns: Arc<Turns>,
    all_turns: TurnsByTenant,
}

/// The turn, and the memory, to make copies of a whole thread.
pub(crate) struct RoomToRead {
    _turn: Option<OwnedSemaphorePermit>,
    _memory: Reservation,
}

struct Rules {
    limits: TenantLimits,
    starts_per_minute: NonZeroU32,
    starts: DefaultDirectRateLimiter,
}

/// Counts one viewer toward its tenant's limit, until it is dropped.
pub(crate) struct ViewerPermit(Arc<Tenant>);

impl Tenants {
    pub fn new(
        default_starts: NonZeroU32,
        memory: Memory,
        low_priority: Background,
        turns: TurnsByTenant,
        users: Users,
    ) -> Self {
        Self { by_name: Arc::default(), default_starts, memory, low_priority, turns, users }
    }

    pub fn users(&self) -> &Users {
        &self.users
    }

    /// The user whose thread `run` is on.
    pub fn user_of(&self, run: &RunRecord) -> Option<Arc<User>> {
        Some(self.users.get(UserKey::new(&*run.tenant, run.user.as_deref()?)))
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn get(&self, name: &str) -> Arc<Tenant> {
        if let Some(tenant) = self.by_name.get(name) {
            return tenant.clone();
        }
        let new = || Tenant {
            rules: RwLock::new(self.rules(TenantLimits::default())),
            viewers: AtomicUsize::new(0),
            stored_bytes: AtomicU64::new(0),
            memory: self.memory.open_accounts(),
            large_reads: Arc::new(Semaphore::new(LARGE_READS)),
            low_priority: self.low_priority.clone(),
            turns: self.turns.of(&name.into()),
            all_turns: self.turns.clone(),
        };
        self.by_name.entry(name.into()).or_insert_with(|| Arc::new(new())).clone()
    }

    pub fn set_limits(&self, name: &str, limits: TenantLimits) {
        let tenant = self.get(name);
        // Setting the same limits again must not refill the tenant's allowance of starts.
        if tenant.limits() != limits {
            *tenant.rules.write() = self.rules(limits);
        }
    }

    /// Whether more than one tenant has been set up or has called.
    pub fn are_several(&self) -> bool {
        self.turns.are_several()
    }

    pub fn viewers(&self) -> usize {
        self.by_name.iter().map(|tenant| tenant.viewers()).sum()
    }

    pub fn with_storage_limit(&self) -> Vec<Arc<str>> {
        let limited =
            self.by_name.iter().filter(|tenant| tenant.limits().max_stored_bytes.is_some());
        limited.map(|tenant| tenant.key().clone()).collect()
    }

    fn rules(&self, limits: TenantLimits) -> Rules {
        let starts_per_minute = limits.max_run_starts_per_minute.unwrap_or(self.default_starts);
        Rules {
            limits,
            starts_per_minute,
            starts: RateLimiter::direct(governor::Quota::per_minute(starts_per_minute)),
        }
    }
}

impl Tenant {
    pub fn limits(&self) -> TenantLimits {
        self.rules.read().limits
    }

    pub fn viewers(&self) -> usize {
        self.viewers.load(Relaxed)
    }

    /// Its memory for starts, live runs, commits and readers.
    pub fn memory(&self) -> &Account {
        &self.memory.work
    }

    pub fn memory_for_bodies(&self) -> &Account {
        &self.memory.bodies
    }

    /// Waits until a thread of this size may be read whole. Hold the result until the copy that is
    /// to be sent has a reservation of its own.
    pub async fn room_to_read(&self, bytes: usize) -> Result<RoomToRead, HubError> {
        let mut turn = None;
        if bytes >= LARGE_BYTES {
            turn = self.large_reads.clone().acquire_owned().await.ok();
        }
        let memory = self.memory().reserve(COPIES_AT_WORK * bytes).await?;
        Ok(RoomToRead { _turn: turn, _memory: memory })
    }

    /// Whether work on this many bytes should not be done on an OS thread that others share.
    pub fn is_heavy(&self, bytes: usize) -> bool {
        bytes >= LARGE_BYTES || (bytes >= HEAVY_BYTES && self.all_turns.are_several())
    }

    /// Does `work` on this many `bytes` in the tenant's turn, at a low priority.
    pub async fn run_heavy<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, HubError> {
        let kind = if bytes < LARGE_BYTES { HeavyWork::Medium } else { HeavyWork::Large };
        let turn = self.turns.for_heavy(kind).await;
        let working = self.low_priority.spawn_blocking(move || {
            let _turn = turn;
            work()
        });
        working.await.map_err(HubError::unavailable)
    }

    /// Lets the other connections of the calling OS thread go first. A tenant's uploads take turns
    /// at this, so that a hundred of them hold up those connections no longer than one does.
    pub async fn pause_upload(&self) {
        let _turn = self.turns.for_heavy(HeavyWork::Upload).await;
        tokio::task::yield_now().await;
    }

    pub fn count_start(&self) -> Result<(), HubError> {
        let Rules { starts, starts_per_minute, .. } = &*self.rules.read();
        starts.check().map_err(|not_until| HubError::OverQuota {
            quota: Quota::RunStarts,
            limit: starts_per_minute.get().into(),
            retry_after: not_until.wait_time_from(starts.clock().now()),
        })
    }

    pub fn add_stored_bytes(&self, bytes: usize) {
        self.stored_bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub fn set_stored_bytes(&self, bytes: u64) {
        self.stored_bytes.store(bytes, Relaxed);
    }

    pub fn check_storage(&self) -> Result<(), HubError> {
        match self.limits().max_stored_bytes {
            Some(limit) if self.stored_bytes.load(Relaxed) >= limit => {
                Err(HubError::over(Quota::StoredBytes, limit))
            }
            _ => Ok(()),
        }
    }

    pub fn admit_viewer(self: Arc<Self>) -> Result<ViewerPermit, HubError> {
        let limit = self.limits().max_viewers.unwrap_or(usize::MAX);
        let one_more = |viewers| (viewers < limit).then_some(viewers + 1);
        match self.viewers.fetch_update(Relaxed, Relaxed, one_more) {
            Ok(_) => Ok(ViewerPermit(self)),
            Err(_) => Err(HubError::over(Quota::Viewers, limit)),
        }
    }
}

impl ViewerPermit {
    pub fn tenant(&self) -> &Arc<Tenant> {
        &self.0
    }
}

impl Drop for ViewerPermit {
    fn drop(&mut self) {
        self.0.viewers.fetch_sub(1, Relaxed);
    }
}
