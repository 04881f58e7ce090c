//! An agent's settings, which say how its runs are treated.

use std::fmt;
use std::time::Duration;

use runbus_protocol::types::AgentCapabilities;
use runbus_protocol::{History, Settings, Validation};
use runbus_store::RunRecord;
use serde::Deserialize;

use super::{Agent, EndUserAccess, RunSource};
use crate::limits::Limits;
use crate::run::Timeouts;

/// What becomes of a run that nobody is watching.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OnDisconnect {
    /// The run goes on.
    #[default]
    Continue,
    /// The run is cancelled after [`AgentSpec::disconnect_grace`].
    Cancel,
}

/// What becomes of a new run on a thread that has an active one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OnBusyThread {
    /// The earlier run is cancelled.
    #[default]
    Supersede,
    /// The new run is refused.
    Reject,
    /// The new run waits until the earlier ones have ended.
    Enqueue,
}

/// An agent with the settings for its runs. A live run keeps the ones that it began with.
#[derive(Clone)]
#[non_exhaustive]
pub struct AgentSpec {
    pub(crate) source: RunSource,
    /// What frontends show beside its name.
    pub description: String,
    /// What it declares that it can do.
    pub capabilities: AgentCapabilities,
    /// Whether its violations are mended or end the run.
    pub validation: Validation,
    /// How the messages that clients send are read.
    pub history: History,
    /// Whether it knows each branch of a thread under a thread id of its own. That suits an agent
    /// which keeps memory by thread, and can begin from a whole history.
    pub thread_per_branch: bool,
    /// What becomes of a new run on a busy thread.
    pub on_busy_thread: OnBusyThread,
    /// What becomes of a run that nobody is watching.
    pub on_disconnect: OnDisconnect,
    /// How long a run may have no viewer under [`OnDisconnect::Cancel`]. It covers a page reload.
    pub disconnect_grace: Duration,
    /// How long a run may take in all.
    pub timeout: Option<Duration>,
    /// How many runs it may have at once.
    pub max_concurrent_runs: Option<usize>,
    /// Whether all viewers are spared `RAW` events, `rawEvent` and the hub's debug events, as end
    /// users are by default. The log keeps them.
    pub hide_raw_events: bool,
    /// What end users may see beyond the default, and which keys of the state.
    pub end_users: EndUserAccess,
    /// Whether it makes spans of its own for its tools and its model requests. The hub then makes
    /// only the run's span, and leaves the tokens out of it.
    pub traces_itself: bool,
    /// The request headers that it is given.
    pub forward_headers: Vec<String>,
    /// For a [worker](Self::worker): how long it may be gone before its runs are ended.
    pub reconnect_grace: Duration,
}

impl AgentSpec {
    /// `agent`, with the default settings.
    pub fn new(agent: impl Agent) -> Self {
        Self {
            timeout: agent.timeout(),
            max_concurrent_runs: agent.max_concurrent_runs(),
            ..Self::with_defaults(RunSource::of(agent))
        }
    }

    /// An agent whose runs are served by the workers that connect for it.
    pub fn worker() -> Self {
        Self::with_defaults(RunSource::Worker)
    }

    /// The settings for runs that have no agent.
    pub(super) fn published(validation: Validation) -> Self {
        Self { validation, ..Self::with_defaults(RunSource::Published) }
    }

    fn with_defaults(source: RunSource) -> Self {
        Self {
            source,
            description: String::new(),
            capabilities: AgentCapabilities::new(),
            validation: Validation::default(),
            history: History::default(),
            thread_per_branch: false,
            on_busy_thread: OnBusyThread::default(),
            on_disconnect: OnDisconnect::default(),
            disconnect_grace: Duration::from_secs(5),
            timeout: None,
            max_concurrent_runs: None,
            hide_raw_events: false,
            end_users: EndUserAccess::default(),
            traces_itself: false,
            forward_headers: Vec::new(),
            reconnect_grace: Duration::from_secs(15),
        }
    }

    /// Whether its runs take steering.
    pub fn is_steerable(&self) -> bool {
        self.source.is_steerable()
    }

    /// Whether a run is cancelled when it has no viewers.
    pub(crate) fn needs_viewers(&self) -> bool {
        self.on_disconnect == OnDisconnect::Cancel
    }

    pub(crate) fn pipeline_settings(&self, run: &RunRecord, limits: &Limits) -> Settings {
        let mut settings = Settings::new(&run.thread_id, &run.run_id);
        settings.limits = limits.of_stream();
        settings.trace_id = run.trace.as_ref().map(|trace| trace.trace_id.clone());
        settings.validation = self.validation;
        settings.opens_run = self.source.needs_run_opened();
        settings.returns_bad_items = self.source.is_published();
        settings
    }

    /// The times allowed to a run that has `used` some time in an earlier process.
    pub(crate) fn timeouts(&self, limits: &Limits, used: Duration) -> Timeouts {
        Timeouts {
            silence: limits.producer_timeout,
            unwatched: self.needs_viewers().then_some(self.disconnect_grace),
            total: self.timeout,
            used,
        }
    }
}

impl<A: Agent> From<A> for AgentSpec {
    fn from(agent: A) -> Self {
        Self::new(agent)
    }
}

impl fmt::Debug for AgentSpec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("AgentSpec")
            .field("description", &self.description)
            .finish_non_exhaustive()
    }
}
