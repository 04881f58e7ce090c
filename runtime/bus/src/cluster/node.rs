//! This hub as a member of a cluster, and the background tasks which that takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use runbus_store::StoreError;
use runbus_store::cluster::Wakeup;
use tokio::sync::{Mutex, watch};

use super::heartbeat::Heartbeat;
use super::lease::Leases;
use super::rpc::NodeRpc;
use super::{Maintenance, Router, SharedStore};
use crate::log::{LogReader, LogWriter, ThreadWatchers};
use crate::shutdown::Shutdown;
use crate::supervisor::Supervisor;
use crate::telemetry::Telemetry;
use crate::viewer::RemoteFeeds;

pub(crate) struct Node {
    pub(super) rpc: Arc<NodeRpc>,
    pub(super) router: Arc<Router>,
    pub(super) remote_feeds: Arc<RemoteFeeds>,
    pub(super) thread_watchers: ThreadWatchers,
    /// Renewals wait for each other, so that an older list of agents cannot replace a newer one.
    renewing: Mutex<()>,
    is_store_unavailable: AtomicBool,
}

impl Node {
    /// The node of `router`'s hub, if that hub is one.
    pub fn of(
        router: &Arc<Router>,
        remote_feeds: &Arc<RemoteFeeds>,
        thread_watchers: &ThreadWatchers,
    ) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            rpc: router.rpc.clone()?,
            router: router.clone(),
            remote_feeds: remote_feeds.clone(),
            thread_watchers: thread_watchers.clone(),
            renewing: Mutex::new(()),
            is_store_unavailable: AtomicBool::new(false),
        }))
    }

    /// Starts the node's tasks. They end with the background runtime.
    pub fn start(
        self: &Arc<Self>,
        maintenance: Maintenance,
        supervisor: Supervisor,
        reader: LogReader,
        writer: LogWriter,
        shutdown: Shutdown,
        telemetry: Arc<Telemetry>,
    ) {
        // The store keeps this function, and the node keeps the store.
        let weak = Arc::downgrade(self);
        self.store().listen(Box::new(move |wakeup| {
            if let Some(node) = weak.upgrade() {
                node.wake(wakeup);
            }
        }));
        let background = &self.router.background;
        let (seen, changes) = watch::channel(Default::default());
        let leases = Leases::default();
        background.spawn(
            Heartbeat { node: self.clone(), supervisor, writer, shutdown, seen, leases }.run(),
        );
        background.spawn(maintenance.run(self.store().clone(), self.router.clone(), changes));
        background.spawn(self.rpc.clone().keep_receiving(self.router.clone()));
        let node = self.clone();
        background.spawn(async move {
            node.remote_feeds.keep_reading(&**node.store(), &reader, &telemetry).await
        });
    }

    pub fn store(&self) -> &SharedStore {
        self.rpc.store()
    }

    /// Shows that this node is alive, and says which agents it has workers for and whether it is
    /// draining.
    pub async fn renew_lease(&self) -> Result<(), StoreError> {
        let _renewing = self.renewing.lock().await;
        // A node that can send and not hear is of no use, and must let its lease run out.
        if self.is_store_unavailable() {
            self.store().membership().await?;
        }
        let Router { workers, threads, .. } = &*self.router;
        self.store().renew_lease(workers.served_agents(), threads.is_draining()).await
    }

    /// Whether a node is known that is not shutting down.
    pub async fn has_successor(&self) -> bool {
        let members = self.store().membership().await.unwrap_or_default().members;
        !self.router.staying(self.store(), members).is_empty()
    }

    /// Answers the requests that it has read, and gives up its lease. If that fails, the lease runs
    /// out.
    pub async fn leave(&self) {
        self.rpc.stop_receiving().await;
        let _ = self.store().leave().await;
    }

    /// Whether the last heartbeat failed.
    pub fn is_store_unavailable(&self) -> bool {
        self.is_store_unavailable.load(Relaxed)
    }

    /// Notes whether the store can be reached. Says whether that has changed.
    pub(super) fn set_store_unavailable(&self, is_unavailable: bool) -> bool {
        self.is_store_unavailable.swap(is_unavailable, Relaxed) != is_unavailable
    }

    fn wake(&self, wakeup: Wakeup) {
        match wakeup {
            Wakeup::Runs(ids) => {
                for &id in &ids {
                    self.thread_watchers.wake(id);
                }
                self.remote_feeds.refresh(ids);
            }
            Wakeup::Message(to) if to == self.store().node() => self.rpc.check_for_messages(),
            Wakeup::Message(_) => {}
            Wakeup::Missed => {
                self.poll();
                self.thread_watchers.wake_all();
            }
        }
    }

    /// Looks for what a lost wakeup would have told this node. Followers of idle threads are left
    /// out, since there may be very many.
    pub(super) fn poll(&self) {
        self.remote_feeds.refresh_all();
        self.rpc.check_for_messages();
    }
}
