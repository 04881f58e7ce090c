//! Tool-based generative UI: the frontend draws the arguments of a call to its own tool.

use runbus_bus::{AgentError, Emitter};
use runbus_protocol::RunAgentInput;
use runbus_protocol::types::Role;
use serde_json::json;

use super::say;

pub(super) async fn run(input: RunAgentInput, out: Emitter) -> Result<(), AgentError> {
    if input.messages.last().is_some_and(|message| message.role == Role::Tool) {
        return Ok(say(&out, "There is your haiku.").await?);
    }
    let lines = ["The page is reloaded", "halfway through a long answer", "and nothing is lost"];
    Ok(out
        .tool_call("generate_haiku", json!({"title": input.last_user_text(), "english": lines}))
        .await?)
}
