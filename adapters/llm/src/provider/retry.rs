//! Asking again, up to the first token. After it, viewers would see the reply twice.

use std::time::Duration;

use futures::StreamExt;

use super::{Delta, Deltas, Provider, Request};

const FIRST_WAIT: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(8);
/// A provider that asks for a longer wait fails the run at once.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// The reply of the first attempt that yields a token, ends, or fails for good.
pub(crate) async fn open<'a>(
    provider: &'a dyn Provider,
    request: &'a Request,
    mut retries_left: u32,
) -> Deltas<'a> {
    let mut backoff = FIRST_WAIT;
    loop {
        let mut deltas = provider.stream(request).fuse();
        let mut usage = None;
        let first = loop {
            match deltas.next().await {
                Some(Ok(Delta::Usage(tokens))) => usage = Some(Ok(Delta::Usage(tokens))),
                Some(Ok(Delta::Text(text) | Delta::Reasoning(text))) if text.is_empty() => {}
                first => break first,
            }
        };
        let wait = match &first {
            Some(Err(error)) if retries_left > 0 => {
                error.retry_after.filter(|wait| *wait <= MAX_WAIT).map(|wait| (error, wait))
            }
            _ => None,
        };
        let Some((error, least)) = wait else {
            return futures::stream::iter(usage.into_iter().chain(first)).chain(deltas).boxed();
        };
        // Runs that were refused together should not come back together.
        let wait = least + backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
        tracing::info!(?wait, cause = error.cause(), "asking the model again: {error}");
        drop(deltas);
        tokio::time::sleep(wait).await;
        retries_left = retries_left - 1;
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}
