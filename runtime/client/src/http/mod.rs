//! An agent that is reached by HTTP.
//!
//! | File | Job |
//! | --- | --- |
//! | `connection` | Reading one run's stream |
//! | `follow` | Reading every run of a thread |
//! | `outage` | Trying again while a hub cannot be reached |
//! | `tree` | Pages of a thread's messages, and switching its branches |
//! | `routes` | The URLs of a runbus hub |

mod connection;
mod follow;
mod outage;
mod routes;
mod tree;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use connection::{Connection, RunLocation, RunUrl};
use futures::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, Response, Url};
use runbus_protocol::{Limits, PROTOCOL_VERSION, Transcript, protobuf, sse};
pub use tree::{PageQuery, PathMessage};

use crate::transport::{http_client, media_type, read_body};
use crate::types::{AgentCapabilities, Role};
use crate::{Agent, Error, EventStream, Rejection, RunAgentInput};

/// The default is long enough for a hub to drain for its 30 seconds and start again.
const RECONNECT_WINDOW: Duration = Duration::from_secs(60);
/// How long a cancel waits for the run's response headers. A hub sends them at once, so a server
/// that takes longer has no cancel route.
const HEADERS_TIMEOUT: Duration = Duration::from_secs(1);
/// The timeout of the requests that are not streams.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// An AG-UI endpoint, reached by HTTP. Clones share their connections.
///
/// Its streams are checked as the official client checks them. Chunks arrive expanded, 0.x events
/// translated, and unknown fields removed; an unknown type arrives as [`Event::Unknown`].
///
/// ```no_run
/// use futures::TryStreamExt;
/// use runbus_client::{Agent, Event, HttpAgent, Message, RunAgentInput};
///
/// # async fn example() -> Result<(), runbus_client::Error> {
/// let agent = HttpAgent::new("http://127.0.0.1:8401/agents/support")?.with_token("TOKEN")?;
/// let mut events = agent.run(RunAgentInput::new("thread", "run", [Message::user("1", "Hi")]));
/// while let Some(event) = events.try_next().await? {
///     if let Event::TextMessageContent(content) = event {
///         print!("{}", content.delta);
///     }
/// }
/// # Ok(()) }
/// ```
///
/// [`Event::Unknown`]: crate::Event::Unknown
#[derive(Clone)]
pub struct HttpAgent {
    url: Url,
    client: Client,
    headers: HeaderMap,
    wants_protobuf: bool,
    reconnect_window: Duration,
    limits: Limits,
    /// The runs being read, so that they can be cancelled.
    live: Arc<Mutex<HashMap<RunKey, Weak<RunUrl>>>>,
}

/// A thread's id and a run's.
type RunKey = (String, String);

impl HttpAgent {
    /// The agent at `url`, through a client from [`http_client`].
    pub fn new(url: &str) -> Result<Self, Error> {
        Self::with_client(url, http_client().build()?)
    }

    /// The agent at `url`, through your own client, whose redirect policy and timeouts apply.
    pub fn with_client(url: &str, client: Client) -> Result<Self, Error> {
        Ok(Self {
            url: crate::http_url(url).ok_or_else(|| {
                Error::Config("the agent's URL must be whole, as in http://127.0.0.1:8401/".into())
            })?,
            client,
            headers: HeaderMap::new(),
            wants_protobuf: false,
            reconnect_window: RECONNECT_WINDOW,
            limits: crate::default_limits(),
            live: Arc::default(),
        })
    }

    /// Sends `Authorization: Bearer TOKEN` with every request.
    pub fn with_token(self, token: &str) -> Result<Self, Error> {
        self.with_header(AUTHORIZATION.as_str(), &format!("Bearer {}", token.trim()))
    }

    /// Sends this header with every request, in place of an earlier one of its name.
    pub fn with_header(self, name: &str, value: &str) -> Result<Self, Error> {
        let name = HeaderName::try_from(name).map_err(|_| {
            Error::Config("a header's name has a character that HTTP forbids".into())
        })?;
        let value = HeaderValue::try_from(value).map_err(|_| {
            Error::Config(format!("the header {name} has a character that HTTP forbids"))
        })?;
        Ok(self.with_headers(HeaderMap::from_iter([(name, value)])))
    }

