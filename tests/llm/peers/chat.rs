//! A client that carries one thread on from run to run, and keeps what a failed run has shown.

use runbus::llm::LlmAgent;
use serde_json::{Value, json};

use super::{typed, user, watch};
use crate::support::Seen;
use crate::support::events::with;

pub struct Chat {
    /// Put a new one here for a restart.
    pub agent: LlmAgent,
    pub messages: Vec<Value>,
    /// What each input has besides its messages, such as `tools` and `state`.
    pub fields: Value,
}

impl Chat {
    pub fn with(agent: LlmAgent) -> Self {
        Self { agent, messages: Vec::new(), fields: json!({}) }
    }

    pub async fn say(&mut self, content: impl Into<Value>) -> Seen {
        self.messages.push(user(content));
        self.run().await
    }

    /// Answers the newest call.
    pub async fn give_result(&mut self, content: &str) -> Seen {
        let call_id = &self.messages.last().unwrap()["toolCalls"][0]["id"];
        let id = uuid::Uuid::new_v4().to_string();
        self.messages
            .push(json!({"id": id, "role": "tool", "toolCallId": call_id, "content": content}));
        self.run().await
    }

    pub async fn run(&mut self) -> Seen {
        let input = typed(with(self.fields.clone(), json!({"messages": self.messages})));
        let seen = watch(self.agent.answer(input)).await.seen;
        self.messages.extend(seen.transcript()["messages"].as_array().unwrap().clone());
        seen
    }
}
