//! What is known about runs and threads, apart from their events.

use std::collections::BTreeMap;

use jiff::Timestamp;
use runbus_protocol::types::{Outcome, TokenUsage};
use runbus_protocol::{Event, Head, NodeId};
use serde::{Deserialize, Serialize};
use strum::VariantArray;
use uuid::Uuid;

use crate::trace::{self, TraceContext};

/// How far a run has come, or how it ended.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, VariantArray,
)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RunStatus {
    /// The run waits for an earlier run on its thread.
    Queued,
    /// The run has had no terminal event yet.
    #[default]
    Running,
    /// The run succeeded.
    Finished,
    /// The run ended with a question for a person.
    Interrupted,
    /// Someone stopped the run.
    Cancelled,
    /// The run ended with `RUN_ERROR`.
    Failed,
}

impl RunStatus {
    /// The word that is stored and served.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Finished => "finished",
            Self::Interrupted => "interrupted",
            Self::Cancelled => "cancelled",
            Self::Failed => "failed",
        }
    }

    /// The status that [`Self::as_str`] gives this word for.
    pub fn from_word(word: &str) -> Option<Self> {
        Self::VARIANTS.iter().copied().find(|status| status.as_str() == word)
    }

    /// Whether the run has had its terminal event.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }

    /// The status of a run whose terminal event is `terminal`.
    pub fn after(terminal: &Event) -> Self {
        let Event::RunFinished(finished) = terminal else { return Self::Failed };
        if matches!(finished.outcome, Some(Outcome::Interrupt { .. })) {
            Self::Interrupted
        } else if matches!(finished.outcome, Some(Outcome::Cancelled)) {
            Self::Cancelled
        } else {
            Self::Finished
        }
    }
}

/// What a failed run's `RUN_ERROR` said.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RunFailure {
    /// The error's code, if it had one.
    pub code: Option<String>,
    /// The error's message.
    pub message: String,
}

/// One run, without its events.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default)]
pub struct RunRecord {
    /// The hub's own id for the run. The hub needs one because clients reuse theirs.
    pub id: Uuid,
    /// The tenant that the run belongs to.
    #[serde(skip)]
    pub tenant: String,
    /// The thread that the run belongs to.
    pub thread_id: String,
    /// The client's id for the run.
    pub run_id: String,
    /// The run's agent. A published run has none.
    pub agent: Option<String>,
    /// The user who owns the run's thread.
    pub user: Option<String>,
    /// The project that the thread was in when the run started.
    pub project: Option<String>,
    /// The thread id that the run's agent was given. An end user is not told.
    pub agent_thread_id: Option<String>,
    /// The trace that the run is in, if its caller or the hub was tracing.
    #[serde(rename = "traceId", with = "trace::as_id")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<String>"))]
    pub trace: Option<Box<TraceContext>>,
    /// How far the run has come, or how it ended.
    pub status: RunStatus,
    /// Why the run failed, if it did.
    pub error: Option<RunFailure>,
    /// Whether the run added nothing to its thread: it never left the queue, or it brought only
    /// answers to interrupts and failed before they were used.
    pub skipped: bool,
    /// The token usage that the run reported.
    pub usage: Vec<TokenUsage>,
    /// The sequence number of the run's newest event, which is also the number of its events.
    pub last_seq: u64,
    /// How many of the producer's items the hub has taken. A publisher continues from here.
    pub next_offset: u64,
    /// The number of the run's findings, including those that were not stored.
    pub finding_count: u64,
    /// When the run was admitted.
    #[cfg_attr(feature = "schema", schemars(with = "runbus_protocol::schema::Time"))]
    pub created_at: Timestamp,
    /// When the run's log was closed. Nothing is added after that.
    #[cfg_attr(feature = "schema", schemars(with = "Option<runbus_protocol::schema::Time>"))]
    pub ended_at: Option<Timestamp>,
    /// Whether the run's agent answers by publishing to a callback URL.
    #[serde(skip)]
    pub calls_back: bool,
    /// A digest of the request that started the run, by which the hub recognises a repeat.
    #[serde(skip)]
    pub fingerprint: Option<u64>,
    /// A digest of the publisher's request that ended the run, by which the hub recognises a retry.
    #[serde(skip)]
    pub last_request: Option<u64>,
}

impl RunRecord {
    /// Whether the run's items arrive by publishing, so that the run continues after a restart.
    pub fn is_published(&self) -> bool {
        self.agent.is_none() || self.calls_back
    }
}

/// One thread, without its messages.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default)]
pub struct ThreadRecord {
    /// The client's id for the thread.
    pub thread_id: String,
    /// The name that someone has given the thread, or else the beginning of its first message.
    pub name: Option<String>,
    /// Whatever a client has noted about the thread.
    pub metadata: BTreeMap<String, String>,
    /// The agent of the thread's newest run that had one.
    pub agent: Option<String>,
    /// The user who began the thread. No other user can reach it.
    pub user: Option<String>,
    /// The project that the thread is in.
    pub project: Option<String>,
    /// The status of the thread's newest run.
    pub status: RunStatus,
    /// Whether the thread is archived. Lists leave such threads out unless they are asked for.
    pub archived: bool,
    /// When the thread's first run was admitted.
    #[cfg_attr(feature = "schema", schemars(with = "runbus_protocol::schema::Time"))]
    pub created_at: Timestamp,
    /// When a run last began or ended on the thread.
    #[cfg_attr(feature = "schema", schemars(with = "runbus_protocol::schema::Time"))]
    pub updated_at: Timestamp,
    /// The id under which agents know the thread, if the hub has given it one of its own.
    #[serde(skip)]
    pub agent_thread_id: Option<String>,
    /// Where the thread stands.
    #[serde(skip)]
    pub position: ThreadPosition,
}

/// Where a thread stands. Runs are named by the store's numbers for them, which only grow.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ThreadPosition {
    /// The end of the path that viewers and agents see.
    pub head: Head,
    /// The newest run whose messages the tree has, or 0.
    pub last_closed_run: u64,
    /// How many times someone has moved the head to another branch.
    pub switches: u64,
    /// What `last_closed_run` was at the newest of those times.
    pub switched_after: u64,
    /// About what the thread's messages, states and large values weigh.
    pub stored_bytes: u64,
}

/// What to change about a thread. A field that is left out keeps its value.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ThreadChange {
    /// The new name. An empty one brings back the default.
    pub name: Option<String>,
    /// Whether to archive the thread or bring it back.
    pub archived: Option<bool>,
    /// The keys of the metadata to set. `null` removes a key, and the other keys stay.
    pub metadata: Option<BTreeMap<String, Option<String>>>,
    /// A node. The thread's head moves to the newest leaf under it.
    pub head: Option<NodeId>,
}

/// A name that threads are grouped under.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Project {
    /// The project's name.
    pub name: String,
    /// The number of threads in the project.
    pub threads: u64,
    /// When a run last began or ended in the project.
    #[cfg_attr(feature = "schema", schemars(with = "runbus_protocol::schema::Time"))]
    pub updated_at: Timestamp,
}

/// What a tenant has stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each field is a count of what it names")]
pub struct Totals {
    pub threads: u64,
    pub runs: u64,
    pub events: u64,
    pub stored_bytes: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
}
