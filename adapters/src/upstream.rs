//! An agent that is an AG-UI endpoint. Nothing of its address or its replies reaches a viewer.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, RequestBuilder, Response, Url};
use runbus_bus::{Agent, AgentError, AgentRun, AgentSpec, Emitter};
use runbus_client::ItemsError;
use runbus_protocol::sse;
use serde::Deserialize;

use crate::config::{AgentTable, BuildContext, secrets};
use crate::secrets::Secrets;

/// With other bytes outside ASCII, these are percent-encoded in the headers that name the caller.
const ENCODED_IN_HEADERS: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

/// The keys of `kind = "upstream"`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Table {
    url: Option<String>,
    headers: BTreeMap<String, String>,
    forward_headers: Vec<String>,
}

impl AgentTable for Table {
    fn build(&self, _: &BuildContext<'_>) -> anyhow::Result<AgentSpec> {
        let url = self.url.as_deref().context("an upstream agent needs a url")?;
        let mut agent = UpstreamAgent::new(url)?;
        for (name, value) in &self.headers {
            agent = agent.header(name, value)?;
        }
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
    client: Client,
    url: Url,
    headers: HeaderMap,
    secrets: Secrets,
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
        // uvicorn and Node close an idle connection after 5 s, and a run cannot be posted twice.
        let client = runbus_client::http_client().pool_idle_timeout(Duration::from_secs(2)).build();
        let client = client.map_err(|error| UpstreamError::Client(error.to_string()))?;
        let mut secrets = Secrets::default();
        for (_, value) in url.query_pairs() {
            secrets.add(&value);
        }
        let defaults = [(CONTENT_TYPE, "application/json"), (ACCEPT, sse::MEDIA_TYPE)];
        let headers = defaults
            .into_iter()
            .map(|(name, value)| (name, HeaderValue::from_static(value)))
            .collect();
        Ok(Self { client, url, headers, secrets })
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
        // The operator's headers replace a client's.
        let mut request =
            self.client.post(self.url.clone()).headers(headers).headers(self.headers.clone());
        let caller = run.emitter.caller();
        for (name, value) in
            [("x-runbus-tenant", Some(&caller.tenant)), ("x-runbus-user", caller.user.as_ref())]
        {
            if let Some(value) = value {
                request = request
                    .header(name, utf8_percent_encode(value, ENCODED_IN_HEADERS).to_string());
            }
        }
        relay(request.body(run.input.to_json()), run.emitter, secrets).boxed_local()
    }

    fn speaks_ag_ui(&self) -> bool {
        true
    }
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

async fn relay(
    request: RequestBuilder,
    emitter: Emitter,
    secrets: Secrets,
) -> Result<(), AgentError> {
    let lost = |error: reqwest::Error| {
        AgentError::new("agent_disconnected", "the connection to the agent was lost")
            .caused_by(error.without_url())
    };
    let response = request.send().await.map_err(|error| {
        if error.is_connect() {
            AgentError::unavailable("the agent could not be reached").caused_by(error.without_url())
        } else {
            lost(error)
        }
    })?;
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
