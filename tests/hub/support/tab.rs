//! A page that holds a copy of the thread `t`, and talks to the hub's `echo` agent.

use serde_json::{Value, json};

use super::events::{column, with};
use super::{HubProcess, Seen};

#[derive(Clone, Default)]
pub struct Tab {
    pub messages: Vec<Value>,
}

impl Tab {
    /// Sends `text` under the message id `text`, which is also the run's id.
    pub async fn say(&mut self, hub: &HubProcess, text: &str) -> Seen {
        self.send(hub, text, text.into()).await
    }

    /// Adds a message of the user's, and sends all that the tab holds.
    pub async fn send(&mut self, hub: &HubProcess, id: &str, content: Value) -> Seen {
        self.messages.push(json!({"id": id, "role": "user", "content": content}));
        let input = json!({"threadId": "t", "runId": id, "messages": self.messages});
        let seen = hub.run("/", &input).await.all().await;
        let mut with_input = seen.clone();
        with_input.frames[0].1 =
            with(seen.events()[0].clone(), json!({"input": input})).to_string();
        self.messages = with_input.transcript()["messages"].as_array().unwrap().clone();
        seen
    }

    /// A copy that holds only the first `count` messages.
    pub fn cut_to(&self, count: usize) -> Self {
        Self { messages: self.messages[..count].to_vec() }
    }
}

/// The content of each message of a thread or a transcript.
pub fn texts(thread: &Value) -> Value {
    column(&thread["messages"], "content")
}
