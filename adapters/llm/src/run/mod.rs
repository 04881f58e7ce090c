//! One run: its boundaries, and what comes of it.
//!
//! | File | Job |
//! | --- | --- |
//! | `turns` | The loop |
//! | `request` | What the model is asked |
//! | `reply` | One reply's deltas, to events and messages |
//! | `calls` | Deciding on calls, running them, and resuming approved ones |
//! | `toolbox` | The tools that a run has |
//! | `host` | Where events go and steering comes from |

mod calls;
mod host;
mod reply;
mod request;
mod toolbox;
mod turns;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use runbus_bus::Emitter;
use runbus_protocol::PROTOCOL_VERSION;
use runbus_protocol::types::*;

pub(crate) use host::{ENDED, Host};
use turns::Turns;

use crate::agent::LlmAgent;
use crate::error::Error;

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

impl<'a> Run<'a> {
    pub(crate) fn new(agent: &'a LlmAgent, input: RunAgentInput) -> Self {
        Self { agent, input, interrupts: Vec::new(), host: Host::default() }
    }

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

    pub(crate) fn in_hub(mut self, emitter: Emitter) -> Self {
        self.host.caller = emitter.caller().clone();
        self.host.emitter = Some(emitter);
        self
    }

    async fn serve(self) -> Result<Answer, Error> {
        let Self { agent, input, interrupts, host } = self;
        let (thread_id, run_id) = (input.thread_id.clone(), input.run_id.clone());
        host.emit(RunStarted::new(&thread_id, &run_id).with_protocol_version(PROTOCOL_VERSION))
            .await?;
        let mut turns = Turns::new(agent, &host, input);
        let ending = turns.take(interrupts).await;
        let Turns { text, messages, usage, .. } = turns;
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
                (failed.usage, error.messages) = (reported, messages);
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
