//! Sends a request again if it fails before its first token. After that, viewers would see the
//! reply twice.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures::{StreamExt, stream};

use super::{Delta, Deltas, Provider, Request};
use crate::error::Error;

/// The jitter makes each pause up to twice as long, so that runs which were refused together do not
/// come back together.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(4))
    .with_jitter();
/// A provider that asks for a longer wait fails the run at once.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

/// An attempt that failed before any content.
struct Failure {
    error: Error,
    /// The tokens that it used all the same, if the provider said so.
    usage: Option<Delta>,
}

/// The reply of the first attempt that yields a token, ends, or fails for good.
pub(super) async fn open<'a>(
    provider: &'a dyn Provider,
    request: &'a Request,
    max_retries: u32,
) -> Deltas<'a> {
    let reply = (|| attempt(provider, request))
        .retry(BACKOFF.with_max_times(max_retries as usize))
        .sleep(tokio::time::sleep)
        .adjust(|Failure { error, .. }, pause| {
            Some(pause? + error.retry_after.filter(|wait| *wait <= MAX_RETRY_AFTER)?)
        })
        .notify(|Failure { error, .. }, wait| {
            tracing::info!(?wait, cause = error.cause(), "asking the model again: {error}");
        });
    reply.await.unwrap_or_else(|Failure { error, usage }| {
        stream::iter(usage.map(Ok).into_iter().chain([Err(error)])).boxed()
    })
}

/// Sends the request once, and reads up to the reply's first content.
async fn attempt<'a>(
    provider: &'a dyn Provider,
    request: &'a Request,
) -> Result<Deltas<'a>, Failure> {
    let mut deltas = provider.stream(request).fuse();
    let mut usage = None;
    loop {
        match deltas.next().await {
            Some(Ok(tokens @ Delta::Usage(_))) => usage = Some(tokens),
            Some(Ok(Delta::Text(text) | Delta::Reasoning(text))) if text.is_empty() => {}
            Some(Err(error)) => return Err(Failure { error, usage }),
            first => {
                let read = usage.map(Ok).into_iter().chain(first);
                return Ok(stream::iter(read).chain(deltas).boxed());
            }
        }
    }
}
