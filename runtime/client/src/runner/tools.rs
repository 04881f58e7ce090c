//! Tools that run in the application.

use std::sync::Arc;

use futures::future::{self, BoxFuture, FutureExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Message;
use crate::types::{Tool, ToolCall, Value};

/// Why a tool failed. Its text is sent to the agent, so it should hold no secret.
pub type ToolError = Box<dyn std::error::Error + Send + Sync>;

type Handler = Arc<dyn Fn(&str) -> BoxFuture<'static, Result<String, ToolError>> + Send + Sync>;

/// A tool that the agent is told of. With no handler, the application answers its calls itself.
#[derive(Clone)]
pub(super) struct LocalTool {
    pub declaration: Tool,
    pub handler: Option<Handler>,
}

pub(super) fn handler<Arguments, Output, Running>(
    run: impl Fn(Arguments) -> Running + Send + Sync + 'static,
) -> Handler
where
    Arguments: DeserializeOwned,
    Output: Serialize,
    Running: Future<Output = Result<Output, ToolError>> + Send + 'static,
{
    let as_text = |output: Result<Output, ToolError>| match serde_json::to_value(output?)? {
        Value::String(text) => Ok(text),
        other => Ok(other.to_string()),
    };
    Arc::new(move |text| match arguments(text) {
        Ok(arguments) => run(arguments).map(as_text).boxed(),
        Err(error) => future::err(format!("invalid arguments: {error}").into()).boxed(),
    })
}

/// Parses a call's arguments. A call with none has `{}` or no text at all, and both parse as `()`.
fn arguments<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    match text.trim() {
        "" | "{}" => {
            serde_json::from_str("{}").or_else(|error| serde_json::from_str("null").or(Err(error)))
        }
        text => serde_json::from_str(text),
    }
}

/// Makes the message that answers `call`. A failure is put in `content` too, since many agents read
/// only that.
pub(super) fn answer(call: &ToolCall, output: Result<String, ToolError>) -> Message {
    let message = |content: String| Message::tool(crate::fresh_id(), &call.id, content);
    match output {
        Ok(text) => message(text),
        Err(error) => message(format!("Error: {error}")).with_error(error.to_string()),
    }
}
