//! Ways to break a stream.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::{events, pick};

const JUNK: &[&str] = &[
    "[DONE]",
    "{}",
    "null",
    "7",
    "[]",
    "{\"type\":",
    "{\"type\":3}",
    "Traceback (most recent call last):",
    r#"{"type":"CUSTOM","name":"n","value":[NaN,-Infinity]}"#,
    r#"{"type":"CUSTOM","name":"n","value":1}{"type":"RAW","event":2}"#,
    r#"{"type":"STATE_SNAPSHOT","snapshot":{"list":[],"huge":1e999}}"#,
    r#"{"type":"STATE_DELTA","delta":{"a":1}}"#,
    r#"{"type":"THINKING_START","title":"t"}"#,
    r#"{"type":"THINKING_END"}"#,
    r#"{"type":"THINKING_TEXT_MESSAGE_START"}"#,
    r#"{"type":"THINKING_TEXT_MESSAGE_END"}"#,
    r#"{"type":"THINKING_TEXT_MESSAGE_CONTENT","delta":"hm"}"#,
    r#"{"type":"RUN_STARTED","threadId":"t1","runId":"r0"}"#,
    r#"{"type":"RUN_FINISHED","threadId":"t1","runId":"r0"}"#,
    r#"{"type":"RUN_FINISHED","outcome":"interrupt","interrupt":{"reason":"ask"}}"#,
    r#"{"type":"MESSAGES_SNAPSHOT","messages":[{"id":"b","role":"user","content":[{"type":"binary","mimeType":"image/png","data":"AAAA","filename":"a.png"},{"type":"hologram"}]},{"id":"h","role":"human","content":"Hi"}]}"#,
    r#"{"hook":"done"}"#,
    r#"{"hook":"error","message":"it broke"}"#,
    r#"{"hook":"dance"}"#,
];

pub fn add(rng: &mut Rng, items: &mut Vec<String>) {
    let at = rng.usize(..items.len());
    let other = rng.usize(..=items.len());
    match rng.u8(..16) {
        0 | 1 if items.len() > 1 => drop(items.remove(at)),
        2 => items.insert(at, items[at].clone()),
        3 => items.insert(other, items[at].clone()),
        4 => {
            let item = items.remove(at);
            items.insert(other.min(items.len()), item);
        }
        5 => items.truncate(at + 1),
        6 => items.insert(other, events::any(rng).to_string()),
        7 => items.insert(other, events::hook(rng).to_string()),
        8 | 9 => items.insert(other, pick(rng, JUNK).into()),
        10 => items[at] = json!(format!("data: {}\n\n", items[at])).to_string(),
        _ => {
            if let Ok(Value::Object(mut event)) = serde_json::from_str(&items[at]) {
                damage(rng, &mut event);
                items[at] = Value::Object(event).to_string();
            }
        }
    }
}

/// Spoils one member, at any depth.
fn damage(rng: &mut Rng, object: &mut Map<String, Value>) {
    let Some(key) = rng.choice(object.keys()).cloned() else { return };
    let inner = match &mut object[&key] {
        Value::Array(elements) => rng.choice(elements.iter_mut()),
        value => Some(value),
    };
    if let Some(Value::Object(inner)) = inner.filter(|_| rng.u8(..4) > 0) {
        return damage(rng, inner);
    }
    let optional = [
        "timestamp",
        "metadata",
        "rawEvent",
        "name",
        "role",
        "subagentRunId",
        "parentMessageId",
        "outcome",
        "usage",
        "unknown",
    ];
    match rng.u8(..7) {
        0 => drop(object.shift_remove(&key)),
        1 => object[&key] = Value::Null,
        2 => object[&key] = events::value(rng),
        3 => object[&key] = pick(rng, &["", "Other"]).into(),
        4 => {
            let snake: String = key
                .chars()
                .flat_map(|letter| {
                    letter.is_uppercase().then_some('_').into_iter().chain(letter.to_lowercase())
                })
                .collect();
            let value = object.shift_remove(&key).unwrap();
            object.insert(snake, value);
        }
        5 => drop(object.insert(pick(rng, &optional).into(), Value::Null)),
        _ => drop(object.insert(pick(rng, &optional).into(), events::value(rng))),
    }
}
