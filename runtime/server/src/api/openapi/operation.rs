//! One route's parameters, body, replies and refusals.

use std::collections::BTreeMap;

use actix_web::http::StatusCode;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::catalog::Catalog;
use super::content;
use super::tidy::{tidy, without_null};
use crate::auth::{Access, ticket};
use crate::routes::Route;
use crate::routes::headers::{CALLER, Header, Presence};
use crate::routes::table::Payload;
use crate::session::StreamQuery;

pub(super) fn describe(route: &Route, catalog: &mut Catalog) -> Value {
    let mut operation = json!({
        "operationId": route.id,
        "tags": [route.tag],
        "summary": route.summary,
        "security": security(route.access),
        "parameters": parameters(route, &mut catalog.requests),
    });
    if route.takes_body() {
        // The lines that a route reads by themselves are those that another route has written.
        let is_echo = matches!(route.body, Payload::Lines(_));
        let generator = if is_echo { &mut catalog.replies } else { &mut catalog.requests };
        operation["requestBody"] = content::of_request(route.body, generator);
    }
    operation["responses"] = responses(route, &mut catalog.replies);
    operation
}

/// Lists the query parameters that a route applies, which are those that its description gives.
pub(in crate::api) fn query_names(route: &Route) -> Vec<String> {
    query_parameters(route, &mut SchemaGenerator::default()).keys().cloned().collect()
}

fn security(access: Access) -> Vec<Value> {
    let scheme = |name: &str, scopes: Value| json!({name: scopes});
    let bearer = |scope: Value| scheme("bearer", vec![scope].into());
    match access {
        Access::Anyone => vec![],
        Access::Scoped(scopes) => scopes.iter().map(|scope| bearer(json!(scope))).collect(),
        Access::ReadOrTicket => vec![bearer("read".into()), scheme("ticket", json!([]))],
        Access::PublishOrCallback => vec![bearer("publish".into()), scheme("callback", json!([]))],
        Access::Operator => vec![bearer("operator".into())],
    }
}

fn parameters(route: &Route, generator: &mut SchemaGenerator) -> Vec<Value> {
    let mut parameters = Vec::new();
    let mut add = |name: &str, place: &str, is_required: bool, about: Option<&str>, schema| {
        let mut parameter = json!({"name": name, "in": place, "required": is_required});
        if let Some(about) = about {
            parameter["description"] = about.into();
        }
        parameter["schema"] = schema;
        parameters.push(parameter);
    };
    for segment in route.path.split('/') {
        if let Some(name) = segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            add(name, "path", true, None, text());
        }
    }
    for (name, schema) in query_parameters(route, generator) {
        let mut schema = Schema::try_from(schema).unwrap_or_default();
        tidy(&mut schema);
        let about = schema.remove("description");
        let about = about.as_ref().and_then(Value::as_str);
        add(&name, "query", false, about, without_null(schema.into()));
    }
    for header in headers(route).filter(|header| header.presence != Presence::InReply) {
        let is_required = header.presence == Presence::Required;
        add(header.name, "header", is_required, Some(header.description), text());
    }
    parameters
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

/// The headers that name a tenant or a user are of no use on a public route or the operator's.
fn headers(route: &Route) -> impl Iterator<Item = &'static Header> {
    let is_for_tenants = !matches!(route.access, Access::Anyone | Access::Operator);
    route.headers.iter().copied().chain(is_for_tenants.then_some(CALLER)).flatten()
}

fn responses(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let mut responses = BTreeMap::new();
    for status in common_refusals(route) {
        responses.insert(status.to_string(), refusal(reason(status)));
    }
    for (position, &(status, payload)) in route.replies.iter().enumerate() {
        let mut response = json!({"description": reason(status)});
        if let Payload::Refusal = payload {
            response = refusal(reason(status));
        } else if !matches!(payload, Payload::Nothing) {
            response["content"] = content::of_reply(payload, generator).into();
        }
        let in_reply = |header: &&Header| position == 0 && header.presence == Presence::InReply;
        for header in headers(route).filter(in_reply) {
            response["headers"][header.name] =
                json!({"description": header.description, "schema": text()});
        }
        responses.insert(status.to_string(), response);
    }
    responses.insert("default".into(), refusal("Other Refusal"));
    responses.into_iter().collect()
}

/// The statuses with which dispatch, the authenticator, the store or the reader of bodies can
/// refuse a request to `route`.
fn common_refusals(route: &Route) -> Vec<u16> {
    let mut statuses = Vec::new();
    if route.access != Access::Anyone {
        statuses.extend([400, 401, 403, 404, 429, 503]);
    }
    if route.takes_body() {
        statuses.extend([400, 408, 413, 415]);
    }
    statuses
}

/// Refers to a refusal in `frame.json`, where each is named after its status's reason.
fn refusal(reason: &str) -> Value {
    json!({"$ref": format!("#/components/responses/{}", reason.replace(' ', ""))})
}

fn reason(status: u16) -> &'static str {
    StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()).unwrap_or("")
}

fn text() -> Value {
    json!({"type": "string"})
}
