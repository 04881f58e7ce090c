//! A tool that is a Rust closure, and a call of any tool.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use runbus_bus::Caller;
use runbus_protocol::types::{self, Content, Map, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Why a tool failed. The model and viewers get its text, so it should hold no secret.
pub type ToolError = Box<dyn std::error::Error + Send + Sync>;

/// A tool's result, or what the model is told in its place.
pub(crate) type Output = Result<Content, String>;

type Handler = dyn Fn(Call) -> BoxFuture<'static, Result<Content, ToolError>> + Send + Sync;

/// The model's request to run a tool.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Call {
    /// The call's id in the thread.
    pub id: String,
    /// The tool.
    pub name: String,
    /// What the model passes to it.
    pub arguments: Map,
    /// The thread of the run.
    pub thread_id: String,
    /// The tenant and user that the run is for.
    pub caller: Caller,
}

/// A function that the model may call.
#[derive(Clone)]
pub struct Tool {
    pub(crate) declaration: types::Tool,
    pub(crate) needs_approval: bool,
    timeout: Option<Duration>,
    handler: Arc<Handler>,
}

impl Tool {
    /// A tool whose arguments have the JSON Schema `parameters`. `run` must not block, and is
    /// dropped when it runs out of time or its run is cancelled. A string is the result as it is,
    /// and any other output as JSON.
    pub fn new<Arguments, Returned, Running>(
        name: impl Into<String>,
        description: impl Into<String>,
        parameters: Value,
        run: impl Fn(Arguments, Call) -> Running + Send + Sync + 'static,
    ) -> Self
    where
        Arguments: DeserializeOwned,
        Returned: Serialize,
        Running: Future<Output = Result<Returned, ToolError>> + Send + 'static,
    {
        let as_content = |output: Result<Returned, ToolError>| {
            Ok(Content::Text(match serde_json::to_value(output?)? {
                Value::String(text) => text,
                other => other.to_string(),
            }))
        };
        let handler = move |call: Call| match Arguments::deserialize(&call.arguments) {
            Ok(arguments) => run(arguments, call).map(as_content).boxed(),
            Err(error) => {
                futures::future::err(format!("invalid arguments: {error}").into()).boxed()
            }
        };
        Self {
            declaration: types::Tool::new(name, description).with_parameters(parameters),
            needs_approval: false,
            timeout: None,
            handler: Arc::new(handler),
        }
    }

    /// Makes each call wait for a person: the run ends with an interrupt, and the next one answers
    /// it.
    #[must_use]
    pub fn needs_approval(self) -> Self {
        Self { needs_approval: true, ..self }
    }

    /// Sets how long a call may take, in place of the agent's [`crate::LlmAgent::tool_timeout`].
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    pub(crate) async fn run(&self, call: Call, default_timeout: Duration) -> Output {
        let timeout = self.timeout.unwrap_or(default_timeout);
        let running = AssertUnwindSafe(async { (self.handler)(call).await }).catch_unwind();
        match tokio::time::timeout(timeout, running).await {
            Ok(Ok(output)) => output.map_err(|error| error.to_string()),
            Ok(Err(_panic)) => Err("the tool crashed".into()),
            Err(_) => Err(timed_out(timeout)),
        }
    }
}

pub(crate) fn timed_out(timeout: Duration) -> String {
    format!("no answer came within {timeout:?}")
}
