//! What the agent talks to in these tests, and a way to watch a run with no hub.

mod api_rules;
mod chat;
pub mod mcp_server;
mod model;
mod own;
pub mod wire;

pub use chat::Chat;
pub use model::{Model, Reply, Request};
pub use own::{Own, calls, says};
use runbus::RunAgentInput;
use runbus::llm::{Answer, Error, Run, Tool};
use serde_json::{Value, json};

use crate::support::Seen;

pub struct Watched {
    pub result: Result<Answer, Error>,
    pub seen: Seen,
}

/// Runs to the end. The events must be a valid and whole AG-UI run.
pub async fn watch(run: Run<'_>) -> Watched {
    let mut seen = Seen::default();
    let result = run.on_event(|event| seen.frames.push((None, event.to_json()))).await;
    seen.transcript();
    Watched { result, seen }
}

impl Watched {
    pub fn answer(&self) -> &Answer {
        self.result.as_ref().unwrap()
    }

    /// The name and arguments of each call that a client holds.
    pub fn calls(&self) -> Vec<(String, String)> {
        let messages = self.seen.transcript()["messages"].as_array().unwrap().clone();
        let calls = messages.iter().filter_map(|message| message["toolCalls"].as_array()).flatten();
        let field = |call: &Value, name| call["function"][name].as_str().unwrap().to_owned();
        calls.map(|call| (field(call, "name"), field(call, "arguments"))).collect()
    }
}

/// The member `field` of each event of the type `kind`.
pub fn of_each(seen: &Seen, kind: &str, field: &str) -> Vec<Value> {
    let events = seen.events().into_iter().filter(|event| event["type"] == kind);
    events.map(|event| event[field].clone()).collect()
}

pub fn kinds(seen: &Seen) -> Vec<String> {
    seen.events().iter().map(|event| event["type"].as_str().unwrap().to_owned()).collect()
}

/// An input on the thread `t`, with one user's message unless `more` has others.
pub fn input(more: Value) -> Value {
    let plain = json!({
        "threadId": "t", "runId": uuid::Uuid::new_v4().to_string(), "protocolVersion": "1.0",
        "messages": [user("Hi")],
    });
    crate::support::events::with(plain, more)
}

pub fn typed(more: Value) -> RunAgentInput {
    serde_json::from_value(input(more)).unwrap()
}

pub fn user(content: impl Into<Value>) -> Value {
    json!({"id": uuid::Uuid::new_v4().to_string(), "role": "user", "content": content.into()})
}

pub fn frontend_tools(names: &[&str]) -> Value {
    json!({"tools": names.iter().map(|name| json!({"name": name, "description": ""})).collect::<Value>()})
}

/// A tool that doubles its `n`.
pub fn double() -> Tool {
    #[derive(serde::Deserialize)]
    struct Number {
        n: i64,
    }
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
    Tool::new("double", "Doubles n", schema, async |Number { n }, _| Ok(n * 2))
}

/// A tool that must not run. Its result would give it away.
pub fn tripwire(name: &str) -> Tool {
    Tool::new(name, "", json!({}), async |_: Value, _| Ok("IT RAN"))
}
