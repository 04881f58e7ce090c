//! Requests between nodes and their answers, as messages through the store.
//!
//! A message is read at most once. If its node goes away without answering, an unread request is
//! taken back and can be sent elsewhere. If it had been read, its outcome is unknown, and the
//! caller is told so.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use runbus_store::cluster::NodeId;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::{Notify, oneshot};
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use super::request::{NodeMessage, NodeRequest, read_outcome};
use super::{Router, SharedStore};
use crate::caller::Caller;
use crate::error::HubError;
use crate::thread::{HERE, ThreadError};

/// This is longer than it takes to expel a node that has died. A message can be lost with no sign of
/// it, so it is also shorter than the 15 seconds in which service must be back.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(12);
/// How long a node that leaves goes on with the requests that it has read.
const LAST_ANSWERS_WAIT: Duration = Duration::from_secs(3);
/// The store gives at most this many messages at once.
const FULL_BATCH: usize = 64;

pub(super) struct NodeRpc {
    store: SharedStore,
    /// The requests that await an answer, by id. Their callers bound their number.
    waiting: DashMap<Uuid, Waiting>,
    may_have_messages: Notify,
    /// The reading and serving of requests. It is closed when the node leaves.
    serving: TaskTracker,
}

struct Waiting {
    between: [NodeId; 2],
    since: Instant,
    /// Whether one of the two nodes was missing at the last look.
    is_in_doubt: bool,
    reply: oneshot::Sender<Box<RawValue>>,
}

impl NodeRpc {
    pub fn new(store: SharedStore) -> Self {
        Self {
            store,
            waiting: DashMap::new(),
            may_have_messages: Notify::new(),
            serving: TaskTracker::new(),
        }
    }

    pub fn store(&self) -> &SharedStore {
        &self.store
    }

    pub async fn ask<T: DeserializeOwned>(
        &self,
        to: NodeId,
        caller: &Caller,
        request: NodeRequest,
    ) -> Result<T, ThreadError> {
        let id = Uuid::now_v7();
        let from = self.store.node();
        let (reply, answer) = oneshot::channel();
        let waiting =
            Waiting { between: [from, to], since: Instant::now(), is_in_doubt: false, reply };
        self.waiting.insert(id, waiting);
        let message =
            NodeMessage::Request { id, from, caller: caller.clone(), request: request.into() };
        let number = self.send(to, message).await?;
        if let Ok(outcome) = answer.await {
            return read_outcome(
                serde_json::from_str(outcome.get()).map_err(HubError::unavailable)?,
            );
        }
        if self.store.withdraw(to, number).await.map_err(HubError::from)? {
            return Err(ThreadError::Redirect(HERE));
        }
        Err(HubError::unavailable(format!("node {to} did not answer")).into())
    }

    /// Stops waiting for answers that cannot come, given that these were the `members` at the time
    /// `then`. A node may have answered just before it left, so it must be missing twice.
    pub fn give_up(&self, members: &[NodeId], then: Instant) {
        self.waiting.retain(|_, Waiting { between, since, is_in_doubt, reply }| {
            let are_there = *since > then || between.iter().all(|node| members.contains(node));
            let was_in_doubt = std::mem::replace(is_in_doubt, !are_there);
            (are_there || !was_in_doubt) && since.elapsed() < ANSWER_TIMEOUT && !reply.is_closed()
        });
    }

    /// Leaves further requests unread, so that their senders can take them back, and waits until
    /// those that have been read are answered.
    pub async fn stop_receiving(&self) {
        self.serving.close();
        let _ = tokio::time::timeout(LAST_ANSWERS_WAIT, self.serving.wait()).await;
    }

    pub fn check_for_messages(&self) {
        self.may_have_messages.notify_one();
    }

    /// Reads this node's messages whenever there may be some, and has `router` serve the requests.
    pub async fn keep_receiving(self: Arc<Self>, router: Arc<Router>) {
        loop {
            self.may_have_messages.notified().await;
            let _reading = self.serving.token();
            if self.serving.is_closed() {
                return;
            }
            let messages = self.store.collect().await.unwrap_or_default();
            if messages.len() >= FULL_BATCH {
                self.check_for_messages();
            }
            for message in messages {
                match serde_json::from_slice(&message) {
                    Ok(message) => self.receive(message, &router),
                    Err(error) => {
                        tracing::warn!(%error, "a message from another node cannot be read")
                    }
                }
            }
        }
    }

    fn receive(self: &Arc<Self>, message: NodeMessage, router: &Arc<Router>) {
        match message {
            NodeMessage::Answer { id, outcome } => {
                if let Some((_, waiting)) = self.waiting.remove(&id) {
                    let _ = waiting.reply.send(outcome);
                }
            }
            NodeMessage::Request { id, from, caller, request } => {
                let rpc = self.clone();
                let router = router.clone();
                self.serving.spawn(async move {
                    let outcome = router.serve(&caller, *request).await;
                    let outcome = to_raw_value(&outcome).map_err(HubError::unavailable)?;
                    // If the answer is lost, the node that asked gives up by itself.
                    rpc.send(from, NodeMessage::Answer { id, outcome }).await
                });
            }
        }
    }

    async fn send(&self, to: NodeId, message: NodeMessage) -> Result<i64, HubError> {
        let body = serde_json::to_vec(&message).map_err(HubError::unavailable)?;
        Ok(self.store.send(to, body).await?)
    }
}
