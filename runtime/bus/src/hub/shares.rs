//! What a caller's requests and replies take of the hub's memory, readers and cores.

use std::sync::Arc;

use bytes::Bytes;
use runbus_store::{Store, ThreadRecord};

use super::Hub;
use crate::error::HubError;
use crate::log::LongRead;
use crate::memory::{Reservation, UNCOUNTED_BYTES};
use crate::tenants::{RoomToRead, Tenant};

impl Hub {
    /// A body or a reply that is smaller than this needs no reservation.
    #[doc(hidden)]
    pub const UNCOUNTED_BYTES: usize = UNCOUNTED_BYTES;

    /// An empty reservation, for a request's body to grow in.
    #[doc(hidden)]
    pub fn reservation_for_body(&self) -> Reservation {
        self.tenant().memory_for_bodies().count(0)
    }

    /// The same bytes, which count toward the budget until they have been sent.
    #[doc(hidden)]
    pub fn hold_reply(&self, reply: Bytes) -> Result<Bytes, HubError> {
        Ok(self.tenant().memory().reserve_for_reader(reply.len())?.attach(reply))
    }

    /// Does `work` on this many `bytes`. If that would stall the caller's OS thread, it is done on
    /// another.
    #[doc(hidden)]
    pub async fn work_on<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, HubError> {
        match (bytes >= UNCOUNTED_BYTES).then(|| self.tenant()) {
            Some(tenant) if tenant.is_heavy(bytes) => Box::pin(tenant.run_heavy(bytes, work)).await,
            _ => Ok(work()),
        }
    }

    /// Call this between the pieces of a large body, so that other requests go first.
    #[doc(hidden)]
    pub async fn pause_upload(&self) {
        self.tenant().pause_upload().await;
    }

    /// Runs a step of an import away from the caller's OS thread. It goes on if the caller leaves.
    #[doc(hidden)]
    pub async fn run_import_step<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, HubError>> + Send + 'static,
    ) -> Result<T, HubError> {
        self.parts.imports.run_to_end(work).await
    }

    pub(super) fn tenant(&self) -> Arc<Tenant> {
        self.parts.tenants.get(&self.caller.tenant)
    }

    /// Waits until all of `thread` may be read.
    pub(super) async fn room_to_read(&self, thread: &ThreadRecord) -> Result<RoomToRead, HubError> {
        self.tenant().room_to_read(self.limits().path_bytes(&thread.position)).await
    }

    pub(super) fn whole(&self, thread: &ThreadRecord) -> LongRead {
        LongRead::Whole(self.limits().path_bytes(&thread.position))
    }

    /// Runs a long read in the turn of the caller's tenant.
    pub(super) async fn read_long<T: Send + 'static, E: Into<HubError>>(
        &self,
        kind: LongRead,
        read: impl FnOnce(&dyn Store) -> Result<T, E> + Send + 'static,
    ) -> Result<T, HubError> {
        self.parts.reader.read_long(&self.caller.tenant, kind, read).await
    }
}
