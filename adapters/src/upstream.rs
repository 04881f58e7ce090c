//! An agent that is an AG-UI endpoint. Nothing of its address or its replies reaches a viewer.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, RequestBuilder, Response, Url};
use runbus_bus::{Agent, AgentError, AgentRun, AgentSpec, AgentTrace, Emitter, ServerAddress};
use runbus_client::ItemsError;
use runbus_protocol::sse;
use serde::Deserialize;
use thread_local::ThreadLocal;
use tokio::time::Instant;

use crate::config::{AgentTable, BuildContext, secrets};
use crate::secrets::Secrets;
use crate::trace::{server_of, trace_headers};

/// With other bytes outside ASCII, these are percent-encoded in the headers that name the caller.
const ENCODED_IN_HEADERS: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

/// The pauses before an upstream that is down is tried again. They stay short, since a person is
/// waiting, and are spread out, since every waiting run comes back at once.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_millis(400))
    .with_jitter()
    .without_max_times();

/// The keys of `kind = "upstream"`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Table {
    url: Option<String>,
    headers: BTreeMap<String, String>,
    forward_headers: Vec<String>,
    #[serde(with = "humantime_serde")]
    retry_for: Option<Duration>,
}

impl AgentTable for Table {
    fn build(&self, _: &BuildContext<'_>) -> anyhow::Result<AgentSpec> {
        let url = self.url.as_deref().context("an upstream agent needs a url")?;
        let mut agent = UpstreamAgent::new(url)?;
        for (name, value) in &self.headers {
            agent = agent.header(name, value)?;
        }
        agent.retry_for = self.retry_for.unwrap_or(agent.retry_for);
        let mut spec = AgentSpec::new(agent);
        spec.forward_headers.clone_from(&self.forward_headers);
        Ok(spec)
    }

    fn secrets(&self) -> Vec<String> {
        let of_url = self.url.iter().flat_map(|url| secrets::of_url(url));
        of_url.chain(secrets::of_headers(&self.headers)).collect()
    }
}

/// Posts each run's input to a URL, and relays the events that come back.
///
/// It follows only a 307 or 308 to its own origin.
/// The headers `X-Runbus-Tenant` and `X-Runbus-User` say who the run is for.
pub struct UpstreamAgent {
    /// A connection is served by the OS thread that made it, so each has a pool of its own.
    clients: ThreadLocal<Client>,
    url: Url,
    headers: HeaderMap,
    secrets: Secrets,
    retry_for: Duration,
}

/// Why an [`UpstreamAgent`] cannot be set up. It repeats no value, since that may be a secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum UpstreamError {
    #[error("the URL must begin with http:// or https:// and name a host")]
    Url,
    #[error("the header {0:?} has a character that HTTP does not allow")]
    Header(String),
    #[error("the HTTP client cannot be set up: {0}")]
    Client(String),
}

impl UpstreamAgent {
    /// An agent for the endpoint at `url`.
    pub fn new(url: &str) -> Result<Self, UpstreamError> {
        let url = runbus_client::http_url(url).ok_or(UpstreamError::Url)?;
        let clients = ThreadLocal::new();
        clients.get_or_try(client).map_err(|error| UpstreamError::Client(error.to_string()))?;
        let mut secrets = Secrets::default();
        for (_, value) in url.query_pairs() {
            secrets.add(&value);
        }
        let defaults = [(CONTENT_TYPE, "application/json"), (ACCEPT, sse::MEDIA_TYPE)];
        let headers = defaults
            .into_iter()
            .map(|(name, value)| (name, HeaderValue::from_static(value)))
            .collect();
        Ok(Self { clients, url, headers, secrets, retry_for: Duration::from_secs(5) })
    }

    /// Sets how long a run waits for an endpoint that is down, as while it restarts. By default,
    /// five seconds.
    #[must_use]
    pub fn retry_for(self, retry_for: Duration) -> Self {
        Self { retry_for, ..self }
    }

    /// Sends this header with every run. Its value is treated as a secret.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, UpstreamError> {
        insert_header(&mut self.headers, &mut self.secrets, name, value)?;
        Ok(self)
    }
}

