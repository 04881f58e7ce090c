//! The notice that a run has ended, for someone who is not watching the run.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Delivers [`Notice`]s to one recipient, such as a webhook.
pub trait Listener: Send + Sync + 'static {
    /// Tries once, within a bounded time. After an error that is not
    /// [final](Undelivered::is_final), the hub calls again, later.
    fn deliver(&self, notice: &Notice) -> BoxFuture<'static, Result<(), Undelivered>>;
}

/// The notice that a run has ended, or that a user has been erased. The hub stores it as JSON until
/// it has been delivered.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Notice {
    /// This is the same in every attempt, so that a receiver can tell a repeat.
    pub id: String,
    /// `{"type": "run.finished", "timestamp": ..., "data": ...}`.
    pub body: String,
    pub(crate) to: Recipient,
    pub(crate) at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Recipient {
    Tenant(Arc<str>),
    /// An agent that calls back and does not know that its run is over.
    Agent(Arc<str>),
}

/// Why a [`Notice`] did not arrive. Its text goes to the log.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{cause}")]
#[non_exhaustive]
pub struct Undelivered {
    cause: String,
    /// How long the receiver asked to be left alone.
    pub retry_after: Option<Duration>,
    /// Whether the receiver does not want the notice, so that the hub gives it up.
    pub is_final: bool,
}

impl Undelivered {
    /// A failure with this cause, which must hold no secret.
    pub fn new(cause: impl std::fmt::Display) -> Self {
        Self { cause: cause.to_string(), retry_after: None, is_final: false }
    }
}
