//! Agentic chat: reasoning, a streamed answer, a frontend tool, and steering.

use runbus_bus::{AgentError, Emitter};
use runbus_protocol::RunAgentInput;
use runbus_protocol::types::Role;
use serde_json::json;

use super::say;

pub(super) async fn run(input: RunAgentInput, out: Emitter) -> Result<(), AgentError> {
    if let Some(result) = input.messages.last().filter(|message| message.role == Role::Tool) {
        return Ok(say(&out, &format!("Your tool answered: {}", result.text())).await?);
    }
    let question = input.last_user_text();
    out.reasoning("Does the message name one of the page's tools?").await?;
    if let Some(tool) = input.tools.iter().flatten().find(|tool| question.contains(&tool.name)) {
        // With no result, the call is left for the frontend, which answers in the next run.
        return Ok(out.tool_call(&tool.name, json!({})).await?);
    }
    let turn = input.messages.iter().filter(|message| message.role == Role::User).count();
    say(
        &out,
        &format!(
            "That is your message number {turn}. I am a script, so all I know is what you wrote: "
        ),
    )
    .await?;
    out.text(question).await?;
    while let Some(steering) = out.try_steering() {
        out.text(format!("And you added: {}", steering.text())).await?;
    }
    Ok(())
}
