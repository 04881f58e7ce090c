//! An agent that is a function in the hub's own process.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use runbus_bus::{Agent, AgentError, AgentRun, Emitter};
use runbus_protocol::{RunAgentInput, RunInput};

type Handler =
    dyn Fn(RunInput, Emitter) -> LocalBoxFuture<'static, Result<(), AgentError>> + Send + Sync;

/// Calls a function for each run, with the input and an [`Emitter`]. The name refers to the OS
/// threads of the hub's own process, and not to conversations.
///
/// The run succeeds once the function has returned and every clone of the emitter is gone. The hub
/// sends `RUN_STARTED` and `RUN_FINISHED`, unless the function sends its own.
pub struct ThreadAgent {
    handler: Box<Handler>,
    is_steerable: bool,
}

impl ThreadAgent {
    /// An agent from an async function, which must not block. Its future is dropped when its run
    /// is cancelled.
    pub fn new<F>(handler: impl Fn(RunAgentInput, Emitter) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), AgentError>> + 'static,
    {
        Self::untyped(move |input, emitter| {
            let serving = input.to_typed().map(|input| handler(input, emitter));
            async move { serving?.await }
        })
    }

    /// As [`Self::new`], for a function that reads only a part of its input. A short message takes
    /// about ten times its JSON as a Rust value, and this spares the function that.
    pub fn untyped<F>(handler: impl Fn(RunInput, Emitter) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), AgentError>> + 'static,
    {
        Self {
            handler: Box::new(move |input, emitter| handler(input, emitter).boxed_local()),
            is_steerable: false,
        }
    }

    /// An agent from a plain function, which gets an OS thread for each run. After a cancel its
    /// next emit fails, and [`Emitter::is_cancelled`] is true.
    pub fn blocking(
        handler: impl Fn(RunAgentInput, &Emitter) -> Result<(), AgentError> + Send + Sync + 'static,
    ) -> Self {
        let handler = Arc::new(handler);
        Self::new(move |input, emitter| {
            let handler = handler.clone();
            let serve =
                move || handler(input, &emitter).unwrap_or_else(|error| emitter.fail(error));
            // The OS thread's clone of the emitter keeps the run open.
            let spawned = std::thread::Builder::new().name("runbus-agent".into()).spawn(serve);
            std::future::ready(spawned.map(drop).map_err(AgentError::from))
        })
    }

    /// Says that the function reads [`Emitter::steering`]. Without this, steering is refused.
    #[must_use]
    pub fn steerable(self) -> Self {
        Self { is_steerable: true, ..self }
    }
}

impl Agent for ThreadAgent {
    fn run(&self, run: AgentRun) -> LocalBoxFuture<'static, Result<(), AgentError>> {
        (self.handler)(run.input, run.emitter)
    }

    fn is_steerable(&self) -> bool {
        self.is_steerable
    }
}
