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
use uuid::Uuid;

use super::request::{NodeMessage, NodeRequest, read_outcome};
use super::{Router, SharedStore};
use crate::caller::Caller;
use crate::error::HubError;
use crate::thread::{HERE, ThreadError};

/// This is longer than it takes to expel a node that has died.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// The store gives at most this many messages at once.
const FULL_BATCH: usize = 64;

pub(super) struct NodeRpc {
    store: SharedStore,
    /// The requests that await an answer, by id. Their callers bound their number.
    waiting: DashMap<Uuid, Waiting>,
    may_have_messages: Notify,
}

struct Waiting {
    between: [NodeId; 2],
    since: Instant,
    reply: oneshot::Sender<Box<RawValue>>,
}

impl NodeRpc {
    pub fn new(store: SharedStore) -> Self {
        Self { store, waiting: DashMap::new(), may_have_messages: Notify::new() }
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
        self.waiting.insert(id, Waiting { between: [from, to], since: Instant::now(), reply });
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
    /// `then`.
    pub fn give_up(&self, members: &[NodeId], then: Instant) {
        self.waiting.retain(|_, Waiting { between, since, reply }| {
            let may_come = *since > then || between.iter().all(|node| members.contains(node));
            may_come && since.elapsed() < ANSWER_TIMEOUT && !reply.is_closed()
        });
    }

    pub fn check_for_messages(&self) {
        self.may_have_messages.notify_one();
    }

    /// Reads this node's messages whenever there may be some, and has `router` serve the requests.
    pub async fn keep_receiving(self: Arc<Self>, router: Arc<Router>) {
        loop {
            self.may_have_messages.notified().await;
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
                tokio::spawn(async move {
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
