//! A conversation with an agent. This file has the public methods of [`Runner`].
//!
//! | File | Job |
//! | --- | --- |
//! | `turn` | The loop of runs and tool calls behind each method |
//! | `run_reader` | Applying one run's stream to the conversation |
//! | `history` | The rules that a conversation must keep before it is sent again |
//! | `tools` | Tools that run in the application |
//! | `middleware` | Functions that change a run's input or events |
//! | `subscriber` | Callbacks that watch a run as it streams |

mod history;
mod middleware;
mod run_reader;
mod subscriber;
mod tools;
mod turn;

use std::fmt;
use std::sync::Arc;

use middleware::Middleware;
pub use middleware::Next;
use runbus_protocol::{Limits, Transcript};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use subscriber::Subscriber;
use tokio_util::sync::CancellationToken;
use tools::LocalTool;
pub use tools::ToolError;
pub use turn::RunResult;
use turn::Start;

use crate::types::{Content, Context, Interrupt, ResumeEntry, Tool, Value};
use crate::{Agent, Error, Event, EventStream, Message, RunAgentInput};

const MAX_RUNS: usize = 25;

/// Holds a thread's messages and state, runs an agent on them, and returns what is new.
///
/// Whatever a run delivered is kept, even if it fails or its future is dropped. A clone is a fork:
/// it has its own copy of the conversation, and shares the agent, tools and subscribers.
#[derive(Clone)]
pub struct Runner {
    agent: Arc<dyn Agent>,
    thread_id: String,
    transcript: Transcript,
    context: Vec<Context>,
    forwarded_props: Option<Value>,
    tools: Vec<LocalTool>,
    subscribers: Vec<Arc<dyn Subscriber>>,
    middleware: Vec<Middleware>,
    max_runs: usize,
    limits: Limits,
    /// The token that the next call will take.
    next_abort: NotForked<CancellationToken>,
    /// The id of the newest message that the server has shown, once the runner has attached.
    seen: NotForked<String>,
}

impl Runner {
    /// An empty conversation, on a new thread.
    pub fn new(agent: impl Agent) -> Self {
        Self {
            agent: Arc::new(agent),
            thread_id: crate::fresh_id(),
            transcript: Transcript::default(),
            context: Vec::new(),
            forwarded_props: None,
            tools: Vec::new(),
            subscribers: Vec::new(),
            middleware: Vec::new(),
            max_runs: MAX_RUNS,
            limits: crate::default_limits(),
            next_abort: NotForked(None),
            seen: NotForked(None),
        }
    }

    /// Uses this thread, and not a new one.
    #[must_use]
    pub fn with_thread_id(mut self, thread_id: impl Into<String>) -> Self {
        self.thread_id = thread_id.into();
        self
    }

    /// Goes on from a [`transcript`](Self::transcript) that was saved.
    #[must_use]
    pub fn with_transcript(mut self, transcript: Transcript) -> Self {
        self.transcript = transcript;
        self
    }

    /// Tells the agent this fact in every run.
    #[must_use]
    pub fn with_context(
        mut self,
        description: impl Into<String>,
        value: impl Into<String>,
    ) -> Self {
        self.context.push(Context::new(description, value));
        self
    }

    /// Sends this as `forwardedProps` in every run.
    #[must_use]
    pub fn with_forwarded_props(mut self, props: Value) -> Self {
        self.forwarded_props = Some(props);
        self
    }

    /// Offers the agent a tool that runs here, in place of an earlier one of its name.
    ///
    /// When a run ends with calls to it, they are run one at a time, and a new run takes the
    /// results to the agent. A string is sent as it is, and any other output as JSON. An error, or
    /// arguments that do not fit, are reported to the agent, which may try again.
    ///
    /// ```
    /// # use runbus_client::{HttpAgent, Runner, types::Tool};
    /// # use serde_json::json;
    /// #[derive(serde::Deserialize)]
    /// struct Terms { a: f64, b: f64 }
    ///
    /// let add = Tool::new("add", "Adds two numbers").with_parameters(json!({
    ///     "type": "object",
    ///     "properties": { "a": { "type": "number" }, "b": { "type": "number" } },
    /// }));
    /// let runner = Runner::new(HttpAgent::new("http://127.0.0.1:8000/")?)
    ///     .with_tool(add, async |Terms { a, b }| Ok(a + b));
    /// # Ok::<(), runbus_client::Error>(())
    /// ```
    #[must_use]
    pub fn with_tool<Arguments, Output, Running>(
        self,
        tool: Tool,
        handler: impl Fn(Arguments) -> Running + Send + Sync + 'static,
    ) -> Self
    where
        Arguments: DeserializeOwned,
        Output: Serialize,
        Running: Future<Output = Result<Output, ToolError>> + Send + 'static,
    {
        self.offer(LocalTool { declaration: tool, handler: Some(tools::handler(handler)) })
    }

    /// Offers a tool whose calls come back in [`RunResult::pending_calls`], for you to answer.
    #[must_use]
    pub fn with_manual_tool(self, tool: Tool) -> Self {
        self.offer(LocalTool { declaration: tool, handler: None })
    }

    fn offer(mut self, tool: LocalTool) -> Self {
        self.tools.retain(|earlier| earlier.declaration.name != tool.declaration.name);
        self.tools.push(tool);
        self
    }

    /// How many runs the tool loop may start in one call, before [`Error::TooManyRuns`]: 25 by
    /// default.
    #[must_use]
    pub fn with_max_runs(mut self, max_runs: usize) -> Self {
        self.max_runs = max_runs.max(1);
        self
    }

