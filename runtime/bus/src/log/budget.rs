//! How many bytes a run may have that are not yet durable.
//!
//! A producer reserves room before it queues anything, and the writer gives the room back after the
//! commit. So one budget bounds the run's queue, its outbox and the commit in flight together.
//! While its tenant is short of memory, a run has only a small part of its budget.

use std::sync::Arc;

use tokio::sync::{Semaphore, TryAcquireError};

use crate::error::EmitError;
use crate::tenants::Tenant;

/// What a run may have queued while its tenant is short of memory, beside its newest delivery.
const BYTES_WHEN_SHORT: usize = 8 << 10;

pub(crate) struct Budget {
    free: Semaphore,
    capacity: u32,
    tenant: Option<Arc<Tenant>>,
}

impl Budget {
    pub fn new(capacity: u32) -> Self {
        Self { free: Semaphore::new(capacity as usize), capacity, tenant: None }
    }

    pub fn of_tenant(self, tenant: Arc<Tenant>) -> Self {
        Self { tenant: Some(tenant), ..self }
    }

    fn must_drain(&self) -> bool {
        self.used() > BYTES_WHEN_SHORT
            && self.tenant.as_ref().is_some_and(|tenant| tenant.memory().is_short())
    }

    /// What to reserve for `bytes`. Something larger than the whole budget takes all of it.
    pub fn cost_of(&self, bytes: usize) -> u32 {
        u32::try_from(bytes).unwrap_or(u32::MAX).min(self.capacity)
    }

    pub async fn reserve(&self, cost: u32) -> Result<(), EmitError> {
        let wanted = if self.must_drain() { self.capacity } else { cost };
        self.free.acquire_many(wanted).await.map_err(|_| EmitError::Ended)?.forget();
        if wanted > cost {
            self.release(wanted - cost);
        }
        Ok(())
    }

    pub fn try_reserve(&self, cost: u32) -> Result<(), EmitError> {
        if self.must_drain() && !self.is_closed() {
            return Err(EmitError::Full);
        }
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
