//! What an agent is to a hub.

use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use runbus_protocol::RunInput;
use runbus_protocol::types::Interrupt;

use super::{AgentError, Callback, Emitter, Listener};
use crate::spans::ServerAddress;

/// Something that answers a run's input with events or hooks.
pub trait Agent: Send + Sync + 'static {
    /// Serves one run, on an adapter actor's OS thread, which has a tokio runtime.
    ///
    /// The agent's stream ends when this has returned and every clone of the emitter is gone, or at
    /// once on an error. When the run ends first, [`Emitter::cancelled`] resolves, and the future
    /// is dropped after [`Self::grace`].
    fn run(&self, run: AgentRun) -> LocalBoxFuture<'static, Result<(), AgentError>>;

    /// Whether the agent must send its own `RUN_STARTED`. If not, the hub opens and finishes its
    /// runs.
    fn speaks_ag_ui(&self) -> bool {
        false
    }

    /// Whether the agent only waits for its network, and hardly ever works for long. It may then
    /// share an OS thread with its run and its client's connection, which is faster.
    #[doc(hidden)]
    fn never_blocks(&self) -> bool {
        false
    }

    /// Where the agent is served, if that is another process. Its runs' spans say so.
    fn server(&self) -> Option<ServerAddress> {
        None
    }

    /// Whether the agent reads [`Emitter::steering`].
    fn is_steerable(&self) -> bool {
        false
    }

    /// How long the agent gets to clean up once its run has ended.
    fn grace(&self) -> Duration {
        Duration::ZERO
    }

    /// How many runs it can serve at once, unless its [`AgentSpec`](super::AgentSpec) says
    /// otherwise.
    fn max_concurrent_runs(&self) -> Option<usize> {
        None
    }

    /// How long a run may take in all, unless its [`AgentSpec`](super::AgentSpec) says otherwise.
    fn timeout(&self) -> Option<Duration> {
        None
    }

    /// For an agent that answers later, by publishing: the listener that is told when the hub ends
    /// one of its runs.
    ///
    /// [`Self::run`] then only hands the run over, with its [`AgentRun::callback`]. The run goes on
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
    /// The request's values for [`AgentSpec::forward_headers`](super::AgentSpec::forward_headers).
    pub headers: Vec<(String, String)>,
    /// What the thread was waiting to have answered, as the hub recorded it. No input can change
    /// these, and each takes one answer. But they may be another agent's, or published or imported:
    /// an agent knows its own by signing them with [`Emitter::signing_key`].
    pub interrupts: Vec<Interrupt>,
    /// For an agent that [calls back](Agent::calls_back).
    pub callback: Option<Box<Callback>>,
}
