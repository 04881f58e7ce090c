//! Human in the loop: one run ends with an interrupt, and the next begins with its answer.

use runbus_bus::{AgentError, Emitter};
use runbus_protocol::RunAgentInput;
use runbus_protocol::types::ResumeStatus;

use super::say;

pub(super) async fn run(input: RunAgentInput, out: Emitter) -> Result<(), AgentError> {
    let Some(answer) = input.resume.iter().flatten().next() else {
        say(&out, "I need your approval first.").await?;
        return Ok(out
            .interrupt("approval", format!("Go ahead with this? {}", input.last_user_text()))
            .await?);
    };
    let is_declined = answer
        .payload
        .as_ref()
        .is_some_and(|payload| *payload == false || payload["approved"] == false);
    let is_approved = answer.status == ResumeStatus::Resolved && !is_declined;
    Ok(say(&out, if is_approved { "Approved, and done." } else { "Declined, so I did nothing." })
        .await?)
}
