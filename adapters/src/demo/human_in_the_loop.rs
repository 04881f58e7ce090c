//! Human in the loop: one run ends with an interrupt, and the next begins with its answer.

use runbus_bus::{AgentError, Emitter};
use runbus_protocol::RunAgentInput;
use runbus_protocol::types::ResumeStatus;
use serde_json::json;

use super::say;

pub(super) async fn run(input: RunAgentInput, out: Emitter) -> Result<(), AgentError> {
    let Some(answer) = input.resume.iter().flatten().next() else {
        say(&out, "I need your approval first.").await?;
        return Ok(out
            .interrupt("approval", format!("Go ahead with this? {}", input.last_user_text()))
            .await?);
    };
    // Only a plain yes counts: no payload, `true`, or `{"approved": true}`.
    let says_yes = answer.payload.as_ref().is_none_or(|payload| {
        *payload.member("approved").as_ref().unwrap_or(payload) == json!(true)
    });
    let is_approved = answer.status == ResumeStatus::Resolved && says_yes;
    Ok(say(&out, if is_approved { "Approved, and done." } else { "Declined, so I did nothing." })
        .await?)
}
