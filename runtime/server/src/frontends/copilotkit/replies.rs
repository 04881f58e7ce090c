//! The JSON with which CopilotKit's runtime answers.

use jiff::Timestamp;
use runbus_bus::ThreadRecord;
use runbus_protocol::schema::{Describe, Time, any_of};
use runbus_protocol::types::Json;
use runbus_protocol::{Event, Message};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::routes::agents::AgentInfo;

/// The runtime and its agents.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "CopilotKitInfo")]
pub(super) struct Info {
    version: &'static str,
    mode: &'static str,
    telemetry_disabled: bool,
    suggestions: bool,
    /// The agents that the caller may run, by name.
    #[schemars(with = "std::collections::BTreeMap<String, AgentInfo>")]
    agents: Map<String, Value>,
    thread_endpoints: ThreadEndpoints,
    single_route: SingleRoute,
}

/// What the runtime can do with threads.
#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "CopilotKitThreadEndpoints")]
struct ThreadEndpoints {
    list: bool,
    inspect: bool,
    mutations: bool,
    realtime_metadata: bool,
}

/// What the runtime can do in single-route mode.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "CopilotKitSingleRoute")]
struct SingleRoute {
    resource_operations: bool,
    thread_endpoints: ThreadEndpoints,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "CopilotKitThread")]
pub(super) struct Thread<'t> {
    id: &'t str,
    name: Option<&'t str>,
    agent_id: Option<&'t str>,
    archived: bool,
    #[schemars(with = "Time")]
    created_at: Timestamp,
    #[schemars(with = "Time")]
    updated_at: Timestamp,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "CopilotKitThreadList")]
pub(super) struct ThreadList<'t> {
    pub threads: Vec<Thread<'t>>,
    pub next_cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "CopilotKitMessages")]
pub(super) struct Messages {
    #[schemars(with = "Vec<MessageShape>")]
    messages: Vec<Value>,
}

/// Stands in a schema for a message that has [`Call`]s.
struct MessageShape;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "CopilotKitToolCall")]
struct Call<'c> {
    id: &'c str,
    name: &'c str,
    /// The arguments, as JSON text.
    args: &'c str,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "CopilotKitEvents")]
pub(super) struct Events {
    pub events: Vec<Event>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "CopilotKitState")]
pub(super) struct State {
    pub state: Json,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "CopilotKitStopped")]
pub(super) struct Stopped {
    pub stopped: bool,
    /// Why nothing was stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<&'static str>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "CopilotKitDeleted")]
pub(super) struct Deleted<'d> {
    pub thread_id: &'d str,
    pub deleted: bool,
}

impl Info {
    pub fn new(agents: Map<String, Value>) -> Self {
        let thread_endpoints = ThreadEndpoints {
            list: true,
            inspect: true,
            mutations: true,
            realtime_metadata: false,
        };
        Self {
            version: env!("CARGO_PKG_VERSION"),
            mode: "sse",
            telemetry_disabled: true,
            suggestions: true,
            agents,
            thread_endpoints,
            single_route: SingleRoute { resource_operations: true, thread_endpoints },
        }
    }
}

impl<'t> Thread<'t> {
    pub fn new(thread: &'t ThreadRecord, agent_id: Option<&'t str>) -> Self {
        Self {
            id: &thread.thread_id,
            name: thread.name.as_deref(),
            agent_id: agent_id.or(thread.agent.as_deref()),
            archived: thread.archived,
            created_at: thread.created_at,
            updated_at: thread.updated_at,
        }
    }
}

impl Messages {
    pub fn new(messages: &[Message]) -> Self {
        Self { messages: messages.iter().map(message_json).collect() }
    }
}

impl JsonSchema for MessageShape {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "CopilotKitMessage".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = Message::json_schema(generator);
        if let Some(fields) = schema.get_mut("properties") {
            fields["toolCalls"]["items"] = generator.subschema_for::<Call<'_>>().into();
        }
        schema
    }
}

/// Gives the schema of any of these replies.
pub(super) fn any(generator: &mut SchemaGenerator) -> Schema {
    let choices: [Describe; 8] = [
        SchemaGenerator::subschema_for::<Info>,
        SchemaGenerator::subschema_for::<Thread<'_>>,
        SchemaGenerator::subschema_for::<ThreadList<'_>>,
        SchemaGenerator::subschema_for::<Messages>,
        SchemaGenerator::subschema_for::<Events>,
        SchemaGenerator::subschema_for::<State>,
        SchemaGenerator::subschema_for::<Stopped>,
        SchemaGenerator::subschema_for::<Deleted<'_>>,
    ];
    any_of(generator, "The reply of the call that the envelope stands for.", &choices)
}

/// CopilotKit expects a message's tool calls as `{id, name, args}`.
fn message_json(message: &Message) -> Value {
    let mut value = json!(message);
    if message.tool_calls.is_some() {
        let calls = message.calls().iter().map(|call| {
            json!(Call { id: &call.id, name: &call.function.name, args: &call.function.arguments })
        });
        value["toolCalls"] = calls.collect();
    }
    value
}
