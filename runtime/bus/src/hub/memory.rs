//! What a caller's requests and replies take of the hub's memory budget.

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
