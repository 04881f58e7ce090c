//! A request that has been authenticated, and the ways for a handler to read it.
//!
//! | File | Job |
//! | --- | --- |
//! | `body` | The body in pieces or as a whole, decoded from gzip if need be |
//! | `lines` | An NDJSON body, line by line |
//! | `parse` | Queries and JSON, read leniently or strictly |

mod body;
mod lines;
pub(crate) mod parse;

use std::sync::Arc;
use std::time::Duration;

use actix_web::http::header::{self, AsHeaderName};
use actix_web::{FromRequest, HttpRequest, HttpResponse, HttpResponseBuilder, web};
pub(crate) use body::{BODY_TIMEOUT, Body};
use bytes::Bytes;
pub(crate) use lines::LineReader;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use runbus_bus::{AgentSpec, Hub, HubError};
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::auth::{Authenticator, Principal};
use crate::error::ApiError;
use crate::tenants::Directory;

const ENCODED_IN_PATHS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Makes an agent from a URL and an optional bearer key, or says what is wrong with them.
type MakeUpstream = dyn Fn(&str, Option<&str>) -> Result<AgentSpec, String> + Send + Sync;

/// What an [`Api`](crate::Api) was set up with. Every request shares it.
#[derive(Clone)]
pub(crate) struct ApiSettings {
    pub authenticator: Arc<Authenticator>,
    /// The prefix that a proxy removes from every path.
    pub public_prefix: Arc<str>,
    pub make_upstream: Option<Arc<MakeUpstream>>,
    /// Whether requests are served on a [`Server`](crate::Server)'s OS threads. Those outlast every
    /// run, so a run's actor can live on one. The OS threads of an embedding program may not.
    pub owns_os_threads: bool,
}

/// What a handler is given.
pub(crate) struct Request {
    /// The hub, limited to what the caller may see.
    pub hub: Hub,
    pub settings: Arc<ApiSettings>,
    pub principal: Principal,
    pub http: HttpRequest,
    pub body: Body,
    /// The path of the route that was matched, such as `/agents/{agent}`.
    pub pattern: &'static str,
    /// Whether a JSON field that the handler would not read is refused.
    pub is_strict: bool,
    /// For how long the caller wants deltas gathered before they are sent, if at all.
    pub merge_window: Option<Duration>,
}

impl Request {
    /// Reads the path's parameters.
    pub fn path<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        match web::Path::<T>::extract(&self.http).into_inner() {
            Ok(path) => Ok(path.into_inner()),
            Err(error) => Err(ApiError::invalid(format!("the path: {error}"))),
        }
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        parse::query(self.http.query_string())
    }

    pub fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        self.http.headers().get(name)?.to_str().ok()
    }

    pub fn last_event_id(&self) -> Result<Option<u64>, ApiError> {
        let id = self.header("last-event-id").map(str::trim).filter(|id| !id.is_empty());
        id.map(str::parse)
            .transpose()
            .map_err(|_| ApiError::invalid("Last-Event-ID must be the number in an event's id"))
    }

    /// Reads the whole body, within the hub's limit.
    pub async fn bytes(&mut self) -> Result<Bytes, ApiError> {
        self.read_body(self.hub.limits().body_bytes()).await
    }

    /// The same for a body that holds a run's input, and so a whole thread.
    pub async fn input_bytes(&mut self) -> Result<Bytes, ApiError> {
        self.read_body(self.hub.limits().input_bytes()).await
    }

    /// A slow upload may outlast its credential, or the erasure of its user.
    async fn read_body(&mut self, limit: usize) -> Result<Bytes, ApiError> {
        let body = self.body.read_to_end(&self.hub, limit).await?;
        if self.principal.revocation.is_revoked() { Err(ApiError::revoked()) } else { Ok(body) }
    }

    /// The hub, for a request whose reply may hold links to it. They begin with the address at which
    /// the request has reached it. A caller can only spoil its own links with that.
    pub fn linking_hub(&self) -> Hub {
        let origin = self.http.connection_info();
        let is_in_host = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte);
        let origin = match (origin.scheme(), origin.host()) {
            (scheme @ ("http" | "https"), host)
                if host.len() <= 256 && host.bytes().all(is_in_host) =>
            {
                format!("{scheme}://{host}")
            }
            _ => String::new(),
        };
        self.hub.reached_at(&format!(
            "{origin}{}{}",
            self.settings.public_prefix,
            self.split_path().0
        ))
    }

    /// A header whose value may be percent-encoded, since a header holds only ASCII.
    pub fn decoded_header(&self, name: &str) -> Option<String> {
        let header = self.http.headers().get(name)?;
        Some(percent_encoding::percent_decode(header.as_bytes()).decode_utf8_lossy().into_owned())
    }

    /// Reads the body as JSON. An empty body reads as `{}`.
    pub async fn json<T: DeserializeOwned>(&mut self) -> Result<T, ApiError> {
        let body = self.bytes().await?;
        if self.is_strict { parse::strict_json(&body) } else { parse::json(&body) }
    }

    /// Splits the path into the prefix that the routes are mounted under and the route's own part.
    pub fn split_path(&self) -> (&str, &str) {
        let path = self.http.uri().path();
        let own_segments = if self.pattern == "/" && !path.ends_with('/') {
            0
        } else {
            self.pattern.matches('/').count()
        };
        path.split_at(path.rsplitn(own_segments + 1, '/').last().unwrap_or_default().len())
    }

    /// Begins a 200 reply that gives a run's URL in `Content-Location`.
    pub fn reply_for_run(&self, thread_id: &str, run: Uuid) -> HttpResponseBuilder {
        let prefix = &self.settings.public_prefix;
        let (mount, _) = self.split_path();
        let thread_id = utf8_percent_encode(thread_id, ENCODED_IN_PATHS);
        let location = format!("{prefix}{mount}/v1/threads/{thread_id}/runs/{run}");
        let mut reply = HttpResponse::Ok();
        reply.insert_header((header::CONTENT_LOCATION, location));
        reply
    }

    /// Fails if the program that embeds the hub does its own authentication.
    pub fn directory(&self) -> Result<&Directory, ApiError> {
        self.settings.authenticator.directory()
    }

    /// Makes a change to the directory, and then tells the cluster's other nodes.
    ///
    /// The change runs in a task of its own. Once it has reached the store it must also reach every
    /// node's memory, even if the client hangs up and this request is dropped.
    pub async fn change_directory<T: 'static>(
        &self,
        change: impl AsyncFnOnce(&Directory) -> Result<T, ApiError> + 'static,
    ) -> Result<T, ApiError> {
        let directory = self.directory()?.clone();
        let task = actix_web::rt::spawn(async move {
            let changed = change(&directory).await?;
            directory.hub().share_settings().await;
            Ok(changed)
        });
        task.await.map_err(|_| HubError::ShuttingDown)?
    }
}
