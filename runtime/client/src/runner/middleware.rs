//! Functions that stand between a runner and its agent.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Agent, EventStream, RunAgentInput};

pub(super) type Middleware = Arc<dyn Fn(RunAgentInput, Next) -> EventStream + Send + Sync>;

/// What follows a middleware: the later ones, and then the agent.
#[derive(Clone)]
pub struct Next {
    chain: Arc<Chain>,
    position: usize,
}

struct Chain {
    middleware: Vec<Middleware>,
    agent: Arc<dyn Agent>,
    seen: Option<String>,
    /// The thread and run ids that the agent was last given, which a middleware may have changed.
    started: Mutex<Option<(String, String)>>,
}

impl Next {
    pub(super) fn new(
        middleware: Vec<Middleware>,
        agent: Arc<dyn Agent>,
        seen: Option<String>,
    ) -> Self {
        Self {
            chain: Arc::new(Chain { middleware, agent, seen, started: Mutex::new(None) }),
            position: 0,
        }
    }

    /// Passes `input` on. It may be called again, as for a retry, or not at all.
    pub fn run(&self, input: RunAgentInput) -> EventStream {
        let Some(middleware) = self.chain.middleware.get(self.position) else {
            *self.chain.started.lock() = Some((input.thread_id.clone(), input.run_id.clone()));
            return match &self.chain.seen {
                Some(seen) => self.chain.agent.run_having_seen(input, seen),
                None => self.chain.agent.run(input),
            };
        };
        middleware(input, Self { chain: self.chain.clone(), position: self.position + 1 })
    }

    /// Asks the agent to stop the run that it was last given. See [`Agent::cancel`].
    pub(super) async fn cancel(&self) -> Result<bool, crate::Error> {
        let Some((thread_id, run_id)) = self.chain.started.lock().clone() else { return Ok(false) };
        self.chain.agent.cancel(&thread_id, &run_id).await
    }
}
