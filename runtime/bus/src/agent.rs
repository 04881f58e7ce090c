//! What an agent is to a hub, and how its runs are treated.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use runbus_protocol::types::{AgentCapabilities, Interrupt};
use runbus_protocol::{Ending, History, RunInput, Validation, Violation};
use serde::Deserialize;

use crate::callback::Callback;
use crate::emitter::Emitter;
use crate::end_user::EndUserAccess;
use crate::notice::Listener;
use crate::worker::Unassigned;

/// Something that answers a run's input with events or hooks.
pub trait Agent: Send + Sync + 'static {
    /// Serves one run, on an adapter actor's thread with a tokio runtime.
    ///
    /// The agent's stream ends when this has returned and every clone of the emitter is gone, or at
    /// once on an error. When the run ends first, [`Emitter::cancelled`] resolves, and the future is
    /// dropped after [`Self::grace`].
    fn run(&self, run: AgentRun) -> LocalBoxFuture<'static, Result<(), AgentError>>;

    /// Whether the agent owes its own `RUN_STARTED`. If not, the hub opens and finishes its runs.
    fn speaks_ag_ui(&self) -> bool {
        false
    }

    /// Whether the agent reads [`Emitter::steering`].
    fn is_steerable(&self) -> bool {
        false
    }

    /// How long the agent gets to clean up once its run has ended.
    fn grace(&self) -> Duration {
        Duration::ZERO
    }

    /// How many runs it can serve at once, unless its [`AgentSpec`] says otherwise.
    fn max_concurrent_runs(&self) -> Option<usize> {
        None
    }

    /// How long a run may take in all, unless its [`AgentSpec`] says otherwise.
    fn timeout(&self) -> Option<Duration> {
        None
    }

    /// For an agent that answers later, by publishing: who is told when a run ends without its doing.
    ///
    /// [`Self::run`] then only hands the run over, with its [`AgentRun::callback`]. The run carries on
    /// after a restart, and is handed over again if that had not succeeded.
    fn calls_back(&self) -> Option<Arc<dyn Listener>> {
        None
    }
}

/// One run, as its agent is given it.
#[derive(Debug)]
#[non_exhaustive]
pub struct AgentRun {
    /// The input. Its member `runbus` names the tenant and the user, whatever the client sent.
    pub input: RunInput,
    /// Where events go.
    pub emitter: Emitter,
    /// The request's values for [`AgentSpec::forward_headers`].
    pub headers: Vec<(String, String)>,
    /// What the thread was waiting to have answered, as the hub recorded it. No input can change
    /// these, and each takes one answer. But they may be another agent's, or published or imported:
    /// an agent knows its own by signing them with [`Emitter::signing_key`].
    pub interrupts: Vec<Interrupt>,
    /// For an agent that [calls back](Agent::calls_back).
    pub callback: Option<Box<Callback>>,
}

/// Why an agent could not finish. Viewers get a code and, unless they are end users, a message. The
/// cause goes to the log only.
///
/// Any error converts into one, with a message that gives nothing away.
#[derive(Debug)]
pub struct AgentError {
    pub(crate) ending: Ending,
    pub(crate) cause: Option<Box<dyn std::error::Error + Send + Sync>>,
}

impl AgentError {
    pub(crate) const UNAVAILABLE: &str = "agent_unavailable";

    /// The agent did not take the run up, so the interrupts that its input answers can be answered again.
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(Self::UNAVAILABLE, message)
    }

    /// An error that viewers see as `RUN_ERROR` with this code and message.
    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { ending: Ending::Failed { code: code.into(), message: message.into() }, cause: None }
    }

    /// The agent sent something that its transport could not read. This becomes a finding.
    pub fn unreadable(violation: Violation) -> Self {
        Self { ending: Ending::Unreadable(violation), cause: None }
    }

    /// Adds what the operator should know and viewers should not.
    #[must_use]
    pub fn caused_by(self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self { cause: Some(cause.into()), ..self }
    }

    pub(crate) fn panicked() -> Self {
        Self::new("agent_panicked", "the agent crashed")
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for AgentError {
    fn from(cause: E) -> Self {
        Self::new("agent_failed", "the agent failed").caused_by(cause)
    }
}

/// What becomes of a run that nobody is watching.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OnDisconnect {
    /// It goes on.
    #[default]
    Continue,
    /// It is cancelled after [`AgentSpec::disconnect_grace`].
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
    /// The new run waits its turn.
    Enqueue,
}

/// An agent with the settings for its runs. A live run keeps the ones that it began with.
#[derive(Clone)]
#[non_exhaustive]
pub struct AgentSpec {
    pub(crate) agent: Arc<dyn Agent>,
    pub(crate) is_worker: bool,
    /// What frontends show beside its name.
    pub description: String,
    /// What it declares that it can do.
    pub capabilities: AgentCapabilities,
    /// Whether its violations are mended or end the run.
    pub validation: Validation,
    /// Whether clients send the whole history or only what is new.
    pub history: History,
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
    /// The request headers that it is given.
    pub forward_headers: Vec<String>,
    /// For a [worker](Self::worker): how long it may be gone before its runs are ended.
    pub reconnect_grace: Duration,
}

impl AgentSpec {
    /// `agent`, with the default settings.
    pub fn new(agent: impl Agent) -> Self {
        Self {
            description: String::new(),
            capabilities: AgentCapabilities::new(),
            validation: Validation::default(),
            history: History::default(),
            on_busy_thread: OnBusyThread::default(),
            on_disconnect: OnDisconnect::default(),
            disconnect_grace: Duration::from_secs(5),
            timeout: agent.timeout(),
            max_concurrent_runs: agent.max_concurrent_runs(),
            hide_raw_events: false,
            end_users: EndUserAccess::default(),
            forward_headers: Vec::new(),
            reconnect_grace: Duration::from_secs(15),
            is_worker: false,
            agent: Arc::new(agent),
        }
    }

    /// An agent whose runs are served by the workers that connect for it.
    pub fn worker() -> Self {
        Self { is_worker: true, ..Self::new(Unassigned) }
    }

    /// Whether its runs take steering.
    pub fn is_steerable(&self) -> bool {
        self.agent.is_steerable()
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
