//! One run of an [`LlmAgent`], alone or in a hub: how it starts, and how it ends.
//!
//! | File | Job |
//! | --- | --- |
//! | `toolbox` | The tools that a run has |
//! | `reply` | Turning one reply's deltas into events and messages |
//! | `agent_loop` | The loop, and the state that it keeps |
//! | `request` | The loop's step that builds a request |
//! | `ask` | The loop's step that gets a reply, and recovers from a rejection |
//! | `calls` | The loop's steps that decide on calls, run them, and resume approved ones |

mod agent_loop;
mod ask;
mod calls;
mod reply;
mod request;
mod toolbox;

use futures::FutureExt;
use futures::future::{BoxFuture, LocalBoxFuture};
use parking_lot::Mutex;
use runbus_bus::{Agent, AgentError, AgentRun};
use runbus_protocol::PROTOCOL_VERSION;
use runbus_protocol::types::*;

use self::agent_loop::AgentLoop;
use crate::agent::LlmAgent;
use crate::error::Error;
use crate::host::{ENDED, Host};
use crate::text::fresh_id;

/// A run that begins when it is awaited. Dropping it cancels it, and closes the model's connection.
#[must_use = "a run does nothing until it is awaited"]
pub struct Run<'a> {
    agent: &'a LlmAgent,
    input: RunAgentInput,
    interrupts: Vec<Interrupt>,
    host: Host<'a>,
}

/// What a run that did not fail has come to.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Answer {
    /// The text of the model's last reply.
    pub text: String,
    /// The whole conversation, ready for the next run's input.
    pub messages: Vec<Message>,
    /// Success, perhaps with calls for the application to answer, or calls that await approval.
    pub outcome: Outcome,
    /// The tokens of all the run's requests, with one entry for each model.
    pub usage: Vec<TokenUsage>,
}

impl LlmAgent {
    /// A run on a new thread with one message, and no hub. Await it.
    pub fn ask(&self, text: impl Into<Content>) -> Run<'_> {
        let message = Message::user(fresh_id(), text);
        self.answer(RunAgentInput::new(fresh_id(), fresh_id(), [message]))
    }

    /// A run on `input`, with no hub. Await it.
    pub fn answer(&self, input: RunAgentInput) -> Run<'_> {
        Run { agent: self, input, interrupts: Vec::new(), host: Host::default() }
    }
}

impl Agent for LlmAgent {
    fn run(&self, run: AgentRun) -> LocalBoxFuture<'static, Result<(), AgentError>> {
        let agent = self.clone();
        let AgentRun { input, emitter, interrupts, .. } = run;
        let input = input.to_typed();
        async move {
            let id = emitter.id();
            let mut run = agent.answer(input?).after(interrupts);
            run.host.caller = emitter.caller().clone();
            run.host.emitter = Some(emitter);
            // A run that fails has sent its own `RUN_ERROR`, with the tokens that it used, so the
            // error is only logged.
            if let Err(error) = run.await
                && error.code() != ENDED
            {
                tracing::warn!(run = %id, code = error.code(), cause = error.cause(), "{error}");
            }
            Ok(())
        }
        .boxed_local()
    }

    fn speaks_ag_ui(&self) -> bool {
        true
    }

    fn is_steerable(&self) -> bool {
        true
    }
}

impl<'a> Run<'a> {
    /// Reports progress: `listener` gets each event of a valid AG-UI run as it happens.
    pub fn on_event(mut self, listener: impl FnMut(&Event) + Send + 'a) -> Self {
        let listener = Mutex::new(listener);
        self.host.listener = Some(Box::new(move |event| listener.lock()(event)));
        self
    }

    /// Asks `next` for the user's further messages between model calls, until it has none.
    pub fn steered_by(mut self, next: impl FnMut() -> Option<Message> + Send + 'a) -> Self {
        let next = Mutex::new(next);
        self.host.steering = Some(Box::new(move || next.lock()()));
        self
    }

    /// Gives the interrupts with which the previous run ended, for the input's `resume` to answer.
    ///
    /// An approval runs the call that its interrupt holds. So keep them where no client can change
    /// them, and give each to one run only. A hub does both.
    pub fn after(self, interrupts: Vec<Interrupt>) -> Self {
        Self { interrupts, ..self }
    }

    async fn serve(self) -> Result<Answer, Error> {
        let Self { agent, input, interrupts, host } = self;
        let thread_id = input.thread_id.clone();
        let run_id = input.run_id.clone();
        host.emit(RunStarted::new(&thread_id, &run_id).with_protocol_version(PROTOCOL_VERSION))
            .await?;
        let mut agent_loop = AgentLoop::new(agent, &host, input);
        let ending = agent_loop.run(interrupts).await;
        let AgentLoop { text, messages, usage, .. } = agent_loop;
        let reported = (!usage.is_empty()).then(|| usage.clone());
        match ending {
            Ok(outcome) => {
                let mut finished =
                    RunFinished::new(thread_id, run_id).with_outcome(outcome.clone());
                finished.usage = reported;
                host.emit(finished).await?;
                Ok(Answer { text, messages, outcome, usage })
            }
            Err(mut error) => {
                let mut failed = RunError::new(error.to_string()).with_code(error.code());
                failed.usage = reported;
                error.messages = messages;
                host.emit(failed).await?;
                Err(error)
            }
        }
    }
}

impl<'a> IntoFuture for Run<'a> {
    type Output = Result<Answer, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.serve().boxed()
    }
}
