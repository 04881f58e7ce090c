//! Errands and their answers, as letters through the store.
//!
//! A letter is read once at most. If its node goes without answering, it is taken back and can be
//! sent elsewhere; if it had been read, the outcome is unknown, and the caller is told so.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::{Notify, oneshot};
use uuid::Uuid;

use super::errand::{self, Errand, HERE};
use crate::caller::Caller;
use crate::core::Core;
use crate::error::HubError;
use crate::hub::Hub;
use runbus_store::StoreError;
use runbus_store::cluster::{Cluster, NodeId};

/// Longer than it takes to expel a node that has died.
const ANSWER_PATIENCE: Duration = Duration::from_secs(20);

type Outcome = Result<Box<RawValue>, HubError>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Letter {
    Errand { ticket: Uuid, from: NodeId, caller: Caller, name: String, errand: Box<RawValue> },
    Answer { ticket: Uuid, outcome: Outcome },
}

#[derive(Default)]
pub(super) struct Post {
    /// Bounded by the requests that wait.
    waiting: DashMap<Uuid, Waiting>,
    pub has_letters: Notify,
}

struct Waiting {
    between: [NodeId; 2],
    since: Instant,
    reply: oneshot::Sender<Outcome>,
}

impl Post {
    /// Stops waiting for answers that cannot come, given that these were the `members` at `then`.
    pub fn give_up(&self, members: &[NodeId], then: Instant) {
        self.waiting.retain(|_, Waiting { between, since, reply }| {
            let may_come = *since > then || between.iter().all(|node| members.contains(node));
            may_come && since.elapsed() < ANSWER_PATIENCE && !reply.is_closed()
        });
    }
}

pub(super) async fn ask<E: Errand>(
    hub: &Hub,
    cluster: &dyn Cluster,
    to: NodeId,
    errand: &E,
) -> Result<E::Answer, HubError> {
    let (ticket, from, (reply, answer)) = (Uuid::now_v7(), cluster.node(), oneshot::channel());
    let errand = to_raw_value(errand).map_err(StoreError::unavailable)?;
    let letter =
        Letter::Errand { ticket, from, caller: hub.caller().clone(), name: E::NAME.into(), errand };
    hub.core()
        .node
        .post
        .waiting
        .insert(ticket, Waiting { between: [from, to], since: Instant::now(), reply });
    let number = send(cluster, to, letter).await?;
    match answer.await {
        Ok(outcome) => Ok(serde_json::from_str(outcome?.get()).map_err(StoreError::unavailable)?),
        Err(_) if cluster.withdraw(to, number).await? => Err(HubError::Elsewhere(HERE)),
        Err(_) => Err(StoreError::unavailable(format!("node {to} did not answer")).into()),
    }
}

async fn send(cluster: &dyn Cluster, to: NodeId, letter: Letter) -> Result<i64, StoreError> {
    cluster.send(to, serde_json::to_vec(&letter).map_err(StoreError::unavailable)?).await
}

/// Reads this node's letters whenever there may be some.
pub(super) async fn collect(core: Arc<Core>) {
    const FULL_LOAD: usize = 64;
    let (Some(cluster), post) = (core.store.cluster(), &core.node.post) else { return };
    loop {
        post.has_letters.notified().await;
        let letters = cluster.collect().await.unwrap_or_default();
        if letters.len() >= FULL_LOAD {
            post.has_letters.notify_one();
        }
        for letter in letters {
            match serde_json::from_slice(&letter) {
                Ok(Letter::Answer { ticket, outcome }) => {
                    drop(
                        post.waiting
                            .remove(&ticket)
                            .map(|(_, waiting)| waiting.reply.send(outcome)),
                    );
                }
                Ok(Letter::Errand { ticket, from, caller, name, errand }) => {
                    let core = core.clone();
                    tokio::spawn(async move {
                        let outcome =
                            async { errand::serve(core.hub(caller)?, &name, &errand).await }.await;
                        send(core.store.cluster()?, from, Letter::Answer { ticket, outcome })
                            .await
                            .ok()
                    });
                }
                Err(error) => tracing::warn!(%error, "a letter from another node cannot be read"),
            }
        }
    }
}
