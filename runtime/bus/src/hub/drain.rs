//! Shuts a hub down: it admits no more runs, lets the live ones finish, and then ends them.
//!
//! A node of a cluster keeps its lease until it stops, so that it can pass requests on to the nodes
//! that stay.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{join, join_all};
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
/// How often a node looks whether its last clients have finished.
const CLIENTS_INTERVAL: Duration = Duration::from_millis(20);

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
    /// Reads still work afterwards. A node of a cluster hands published runs to the other nodes, and
    /// has new runs started there.
    pub async fn drain(&self) {
        self.drain_within(self.limits().shutdown_timeout).await;
    }

    /// As [`Self::drain`], with this much time for runs to finish.
    pub async fn drain_within(&self, time: Duration) {
        let drainer = self.parts.drainer();
        let draining = async move {
            drainer.end_runs_in_time(time).await;
            Ok(())
        };
        let _ = self.parts.reader.background().run_to_end(draining).await;
    }

    /// Whether this is a node of a cluster, in which another node is not shutting down.
    #[doc(hidden)]
    pub async fn has_successor(&self) -> bool {
        let Some(node) = &self.parts.node else { return false };
        node.has_successor().await
    }

    /// Waits until no viewer or publisher is left, or until the time for draining is up. Their runs
    /// are on other nodes by now, but not every client can resume.
    #[doc(hidden)]
    pub async fn wait_for_clients(&self) {
        let Parts { shutdown, tenants, reader, .. } = &*self.parts;
        while (tenants.viewers() > 0 || shutdown.has_publishers()) && !shutdown.is_out_of_time() {
            reader.background().sleep(CLIENTS_INTERVAL).await;
        }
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
    /// The hub's last step before it stops.
    pub async fn drain(&self, time: Duration) {
        self.end_runs_in_time(time).await;
        if let Some(node) = &self.node {
            node.leave().await;
        }
    }

    async fn end_runs_in_time(&self, time: Duration) {
        let mut ending = std::pin::pin!(self.end_runs(time));
        let Some(node) = &self.node else { return ending.await };
        let shutdown = self.shutdown.clone();
        tokio::spawn(async move {
            tokio::time::sleep(time).await;
            shutdown.run_out_of_time();
        });
        if !self.shutdown.is_drained()
            && timeout(time.saturating_add(STORE_WAIT), &mut ending).await.is_err()
        {
            // Leaving fails the commits that wait for the store.
            let _ = node.store().leave().await;
            ending.await;
        }
    }

    async fn end_runs(&self, time: Duration) {
        self.shutdown.begin_draining().await;
        let (published, attached): (Vec<_>, Vec<_>) =
            self.threads.registry().all().into_iter().partition(|run| run.info().is_published());
        let _ = timeout(time, join(self.make_way(&published), all_ended(&attached))).await;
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
        if self.node.is_some() {
            self.hand_over(&published).await;
        }
        let _ = timeout(AGENT_EXIT_WAIT, self.shutdown.adapters_stopped()).await;
        self.shutdown.finish_draining();
    }

    /// Tells the other nodes that this one is draining, and gives them the published runs that have
    /// their threads to themselves. The last node keeps those for as long as it can.
    async fn make_way(&self, published: &[RunHandle]) {
        let Some(node) = &self.node else { return };
        let _ = node.renew_lease().await;
        if node.has_successor().await {
            let registry = self.threads.registry();
            let is_alone = |run: &&RunHandle| registry.on_thread(&run.key().thread).len() == 1;
            self.hand_over(published.iter().filter(is_alone)).await;
        }
    }

    /// A thread that cannot be handed over is freed when the lease ends.
    async fn hand_over(&self, runs: impl IntoIterator<Item = &RunHandle>) {
        let handing: Vec<_> =
            runs.into_iter().map(|run| self.threads.hand_over(&run.key().thread)).collect();
        join_all(handing).await;
    }
}

async fn all_ended(runs: &[RunHandle]) {
    join_all(runs.iter().map(|run| run.feed().closed())).await;
}
