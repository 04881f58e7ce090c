//! The 31 events.

use serde::{Deserialize, Deserializer, Serialize};

use super::{
    Content, Map, Message, Outcome, PatchOperation, Role, RunAgentInput, SubagentOutcome,
    TokenUsage, Value,
};
use crate::event::{EventType, EventView, Limits, Violation, check_size, shape};
use crate::json;

macro_rules! events {
    ($($(#[doc = $doc:literal])* $name:ident($($required:tt)*) { $($optional:tt)* })*) => {
        $(
            record! {
                $(#[doc = $doc])*
                $name($($required)*) {
                    $($optional)*
                    timestamp with_timestamp: i64,
                    raw_event with_raw_event: Value,
                    metadata with_metadata: Map,
                }
            }

            impl From<$name> for Event {
                fn from(event: $name) -> Self {
                    Self::$name(event)
                }
            }
        )*

        /// One AG-UI event.
        #[derive(Debug, Clone, PartialEq, Serialize)]
        #[serde(tag = "type", rename_all = "SCREAMING_SNAKE_CASE")]
        #[non_exhaustive]
        pub enum Event {
            $($name($name),)*
            /// An event of a type that AG-UI 1.0 does not have, whole.
            #[serde(untagged)]
            Unknown(Map),
        }

        impl Event {
            /// The event's type, unless it is unknown.
            pub fn kind(&self) -> Option<EventType> {
                match self {
                    $(Self::$name(_) => Some(EventType::$name),)*
                    Self::Unknown(_) => None,
                }
            }

            /// Each type's name on the wire, and the name and the fields of its schema.
            #[cfg(feature = "schema")]
            pub(super) fn variants() -> Vec<(&'static str, &'static str, crate::schema::Describe)> {
                vec![$((
                    EventType::$name.as_str(),
                    concat!(stringify!($name), "Event"),
                    <$name as schemars::JsonSchema>::json_schema,
                )),*]
            }

            fn from_fields(mut fields: Map) -> serde_json::Result<Self> {
                let name = fields.get("type").and_then(Value::as_str);
                let name = name.ok_or_else(|| serde::de::Error::missing_field("type"))?;
                let Some(kind) = EventType::from_name(name) else { return Ok(Self::Unknown(fields)) };
                fields.shift_remove("type");
                match kind {
                    $(EventType::$name => $name::deserialize(fields).map(Self::$name),)*
                }
            }
        }
    };
}

events! {
    /// Opens a run.
    RunStarted(thread_id: String, run_id: String) {
        protocol_version with_protocol_version: String,
        parent_run_id with_parent_run_id: String,
        input with_input: Box<RunAgentInput>,
    }
    /// Ends a run that did not fail. With no `outcome`, it succeeded.
    RunFinished(thread_id: String, run_id: String) {
        result with_result: Value,
        outcome with_outcome: Outcome,
        usage with_usage: Vec<TokenUsage>,
    }
    /// Ends a run as a failure.
    RunError(message: String) {
        code with_code: String,
        usage with_usage: Vec<TokenUsage>,
    }
    /// Opens a named stage of the run.
    StepStarted(step_name: String) { subagent_run_id with_subagent_run_id: String, }
    /// Closes a step.
    StepFinished(step_name: String) { subagent_run_id with_subagent_run_id: String, }
    /// Opens a text message, by default the assistant's.
    TextMessageStart(message_id: String) {
        role with_role: Role,
        name with_name: String,
        subagent_run_id with_subagent_run_id: String,
    }
    /// Adds text to an open message.
    TextMessageContent(message_id: String, delta: String) { subagent_run_id with_subagent_run_id: String, }
    /// Closes a text message.
    TextMessageEnd(message_id: String) { subagent_run_id with_subagent_run_id: String, }
    /// Text that opens and closes its own message.
    TextMessageChunk() {
        message_id with_message_id: String,
        role with_role: Role,
        name with_name: String,
        delta with_delta: String,
        subagent_run_id with_subagent_run_id: String,
    }
    /// Opens a tool call.
    ToolCallStart(tool_call_id: String, tool_call_name: String) {
        parent_message_id with_parent_message_id: String,
        subagent_run_id with_subagent_run_id: String,
    }
    /// Adds text to a call's arguments.
    ToolCallArgs(tool_call_id: String, delta: String) { subagent_run_id with_subagent_run_id: String, }
    /// Closes a tool call. Clients act on it from here.
    ToolCallEnd(tool_call_id: String) { subagent_run_id with_subagent_run_id: String, }
    /// Arguments that open and close their own call.
    ToolCallChunk() {
        tool_call_id with_tool_call_id: String,
        tool_call_name with_tool_call_name: String,
        parent_message_id with_parent_message_id: String,
        delta with_delta: String,
        subagent_run_id with_subagent_run_id: String,
    }
    /// Answers a tool call with a tool message.
    ToolCallResult(message_id: String, tool_call_id: String, content: Content) {
        role with_role: Role,
        subagent_run_id with_subagent_run_id: String,
    }
    /// Opens a span of reasoning.
    ReasoningStart(message_id: String) { subagent_run_id with_subagent_run_id: String, }
    /// Closes a span of reasoning.
    ReasoningEnd(message_id: String) { subagent_run_id with_subagent_run_id: String, }
    /// Opens a reasoning message. Its role is always `reasoning`.
    ReasoningMessageStart(message_id: String, role: Role) { subagent_run_id with_subagent_run_id: String, }
    /// Adds text to an open reasoning message.
    ReasoningMessageContent(message_id: String, delta: String) { subagent_run_id with_subagent_run_id: String, }
    /// Closes a reasoning message.
    ReasoningMessageEnd(message_id: String) { subagent_run_id with_subagent_run_id: String, }
    /// Reasoning that opens and closes its own message.
    ReasoningMessageChunk() {
        message_id with_message_id: String,
        delta with_delta: String,
        subagent_run_id with_subagent_run_id: String,
    }
    /// Attaches a provider's opaque value to a message or a call.
    ReasoningEncryptedValue(subtype: EncryptedSubtype, entity_id: String, encrypted_value: String) {
        encrypted_value_type with_encrypted_value_type: String,
        subagent_run_id with_subagent_run_id: String,
    }
    /// Replaces the state.
    StateSnapshot(snapshot: Value) { subagent_run_id with_subagent_run_id: String, }
    /// Patches the state, with all of its operations or none.
    StateDelta(delta: Vec<PatchOperation> as Vec<super::schemas::Operation>) { subagent_run_id with_subagent_run_id: String, }
    /// Reconciles the message list with this one.
    MessagesSnapshot(messages: Vec<Message>) {}
    /// Creates or replaces an activity message.
    ActivitySnapshot(message_id: String, activity_type: String, content: Map) {
        replace with_replace: bool,
        subagent_run_id with_subagent_run_id: String,
    }
    /// Patches an activity's content.
    ActivityDelta(message_id: String, activity_type: String, patch: Vec<PatchOperation> as Vec<super::schemas::Operation>) {
        subagent_run_id with_subagent_run_id: String,
    }
    /// Announces a subagent.
    SubagentStarted(subagent_run_id: String, name: String) {
        description with_description: String,
        parent_subagent_run_id with_parent_subagent_run_id: String,
        parent_tool_call_id with_parent_tool_call_id: String,
        parent_message_id with_parent_message_id: String,
    }
    /// Ends a subagent that did not fail.
    SubagentFinished(subagent_run_id: String) {
        result with_result: Value,
        outcome with_outcome: SubagentOutcome,
    }
    /// Ends a subagent as a failure. The run goes on.
    SubagentError(subagent_run_id: String, message: String) { code with_code: String, }
    /// An event of another system, passed along.
    Raw(event: Value) {
        source with_source: String,
        subagent_run_id with_subagent_run_id: String,
    }
    /// An application's own event.
    Custom(name: String, value: Value) { subagent_run_id with_subagent_run_id: String, }
}

/// What an encrypted value belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum EncryptedSubtype {
    Message,
    ToolCall,
}

impl Event {
    /// Reads an event as a consumer must: a malformed one is refused, and unknown fields, parts,
    /// roles and outcomes are removed.
    pub fn from_json(json: &str) -> Result<Self, Violation> {
        check_size(json, &Limits::LOOSEST)?;
        shape::decode(&EventView::parse(json)?)
    }

    /// The event as it goes on the wire.
    pub fn to_json(&self) -> String {
        json::encode(self)
    }
}

impl<'de> Deserialize<'de> for Event {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_fields(Map::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
