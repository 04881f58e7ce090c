//! One request that has passed its route's rule, and the ways to read it.

use std::sync::Arc;
use std::time::Duration;

use actix_web::http::header::{self, AsHeaderName};
use actix_web::http::{Method, StatusCode};
use actix_web::{HttpRequest, web};
use bytes::{Bytes, BytesMut};
use futures::FutureExt;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use runbus_bus::Hub;
use runbus_protocol::items::Lines;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::api::Api;
use crate::auth::Principal;
use crate::body::Body;
use crate::error::ApiError;
use crate::routes::Route;
use crate::session::StreamQuery;
use crate::strict;

/// How long a body that is not a stream may stall.
pub(crate) const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// Lines that have arrived are handed on together, up to about this much.
const LINES_BYTES: usize = 512 << 10;
const ENCODED_IN_PATHS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(crate) struct Call {
    /// The hub as the caller sees it.
    pub hub: Hub,
    pub api: Arc<Api>,
    pub principal: Principal,
    pub request: HttpRequest,
    route: &'static Route,
    pub body: Body,
    /// How long the caller wants deltas gathered for.
    pub merge_window: Option<Duration>,
}

/// An NDJSON body that is being read.
pub(crate) struct LineReader {
    splitter: Lines,
    idle_timeout: Duration,
    /// What stopped the reading, held back until the lines ahead of it have been handed on.
    end: Option<Result<(), ApiError>>,
}

impl Call {
    pub fn new(
        api: Arc<Api>,
        route: &'static Route,
        principal: Principal,
        request: HttpRequest,
        payload: web::Payload,
    ) -> Result<Self, ApiError> {
        if route.is_own() {
            strict::check_query(request.query_string(), route.query_names())?;
        }
        let merge_window = match route.streams_events() {
            true => parse_query::<StreamQuery>(request.query_string())?.window()?,
            false => None,
        };
        Ok(Self {
            hub: api.hub.for_caller(principal.caller.clone()),
            api,
            principal,
            body: Body::new(&request, payload),
            request,
            route,
            merge_window,
        })
    }

