//! Why a hub refused or failed.

use std::time::Duration;

use runbus_protocol::{NodeId, RefusedAnswer, Violation};
use serde::{Deserialize, Serialize};

use runbus_store::StoreError;
use runbus_store::cluster::SlotLimit;

/// What a [`crate::Hub`] answers when it cannot do as asked. Its text is fit to show a client.
#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum HubError {
    #[error("there is no agent named {0:?}")]
    UnknownAgent(String),
    #[error("the agent {0:?} is not of the kind worker")]
    NotForWorkers(String),
    #[error("there is no such thread")]
    UnknownThread,
    #[error("there is no such run")]
    UnknownRun,
    #[error("the thread has no node {0}")]
    UnknownNode(NodeId),
    #[error("the last event's id is not one of this thread's; follow the thread anew")]
    UnknownPosition,
    #[error("the input has messages of a thread that has been deleted; begin a new thread")]
    ThreadDeleted,
    #[error("the search index is still being built; try again shortly")]
    IndexBehind,
    #[error("there is no such project")]
    UnknownProject,
    #[error("there is no such user")]
    UnknownUser,
    #[error("the user is blocked")]
    UserBlocked,
    #[error("{0}")]
    InvalidInput(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}; the run has been ended")]
    ProtocolViolation(Violation),
    #[error("the limit of {limit} {quota} has been reached")]
    OverQuota { quota: Quota, limit: u64, retry_after: Duration },
    #[error("the thread has an active run; wait for it or cancel it")]
    ThreadBusy,
    #[error("the thread exists already")]
    ThreadExists,
    #[error("the interrupt {0:?} has been answered already")]
    AlreadyAnswered(String),
    #[error("{0}")]
    RefusedAnswer(#[from] RefusedAnswer),
    #[error("this thread's state is partly its agent's own, so an end user cannot publish to it")]
    PrivateState,
    #[error("the run has ended")]
    RunEnded,
    #[error("the run has an agent of its own, and takes events from no one else")]
    RunHasAgent,
    #[error("the run's agent cannot be steered")]
    NotSteerable,
    #[error("the offset is {offset}, but the run has taken only {taken} items")]
    OffsetGap { offset: u64, taken: u64 },
    #[error("the position {after} lies past the run's last event, {last_seq}")]
    PastEnd { after: u64, last_seq: u64 },
    #[error("no worker is connected for the agent {0:?}")]
    NoWorker(String),
    #[error("the hub has no memory to spare for this just now; try again shortly")]
    Overloaded,
    #[error("the hub is shutting down")]
    ShuttingDown,
    /// The cause is in the log and in [`std::error::Error::source`], and is not for clients.
    #[error("the hub's store has failed")]
    Store(#[source] StoreError),
    #[error(
        "the hub cannot reach its store just now; the request may or may not have taken effect"
    )]
    Unavailable(#[source] StoreError),
}

/// The resource whose limit has been reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum Quota {
    #[error("active runs on the hub")]
    HubRuns,
    #[error("active runs of this agent")]
    AgentRuns,
    #[error("active runs on this agent's workers")]
    WorkerRuns,
    #[error("workers of this agent")]
    Workers,
    #[error("active runs for this tenant")]
    TenantRuns,
    #[error("active runs that one tenant can have just now")]
    TenantShare,
    #[error("active runs that one user can have just now")]
    UserShare,
    #[error("active runs for this user")]
    UserRuns,
    #[error("run starts a minute for this user")]
    UserStarts,
    #[error("stored bytes for this user")]
    UserStoredBytes,
    #[error("tokens a day for this user")]
    UserTokens,
    #[error("tokens a day for this tenant")]
    TenantTokens,
    #[error("queued runs on this thread")]
    QueuedRuns,
    #[error("requests that wait for this thread")]
    ThreadRequests,
    #[error("run starts a minute")]
    RunStarts,
    #[error("viewers for this tenant")]
    Viewers,
    #[error("stored bytes for this tenant")]
    StoredBytes,
    #[error("steering messages that the agent has not read")]
    Steering,
}

/// Why something was not emitted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EmitError {
    /// The run was cancelled or has ended otherwise. The agent should stop.
    #[error("the run has ended")]
    Ended,
    /// The run's queue is full. Only [`Emit::now`](crate::Emit::now) says this.
    #[error("the run's queue is full")]
    Full,
}

