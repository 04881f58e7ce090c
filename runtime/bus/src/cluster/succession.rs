//! Passes work on from a node that is shutting down, so that its callers notice nothing.
//!
//! Such a node is *draining*. It claims no thread and starts no run, and answers `ShuttingDown`
//! only where it has done nothing. So the request can go to a node that stays.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use runbus_store::ThreadKey;
use runbus_store::cluster::{Member, NodeId};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Router, SharedStore};
use crate::error::HubError;
use crate::thread::HERE;

/// The pauses between looks at a draining node.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_millis(250))
    .without_max_times();
/// How long past its runs' time a draining node is waited for. A dead one is expelled in less.
const DRAIN_MARGIN: Duration = Duration::from_secs(15);
/// How long a worker is waited for after the node that it was connected to has gone.
const RECONNECT_WAIT: Duration = Duration::from_secs(5);

impl Router {
    /// Where to send a request for `thread` that the node `refuser` has refused as it drains.
    pub(super) async fn successor(
        &self,
        store: &SharedStore,
        thread: &ThreadKey,
        refuser: NodeId,
    ) -> Result<NodeId, HubError> {
        let refuser = if refuser == HERE { store.node() } else { refuser };
        let owner = store.owner(thread).await?;
        if let Some(other) = owner.filter(|&owner| owner != refuser) {
            return Ok(other);
        }
        let mut staying = self.staying(store, store.membership().await?.members);
        staying.retain(|member| member.node != refuser);
        let next = *in_order_for(thread, &staying).first().ok_or(HubError::ShuttingDown)?;
        if owner.is_some() {
            self.wait_for_release(store, thread, refuser).await?;
        }
        Ok(next)
    }

    /// Waits until the draining node `owner` has given `thread` up, which it does when the thread's
    /// runs have ended.
    pub(super) async fn wait_for_release(
        &self,
        store: &SharedStore,
        thread: &ThreadKey,
        owner: NodeId,
    ) -> Result<(), HubError> {
        for pause in self.pauses() {
            if store.owner(thread).await? != Some(owner) {
                return Ok(());
            }
            self.background.sleep(pause).await;
        }
        Err(HubError::ShuttingDown)
    }

    /// The staying nodes that have a worker for `agent`. If only draining nodes have one, this
    /// waits for it to connect to another.
    pub(super) async fn staying_with_worker(
        &self,
        store: &SharedStore,
        agent: &str,
    ) -> Result<Vec<Member>, HubError> {
        let serves = |member: &Member| member.agents.iter().any(|served| served == agent);
        let mut last_seen = None;
        for pause in self.pauses() {
            let members = store.membership().await?.members;
            if members.iter().any(serves) {
                last_seen = Some(Instant::now());
            }
            let mut staying = self.staying(store, members);
            let may_come =
                !staying.is_empty() && last_seen.is_some_and(|at| at.elapsed() < RECONNECT_WAIT);
            staying.retain(serves);
            if !staying.is_empty() || !may_come {
                return Ok(staying);
            }
            self.background.sleep(pause).await;
        }
        Ok(Vec::new())
    }

    /// Those of `members` that are not draining. This node knows that of itself before the store
    /// does.
    pub(super) fn staying(&self, store: &SharedStore, mut members: Vec<Member>) -> Vec<Member> {
        let is_draining = |member: &Member| {
            member.is_draining || (member.node == store.node() && self.threads.is_draining())
        };
        members.retain(|member| !is_draining(member));
        members
    }

    /// The pauses that add up to the longest that a node drains.
    fn pauses(&self) -> impl Iterator<Item = Duration> + use<> {
        let total = self.limits.shutdown_timeout.saturating_add(DRAIN_MARGIN);
        PAUSES.with_total_delay(Some(total)).build()
    }
}

/// The nodes in an order that is always the same for one thread, and spreads threads evenly.
pub(super) fn in_order_for(thread: &ThreadKey, members: &[Member]) -> Vec<NodeId> {
    let thread_hash = xxh3_64(thread.thread_id.as_bytes());
    let mut nodes: Vec<NodeId> = members.iter().map(|member| member.node).collect();
    nodes.sort_by_key(|node| xxh3_64_with_seed(&node.to_le_bytes(), thread_hash));
    nodes
}
