//! Inputs and events as JSON.

use serde_json::{Value, json};

/// A run's input on `thread`, with one user message.
pub fn input(thread: &str, run: &str, text: &str) -> Value {
    let messages = json!([{"id": format!("user-{run}"), "role": "user", "content": text}]);
    json!({"threadId": thread, "runId": run, "protocolVersion": "1.0", "messages": messages})
}

pub fn started(thread: &str, run: &str) -> Value {
    json!({"type": "RUN_STARTED", "threadId": thread, "runId": run})
}

pub fn finished(thread: &str, run: &str) -> Value {
    json!({"type": "RUN_FINISHED", "threadId": thread, "runId": run})
}

pub fn open(id: &str) -> Value {
    json!({"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"})
}

pub fn say(id: &str, delta: &str) -> Value {
    json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": delta})
}

pub fn close(id: &str) -> Value {
    json!({"type": "TEXT_MESSAGE_END", "messageId": id})
}

/// A whole run that says `text`.
pub fn whole_run(thread: &str, run: &str, text: &str) -> Vec<Value> {
    let id = format!("answer-{run}");
    vec![started(thread, run), open(&id), say(&id, text), close(&id), finished(thread, run)]
}

/// `value`, with `fields` set on it.
pub fn with(mut value: Value, fields: Value) -> Value {
    value.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    value
}

/// The value of `field` in each element of `list`.
pub fn column(list: &Value, field: &str) -> Value {
    list.as_array()
        .unwrap_or_else(|| panic!("not a list: {list}"))
        .iter()
        .map(|entry| entry[field].clone())
        .collect()
}

/// Text that does not compress, and is the same for the same `seed`.
pub fn noise(seed: u64, bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.alphanumeric()).take(bytes).collect()
}
