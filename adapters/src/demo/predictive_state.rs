//! Predictive state updates: the frontend shows a tool's argument as state while it still streams.
//!
//! Hooks carry whole calls, so this agent emits the events itself.

use runbus_bus::{AgentError, Emitter};
use runbus_protocol::RunAgentInput;
use serde_json::json;

use super::{pause, say};

const DOCUMENT: &str =
    "Once there was an agent whose every word was kept, so its readers could come and go.";

pub(super) async fn run(_: RunAgentInput, out: Emitter) -> Result<(), AgentError> {
    // CopilotKit's convention: mirror this argument of this tool in this key of the state.
    let prediction =
        json!([{"state_key": "document", "tool": "write_document", "tool_argument": "document"}]);
    out.custom("PredictState", prediction).await?;

    let call = format!("write-{}", out.id());
    out.tool_call_start(&call, "write_document").await?;
    for piece in json!({"document": DOCUMENT}).to_string().split_inclusive(' ') {
        out.tool_call_args(&call, piece).await?;
        pause().await;
    }
    out.tool_call_end(&call).await?;
    out.tool_result("written").await?;
    out.state(json!({"document": DOCUMENT})).await?;
    Ok(say(&out, "The document is written.").await?)
}
