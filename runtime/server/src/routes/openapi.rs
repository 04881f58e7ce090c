//! The OpenAPI description, made from the route table and the types that handlers read and write.

use std::borrow::Cow;

use actix_web::HttpResponse;
use runbus_protocol::{protobuf, sse};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use super::{Answer, ROUTES, Route};
use crate::auth::Access;
use crate::call::Call;

pub(super) type Describe = fn(&mut SchemaGenerator) -> Schema;

pub(super) fn of<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    T::json_schema(generator)
}

/// What a request or a reply carries.
#[derive(Clone, Copy)]
pub(super) enum Payload {
    Nothing,
    Json(Describe),
    /// NDJSON.
    Lines,
    /// A stream of AG-UI events.
    Events,
    /// Server-sent events, each of them this JSON.
    Samples(Describe),
    Text,
    File,
}

/// A value whose shape another specification defines.
pub(super) struct AgUi;

impl JsonSchema for AgUi {
    fn schema_name() -> Cow<'static, str> {
        "External".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"description": "As AG-UI 1.0, CopilotKit or OpenAPI defines it"})
    }
}

pub(super) async fn document(_: Call) -> Answer {
    let mut generator = SchemaSettings::draft2020_12()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator();
    let mut paths = json!({});
    for route in ROUTES {
        paths[route.path][route.method.to_lowercase()] = operation(route, &mut generator);
    }
    let text = json!({"type": "string"});
    let error = json!({"type": "object", "required": ["code", "message"], "properties": {"code": text, "message": text}});
    let refusal = json!({"type": "object", "required": ["error"], "properties": {"error": error, "nextOffset": {"type": "integer"}}});
    Ok(HttpResponse::Ok().json(json!({
        "openapi": "3.1.0",
        "info": {"title": "runbus", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {
            "responses": {"Refusal": {"description": "A refusal", "content": {"application/json": {"schema": refusal}}}},
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer", "description": "A token, or a user's JWT. A browser's session can stand in for either"},
                "callback": {"type": "http", "scheme": "bearer", "description": "A webhook agent's callbackToken"},
                "ticket": {"type": "apiKey", "in": "query", "name": "ticket"},
            },
        },
    })))
}

fn operation(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let in_path =
        route.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters: Vec<Value> = in_path.map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}})).collect();
    for (name, schema) in query_parameters(route, generator) {
        parameters.push(json!({"name": name, "in": "query", "schema": schema}));
    }

    let security: Vec<Value> = match route.access {
        Access::Anyone => vec![],
        Access::Scoped(scopes) => scopes.iter().map(|scope| json!({"bearer": [scope]})).collect(),
        Access::Watch => vec![json!({"bearer": ["read"]}), json!({"ticket": []})],
        Access::Feed => vec![json!({"bearer": ["publish"]}), json!({"callback": []})],
        Access::Operator => vec![json!({"bearer": ["operator"]})],
    };
    let mut operation = json!({
        "summary": route.summary,
        "parameters": parameters,
        "security": security,
        "responses": {
            "2XX": {"description": "Done", "content": content(route.reply, generator)},
            "default": {"$ref": "#/components/responses/Refusal"},
        },
    });
    if route.takes_body() {
        operation["requestBody"] = json!({"content": content(route.body, generator)});
    }
    operation
}

pub(super) fn query_names(route: &Route) -> Vec<String> {
    query_parameters(route, &mut SchemaGenerator::default()).keys().cloned().collect()
}

/// The schema of each of a route's query parameters, by name.
fn query_parameters(route: &Route, generator: &mut SchemaGenerator) -> Map<String, Value> {
    let schemas = route.queries().map(|describe| describe(generator));
    schemas
        .filter_map(|schema| schema.as_value()["properties"].as_object().cloned())
        .flatten()
        .collect()
}

fn content(payload: Payload, generator: &mut SchemaGenerator) -> Map<String, Value> {
    let media_types = match payload {
        Payload::Nothing => vec![],
        Payload::Json(describe) => {
            vec![("application/json", json!({"schema": describe(generator)}))]
        }
        Payload::Lines => vec![("application/x-ndjson", json!({}))],
        Payload::Events => vec![(sse::MEDIA_TYPE, json!({})), (protobuf::MEDIA_TYPE, json!({}))],
        Payload::Samples(describe) => {
            vec![(sse::MEDIA_TYPE, json!({"schema": describe(generator)}))]
        }
        Payload::File => vec![("*/*", json!({}))],
        Payload::Text => vec![("application/openmetrics-text", json!({}))],
    };
    media_types.into_iter().map(|(name, described)| (name.to_owned(), described)).collect()
}
