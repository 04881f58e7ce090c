//! What a node does every few seconds: it reloads settings that another node has changed, takes
//! over what dead nodes have left, and counts what tenants and users have stored through other nodes.

use std::sync::Arc;
use std::time::Duration;

use runbus_store::StoreError;
use tokio::sync::watch;

use super::heartbeat::ClusterState;
use super::{Router, SharedStore};
use crate::notices::Notifier;
use crate::tenants::Tenants;

/// Maintenance is also done whenever the members or the settings change.
const INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Maintenance {
    pub tenants: Tenants,
    pub notifier: Notifier,
}

impl Maintenance {
    /// Errors are ignored here, because whatever fails is tried again in the next round.
    pub(super) async fn run(
        self,
        store: SharedStore,
        router: Arc<Router>,
        mut seen: watch::Receiver<ClusterState>,
    ) {
        let threads = &router.threads;
        let mut loaded_settings = None;
        loop {
            let _ = tokio::time::timeout(INTERVAL, seen.changed()).await;
            let version = Some(seen.borrow_and_update().settings_version);
            if loaded_settings != version && router.reload_settings().await.unwrap_or(false) {
                loaded_settings = version;
            }
            if threads.check_accepts_runs().is_ok() {
                let _ = threads.discard_unfinished_imports().await;
                let _ = threads.claim_orphans().await;
                let _ = self.notifier.resume().await;
            }
            let _ = self.recount_storage(&store).await;
            let _ = threads.budgets().recount_storage(None).await;
        }
    }

    /// One query counts for all tenants, however many have a limit.
    async fn recount_storage(&self, store: &SharedStore) -> Result<(), StoreError> {
        let limited = self.tenants.with_storage_limit();
        if !limited.is_empty() {
            for (tenant, bytes) in limited.iter().zip(store.stored_bytes(&limited).await?) {
                self.tenants.get(tenant).set_stored_bytes(bytes);
            }
        }
        Ok(())
    }
}
