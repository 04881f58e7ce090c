//! Messages and tools' arguments as attributes. A span has them only if that is asked for.

use runbus_protocol::Message;
use runbus_protocol::types::Role;
use runbus_store::RunStatus;
use serde_json::{Value, json};

/// Each attribute's text is cut to this size, since collectors refuse large spans.
const MAX_BYTES: usize = 16 << 10;

/// Adds as much of `more` to `text` as an attribute has room for.
pub(super) fn add_within_limit(text: &mut String, more: &str) {
    text.push_str(&more[..more.floor_char_boundary(MAX_BYTES.saturating_sub(text.len()))]);
}

/// The JSON of the user's newest message, and that of what the assistant has said since. Only their
/// text is taken.
pub(super) fn last_turn<'m>(
    messages: impl Iterator<Item = &'m Message>,
    status: RunStatus,
) -> [Option<String>; 2] {
    let mut question = None;
    let mut answers = Vec::new();
    for message in messages {
        if message.role == Role::User {
            question = Some(message);
            answers.clear();
        } else if message.role == Role::Assistant {
            answers.push(message);
        }
    }
    let reason = if status == RunStatus::Failed { "error" } else { "stop" };
    let input = parts_of(question).map(|parts| json!([{"role": "user", "parts": parts}]));
    let output = parts_of(answers)
        .map(|parts| json!([{"role": "assistant", "parts": parts, "finish_reason": reason}]));
    [input, output].map(|messages| messages.as_ref().map(Value::to_string))
}

fn parts_of<'m>(messages: impl IntoIterator<Item = &'m Message>) -> Option<Vec<Value>> {
    let mut room = MAX_BYTES;
    let mut parts: Vec<Value> = Vec::new();
    for message in messages {
        let text = message.text();
        let text = &text[..text.floor_char_boundary(room)];
        room -= text.len();
        parts.extend((!text.is_empty()).then(|| json!({"type": "text", "content": text})));
    }
    (!parts.is_empty()).then_some(parts)
}
