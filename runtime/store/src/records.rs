//! What is known of runs and threads, beside their events.

use jiff::Timestamp;
use runbus_protocol::Event;
use runbus_protocol::types::{Outcome, TokenUsage};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Where a run stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RunStatus {
    /// It waits for an earlier run on its thread.
    Queued,
    /// It has had no terminal event.
    #[default]
    Running,
    /// It succeeded.
    Finished,
    /// It ended with a question for a person.
    Interrupted,
    /// Someone stopped it.
    Cancelled,
    /// It ended with `RUN_ERROR`.
    Failed,
}

impl RunStatus {
    const ALL: [Self; 6] = [
        Self::Queued,
        Self::Running,
        Self::Finished,
        Self::Interrupted,
        Self::Cancelled,
        Self::Failed,
    ];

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
        Self::ALL.into_iter().find(|status| status.as_str() == word)
    }

    /// Whether the run has had its terminal event.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }

    /// The status of a run whose terminal event is `terminal`.
    pub fn after(terminal: &Event) -> Self {
        match terminal {
            Event::RunFinished(finished) => match finished.outcome {
                Some(Outcome::Interrupt { .. }) => Self::Interrupted,
                Some(Outcome::Cancelled) => Self::Cancelled,
                _ => Self::Finished,
            },
            _ => Self::Failed,
        }
    }
}

/// What a failed run's `RUN_ERROR` said.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RunFailure {
    /// Its code, if it had one.
    pub code: Option<String>,
    /// Its message.
    pub message: String,
}

/// One run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default)]
pub struct RunRecord {
    /// The hub's own id for it. Clients reuse theirs.
    pub id: Uuid,
    /// The tenant that it belongs to.
    #[serde(skip)]
    pub tenant: String,
    /// The thread that it belongs to.
    pub thread_id: String,
    /// The client's id for it.
    pub run_id: String,
    /// Its agent. A published run has none.
    pub agent: Option<String>,
    /// The user whose thread it is on.
    pub user: Option<String>,
    /// The project that its thread was in when it started.
    pub project: Option<String>,
    /// Where it stands.
    pub status: RunStatus,
    /// Why it failed.
    pub error: Option<RunFailure>,
    /// Whether it added nothing to its thread: it never left the queue, or it brought only answers to
    /// interrupts and failed before they were used.
    pub skipped: bool,
    /// The tokens that it reported.
    #[cfg_attr(feature = "schema", schemars(with = "Vec<serde_json::Value>"))]
    pub usage: Vec<TokenUsage>,
    /// The number of its events.
    pub last_seq: u64,
    /// The number of items that its producer has had taken.
    pub next_offset: u64,
    /// The number of its findings, stored or not.
    pub finding_count: u64,
    /// When it was admitted.
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub created_at: Timestamp,
    /// When its log was closed. Nothing is added after that.
    #[cfg_attr(feature = "schema", schemars(with = "Option<String>"))]
    pub ended_at: Option<Timestamp>,
    /// Whether its agent answers by publishing.
    #[serde(skip)]
    pub calls_back: bool,
    /// A digest of the request that started it, by which a repeat is known.
    #[serde(skip)]
    pub fingerprint: Option<u64>,
    /// The same, of the publisher's request that ended it.
    #[serde(skip)]
    pub last_request: Option<u64>,
}

impl RunRecord {
    /// Whether its items come by publishing, so that it carries on after a restart.
    pub fn is_published(&self) -> bool {
        self.agent.is_none() || self.calls_back
    }
}

/// One thread, without its messages.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default)]
pub struct ThreadRecord {
    /// The client's id for it.
    pub thread_id: String,
    /// What someone has named it.
    pub name: Option<String>,
    /// The agent of its newest run that had one.
    pub agent: Option<String>,
    /// The user who began it. No other user can reach it.
    pub user: Option<String>,
    /// The project that it is in.
    pub project: Option<String>,
    /// The status of its newest run.
    pub status: RunStatus,
    /// Whether lists leave it out unless asked.
    pub archived: bool,
    /// When its first run was admitted.
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub created_at: Timestamp,
    /// When a run last began or ended on it.
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub updated_at: Timestamp,
    /// The id under which agents know it, if the hub has given it one of its own.
    #[serde(skip)]
    pub agent_thread_id: Option<String>,
}

/// What to change about a thread. A field that is left out stays.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ThreadChange {
    /// The new name. An empty one removes it.
    pub name: Option<String>,
    /// Whether to archive the thread or bring it back.
    pub archived: Option<bool>,
}

/// A name that threads are grouped under.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Project {
    /// The name.
    pub name: String,
    /// The number of its threads.
    pub threads: u64,
    /// When a run last began or ended in it.
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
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

/// Which threads or runs to list. Lists come newest first.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Filter {
    /// Only those of this agent.
    pub agent: Option<String>,
    /// Only those in this project.
    pub project: Option<String>,
    /// Only those of this user.
    pub user: Option<String>,
    /// Only those with this status.
    pub status: Option<RunStatus>,
    /// For runs: only those on this thread.
    pub thread_id: Option<String>,
    /// For threads: only archived ones, or only the others.
    pub archived: Option<bool>,
    /// Only threads updated, or runs created, at or after this time.
    pub since: Option<Timestamp>,
    /// Only threads updated, or runs created, before this time.
    pub until: Option<Timestamp>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
    /// The size of a page: 50 by default, 1,000 at most.
    pub limit: Option<usize>,
}

impl Filter {
    /// The number of entries that a page is to hold.
    pub fn page_size(&self) -> usize {
        self.limit.unwrap_or(50).clamp(1, 1000)
    }

    /// The time in milliseconds and the store's own number of the last entry on the page before.
    pub fn position(&self) -> Option<(i64, i64)> {
        let (time, number) = self.cursor.as_deref()?.split_once('.')?;
        Some((time.parse().ok()?, number.parse().ok()?))
    }
}

/// Part of a list.
#[derive(Debug, Clone, PartialEq)]
pub struct Page<T> {
    /// The entries.
    pub entries: Vec<T>,
    /// What to put in [`Filter::cursor`] to get more, if there is more.
    pub next_cursor: Option<String>,
}

impl<T> Page<T> {
    /// A page from up to one row more than `size`, each with its [`Filter::position`].
    pub fn from_rows(mut rows: Vec<((i64, i64), T)>, size: usize) -> Self {
        let has_more = rows.len() > size;
        rows.truncate(size);
        let next_cursor =
            rows.last().filter(|_| has_more).map(|((time, number), _)| format!("{time}.{number}"));
        Self { entries: rows.into_iter().map(|(_, entry)| entry).collect(), next_cursor }
    }
}
