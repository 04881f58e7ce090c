//! The actor that hosts an agent for one run.
//!
//! Adapters have threads of their own, so an agent that blocks holds up no run actor. Whichever way
//! the agent ends, its run is told, behind everything that the agent emitted.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, WrapFuture};
use futures::FutureExt;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::agent::{Agent, AgentError, AgentRun};

pub(crate) struct AdapterActor {
    pub work: Option<(Arc<dyn Agent>, Box<AgentRun>)>,
    /// Shutdown waits for this, so that no agent's process outlives the hub.
    pub _tracked: TaskTrackerToken,
}

impl Actor for AdapterActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        if let Some((agent, run)) = self.work.take() {
            context.spawn(host(agent, run).into_actor(self).map(|(), _, context| context.stop()));
        }
    }
}

async fn host(agent: Arc<dyn Agent>, run: Box<AgentRun>) {
    let (emitter, grace) = (run.emitter.clone(), agent.grace());
    let serving = AssertUnwindSafe(async move { agent.run(*run).await }).catch_unwind();
    let overstaying = async {
        emitter.cancelled().await;
        if !grace.is_zero() {
            Box::pin(tokio::time::sleep(grace)).await;
        }
    };
    let result = tokio::select! {
        // An agent that is waiting for the cancel gets to see it.
        biased;
        result = serving => result.unwrap_or_else(|_| Err(AgentError::panicked())),
        () = overstaying => Ok(()),
    };
    if let Err(error) = result {
        emitter.fail(error);
    }
}
