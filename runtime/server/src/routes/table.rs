//! What a table of routes says about each route. Dispatch and the OpenAPI description are both
//! made from these tables, so they cannot disagree.

use std::borrow::Cow;
use std::marker::PhantomData;

use actix_web::HttpResponse;
use futures::future::LocalBoxFuture;
pub(crate) use runbus_protocol::schema::Describe;
use runbus_protocol::schema::or_null;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value};

use super::headers::Headers;
use crate::auth::Access;
use crate::error::{ApiError, ErrorBody};
use crate::request::Request;
use crate::tenants::Scope;

/// What a handler returns.
pub(crate) type Reply = Result<HttpResponse, ApiError>;

pub(crate) struct RouteTable {
    /// Routes that share a path must stand next to each other. Write this with [`routes!`].
    pub routes: &'static [Route],
    /// Words an error for these routes' clients. [`ApiError::body`] suits most.
    pub error_body: ErrorBody,
}

pub(crate) struct Route {
    pub method: &'static str,
    pub path: &'static str,
    pub access: Access,
    pub handler: fn(Request) -> LocalBoxFuture<'static, Reply>,
    /// The group that the description puts the route in. `api/openapi/frame.json` lists them.
    pub tag: &'static str,
    /// The route's `operationId`, which no other route has.
    pub id: &'static str,
    pub summary: &'static str,
    /// The types that the handler reads the query as.
    pub queries: &'static [Describe],
    pub headers: &'static [Headers],
    pub body: Payload,
    /// Each status with what it carries. The usual one comes first.
    pub replies: &'static [(u16, Payload)],
}

impl Route {
    pub fn streams_events(&self) -> bool {
        matches!(
            self.replies,
            [(_, Payload::Events | Payload::EventsOrJson(_) | Payload::EventsAs(..)), ..]
        )
    }

    pub fn takes_body(&self) -> bool {
        !matches!(self.body, Payload::Nothing)
    }

    /// Whether the route is part of runbus's own API, which is [strict](crate::request::parse).
    /// Every other route speaks somebody else's protocol, or serves a file.
    pub fn is_strict(&self) -> bool {
        self.path.starts_with("/v1/")
    }
}

/// Lists routes. Each entry has this form, in which the query types and the groups of
/// [headers](super::headers) are optional:
///
/// ```text
/// METHOD "/path/{parameter}" ACCESS handler,
///     tag.operationId "Summary",
///     ?Query, +HEADERS, BodyPayload => 200 ReplyPayload, 409 Refusal;
/// ```
///
/// A handler is an `async fn(Request) -> Reply`. A generated client has a module for each tag, and
/// a function for each operation's id.
macro_rules! routes {
    ($(
        $method:ident $path:literal $access:ident $handler:path,
        $tag:ident.$id:ident $summary:literal,
        $(?$query:ty,)* $(+$headers:ident,)* $body:expr => $($status:literal $reply:expr),+;
    )*) => {
        &[$($crate::routes::Route {
            method: stringify!($method),
            path: $path,
            access: $access,
            handler: |request| Box::pin($handler(request)),
            tag: stringify!($tag),
            id: stringify!($id),
            summary: $summary,
            queries: &[$(<$query as schemars::JsonSchema>::json_schema),*],
            headers: &[$($crate::routes::headers::$headers),*],
            body: $body,
            replies: &[$(($status, $reply)),+],
        },)*]
    };
}
pub(crate) use routes;

pub(crate) const RUN: Access = Access::Scoped(&[Scope::Run]);
pub(crate) const READ: Access = Access::Scoped(&[Scope::Read]);
pub(crate) const PUBLISH: Access = Access::Scoped(&[Scope::Publish]);
pub(crate) const WORKER: Access = Access::Scoped(&[Scope::Worker]);
pub(crate) const ADMIN: Access = Access::Scoped(&[Scope::Admin]);
pub(crate) const RUN_OR_READ: Access = Access::Scoped(&[Scope::Run, Scope::Read]);
pub(crate) const RUN_OR_PUBLISH: Access = Access::Scoped(&[Scope::Run, Scope::Publish]);
pub(crate) const READ_OR_ADMIN: Access = Access::Scoped(&[Scope::Read, Scope::Admin]);
pub(crate) const RUN_OR_ADMIN: Access = Access::Scoped(&[Scope::Run, Scope::Admin]);

/// What a request or a reply carries.
#[derive(Clone, Copy)]
pub(crate) enum Payload {
    Nothing,
    Json(Describe),
    /// JSON, or the same in this media type if the request asks for that.
    JsonOr(Describe, &'static str),
    /// A run's events as AG-UI, in the encoding that the request asks for.
    Events,
    /// The same, or this JSON, depending on what the request asks to be done.
    EventsOrJson(Describe),
    /// A run's events in a dialect that has this media type. If each is JSON, it has this schema.
    EventsAs(&'static str, Option<Describe>),
    /// Server-sent events that are not a run's. Each one is this JSON.
    JsonEvents(Describe),
    /// NDJSON, each line of which is this JSON.
    Lines(Describe),
    /// The first as JSON, or any number of the second as NDJSON.
    JsonOrLines(Describe, Describe),
    /// Anything else that has one of these media types.
    Other(&'static [&'static str]),
    /// A refusal. A route lists only those that do not follow from its access rule and its body.
    Refusal,
}

/// JSON in the shape of `T`.
pub(crate) const fn json<T: JsonSchema>() -> Payload {
    Payload::Json(SchemaGenerator::subschema_for::<T>)
}

/// Server-sent events that are not a run's, each in the shape of `T`.
pub(crate) const fn json_events<T: JsonSchema>() -> Payload {
    Payload::JsonEvents(SchemaGenerator::subschema_for::<T>)
}

/// Stands in a schema for a [merge patch](crate::request::parse::merge_patch) of a `T`, in which
/// any field may be `null`.
pub(crate) struct Patch<T>(PhantomData<T>);

impl<T: JsonSchema> JsonSchema for Patch<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("{}Patch", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = T::json_schema(generator);
        let fields = schema.get_mut("properties").and_then(Value::as_object_mut);
        for field in fields.into_iter().flat_map(Map::values_mut) {
            *field = or_null(field.take());
        }
        let description = "The settings to change. `null` removes one, and the others stay.";
        schema.insert("description".into(), description.into());
        schema
    }
}
