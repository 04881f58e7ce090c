//! Shuts a hub down: it admits no more runs, lets the live ones finish, and then ends them.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;

use super::{Hub, Parts};
use crate::cluster::Node;
use crate::run::{RunHandle, failure};
use crate::shutdown::Shutdown;
use crate::thread::Threads;

/// How long shutdown waits for agents that have been told to stop.
const AGENT_EXIT_WAIT: Duration = Duration::from_secs(5);
/// How long past its runs' time a node waits for a store that is away, before it leaves all the
/// same.
const STORE_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Drainer {
    shutdown: Shutdown,
    threads: Arc<Threads>,
    node: Option<Arc<Node>>,
}

impl Hub {
    /// Admits no more runs, and gives the live ones [`Limits::shutdown_timeout`](crate::Limits) to
    /// finish.
    ///
    /// Those that do not are ended with `RUN_ERROR`. Published runs stay open for the next start.
    /// Reads still work afterwards.
    pub async fn drain(&self) {
        self.drain_within(self.limits().shutdown_timeout).await;
    }

    /// As [`Self::drain`], with this much time for runs to finish.
    pub async fn drain_within(&self, time: Duration) {
        let drainer = self.parts.drainer();
        let draining = async move {
            drainer.drain(time).await;
            Ok(())
        };
        let _ = self.parts.reader.background().run_to_end(draining).await;
    }

    /// Drains the hub, stops its OS threads and closes its store.
    pub async fn shutdown(&self) {
        self.drain().await;
        self.parts.stop.cancel();
        self.parts.stopped.cancelled().await;
    }
}

impl Parts {
    pub(super) fn drainer(&self) -> Drainer {
        Drainer {
            shutdown: self.shutdown.clone(),
            threads: self.threads.clone(),
            node: self.node.clone(),
        }
    }
}

impl Drainer {
    pub async fn drain(&self, time: Duration) {
        let mut ending = std::pin::pin!(self.end_runs(time));
        let Some(node) = &self.node else { return ending.await };
        let has_ended = timeout(time.saturating_add(STORE_WAIT), &mut ending).await.is_ok();
        // Other nodes take the published runs over at once. If this fails, they do when the lease
        // runs out.
        let _ = node.store().leave().await;
        if !has_ended {
            ending.await;
        }
    }

    async fn end_runs(&self, time: Duration) {
        self.shutdown.begin_draining().await;
        let (published, attached): (Vec<_>, Vec<_>) =
            self.threads.registry().all().into_iter().partition(|run| run.info().is_published());
        let _ = timeout(time, all_ended(&attached)).await;
        // The newest goes first, so that no queued run begins because the one ahead of it has
        // ended.
        for run in attached.iter().rev() {
            run.end(failure("hub_shutdown", "the hub was shut down before the run had finished"));
        }
        for run in &published {
            run.detach();
        }
        all_ended(&attached).await;
        all_ended(&published).await;
        let _ = timeout(AGENT_EXIT_WAIT, self.shutdown.adapters_stopped()).await;
        self.shutdown.finish_draining();
    }
}

async fn all_ended(runs: &[RunHandle]) {
    join_all(runs.iter().map(|run| run.feed().closed())).await;
}
