//! One tenant's part of a pool of memory, and the reservations that are made in it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;

use super::shares::{LARGE_BYTES, Shares, Usage};
use crate::error::HubError;
use crate::os_threads::Background;

/// How long a request waits for memory before it is refused.
const WAIT: Duration = Duration::from_secs(5);
/// Only the first in a line looks for room, so giving memory back need not wake anyone.
const LOOK_INTERVAL: Duration = Duration::from_millis(5);

pub(super) struct Pool {
    capacity: usize,
    used: AtomicUsize,
    accounts: AtomicUsize,
    /// Two reservations must not both take the last of the room.
    granting: parking_lot::Mutex<()>,
    background: Background,
}

#[derive(Clone)]
pub(crate) struct Account(Arc<Shared>);

struct Shared {
    pool: Arc<Pool>,
    used: AtomicUsize,
    small: Line,
    large: Line,
}

/// The reservations that wait for room, in the order of their coming.
#[derive(Default)]
struct Line {
    turn: tokio::sync::Mutex<()>,
    length: AtomicUsize,
}

/// Memory that counts toward the hub's budget until this is dropped.
pub struct Reservation {
    account: Account,
    bytes: usize,
}

impl Pool {
    pub fn new(capacity: usize, background: Background) -> Arc<Self> {
        Arc::new(Self {
            capacity,
            used: AtomicUsize::new(0),
            accounts: AtomicUsize::new(0),
            granting: parking_lot::Mutex::new(()),
            background,
        })
    }

    pub fn open_account(self: &Arc<Self>) -> Account {
        self.accounts.fetch_add(1, Relaxed);
        Account(Arc::new(Shared {
            pool: self.clone(),
            used: AtomicUsize::new(0),
            small: Line::default(),
            large: Line::default(),
        }))
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn shares(&self) -> Shares {
        Shares::of(self.capacity, self.accounts.load(Relaxed) > 1)
    }
}

impl Account {
    /// Counts memory that is in use already, whether or not there is room.
    pub fn count(&self, bytes: usize) -> Reservation {
        let mut reservation = Reservation { account: self.clone(), bytes: 0 };
        reservation.resize(bytes);
        reservation
    }

    /// Waits a few seconds at most for room for `bytes`.
    pub async fn reserve(&self, bytes: usize) -> Result<Reservation, HubError> {
        let mut reservation = self.count(0);
        reservation.grow_to(bytes).await?;
        Ok(reservation)
    }

    /// Reserves for what a reader is about to be sent, if there is room now.
    pub fn reserve_for_reader(&self, bytes: usize) -> Result<Reservation, HubError> {
        let mut reservation = self.count(0);
        let is_granted = reservation.try_grow(self.0.pool.shares().for_readers(), bytes);
        is_granted.then_some(reservation).ok_or(HubError::Overloaded)
    }

    /// Whether the tenant should keep no more in memory than it must.
    pub fn is_short(&self) -> bool {
        self.0.pool.shares().for_readers().are_used_up(self.usage())
    }

    fn usage(&self) -> Usage {
        Usage { all: self.0.pool.used(), tenant: self.0.used.load(Relaxed) }
    }

    fn line_for(&self, bytes: usize) -> &Line {
        if bytes < LARGE_BYTES { &self.0.small } else { &self.0.large }
    }

    fn shares_for(&self, bytes: usize) -> Shares {
        let shares = self.0.pool.shares();
        if bytes < LARGE_BYTES { shares } else { shares.for_large() }
    }
}

impl Reservation {
    /// Makes this a reservation of at least `bytes`. If there is no room for a few seconds, it fails
    /// with [`HubError::Overloaded`] and holds nothing any more.
    pub async fn grow_to(&mut self, bytes: usize) -> Result<(), HubError> {
        if bytes <= self.bytes {
            return Ok(());
        }
        // One that holds some already goes first, since the others may be waiting for it to finish.
        let is_first = self.bytes > 0 || self.account.line_for(bytes).length.load(Relaxed) == 0;
        if is_first && self.try_grow(self.account.shares_for(bytes), bytes) {
            return Ok(());
        }
        let held = std::mem::replace(self, self.account.count(0));
        *self =
            Box::pin(self.account.0.pool.background.run_to_end(held.wait_to_grow(bytes))).await?;
        Ok(())
    }

    /// Makes this a reservation of `bytes`, whether or not there is room.
    pub fn resize(&mut self, bytes: usize) {
        // Adding a difference that has wrapped round subtracts it.
        let difference = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        if difference != 0 {
            self.account.0.used.fetch_add(difference, Relaxed);
            self.account.0.pool.used.fetch_add(difference, Relaxed);
        }
    }

    /// Takes over what `other` holds, which must be the same tenant's.
    pub(crate) fn absorb(&mut self, mut other: Self) {
        self.bytes += std::mem::take(&mut other.bytes);
    }

    /// The same bytes, which keep this reservation for as long as anyone has any of them.
    pub(crate) fn attach(self, bytes: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        Bytes::from_owner(Reserved { bytes, _reservation: self })
    }

    fn try_grow(&mut self, shares: Shares, bytes: usize) -> bool {
        let account = self.account.clone();
        let _granting = account.0.pool.granting.lock();
        let granted = shares.grant(account.usage(), self.bytes, bytes);
        granted.inspect(|&bytes| self.resize(bytes)).is_some()
    }

    async fn wait_to_grow(mut self, bytes: usize) -> Result<Self, HubError> {
        let account = self.account.clone();
        let line = account.line_for(bytes);
        line.length.fetch_add(1, Relaxed);
        let waiting = async {
            let _turn = line.turn.lock().await;
            while !self.try_grow(account.shares_for(bytes), bytes) {
                tokio::time::sleep(LOOK_INTERVAL).await;
            }
        };
        let waited = tokio::time::timeout(WAIT, waiting).await;
        line.length.fetch_sub(1, Relaxed);
        waited.map(|()| self).map_err(|_| HubError::Overloaded)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

impl std::fmt::Debug for Reservation {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Reservation").field("bytes", &self.bytes).finish_non_exhaustive()
    }
}

struct Reserved<B> {
    bytes: B,
    _reservation: Reservation,
}

impl<B: AsRef<[u8]>> AsRef<[u8]> for Reserved<B> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}
