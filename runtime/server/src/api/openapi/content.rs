//! The media types of a body, each with its schema.
//!
//! OpenAPI 3.1 cannot describe the items of a stream. They are under `x-itemSchema`, which means
//! what `itemSchema` does in 3.2.

use runbus_protocol::{Event, protobuf, sse};
use schemars::SchemaGenerator;
use serde_json::{Map, Value, json};

use super::tidy::tidy;
use crate::routes::table::{Describe, Payload};

const JSON: &str = "application/json";
const NDJSON: &str = "application/x-ndjson";
const BYTES: &str = "application/octet-stream";

/// Describes a request's body.
///
/// `openapi-python-client` warns about NDJSON as a request's media type, and cannot send it. So that
/// one is under `x-content`, and `content` has another that the route takes.
pub(super) fn of_request(payload: Payload, generator: &mut SchemaGenerator) -> Value {
    let mut content = media_types(payload, generator);
    let mut body = json!({"required": true});
    if let Some(lines) = content.shift_remove(NDJSON) {
        let description = if content.is_empty() {
            content.insert(BYTES.into(), opaque(BYTES));
            "NDJSON, whichever media type the request names."
        } else {
            "With the media type `application/x-ndjson`, it has one item on each line."
        };
        body["description"] = description.into();
        body["x-content"][NDJSON] = lines;
    }
    body["content"] = content.into();
    body
}

/// Describes a reply's body.
///
/// A generated client drops a reply if it knows none of its media types. Such a reply is therefore
/// also listed as plain bytes, which is how a type that one does not know is to be read.
pub(super) fn of_reply(payload: Payload, generator: &mut SchemaGenerator) -> Map<String, Value> {
    let mut content = media_types(payload, generator);
    if !content.is_empty() && !content.keys().any(|name| name == JSON || is_text(name)) {
        content.insert(BYTES.into(), opaque(BYTES));
    }
    content
}

fn media_types(payload: Payload, generator: &mut SchemaGenerator) -> Map<String, Value> {
    let event: Describe = SchemaGenerator::subschema_for::<Event>;
    let mut content = Map::new();
    // A generated client reads a reply as the first of these that it knows.
    let mut add = |name: &str, describe: Option<Describe>| {
        let mut described = opaque(name);
        if let Some(describe) = describe {
            let mut schema = describe(generator);
            tidy(&mut schema);
            described[if name == JSON { "schema" } else { "x-itemSchema" }] = schema.into();
        }
        content.insert(name.into(), described);
    };
    match payload {
        Payload::Nothing | Payload::Refusal => {}
        Payload::Json(whole) => add(JSON, Some(whole)),
        Payload::JsonOr(whole, media_type) => {
            add(JSON, Some(whole));
            add(media_type, None);
        }
        Payload::Lines(line) => add(NDJSON, Some(line)),
        Payload::JsonOrLines(whole, line) => {
            add(JSON, Some(whole));
            add(NDJSON, Some(line));
        }
        Payload::Events | Payload::EventsOrJson(_) => {
            add(sse::MEDIA_TYPE, Some(event));
            add(protobuf::MEDIA_TYPE, None);
            if let Payload::EventsOrJson(whole) = payload {
                add(JSON, Some(whole));
            }
        }
        Payload::EventsAs(media_type, item) => add(media_type, item),
        Payload::JsonEvents(item) => add(sse::MEDIA_TYPE, Some(item)),
        Payload::Other(names) => names.iter().for_each(|name| add(name, None)),
    }
    content
}

/// Describes a body as a whole, as text or as bytes.
fn opaque(media_type: &str) -> Value {
    let mut described = json!({"schema": {"type": "string"}});
    if !is_text(media_type) {
        described["schema"]["format"] = "binary".into();
    }
    described
}

fn is_text(media_type: &str) -> bool {
    media_type.starts_with("text/")
}