    /// The path's parameters, decoded.
    pub fn path<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        parse_path(&self.request)
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        parse_query(self.request.query_string())
    }

    pub fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        self.request.headers().get(name)?.to_str().ok()
    }

    /// The position that `Last-Event-ID` gives.
    pub fn last_event_id(&self) -> Result<Option<u64>, ApiError> {
        let given = self.header("last-event-id").map(str::trim).filter(|id| !id.is_empty());
        given
            .map(str::parse)
            .transpose()
            .map_err(|_| ApiError::invalid("Last-Event-ID must be the number in an event's id"))
    }

    pub fn content_length(&self) -> Option<usize> {
        self.header(header::CONTENT_LENGTH)?.parse().ok()
    }

    /// The path that the routes are mounted under, and the rest, which is the route's own.
    pub fn split_path(&self) -> (&str, &str) {
        let path = self.request.uri().path();
        let own_segments = if self.route.path == "/" && !path.ends_with('/') {
            0
        } else {
            self.route.path.matches('/').count()
        };
        path.split_at(path.rsplitn(own_segments + 1, '/').last().unwrap_or_default().len())
    }

    /// Where clients find a run, from the root of the site.
    pub fn run_location(&self, thread_id: &str, id: Uuid) -> String {
        let (mount, _) = self.split_path();
        format!(
            "{}{mount}/v1/threads/{}/runs/{id}",
            self.api.public_prefix,
            utf8_percent_encode(thread_id, ENCODED_IN_PATHS)
        )
    }

    /// The whole body, decoded and within the limit.
    pub async fn body(&mut self) -> Result<Bytes, ApiError> {
        let limit = self.hub.limits().max_body_bytes;
        let too_large =
            || ApiError::too_large(format!("the body is larger than the limit of {limit} bytes"));
        let expected = self.content_length().filter(|_| self.body.is_plain());
        if expected.is_some_and(|length| length > limit) {
            return Err(too_large());
        }
        let mut body = BytesMut::new();
        while let Some(chunk) = self.chunk(BODY_TIMEOUT).await? {
            if body.len() + chunk.len() > limit {
                return Err(too_large());
            }
            if expected == Some(chunk.len()) {
                return Ok(chunk);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.freeze())
    }

    /// The body as JSON. No body reads as `{}`.
    pub async fn json<T: DeserializeOwned>(&mut self) -> Result<T, ApiError> {
        let body = self.body().await?;
        if self.route.is_own() { strict::parse_json(&body) } else { parse_json(&body) }
    }

    /// Whether a body may have been sent to one of runbus's own routes that reads none.
    pub fn has_unwanted_body(&self) -> bool {
        // What follows a GET of no stated length is a WebSocket.
        let may_have_body =
            || self.request.method() != Method::GET || self.content_length() > Some(0);
        self.route.is_own() && !self.route.takes_body() && may_have_body()
    }

    /// Lets `{}` and `null` pass, which some clients send with every request.
    pub async fn check_body_is_empty(&mut self) -> Result<(), ApiError> {
        #[derive(Deserialize)]
        #[serde(expecting = "no body")]
        struct NoFields {}
        self.json::<Option<NoFields>>().await.map(drop)
    }

    /// The lines that have arrived, at least one, or `None` at the body's end.
    ///
    /// A short body of known length comes as one piece, however the network cut it.
    pub async fn lines(&mut self, reader: &mut LineReader) -> Result<Option<Vec<Bytes>>, ApiError> {
        let is_short = self.content_length().is_some_and(|length| length <= LINES_BYTES);
        let mut lines = Vec::new();
        let mut bytes = 0;
        while reader.end.is_none() && (lines.is_empty() || bytes <= LINES_BYTES) {
            let next = match lines.is_empty() || is_short {
                true => Some(self.chunk(reader.idle_timeout).await),
                false => self.body.next().now_or_never(),
            };
            match next {
                None => break,
                Some(Ok(Some(chunk))) => {
                    bytes += chunk.len();
                    reader.end = reader
                        .splitter
                        .push(&chunk, &mut lines)
                        .err()
                        .map(|overlong| Err(ApiError::too_large(overlong.message)));
                }
                Some(Ok(None)) => {
                    lines.extend(reader.splitter.finish());
                    reader.end = Some(Ok(()));
                }
                Some(Err(error)) => reader.end = Some(Err(error)),
            }
        }
        if lines.is_empty() {
            reader.end.replace(Ok(())).transpose().map(|_| None)
        } else if self.principal.standing.is_revoked() {
            Err(ApiError::revoked())
        } else {
            Ok(Some(lines))
        }
    }

    async fn chunk(&mut self, timeout: Duration) -> Result<Option<Bytes>, ApiError> {
        let stalled = |_| {
            ApiError::new(
                StatusCode::REQUEST_TIMEOUT,
                "body_stalled",
                format!("the body stalled for {timeout:?}"),
            )
        };
        if !self.body.is_plain() {
            // One chunk can decode to thousands of pieces, and the thread has other connections.
            tokio::task::yield_now().await;
        }
        tokio::time::timeout(timeout, self.body.next()).await.map_err(stalled)?
    }
}

impl LineReader {
    pub fn new(max_line_bytes: usize, idle_timeout: Duration) -> Self {
        Self { splitter: Lines::new(max_line_bytes), idle_timeout, end: None }
    }
}

pub(crate) fn parse_path<T: DeserializeOwned>(request: &HttpRequest) -> Result<T, ApiError> {
    let extracted = <web::Path<T> as actix_web::FromRequest>::extract(request).into_inner();
    extracted
        .map(web::Path::into_inner)
        .map_err(|error| ApiError::invalid(format!("the path: {error}")))
}

pub(crate) fn parse_query<T: DeserializeOwned>(query: &str) -> Result<T, ApiError> {
    web::Query::from_query(query)
        .map(web::Query::into_inner)
        .map_err(|error| ApiError::invalid(format!("the query: {error}")))
}

pub(crate) fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(as_json(body)).map_err(unreadable_body)
}

/// `body` with no byte order mark, or `{}` if it is empty.
pub(crate) fn as_json(body: &[u8]) -> &[u8] {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii();
    if body.is_empty() { b"{}" } else { body }
}

pub(crate) fn unreadable_body(error: serde_json::Error) -> ApiError {
    ApiError::invalid(format!("the body: {error}"))
}
