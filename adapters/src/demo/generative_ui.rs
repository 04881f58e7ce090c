//! Generative UI by state deltas: a plan whose steps are ticked off one by one.

use runbus_bus::{AgentError, Emitter};
use runbus_protocol::RunAgentInput;
use serde_json::json;

use super::{pause, say};

const PLAN: [&str; 4] =
    ["Read the request", "Gather the facts", "Write a draft", "Check the draft"];

pub(super) async fn run(_: RunAgentInput, out: Emitter) -> Result<(), AgentError> {
    let mut state =
        json!({"steps": PLAN.map(|step| json!({"description": step, "status": "pending"}))});
    out.state(state.clone()).await?;
    for (index, step) in PLAN.into_iter().enumerate() {
        out.step(step).await?;
        for _ in 0..8 {
            pause().await;
        }
        // The agent gives the whole state, and the hub sends viewers the difference.
        state["steps"][index]["status"] = "completed".into();
        out.state(state.clone()).await?;
    }
    Ok(say(&out, "All four steps are done.").await?)
}
