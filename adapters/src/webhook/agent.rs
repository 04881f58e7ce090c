//! An agent that is told of a run by a webhook, and answers later by publishing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{StatusCode, Url};
use runbus_bus::{
    Agent, AgentError, AgentRun, AgentSpec, AgentTrace, Callback, Listener, ServerAddress,
};
use serde::Deserialize;
use serde_json::json;
use serde_with::{As, OneOrMany, Same};

use super::{PostError, Webhook, WebhookError};
use crate::config::{AgentTable, BuildContext, secrets};
use crate::trace::{server_of, trace_headers};

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(8))
    .without_max_times();
const ENCODED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The keys of `kind = "webhook"`.
#[derive(Deserialize)]
pub struct Table {
    url: Option<String>,
    #[serde(default, with = "As::<OneOrMany<Same>>")]
    secret: Vec<String>,
    #[serde(default, with = "humantime_serde")]
    retry_for: Option<Duration>,
}

impl AgentTable for Table {
    fn build(&self, context: &BuildContext<'_>) -> anyhow::Result<AgentSpec> {
        let url = self.url.as_deref().context("a webhook agent needs a url")?;
        let webhook = Webhook::with_secrets(url, &self.secret)?;
        let mut agent = WebhookAgent::new(webhook, context.hub_url).context("public_url")?;
        agent.retry_for = self.retry_for.unwrap_or(agent.retry_for);
        Ok(agent.into())
    }

    fn secrets(&self) -> Vec<String> {
        let of_url = self.url.iter().flat_map(|url| secrets::of_url(url));
        self.secret.iter().cloned().chain(of_url).collect()
    }
}

/// Posts `{input, callbackUrl, callbackToken}` for each run, and notice of a run that ends without
/// it.
#[derive(Clone)]
pub struct WebhookAgent {
    webhook: Webhook,
    hub_url: Url,
    retry_for: Duration,
}

impl WebhookAgent {
    /// An agent behind `webhook`, which reaches the hub's routes under `hub_url`.
    pub fn new(webhook: Webhook, hub_url: &str) -> Result<Self, WebhookError> {
        let hub_url = runbus_client::http_url(hub_url).ok_or(WebhookError::Url)?;
        Ok(Self { webhook, hub_url, retry_for: Duration::from_mins(1) })
    }

    /// Sets how long a run is offered again before it fails. By default, a minute.
    #[must_use]
    pub fn retry_for(self, retry_for: Duration) -> Self {
        Self { retry_for, ..self }
    }

    async fn hand_over(self, run: AgentRun) -> Result<(), AgentError> {
        let callback = run.callback.ok_or("the hub gave no callback")?;
        let id = format!("{}-start", callback.run.id);
        let body = self.body(&callback, &run.input.to_json());
        let headers =
            trace_headers(run.emitter.trace().map(AgentTrace::headers).unwrap_or_default());
        let began = Instant::now();
        let mut pauses = BACKOFF.build();
        loop {
            let failure = match self.webhook.post(&id, body.clone(), headers.clone()).await {
                Err(failure) if !callback.is_used() => failure,
                _ => return Ok(()),
            };
            let wait = failure.retry_after().max(pauses.next()).unwrap_or_default();
            if !is_transient(&failure) || began.elapsed().saturating_add(wait) > self.retry_for {
                return Err(unavailable(failure));
            }
            tracing::warn!(run = %callback.run.id, cause = %failure, "a webhook agent has not taken its run yet");
            tokio::select! {
                () = run.emitter.cancelled() => return Ok(()),
                () = tokio::time::sleep(wait) => {}
            }
            if callback.is_used() {
                return Ok(());
            }
        }
    }

    fn body(&self, callback: &Callback, input: &str) -> Bytes {
        let id = callback.run.id.to_string();
        let url = callback_url(&self.hub_url, &callback.run.thread.thread_id, &id);
        let head = json!({
            "type": "run.start", "id": id, "deadline": callback.deadline,
            "callbackUrl": url.as_str(), "callbackToken": callback.token,
        });
        // The input is spliced in as text, so that it is not serialised again.
        [head.to_string().trim_end_matches('}'), ",\"input\":", input, "}"].concat().into()
    }
}

impl Agent for WebhookAgent {
    fn run(&self, run: AgentRun) -> LocalBoxFuture<'static, Result<(), AgentError>> {
        self.clone().hand_over(run).boxed_local()
    }

    /// An agent may publish the whole run before it answers the post, so the post outlives the run
    /// a little.
    fn grace(&self) -> Duration {
        Duration::from_secs(2)
    }

    fn server(&self) -> Option<ServerAddress> {
        server_of(&self.webhook.url)
    }

    fn timeout(&self) -> Option<Duration> {
        Some(Duration::from_hours(1))
    }

    fn calls_back(&self) -> Option<Arc<dyn Listener>> {
        Some(Arc::new(self.webhook.clone()))
    }
}

/// The id is encoded here, since `Url` would drop a tab or a line end from it.
fn callback_url(hub_url: &Url, thread_id: &str, run_id: &str) -> Url {
    let mut url = hub_url.clone();
    let root = hub_url.path().trim_end_matches('/');
    let thread = utf8_percent_encode(thread_id, ENCODED_IN_PATHS);
    url.set_path(&format!("{root}/v1/threads/{thread}/runs/{run_id}/events"));
    url
}

/// Whether the same request could fare better later.
fn is_transient(failure: &PostError) -> bool {
    match failure {
        PostError::NoAnswer(_) => true,
        PostError::Answered(StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS, _) => true,
        PostError::Answered(status, _) => status.is_server_error(),
    }
}

fn unavailable(failure: PostError) -> AgentError {
    let message = match &failure {
        PostError::NoAnswer(_) => "the agent could not be reached".into(),
        PostError::Answered(status, _) => format!("the agent answered with HTTP {status}"),
    };
    AgentError::unavailable(message).caused_by(failure)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callback_names_its_thread_whatever_the_id_holds() {
        let url = callback_url(&"https://example.com/hub/".parse().unwrap(), "a-\t\n/é%", "r");
        let thread = "a-%09%0A%2F%C3%A9%25";
        assert_eq!(
            url.as_str(),
            format!("https://example.com/hub/v1/threads/{thread}/runs/r/events")
        );
    }
}
