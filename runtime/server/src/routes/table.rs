//! What a table of routes says about each route. Dispatch and the OpenAPI description are both
//! made from these tables, so they cannot disagree.

use actix_web::HttpResponse;
use futures::future::LocalBoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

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
    pub summary: &'static str,
    /// The types that the handler reads the query as.
    pub queries: &'static [Describe],
    pub body: Payload,
    pub reply: Payload,
}

impl Route {
    pub fn streams_events(&self) -> bool {
        matches!(self.reply, Payload::Events | Payload::EventsAs(_))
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

/// Lists routes. Each entry has this form, in which the query types are optional:
///
/// ```text
/// METHOD "/path/{parameter}" ACCESS handler, "Summary", ?Query, BodyPayload => ReplyPayload;
/// ```
///
/// A handler is an `async fn(Request) -> Reply`.
macro_rules! routes {
    ($($method:ident $path:literal $access:ident $handler:path, $summary:literal, $(?$query:ty,)* $body:expr => $reply:expr;)*) => {
        &[$($crate::routes::Route {
            method: stringify!($method),
            path: $path,
            access: $access,
            handler: |request| Box::pin($handler(request)),
            summary: $summary,
            queries: &[$(<$query as schemars::JsonSchema>::json_schema),*],
            body: $body,
            reply: $reply,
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

/// Gives the JSON Schema of a type.
pub(crate) type Describe = fn(&mut SchemaGenerator) -> Schema;

/// What a request or a reply carries.
#[derive(Clone, Copy)]
pub(crate) enum Payload {
    Nothing,
    Json(Describe),
    /// JSON, or the same in this media type if the request asks for that.
    JsonOr(Describe, &'static str),
    /// A run's events as AG-UI, in the encoding that the request asks for.
    Events,
    /// A run's events in a dialect that has this media type.
    EventsAs(&'static str),
    /// Server-sent events that are not a run's. Each one is this JSON.
    JsonEvents(Describe),
    /// Anything else that has this media type.
    Other(&'static str),
}

pub(crate) const NDJSON: Payload = Payload::Other("application/x-ndjson");

/// JSON in the shape of `T`.
pub(crate) const fn json<T: JsonSchema>() -> Payload {
    Payload::Json(T::json_schema)
}

/// JSON in a shape that another specification defines.
pub(crate) const EXTERNAL_JSON: Payload = Payload::Json(
    |_| json_schema!({"description": "As AG-UI 1.0, CopilotKit or OpenAPI defines it"}),
);
