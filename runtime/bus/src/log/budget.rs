//! How many bytes a run may have that are not yet durable.
//!
//! A producer reserves room before it queues anything, and the writer gives the room back after the
//! commit. So one budget bounds the run's queue, its outbox and the commit in flight together.

use tokio::sync::{Semaphore, TryAcquireError};

use crate::error::EmitError;

pub(crate) struct Budget {
    free: Semaphore,
    capacity: u32,
}

impl Budget {
    pub fn new(capacity: u32) -> Self {
        Self { free: Semaphore::new(capacity as usize), capacity }
    }

    /// What to reserve for `bytes`. Something larger than the whole budget takes all of it.
    pub fn cost_of(&self, bytes: usize) -> u32 {
        u32::try_from(bytes).unwrap_or(u32::MAX).min(self.capacity)
    }

    pub async fn reserve(&self, cost: u32) -> Result<(), EmitError> {
        self.free.acquire_many(cost).await.map_err(|_| EmitError::Ended)?.forget();
        Ok(())
    }

    pub fn try_reserve(&self, cost: u32) -> Result<(), EmitError> {
        match self.free.try_acquire_many(cost) {
            Ok(permit) => permit.forget(),
            Err(TryAcquireError::NoPermits) => return Err(EmitError::Full),
            Err(TryAcquireError::Closed) => return Err(EmitError::Ended),
        }
        Ok(())
    }

    pub fn release(&self, cost: u32) {
        self.free.add_permits(cost as usize);
    }

    /// Wakes waiting producers with an error, and refuses later ones.
    pub fn close(&self) {
        self.free.close();
    }

    pub fn is_closed(&self) -> bool {
        self.free.is_closed()
    }

    pub fn used(&self) -> usize {
        (self.capacity as usize).saturating_sub(self.free.available_permits())
    }
}
