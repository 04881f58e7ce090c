//! Signed posts to an address that the operator chose, as Standard Webhooks has them.
//!
//! This file makes one attempt at a post. `agent` retries the posts that start a run, and the hub
//! retries those that carry a notice. `allowed` says which addresses the API may choose.

mod agent;
mod allowed;

use std::time::Duration;

pub use agent::{Table, WebhookAgent};
pub use allowed::AllowedAddresses;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{Client, ClientBuilder, StatusCode, Url};
use runbus_bus::{Listener, Notice, Undelivered};
use sha2::Sha256;

/// The shortest key, and the time for an answer, that Standard Webhooks recommends.
const MIN_KEY_BYTES: usize = 24;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

/// An address that takes signed posts. As a [`Listener`] it is told of runs that end.
#[derive(Clone)]
pub struct Webhook {
    client: Client,
    url: Url,
    keys: Vec<Hmac<Sha256>>,
}

/// Why a [`Webhook`] cannot be set up. It repeats no value, since that may be a secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum WebhookError {
    #[error("the URL must begin with http:// or https:// and name a host")]
    Url,
    #[error(
        "the secret must be whsec_ and then at least {MIN_KEY_BYTES} bytes in base64, as from: echo whsec_$(openssl rand -base64 32)"
    )]
    Secret,
    #[error("its URL is not under any of the config file's allowed_webhooks")]
    NotAllowed,
    #[error("the HTTP client cannot be set up: {0}")]
    Client(String),
}

/// An attempt that got no 2xx. Nothing of a reply's body is kept, since it may repeat the request.
#[derive(Debug, thiserror::Error)]
enum PostError {
    #[error("no answer: {0:?}")]
    NoAnswer(reqwest::Error),
    #[error("the answer was HTTP {0}")]
    Answered(StatusCode, Option<Duration>),
}

impl Webhook {
    /// Posts to `url`, signed with `secret`. It follows only a 307 or 308 to its own origin.
    pub fn new(url: &str, secret: &str) -> Result<Self, WebhookError> {
        Self::with_secrets(url, [secret])
    }

    /// As [`Self::new`], with a signature for each of `secrets`. A receiver accepts a post if it
    /// knows any one of them, so it can change its secret without missing a post.
    pub fn with_secrets(
        url: &str,
        secrets: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, WebhookError> {
        let keys = secrets.into_iter().map(|secret| key_of(secret.as_ref()));
        let keys = keys.collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty());
        Ok(Self {
            keys: keys.ok_or(WebhookError::Secret)?,
            url: runbus_client::http_url(url).ok_or(WebhookError::Url)?,
            client: client_of(runbus_client::http_client())?,
        })
    }

    /// Fails unless its URL is among the `allowed` ones, and follows no redirect out of them.
    pub fn within(self, allowed: AllowedAddresses) -> Result<Self, WebhookError> {
        if !allowed.allows(self.url.as_str()) {
            return Err(WebhookError::NotAllowed);
        }
        let redirects = runbus_client::redirects_to(move |url| allowed.allows(url.as_str()));
        Ok(Self { client: client_of(runbus_client::http_client().redirect(redirects))?, ..self })
    }

    /// The value of the header `webhook-signature`.
    fn signatures(&self, id: &str, timestamp: i64, body: &[u8]) -> String {
        let sign = |key: &Hmac<Sha256>| {
            let signed = key.clone().chain_update(format!("{id}.{timestamp}.")).chain_update(body);
            format!("v1,{}", STANDARD.encode(signed.finalize().into_bytes()))
        };
        self.keys.iter().map(sign).collect::<Vec<_>>().join(" ")
    }

    fn post(
        &self,
        id: &str,
        body: Bytes,
        headers: HeaderMap,
    ) -> impl Future<Output = Result<(), PostError>> + use<> {
        let now = jiff::Timestamp::now().as_second();
        let request = (self.client.post(self.url.clone()))
            .headers(headers)
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .header("webhook-signature", self.signatures(id, now, &body));
        async move {
            let sent = request.body(body).send().await;
            let response = sent.map_err(|error| PostError::NoAnswer(error.without_url()))?;
            match response.status() {
                status if status.is_success() => Ok(()),
                status => {
                    Err(PostError::Answered(status, runbus_client::retry_after(response.headers())))
                }
            }
        }
    }
}

fn client_of(builder: ClientBuilder) -> Result<Client, WebhookError> {
    builder.timeout(ANSWER_TIMEOUT).build().map_err(|error| WebhookError::Client(error.to_string()))
}

fn key_of(secret: &str) -> Option<Hmac<Sha256>> {
    let secret = secret.trim();
    let key = STANDARD_PAD_INDIFFERENT.decode(secret.strip_prefix("whsec_").unwrap_or(secret));
    Hmac::new_from_slice(&key.ok().filter(|key| key.len() >= MIN_KEY_BYTES)?).ok()
}

impl PostError {
    fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::NoAnswer(_) => None,
            Self::Answered(_, retry_after) => *retry_after,
        }
    }
}

impl Listener for Webhook {
    fn deliver(&self, notice: &Notice) -> BoxFuture<'static, Result<(), Undelivered>> {
        let undelivered = |failure: PostError| {
            let mut undelivered = Undelivered::new(&failure);
            undelivered.retry_after = failure.retry_after();
            undelivered.is_final = matches!(failure, PostError::Answered(StatusCode::GONE, _));
            undelivered
        };
        self.post(&notice.id, notice.body.clone().into(), HeaderMap::new())
            .map_err(undelivered)
            .boxed()
    }
}
