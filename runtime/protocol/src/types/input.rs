//! What a consumer sends to start a run.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{Json, JsonMap, Message, Role};

record! {
    /// The request for one run. `messages` is the thread's whole history.
    RunAgentInput(thread_id: String, run_id: String, messages: Vec<Message>) {
        protocol_version with_protocol_version: String,
        parent_run_id with_parent_run_id: String,
        state with_state: Json,
        tools with_tools: Vec<Tool>,
        context with_context: Vec<Context>,
        forwarded_props with_forwarded_props: Json,
        resume with_resume: Vec<ResumeEntry>,
    }
}

impl RunAgentInput {
    /// The text of the newest user message; empty if there is none.
    pub fn last_user_text(&self) -> Cow<'_, str> {
        let newest = self.messages.iter().rfind(|message| message.role == Role::User);
        newest.map(Message::text).unwrap_or_default()
    }
}

record! {
    /// A tool, with a JSON Schema of its arguments. One listed in the input runs in the
    /// application.
    Tool(name: String, description: String) {
        parameters with_parameters: Json,
        metadata with_metadata: JsonMap,
    }
}

record! {
    /// A fact that the application wants the model to know.
    Context(description: String, value: String) {}
}

record! {
    /// The answer to one interrupt.
    ResumeEntry(interrupt_id: String, status: ResumeStatus) {
        payload with_payload: Json,
        metadata with_metadata: JsonMap,
    }
}

/// Whether an interrupt was answered or abandoned.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ResumeStatus {
    Resolved,
    Cancelled,
}
