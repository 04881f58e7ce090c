//! Messages and tools' arguments as attributes. A span has them only if that is asked for.

use runbus_protocol::Message;
use runbus_protocol::types::Role;
use serde_json::{Value, json};

/// Each attribute's text is cut to this size, since collectors refuse large spans.
const MAX_BYTES: usize = 16 << 10;

/// Adds as much of `more` to `text` as an attribute has room for.
pub(super) fn add_within_limit(text: &mut String, more: &str) {
    text.push_str(&more[..more.floor_char_boundary(MAX_BYTES.saturating_sub(text.len()))]);
}

/// The JSON of the user's newest message, and that of what the assistant has said since. Only their
/// text is taken.
pub(super) fn last_turn<'m>(messages: impl Iterator<Item = &'m Message>) -> [Option<String>; 2] {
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
    [as_one("user", question), as_one("assistant", answers)]
}

fn as_one<'m>(role: &str, messages: impl IntoIterator<Item = &'m Message>) -> Option<String> {
    let mut room = MAX_BYTES;
    let mut parts: Vec<Value> = Vec::new();
    for message in messages {
        let text = message.text();
        let text = &text[..text.floor_char_boundary(room)];
        room -= text.len();
        parts.extend((!text.is_empty()).then(|| json!({"type": "text", "content": text})));
    }
    (!parts.is_empty()).then(|| json!([{"role": role, "parts": parts}]).to_string())
}