    /// The limits on an event (10 MiB by default), the state (8 MiB) and the messages (256 MiB).
    #[must_use]
    pub fn with_limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Adds a subscriber.
    #[must_use]
    pub fn with_subscriber(mut self, subscriber: impl Subscriber) -> Self {
        self.subscribers.push(Arc::new(subscriber));
        self
    }

    /// Adds a subscriber that has only [`Subscriber::on_event`].
    #[must_use]
    pub fn on_event(self, callback: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.with_subscriber(subscriber::OnEvent(callback))
    }

    /// Adds a function that may change each run's input and events. The first added is outermost.
    /// What it returns is checked like any agent's stream.
    ///
    /// ```
    /// # use futures::{StreamExt, TryStreamExt, future};
    /// # use runbus_client::{Event, HttpAgent, Runner};
    /// # let runner = Runner::new(HttpAgent::new("http://127.0.0.1:8000/")?);
    /// let without_raw = runner.with_middleware(|input, next| {
    ///     next.run(input).try_filter(|event| future::ready(!matches!(event, Event::Raw(_)))).boxed()
    /// });
    /// # Ok::<(), runbus_client::Error>(())
    /// ```
    #[must_use]
    pub fn with_middleware(
        mut self,
        middleware: impl Fn(RunAgentInput, Next) -> EventStream + Send + Sync + 'static,
    ) -> Self {
        self.middleware.push(Arc::new(middleware));
        self
    }

    /// Adds a user's message, and runs the agent.
    ///
    /// If the run fails, the message stays: try again with [`run`](Self::run). While an interrupt
    /// is pending this fails with [`Error::Resume`], and adds nothing.
    pub async fn send(&mut self, content: impl Into<Content>) -> Result<RunResult, Error> {
        let message = Some(Box::new(Message::user(crate::fresh_id(), content)));
        self.turn(Start::Run { message, resume: Vec::new() }).await
    }

    /// Runs the agent on the conversation as it stands.
    pub async fn run(&mut self) -> Result<RunResult, Error> {
        self.resume([]).await
    }

    /// Runs the agent with an answer to each of the pending [`interrupts`](Self::interrupts).
    pub async fn resume(
        &mut self,
        answers: impl IntoIterator<Item = ResumeEntry>,
    ) -> Result<RunResult, Error> {
        self.turn(Start::Run { message: None, resume: answers.into_iter().collect() }).await
    }

    /// Loads the thread from the server, and follows its live run, if it has one, to its end.
    ///
    /// No middleware or tool is run, because the run may be another client's. From here on the
    /// runner shares the thread: if others have added turns, its next run goes after theirs, and it
    /// is given them. A fork, like a runner that never attached, would begin a branch instead.
    pub async fn attach(&mut self) -> Result<RunResult, Error> {
        self.turn(Start::Attach).await
    }

    /// A handle that stops the next call of `send`, `run`, `resume` or `attach`, and no later one.
    pub fn abort_handle(&mut self) -> AbortHandle {
        AbortHandle(self.next_abort.0.get_or_insert_default().clone())
    }

    /// Adds a message without running. A tool's result goes behind its call.
    pub fn push(&mut self, message: Message) {
        history::append(&mut self.transcript.messages, message);
    }

    /// Adds the result of a call, without running.
    pub fn answer(&mut self, tool_call_id: &str, content: impl Into<Content>) {
        self.push(Message::tool(crate::fresh_id(), tool_call_id, content));
    }

    /// The agent, as for its [capabilities](Agent::capabilities).
    pub fn agent(&self) -> &dyn Agent {
        &*self.agent
    }

    /// The thread's id.
    pub fn thread_id(&self) -> &str {
        &self.thread_id
    }

    /// The whole conversation.
    pub fn messages(&self) -> &[Message] {
        &self.transcript.messages
    }

    /// The conversation, to edit or cut short.
    pub fn messages_mut(&mut self) -> &mut Vec<Message> {
        &mut self.transcript.messages
    }

    /// The state that is shared with the agent. It begins as `{}`.
    pub fn state(&self) -> &Value {
        &self.transcript.state
    }

    /// The state, to change before the next run.
    pub fn state_mut(&mut self) -> &mut Value {
        &mut self.transcript.state
    }

    /// What the agent is waiting to have answered by [`resume`](Self::resume).
    pub fn interrupts(&self) -> &[Interrupt] {
        &self.transcript.interrupts
    }

    /// Messages, state and interrupts together, to be saved.
    pub fn transcript(&self) -> &Transcript {
        &self.transcript
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut runner = formatter.debug_struct("Runner");
        runner.field("thread_id", &self.thread_id).field("transcript", &self.transcript);
        runner.finish_non_exhaustive()
    }
}

/// Stops one call on a [`Runner`], from any task or OS thread.
#[derive(Debug, Clone)]
pub struct AbortHandle(CancellationToken);

impl AbortHandle {
    /// Makes the call fail with [`Error::Aborted`], whether or not it has begun.
    ///
    /// A runbus hub is told to cancel the run; if it cannot be told, the call fails with that error
    /// instead. Any other server is hung up on.
    pub fn abort(&self) {
        self.0.cancel();
    }
}

/// Something that a fork of the runner does not inherit.
struct NotForked<T>(Option<T>);

impl<T> Clone for NotForked<T> {
    fn clone(&self) -> Self {
        Self(None)
    }
}
