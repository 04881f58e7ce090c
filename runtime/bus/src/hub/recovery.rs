//! A single hub takes over what was left in its store: at its start, and again whenever the store
//! has been reopened. The node of a cluster does the same in its maintenance.

use std::sync::Arc;
use std::time::Duration;

use super::Parts;
use crate::cluster::Router;
use crate::error::HubError;
use crate::log::{LogReader, LogWriter};
use crate::notices::Notifier;
use crate::thread::Threads;

/// A request for a thread does not wait for this, since it claims that thread itself.
const INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Recovery {
    reader: LogReader,
    writer: LogWriter,
    threads: Arc<Threads>,
    notifier: Notifier,
    router: Arc<Router>,
    /// The last epoch for which all has been recovered.
    recovered_epoch: Option<u64>,
}

impl Recovery {
    pub fn of(parts: &Parts) -> Self {
        Self {
            reader: parts.reader.clone(),
            writer: parts.writer.clone(),
            threads: parts.threads.clone(),
            notifier: parts.notifier.clone(),
            router: parts.router.clone(),
            recovered_epoch: None,
        }
    }

    /// Goes on until the hub drains. Whatever fails is tried again in the next round.
    pub async fn keep_recovering(mut self) {
        while !self.writer.is_draining() {
            let _ = self.recover().await;
            tokio::time::sleep(INTERVAL).await;
        }
    }

    pub async fn recover(&mut self) -> Result<(), HubError> {
        let epoch = Some(self.writer.epoch());
        self.writer.check_accepts_runs()?;
        if self.recovered_epoch == epoch {
            return self.threads.claim_orphans().await;
        }
        // A commit that failed may have been made, so nothing in memory can be trusted.
        self.router.reload_settings().await?;
        self.threads.discard_unfinished_imports().await?;
        for tenant in self.reader.read(|store| store.tenants()).await? {
            self.threads.recount_storage(&tenant.into()).await?;
        }
        self.notifier.resume().await?;
        self.threads.claim_orphans().await?;
        self.recovered_epoch = epoch;
        Ok(())
    }
}
