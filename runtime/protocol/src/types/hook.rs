//! Hooks as Rust values. A hook is a shorthand for events that needs no ids and no pairing.

use serde::Serialize;

use super::{Json, Map, Value};

/// One thing that an agent did. On the wire it is `{"hook": "text", "delta": "Hi"}`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "hook", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's line covers its fields")]
pub enum Hook {
    /// Continues the open text message, or closes any reasoning and starts one.
    Text { delta: String },
    /// Continues the open reasoning, or closes any text message and starts some.
    Reasoning { delta: String },
    /// Closes the open message.
    TextEnd,
    /// A whole call. It closes an open message.
    ToolCall { name: String, args: Value, id: Option<String> },
    /// Begins a call whose arguments follow in pieces.
    ToolCallStart { name: String, id: Option<String> },
    /// Adds to the JSON arguments of the call `id`, or else of the newest open one.
    ToolArgs { delta: String, id: Option<String> },
    /// Ends that call. If its arguments are not whole, the run fails.
    ToolCallEnd { id: Option<String> },
    /// Answers the call `id`, or else the oldest unanswered one.
    ToolResult { content: String, id: Option<String> },
    /// Starts a step, ending the one before.
    Step { name: String },
    /// Ends the step.
    StepEnd,
    /// The whole state. Viewers get a patch where that is smaller.
    State { state: Json },
    /// Shows an activity of the type `name`, or updates the one with this `id`, or else of this
    /// type.
    Activity { name: String, content: Map, id: Option<String> },
    /// An event of the application's own.
    Custom { name: String, value: Value },
    /// What follows belongs to this subagent, up to its `SubagentEnd`.
    Subagent { name: String },
    /// Ends the innermost subagent.
    SubagentEnd,
    /// Ends the run as a success.
    Done,
    /// Ends the run with a question for a person.
    Interrupt { reason: String, message: Option<String>, id: Option<String> },
    /// Ends the run as a failure. Viewers see the message.
    Error { message: String },
}

/// Whether a hook has this name, in any letter case.
pub(crate) fn is_known(name: &str) -> bool {
    #[rustfmt::skip]
    const NAMES: [&str; 18] = [
        "text", "reasoning", "text_end", "tool_call", "tool_call_start", "tool_args", "tool_call_end",
        "tool_result", "step", "step_end", "state", "activity", "custom", "subagent", "subagent_end",
        "done", "interrupt", "error",
    ];
    NAMES.iter().any(|known| known.eq_ignore_ascii_case(name))
}
