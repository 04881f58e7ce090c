//! The hub's memory budget. Whatever holds memory in proportion to what callers send or ask for has
//! a [`Reservation`] for it. New work waits for room, and is refused if there is none.
//!
//! The budget has two pools. A request holds its body while it waits for room to work on it, so
//! bodies must never take that room.
//!
//! | File | Job |
//! | --- | --- |
//! | `shares` | Who may have how much of a pool |
//! | `account` | One tenant's part of a pool, and its reservations |

mod account;
mod shares;

use std::sync::Arc;

pub(crate) use account::Account;
use account::Pool;
pub use account::Reservation;
pub(crate) use shares::{LARGE_BYTES, Shares};

use crate::os_threads::Background;

/// Reading an input or a thread, or taking a publisher's items, holds about this many copies of it
/// until the result is durable or sent.
pub(crate) const COPIES_AT_WORK: usize = 5;
/// A connection's own buffers are about this large, so less than this needs no reservation.
pub(crate) const UNCOUNTED_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub(crate) struct Memory {
    budget: usize,
    bodies: Arc<Pool>,
    work: Arc<Pool>,
}

/// One tenant's part of each pool.
pub(crate) struct Accounts {
    /// For requests' bodies.
    pub bodies: Account,
    /// For starts, live runs, commits and readers.
    pub work: Account,
}

impl Memory {
    pub fn new(budget: usize, background: Background) -> Self {
        let bodies = Pool::new(budget / 4, background.clone());
        Self { budget, bodies, work: Pool::new(budget / 4 * 3, background) }
    }

    pub fn open_accounts(&self) -> Accounts {
        Accounts { bodies: self.bodies.open_account(), work: self.work.open_account() }
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    pub fn used(&self) -> usize {
        self.bodies.used() + self.work.used()
    }

    /// The shares that live runs must keep to, if so much is in use that they may not.
    pub fn shares_at_risk(&self) -> Option<Shares> {
        let shares = self.work.shares();
        let used = self.work.used();
        shares.are_used_up(shares::Usage { all: used, tenant: used }).then_some(shares)
    }
}
