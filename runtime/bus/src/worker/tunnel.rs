//! A worker that connects again, and reaches another node than the one that has its runs. Its
//! messages are passed between the two as errands. If one is lost the connection is dropped, and the
//! worker resumes as after any other drop.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use dashmap::DashMap;
use futures::FutureExt;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::link::Attached;
use crate::cluster::{Blob, Errand};
use crate::error::HubError;
use crate::hub::Hub;
use runbus_store::StoreError;
use runbus_store::cluster::NodeId;

/// How long the far end waits for something to say, and how long it stays unasked before it is closed.
const LONG_POLL: Duration = Duration::from_secs(3);
const MAX_UNUSED: Duration = Duration::from_secs(10);
const ORDERS_BYTES: usize = 1 << 20;

/// The far ends on this node, and when each was last asked.
#[derive(Default)]
pub(crate) struct Tunnels(DashMap<Uuid, (Arc<Attached>, Instant)>);

/// The end where the worker's connection is.
pub(super) struct Tunnel {
    hub: Hub,
    node: NodeId,
    id: Uuid,
    unsent: tokio::sync::Mutex<VecDeque<String>>,
    pub is_leaving: bool,
}

impl Tunnels {
    pub fn close_unused(&self) {
        self.0.retain(|_, (_, used)| used.elapsed() < MAX_UNUSED);
    }

    fn get(&self, id: Uuid) -> Result<Arc<Attached>, HubError> {
        let mut end = self
            .0
            .get_mut(&id)
            .ok_or_else(|| StoreError::unavailable("the tunnel has been closed"))?;
        end.1 = Instant::now();
        Ok(end.0.clone())
    }
}

impl Tunnel {
    /// A tunnel to the node that has the worker's runs, if one does.
    pub async fn open(hub: &Hub, open: Open) -> Result<Option<Self>, HubError> {
        let Some(cluster) = hub.core().store.cluster() else { return Ok(None) };
        for member in cluster.membership().await?.members {
            if member.agents.contains(&open.agent) && !hub.is_here(member.node) {
                match hub.at(member.node, &open).await {
                    Ok(Some(id)) => {
                        return Ok(Some(Self {
                            hub: hub.clone(),
                            node: member.node,
                            id,
                            unsent: Default::default(),
                            is_leaving: false,
                        }));
                    }
                    Ok(None) | Err(HubError::Elsewhere(_)) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(None)
    }

    pub async fn next(&self) -> Option<String> {
        let mut unsent = self.unsent.lock().await;
        while unsent.is_empty() {
            unsent.extend(self.hub.at(self.node, &Hear(self.id)).await.ok()??);
        }
        unsent.pop_front()
    }

    pub async fn receive(&self, message: &Bytes) -> Result<(), HubError> {
        self.hub.at(self.node, &Say(self.id, Blob(message.clone()))).await
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        let (hub, node, hang_up) =
            (self.hub.clone(), self.node, HangUp { id: self.id, is_leaving: self.is_leaving });
        self.hub.core().runtime.spawn(async move { hub.at(node, &hang_up).await });
    }
}

/// A worker's hello. The answer is a tunnel's id, if the node has one of the runs that it names.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Open {
    pub agent: String,
    pub serves: Option<Vec<String>>,
    pub hello: Blob,
}

impl Errand for Open {
    const NAME: &str = "open_tunnel";
    type Answer = Option<Uuid>;

    async fn run(self, hub: Hub) -> Result<Option<Uuid>, HubError> {
        let hello = hub.read_hello(&self)?;
        if !hub.core().workers.has_runs_of(&hello) {
            return Ok(None);
        }
        let id = Uuid::new_v4();
        hub.core()
            .workers
            .tunnels
            .0
            .insert(id, (Arc::new(hub.attach_worker(hello)?), Instant::now()));
        Ok(Some(id))
    }
}

/// One message from the worker.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Say(Uuid, Blob);

impl Errand for Say {
    const NAME: &str = "say";
    type Answer = ();

    async fn run(self, hub: Hub) -> Result<(), HubError> {
        hub.core().workers.tunnels.get(self.0)?.receive(&self.1.0).await
    }
}

/// The next messages for the worker, if any come soon. `None` once its connection is over.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Hear(Uuid);

impl Errand for Hear {
    const NAME: &str = "hear";
    type Answer = Option<Vec<String>>;

    async fn run(self, hub: Hub) -> Result<Self::Answer, HubError> {
        let link = hub.core().workers.tunnels.get(self.0)?;
        let Ok(first) = tokio::time::timeout(LONG_POLL, link.next()).await else {
            return Ok(Some(Vec::new()));
        };
        let mut bytes = 0;
        let ready = std::iter::from_fn(|| {
            let order = (bytes < ORDERS_BYTES).then(|| link.next().now_or_never())???;
            bytes += order.len();
            Some(order)
        });
        Ok(first.map(|first| [first].into_iter().chain(ready).collect()))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct HangUp {
    id: Uuid,
    is_leaving: bool,
}

impl Errand for HangUp {
    const NAME: &str = "hang_up";
    type Answer = ();

    async fn run(self, hub: Hub) -> Result<(), HubError> {
        let closed = hub.core().workers.tunnels.0.remove(&self.id);
        closed.into_iter().for_each(|(_, (link, _))| link.detach(self.is_leaving));
        Ok(())
    }
}