    /// Sends these headers with every request, in place of earlier ones of their names.
    #[must_use]
    pub fn with_headers(mut self, mut headers: HeaderMap) -> Self {
        for value in headers.values_mut() {
            value.set_sensitive(true);
        }
        self.headers.extend(headers);
        self
    }

    /// Asks for protobuf. A server that answers in SSE is still understood.
    ///
    /// Protobuf frames have no ids, so a reconnection reads the run again from its start, and
    /// passes over what you have had.
    #[must_use]
    pub fn with_protobuf(mut self) -> Self {
        self.wants_protobuf = true;
        self
    }

    /// How long to keep trying when a hub's stream breaks: 60 seconds by default, and zero for
    /// never.
    #[must_use]
    pub fn with_reconnect_window(mut self, window: Duration) -> Self {
        self.reconnect_window = window;
        self
    }

    /// The limits on an event's size (10 MiB by default), its nesting (128) and its ids (none).
    #[must_use]
    pub fn with_limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// A run on a runbus hub, from its first event, and then live until it ends.
    ///
    /// These are the run's own events, without the messages and state that it began from.
    /// [`Runner::attach`](crate::Runner::attach) gives the whole thread.
    pub fn attach_run(&self, thread_id: &str, run_id: &str) -> EventStream {
        let run = routes::below(&routes::thread(&self.url, thread_id), &["runs", run_id]);
        let request = self.request(Method::GET, routes::below(&run, &["events"]));
        let request = Self::accepting_events(request, self.wants_protobuf);
        let run_url = self.track(thread_id, run_id);
        run_url.send_replace(RunLocation::Hub(run));
        Connection::stream(self.clone(), request, run_url, Some(run_id.into()))
    }

    /// A thread as a runbus hub holds it now, or `None` if the server has no such thread.
    pub async fn transcript(&self, thread_id: &str) -> Result<Option<Transcript>, Error> {
        let limit = self.limits.max_thread_bytes.saturating_add(self.limits.max_state_bytes);
        let url = routes::thread(&self.url, thread_id);
        self.fetch(url, limit, |json| Transcript::from_json(json).ok()).await
    }

    /// Posts `input`, and returns the unread response for [`items`](crate::items). Fails unless its
    /// status is a success.
    pub async fn post(&self, input: RunAgentInput) -> Result<Response, Error> {
        Rejection::check(self.run_request(input).send().await?).await
    }

    fn start(&self, input: RunAgentInput, seen: Option<&str>) -> EventStream {
        let run_url = self.track(&input.thread_id, &input.run_id);
        let run_id = input.run_id.clone();
        let mut request = self.run_request(input);
        if let Some(seen) = seen {
            let encoded = utf8_percent_encode(seen, NON_ALPHANUMERIC).to_string();
            request = request.header("x-runbus-seen", encoded);
        }
        Connection::stream(self.clone(), request, run_url, Some(run_id))
    }

    fn run_request(&self, mut input: RunAgentInput) -> RequestBuilder {
        input.messages.retain(|message| message.role != Role::Activity);
        input.protocol_version.get_or_insert_with(|| PROTOCOL_VERSION.into());
        // Servers of 0.x require these.
        input.tools.get_or_insert_default();
        input.context.get_or_insert_default();
        for free_form in [&mut input.state, &mut input.forwarded_props] {
            if free_form.as_ref().is_none_or(|value| value.is_null()) {
                *free_form = Some(serde_json::json!({}).into());
            }
        }
        let body = serde_json::to_vec(&input).expect("an input has only string keys");
        let request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
        Self::accepting_events(request.headers(self.headers.clone()), self.wants_protobuf)
            .body(body)
    }

    fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.client.request(method, url).headers(self.headers.clone())
    }

    /// Sets `Accept`, replacing any that the user gave, since only these two types can be read.
    fn accepting_events(request: RequestBuilder, protobuf: bool) -> RequestBuilder {
        let types = if protobuf {
            format!("{}, {};q=0.9", protobuf::MEDIA_TYPE, sse::MEDIA_TYPE)
        } else {
            sse::MEDIA_TYPE.into()
        };
        let accept = HeaderValue::try_from(types).expect("media types are ASCII");
        request.headers(HeaderMap::from_iter([(ACCEPT, accept)]))
    }

    /// Registers a run so that [`Agent::cancel`] can find it for as long as its stream is alive.
    fn track(&self, thread_id: &str, run_id: &str) -> Arc<RunUrl> {
        let run_url = Arc::new(RunUrl::new(RunLocation::Unknown));
        let mut live = self.live.lock();
        // Finished runs are removed only when the map would grow, which keeps the cost for each run
        // constant.
        if live.len() == live.capacity() {
            live.retain(|_, run_url| run_url.strong_count() > 0);
            let room = live.len();
            live.reserve(room);
        }
        live.insert((thread_id.into(), run_id.into()), Arc::downgrade(&run_url));
        run_url
    }

    async fn cancel_run(&self, key: RunKey) -> Result<bool, Error> {
        let Some(run_url) = self.live.lock().get(&key).and_then(Weak::upgrade) else {
            return Ok(false);
        };
        let is_known = |location: &RunLocation| *location != RunLocation::Unknown;
        let _ = tokio::time::timeout(HEADERS_TIMEOUT, run_url.subscribe().wait_for(is_known)).await;
        let RunLocation::Hub(run) = run_url.borrow().clone() else { return Ok(false) };
        let request = self.request(Method::POST, routes::below(&run, &["cancel"]));
        match Rejection::check(request.timeout(REQUEST_TIMEOUT).send().await?).await {
            // A 409 means that the run had ended already.
            Err(error) if error.status().is_some_and(|status| status == 409) => Ok(true),
            answer => answer.map(|_| true),
        }
    }

    /// Gets a JSON resource. Returns `None` if the server has no such route.
    async fn fetch<T>(
        &self,
        url: Url,
        limit: usize,
        parse: fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let response = self.request(Method::GET, url).timeout(REQUEST_TIMEOUT).send().await?;
        if matches!(response.status().as_u16(), 404 | 405 | 501) {
            return Ok(None);
        }
        let mut response = Rejection::check(response).await?;
        // A web application may answer every path with its page.
        if media_type(&response).as_deref() != Some("application/json") {
            return Ok(None);
        }
        let mut body = Vec::new();
        read_body(&mut response, &mut body, limit).await?;
        parse(&String::from_utf8_lossy(&body)).map(Some).ok_or_else(|| not_ag_ui(&response))
    }
}

impl Agent for HttpAgent {
    /// Activity messages are left out of the request, and missing fields get their empty values.
    fn run(&self, input: RunAgentInput) -> EventStream {
        self.start(input, None)
    }

    /// Sends `seen` in the header `X-Runbus-Seen`.
    fn run_having_seen(&self, input: RunAgentInput, seen: &str) -> EventStream {
        self.start(input, Some(seen))
    }

    /// Attaching needs a runbus hub.
    fn attach(&self, thread_id: &str) -> EventStream {
        let events = routes::below(&routes::thread(&self.url, thread_id), &["events"]);
        // Only SSE says where the snapshots end and the run's own events begin.
        let request = Self::accepting_events(self.request(Method::GET, events), false);
        Connection::stream(self.clone(), request, Arc::new(RunUrl::new(RunLocation::Unknown)), None)
    }

    /// Posts to the run's cancel route, if the server is a runbus hub.
    fn cancel(&self, thread_id: &str, run_id: &str) -> BoxFuture<'_, Result<bool, Error>> {
        self.cancel_run((thread_id.into(), run_id.into())).boxed()
    }

    /// Reads `URL/capabilities`. AG-UI has no route for this, so most servers give `None`.
    fn capabilities(&self) -> BoxFuture<'_, Result<Option<AgentCapabilities>, Error>> {
        let url = routes::capabilities(&self.url);
        self.fetch(url, self.limits.max_event_bytes, |json| serde_json::from_str(json).ok()).boxed()
    }
}

/// Leaves out the URL's password and query, and the headers' values.
impl fmt::Debug for HttpAgent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = format!("{}{}", self.url.origin().ascii_serialization(), self.url.path());
        let mut agent = formatter.debug_struct("HttpAgent");
        agent.field("url", &url).field("headers", &self.headers).finish_non_exhaustive()
    }
}

fn not_ag_ui(response: &Response) -> Error {
    Error::NotAgUi(media_type(response).unwrap_or_else(|| "no content type".into()))
}
