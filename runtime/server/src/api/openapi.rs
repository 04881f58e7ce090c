//! The OpenAPI description, made from the tables of routes and the types that handlers read and
//! write.

use actix_web::HttpResponse;
use runbus_protocol::{protobuf, sse};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::auth::{Access, ticket};
use crate::error::ApiError;
use crate::request::Request;
use crate::routes::table::{EXTERNAL_JSON, Payload, RUN_OR_READ, routes};
use crate::routes::{Reply, Route, RouteTable};
use crate::session::StreamQuery;

pub(super) const ROUTES: RouteTable = RouteTable {
    error_body: ApiError::body,
    routes: routes! {
        GET "/openapi.json" RUN_OR_READ document, "This description", Payload::Nothing => EXTERNAL_JSON;
    },
};

async fn document(_: Request) -> Reply {
    let mut generator = SchemaSettings::draft2020_12()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator();
    let mut paths = json!({});
    for route in super::tables().flat_map(|table| table.routes) {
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
    let mut parameters = Vec::new();
    for name in in_path {
        let schema = json!({"type": "string"});
        parameters.push(json!({"name": name, "in": "path", "required": true, "schema": schema}));
    }
    for (name, schema) in query_parameters(route, generator) {
        parameters.push(json!({"name": name, "in": "query", "schema": schema}));
    }

    let security: Vec<Value> = match route.access {
        Access::Anyone => vec![],
        Access::Scoped(scopes) => scopes.iter().map(|scope| json!({"bearer": [scope]})).collect(),
        Access::ReadOrTicket => vec![json!({"bearer": ["read"]}), json!({"ticket": []})],
        Access::PublishOrCallback => vec![json!({"bearer": ["publish"]}), json!({"callback": []})],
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

/// Lists the query parameters that a route applies, which are those that its description gives.
pub(super) fn query_names(route: &Route) -> Vec<String> {
    query_parameters(route, &mut SchemaGenerator::default()).keys().cloned().collect()
}

/// Gives the schema of each query parameter that the handler, the session or the authenticator
/// reads.
fn query_parameters(route: &Route, generator: &mut SchemaGenerator) -> Map<String, Value> {
    let mut schemas: Vec<_> = route.queries.iter().map(|describe| describe(generator)).collect();
    if route.streams_events() {
        schemas.push(StreamQuery::json_schema(generator));
    }
    if route.access == Access::ReadOrTicket {
        schemas.push(ticket::Query::json_schema(generator));
    }
    schemas
        .iter()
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
        Payload::JsonOr(describe, media_type) => {
            vec![
                ("application/json", json!({"schema": describe(generator)})),
                (media_type, json!({})),
            ]
        }
        Payload::Events => vec![(sse::MEDIA_TYPE, json!({})), (protobuf::MEDIA_TYPE, json!({}))],
        Payload::JsonEvents(describe) => {
            vec![(sse::MEDIA_TYPE, json!({"schema": describe(generator)}))]
        }
        Payload::EventsAs(media_type) | Payload::Other(media_type) => vec![(media_type, json!({}))],
    };
    media_types.into_iter().map(|(name, described)| (name.to_owned(), described)).collect()
}
