//! Ownership of threads in a cluster. Only one node writes to a thread. It claims the thread in the
//! shared store, and releases it when no run is live.

use futures::future::BoxFuture;
use runbus_store::cluster::SlotRequest;
use runbus_store::{RunRecord, ThreadKey, Write};

use super::SharedStore;
use crate::error::HubError;
use crate::log::LogWriter;
use crate::thread::{HERE, Ownership, ThreadError};

pub(crate) struct SharedOwnership {
    store: SharedStore,
    writer: LogWriter,
}

impl SharedOwnership {
    pub fn new(store: SharedStore, writer: LogWriter) -> Self {
        Self { store, writer }
    }
}

impl Ownership for SharedOwnership {
    fn has_peers(&self) -> bool {
        true
    }

    fn claim<'a>(
        &'a self,
        thread: &'a ThreadKey,
    ) -> BoxFuture<'a, Result<Vec<RunRecord>, ThreadError>> {
        Box::pin(async {
            self.writer.check_accepts_runs()?;
            let owner = self.store.claim(thread).await.map_err(HubError::from)?;
            if owner != Some(self.store.node()) {
                return Err(ThreadError::Redirect(owner.unwrap_or(HERE)));
            }
            Ok(self.store.open_runs_on(thread).await.map_err(HubError::from)?)
        })
    }

    fn release<'a>(&'a self, thread: &'a ThreadKey) -> BoxFuture<'a, ()> {
        Box::pin(async {
            // If this fails the lease is gone, and the claim with it.
            let _ =
                self.writer.write(&thread.tenant, Write::ReleaseThread(thread.clone()), None).await;
        })
    }

    fn take_slot<'a>(
        &'a self,
        request: &'a SlotRequest<'a>,
    ) -> BoxFuture<'a, Result<(), HubError>> {
        Box::pin(async {
            match self.store.take_slot(request).await? {
                Some(reached) => Err(reached.into()),
                None => Ok(()),
            }
        })
    }

    fn has_remote_runs<'a>(
        &'a self,
        thread: &'a ThreadKey,
    ) -> BoxFuture<'a, Result<bool, HubError>> {
        Box::pin(async { Ok(!self.store.open_runs_on(thread).await?.is_empty()) })
    }

    fn orphans(&self) -> BoxFuture<'_, Result<Vec<ThreadKey>, HubError>> {
        Box::pin(async { Ok(self.store.orphans().await?) })
    }
}
