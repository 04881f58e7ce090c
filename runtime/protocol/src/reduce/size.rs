//! Estimating the size of state and messages, so that limits are enforced without serialising them.

use json_patch::jsonptr::Pointer;
use serde::{Deserialize, Serialize};

use crate::event::{Limits, Violation};
use crate::json;
use crate::types::{Content, Map, Message, ToolCall, Value};

/// An upper bound on a value's length and nesting. Keeping one up to date spares most patches from
/// measuring the whole value.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Size {
    pub bytes: usize,
    pub depth: usize,
}

impl Size {
    /// Measures `value`. The nesting is exact, and the length is within a few bytes of its JSON.
    pub fn of(value: &Value) -> Self {
        let container = |members: &mut dyn Iterator<Item = (usize, &Value)>| {
            members.fold(Self { bytes: 2, depth: 1 }, |whole, (key_bytes, member)| {
                let member = Self::of(member);
                Self {
                    bytes: whole.bytes + key_bytes + member.bytes + 1,
                    depth: whole.depth.max(member.depth + 1),
                }
            })
        };
        match value {
            Value::Array(elements) => container(&mut elements.iter().map(|element| (0, element))),
            Value::Object(members) => {
                container(&mut members.iter().map(|(key, member)| (quoted_len(key) + 1, member)))
            }
            Value::String(text) => Self { bytes: quoted_len(text), depth: 0 },
            Value::Number(number) => Self { bytes: number.to_string().len(), depth: 0 },
            Value::Null | Value::Bool(_) => Self { bytes: "false".len(), depth: 0 },
        }
    }

    /// Returns the bound after a value of size `added` is put at `path`.
    pub fn with(self, path: &Pointer, added: Self) -> Self {
        Self {
            bytes: self
                .bytes
                .saturating_add(added.bytes)
                .saturating_add(quoted_len(path.as_str()) + 2),
            depth: self.depth.max(path.count() + added.depth),
        }
    }

    pub fn check(self, limits: &Limits) -> Result<Self, Violation> {
        if self.bytes > limits.max_state_bytes {
            return Err(Violation::too_large("the state", limits.max_state_bytes));
        }
        if self.depth > limits.nesting() {
            return Err(Violation::too_deep("the state", limits.nesting()));
        }
        Ok(self)
    }
}

fn quoted_len(text: &str) -> usize {
    let escaped_len = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        ..b' ' => 6,
        _ => 1,
    };
    2 + text.bytes().map(escaped_len).sum::<usize>()
}

/// What a message or a call costs beyond its text.
const OVERHEAD_BYTES: usize = 256;

pub(super) fn content_size(message: &Message) -> Size {
    match &message.content {
        Some(Content::Activity(value)) => Size::of(value),
        _ => Size::default(),
    }
}

pub(super) fn content_bytes(content: Option<&Content>) -> usize {
    match content {
        None => 0,
        Some(Content::Text(text)) => text.len(),
        Some(Content::Activity(value)) => Size::of(value).bytes,
        Some(parts) => json::encode(parts).len(),
    }
}

pub(super) fn message_bytes(message: &Message) -> usize {
    let labels = [
        &message.name,
        &message.error,
        &message.activity_type,
        &message.encrypted_value,
        &message.encrypted_value_type,
    ];
    OVERHEAD_BYTES
        + content_bytes(message.content.as_ref())
        + labels.into_iter().flatten().map(String::len).sum::<usize>()
        + message.calls().iter().map(call_bytes).sum::<usize>()
        + metadata_bytes(message.metadata.as_ref())
}

pub(super) fn call_bytes(call: &ToolCall) -> usize {
    OVERHEAD_BYTES
        + call.function.name.len()
        + call.function.arguments.len()
        + metadata_bytes(call.metadata.as_ref())
}

fn metadata_bytes(metadata: Option<&Map>) -> usize {
    metadata.into_iter().flatten().map(|(key, value)| key.len() + Size::of(value).bytes).sum()
}
