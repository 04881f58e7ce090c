//! Where a run's items come from, and everything that follows from that.

use std::sync::Arc;

use super::{Agent, Listener};

#[derive(Clone)]
pub(crate) enum RunSource {
    /// An agent whose stream this process reads. The run ends with the process.
    Attached(Arc<dyn Agent>),
    /// One of the workers that have connected for the agent.
    Worker,
    /// An agent that is handed the run, and answers later by publishing to it.
    Callback(Arc<dyn Agent>),
    /// Whoever publishes to the run. It has no agent.
    Published,
}

impl RunSource {
    pub(super) fn of(agent: impl Agent) -> Self {
        if agent.calls_back().is_some() {
            Self::Callback(Arc::new(agent))
        } else {
            Self::Attached(Arc::new(agent))
        }
    }

    /// The agent that an adapter actor runs, unless a worker must be chosen or there is no agent.
    pub fn agent(&self) -> Option<&Arc<dyn Agent>> {
        match self {
            Self::Attached(agent) | Self::Callback(agent) => Some(agent),
            Self::Worker | Self::Published => None,
        }
    }

    pub fn is_worker(&self) -> bool {
        matches!(self, Self::Worker)
    }

    pub fn calls_back(&self) -> bool {
        matches!(self, Self::Callback(_))
    }

    /// Whether items come in requests, whose sender can be told that one was bad.
    pub fn is_published(&self) -> bool {
        match self {
            Self::Callback(_) | Self::Published => true,
            Self::Attached(_) | Self::Worker => false,
        }
    }

    /// Whether the hub must send the run's `RUN_STARTED`.
    pub fn needs_run_opened(&self) -> bool {
        match self {
            Self::Attached(agent) => !agent.speaks_ag_ui(),
            Self::Worker => true,
            Self::Callback(_) | Self::Published => false,
        }
    }

    pub fn is_steerable(&self) -> bool {
        match self {
            Self::Attached(agent) | Self::Callback(agent) => agent.is_steerable(),
            Self::Worker => true,
            Self::Published => false,
        }
    }

    /// Who is told when the hub ends a run without the agent's knowledge.
    pub fn listener(&self) -> Option<Arc<dyn Listener>> {
        self.agent()?.calls_back()
    }
}
