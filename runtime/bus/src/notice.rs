//! Word that a run has ended, for someone who is not watching it.
//!
//! A notice is stored in the commit that closes its run, and removed once it has been delivered. So
//! it is delivered at least once, whatever happens to the hub meanwhile.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use jiff::Timestamp;
use runbus_protocol::Pipeline;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::run::{Run, standing_of};

/// Of interrupts that weigh more than this together, a notice gives only the ids and reasons.
const MAX_INTERRUPT_BYTES: usize = 64 << 10;
const MAX_BRIEF_INTERRUPTS: usize = 100;

/// Takes [`Notice`]s somewhere.
pub trait Listener: Send + Sync + 'static {
    /// Tries once, within a bounded time. After an error the hub calls again, later.
    fn deliver(&self, notice: &Notice) -> BoxFuture<'static, Result<(), Undelivered>>;
}

/// That a run has ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Notice {
    /// The same in every attempt, so that a receiver can tell a repeat.
    pub id: String,
    /// `{"type": "run.finished", "timestamp": ..., "data": ...}`.
    pub body: String,
    pub(crate) to: Addressee,
    pub(crate) at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Addressee {
    Tenant(Arc<str>),
    /// An agent that calls back, and does not know that its run is over.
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
}

impl Undelivered {
    /// A failure with this cause, which must hold no secret.
    pub fn new(cause: impl std::fmt::Display) -> Self {
        Self { cause: cause.to_string(), retry_after: None }
    }
}

impl Notice {
    /// For a run whose stream has ended as `pipeline` has it.
    pub(crate) fn of(run: &Run, pipeline: &Pipeline, to: Addressee, at: Timestamp) -> Self {
        let (standing, thread) = (standing_of(pipeline, true), &run.key.thread);
        let (suffix, thread_id) = match &to {
            Addressee::Tenant(_) => ("ended", &*thread.thread_id),
            Addressee::Agent(_) => {
                ("stop", pipeline.agent_thread_id().unwrap_or(&thread.thread_id))
            }
        };
        let is_asking = standing.status == crate::RunStatus::Interrupted;
        let data = json!({
            "id": run.key.id, "tenant": thread.tenant, "threadId": thread_id, "runId": run.run_id,
            "agent": run.agent, "user": run.user, "project": run.project,
            "status": standing.status, "error": standing.error, "usage": standing.usage,
            "interrupts": if is_asking { interrupts(pipeline) } else { json!([]) },
        });
        let body = json!({"type": format!("run.{}", standing.status.as_str()), "timestamp": at, "data": data});
        Self { id: format!("{}-{suffix}", run.key.id), body: body.to_string(), to, at }
    }
}

fn interrupts(pipeline: &Pipeline) -> Value {
    let interrupts = pipeline.conversation().interrupts();
    let whole = json!(interrupts);
    if whole.to_string().len() <= MAX_INTERRUPT_BYTES {
        return whole;
    }
    let brief = interrupts.iter().take(MAX_BRIEF_INTERRUPTS).map(|interrupt| {
        let reason = &interrupt.reason[..interrupt.reason.floor_char_boundary(256)];
        json!({"id": interrupt.id, "reason": reason})
    });
    brief.collect()
}