impl Agent for UpstreamAgent {
    fn run(&self, run: AgentRun) -> LocalBoxFuture<'static, Result<(), AgentError>> {
        let mut headers = HeaderMap::new();
        let mut secrets = self.secrets.clone();
        for (name, value) in &run.headers {
            if !name.to_ascii_lowercase().starts_with("x-runbus-") {
                // A client's header that HTTP does not allow is left out.
                let _ = insert_header(&mut headers, &mut secrets, name, value);
            }
        }
        let client = match self.clients.get_or_try(client) {
            Ok(client) => client,
            Err(error) => return futures::future::err(lost(error)).boxed_local(),
        };
        headers.extend(trace_headers(
            run.emitter.trace().map(AgentTrace::headers).unwrap_or_default(),
        ));
        // The operator's headers replace a client's.
        let mut request =
            client.post(self.url.clone()).headers(headers).headers(self.headers.clone());
        let caller = run.emitter.caller();
        for (name, value) in
            [("x-runbus-tenant", Some(&caller.tenant)), ("x-runbus-user", caller.user.as_ref())]
        {
            if let Some(value) = value {
                request = request
                    .header(name, utf8_percent_encode(value, ENCODED_IN_HEADERS).to_string());
            }
        }
        let sending = send(request.body(run.input.to_json()), self.retry_for);
        let emitter = run.emitter;
        async move { relay(sending.await?, emitter, secrets).await }.boxed_local()
    }

    fn server(&self) -> Option<ServerAddress> {
        server_of(&self.url)
    }

    fn speaks_ag_ui(&self) -> bool {
        true
    }

    fn never_blocks(&self) -> bool {
        true
    }
}

fn client() -> reqwest::Result<Client> {
    // uvicorn and Node close an idle connection after 5 s, and a run cannot be posted twice.
    runbus_client::http_client().pool_idle_timeout(Duration::from_secs(2)).build()
}

/// Adds a header, and records its value as a secret.
fn insert_header(
    headers: &mut HeaderMap,
    secrets: &mut Secrets,
    name: &str,
    value: &str,
) -> Result<(), UpstreamError> {
    let (Ok(name), Ok(mut sensitive)) = (HeaderName::try_from(name), HeaderValue::from_str(value))
    else {
        return Err(UpstreamError::Header(name.to_owned()));
    };
    sensitive.set_sensitive(true);
    headers.insert(name, sensitive);
    // The part that matters comes after any scheme, such as `Bearer`.
    secrets.add(value.rsplit(' ').next().unwrap_or(value));
    Ok(())
}

/// Posts a run, and tries again for as long as `retry_for` while the upstream is down. A Stop drops
/// this future, which ends a pause at once.
async fn send(request: RequestBuilder, retry_for: Duration) -> Result<Response, AgentError> {
    let began = Instant::now();
    let mut pauses = BACKOFF.build();
    loop {
        let attempt = request.try_clone().ok_or("the request cannot be built")?;
        let error = match attempt.send().await {
            Ok(response) => return Ok(response),
            // The agent may have begun the run, so it must not be posted again.
            Err(error) if !error.is_connect() => return Err(lost(error)),
            Err(error) => error,
        };
        let time_left = retry_for.saturating_sub(began.elapsed());
        if !is_down(&error) || time_left.is_zero() {
            let unavailable = AgentError::unavailable("the agent could not be reached");
            return Err(unavailable.caused_by(error.without_url()));
        }
        tokio::time::sleep(pauses.next().unwrap_or_default().min(time_left)).await;
    }
}

/// Whether a connection failed as it does while a server or its container restarts. Waiting would
/// not help against a bad certificate, for example.
fn is_down(error: &reqwest::Error) -> bool {
    use ErrorKind::*;
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let mut kinds = causes.filter_map(|cause| cause.downcast_ref()).map(io::Error::kind);
    error.is_dns()
        || kinds.any(|kind| {
            matches!(
                kind,
                ConnectionRefused | ConnectionReset | HostUnreachable | NetworkUnreachable
            )
        })
}

fn lost(error: reqwest::Error) -> AgentError {
    AgentError::new("agent_disconnected", "the connection to the agent was lost")
        .caused_by(error.without_url())
}

async fn relay(response: Response, emitter: Emitter, secrets: Secrets) -> Result<(), AgentError> {
    if !response.status().is_success() {
        return Err(refusal(response, &secrets).await);
    }
    let mut reads = pin!(runbus_client::items(response, emitter.max_event_bytes()));
    while let Some(items) = reads.next().await {
        match items {
            Ok(items) => emitter.emit_json(items).await?,
            Err(ItemsError::Transport(error)) => return Err(lost(error)),
            Err(ItemsError::Violation(violation)) => return Err(AgentError::unreadable(violation)),
            Err(ItemsError::NotAgUi(content)) => {
                let message = format!("the agent answered with {content}, not with AG-UI events");
                let cause = format!("its reply: {:?}", secrets.loggable(&content.start));
                return Err(AgentError::unavailable(message).caused_by(cause));
            }
            Err(other) => return Err(other.into()),
        }
    }
    Ok(())
}

async fn refusal(mut response: Response, secrets: &Secrets) -> AgentError {
    let status = response.status();
    let start = tokio::time::timeout(Duration::from_secs(1), response.chunk()).await;
    let said = secrets.loggable(&start.ok().and_then(Result::ok).flatten().unwrap_or_default());
    let hint = if status.is_redirection() {
        "; only a 307 or 308 to the same origin is followed, so check the URL's scheme, host and last slash"
    } else {
        ""
    };
    AgentError::unavailable(format!("the agent answered with HTTP {status}"))
        .caused_by(format!("its reply: {said:?}{hint}"))
}
