//! Backend tool rendering: the agent runs its own tool, and the frontend draws call and result.

use runbus_bus::{AgentError, Emitter};
use runbus_protocol::RunAgentInput;
use serde_json::json;

use super::{pause, say};

pub(super) async fn run(input: RunAgentInput, out: Emitter) -> Result<(), AgentError> {
    let question = input.last_user_text();
    let place =
        question.split_whitespace().next_back().unwrap_or("Oslo").trim_end_matches(['?', '.', '!']);
    out.tool_call("get_weather", json!({"location": place})).await?;
    pause().await;
    out.tool_result(json!({"temperature": 18, "conditions": "sunny", "humidity": 45}).to_string())
        .await?;
    Ok(say(&out, &format!("My made-up forecast for {place} is 18 °C and sunny.")).await?)
}