impl HubError {
    /// A stable word for the cause.
    pub fn code(&self) -> &'static str {
        match self {
            Self::UnknownAgent(_) | Self::NotForWorkers(_) => "unknown_agent",
            Self::UnknownThread => "unknown_thread",
            Self::UnknownRun => "unknown_run",
            Self::UnknownNode(_) => "unknown_node",
            Self::UnknownPosition => "unknown_position",
            Self::ThreadDeleted => "thread_deleted",
            Self::IndexBehind => "index_behind",
            Self::UnknownProject => "unknown_project",
            Self::UnknownUser => "unknown_user",
            Self::UserBlocked => "user_blocked",
            Self::InvalidInput(_) => "invalid_input",
            Self::TooLarge(_) => "too_large",
            Self::ProtocolViolation(_) => "protocol_violation",
            Self::OverQuota { quota, .. } => match quota {
                Quota::HubRuns
                | Quota::AgentRuns
                | Quota::WorkerRuns
                | Quota::TenantRuns
                | Quota::TenantShare
                | Quota::UserShare
                | Quota::UserRuns
                | Quota::QueuedRuns => "too_many_runs",
                Quota::RunStarts | Quota::UserStarts | Quota::ThreadRequests | Quota::Steering => {
                    "rate_limited"
                }
                Quota::Workers => "too_many_workers",
                Quota::Viewers => "too_many_viewers",
                Quota::StoredBytes | Quota::UserStoredBytes => "storage_full",
                Quota::UserTokens | Quota::TenantTokens => "out_of_tokens",
            },
            Self::ThreadBusy => "thread_busy",
            Self::ThreadExists => "thread_exists",
            Self::AlreadyAnswered(_) => "already_answered",
            Self::RefusedAnswer(RefusedAnswer::Expired(_)) => "interrupt_expired",
            Self::RefusedAnswer(_) => "not_pending",
            Self::PrivateState => "forbidden",
            Self::RunEnded => "run_ended",
            Self::RunHasAgent => "run_has_agent",
            Self::NotSteerable => "not_steerable",
            Self::OffsetGap { .. } => "offset_gap",
            Self::PastEnd { .. } => "past_end",
            Self::NoWorker(_) => "no_worker",
            Self::Overloaded => "overloaded",
            Self::ShuttingDown => "shutting_down",
            Self::Store(_) => "store_failed",
            Self::Unavailable(_) => "store_unavailable",
        }
    }

    /// A failure that will pass, after which the caller cannot know whether its request took
    /// effect.
    pub(crate) fn unavailable(cause: impl std::fmt::Display) -> Self {
        Self::Unavailable(StoreError::unavailable(cause))
    }

    /// Whether the store is well, and would not take this one write.
    pub(crate) fn is_refused_by_store(&self) -> bool {
        matches!(self, Self::Store(error) if error.is_refusal())
    }

    pub(crate) fn over(quota: Quota, limit: impl TryInto<u64>) -> Self {
        // Space comes back only when someone deletes something.
        let is_space = matches!(quota, Quota::StoredBytes | Quota::UserStoredBytes);
        let retry_after = Duration::from_secs(if is_space { 60 } else { 1 });
        Self::OverQuota { quota, limit: limit.try_into().unwrap_or(u64::MAX), retry_after }
    }
}

impl From<Violation> for HubError {
    fn from(violation: Violation) -> Self {
        Self::InvalidInput(violation.message)
    }
}

impl From<StoreError> for HubError {
    fn from(error: StoreError) -> Self {
        if error.is_transient() { Self::Unavailable(error) } else { Self::Store(error) }
    }
}

impl From<(SlotLimit, usize)> for HubError {
    fn from((limit, size): (SlotLimit, usize)) -> Self {
        let quota = match limit {
            SlotLimit::HubRuns => Quota::HubRuns,
            SlotLimit::AgentRuns => Quota::AgentRuns,
            SlotLimit::TenantRuns => Quota::TenantRuns,
            SlotLimit::TenantShare => Quota::TenantShare,
            SlotLimit::UserShare => Quota::UserShare,
            SlotLimit::UserRuns => Quota::UserRuns,
            SlotLimit::UserStarts(retry_after) => {
                return Self::OverQuota {
                    quota: Quota::UserStarts,
                    limit: size as u64,
                    retry_after,
                };
            }
        };
        Self::over(quota, size)
    }
}
