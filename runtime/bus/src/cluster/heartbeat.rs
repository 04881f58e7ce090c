//! What a node does twice a second: it renews its lease, expels the nodes that have not renewed
//! theirs, and looks for what a lost wakeup would have told it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use runbus_store::StoreError;
use runbus_store::cluster::{Membership, NodeId};
use tokio::sync::watch;

use super::Node;
use super::lease::Leases;
use super::request::NodeRequest;
use crate::log::LogWriter;
use crate::shutdown::Shutdown;
use crate::supervisor::Supervisor;

const INTERVAL: Duration = Duration::from_millis(500);

/// What the heartbeat has last seen. A change of it makes maintenance due.
#[derive(Clone, Default, PartialEq)]
pub(super) struct ClusterState {
    members: Vec<NodeId>,
    pub settings_version: u64,
}

pub(super) struct Heartbeat {
    pub node: Arc<Node>,
    pub supervisor: Supervisor,
    pub writer: LogWriter,
    pub shutdown: Shutdown,
    pub seen: watch::Sender<ClusterState>,
    pub leases: Leases,
}

impl Heartbeat {
    pub async fn run(mut self) {
        loop {
            let began = Instant::now();
            match self.renew_and_read().await {
                Ok(membership) => self.apply(&membership, began),
                Err(error) => {
                    if self.node.set_store_unavailable(true) {
                        tracing::warn!(cause = %error, "the database is away; waiting for it");
                    }
                    self.node.rpc.give_up(&[], began);
                    self.leases.start_over();
                }
            }
            self.node.router.forwarded.close_unused();
            tokio::time::sleep_until((began + INTERVAL).into()).await;
        }
    }

    async fn renew_and_read(&self) -> Result<Membership, StoreError> {
        // While a node can commit nothing, it lets its lease run out, so that others take its runs.
        if self.writer.failure().is_none() {
            self.node.renew_lease().await?;
        }
        self.node.store().membership().await
    }

    /// Acts on the `membership` that was read at the time `read_at`.
    fn apply(&mut self, membership: &Membership, read_at: Instant) {
        if self.node.set_store_unavailable(false) {
            tracing::info!("the database is back");
        }
        self.supervisor.heard_from_cluster(Instant::now());
        let members: Vec<NodeId> = membership.members.iter().map(|member| member.node).collect();
        self.node.rpc.give_up(&members, read_at);
        if !members.contains(&self.node.store().node()) && !self.shutdown.is_drained() {
            self.writer.check_lease();
        }
        for member in self.leases.check(&membership.members).into_iter().cloned() {
            tracing::warn!(node = member.node, "a node has fallen silent, and is expelled");
            let store = self.node.store().clone();
            tokio::spawn(async move { store.expel(&member).await });
        }
        // A node that has gone may not have announced its last commits.
        if self.seen.borrow().members.iter().any(|member| !members.contains(member)) {
            self.node.thread_watchers.wake_all();
        }
        let state = ClusterState { members, settings_version: membership.settings_version };
        if *self.seen.borrow() != state {
            self.seen.send_replace(state);
        }
        self.node.poll();
        self.report_viewers();
    }

    /// Tells the owners of runs that are cancelled without viewers that this node has some.
    fn report_viewers(&self) {
        let runs = self.node.remote_feeds.runs_needing_viewers();
        if runs.is_empty() {
            return;
        }
        // A viewer stays on the remote feed even if this node has taken the run over.
        let router = self.node.router.clone();
        router.note_remote_viewers(&runs);
        tokio::spawn(async move { router.broadcast(NodeRequest::Watching(runs)).await });
    }
}
