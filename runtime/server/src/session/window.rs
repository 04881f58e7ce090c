//! A viewer's wish to be written to at most once in a while, with the deltas in between merged.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::StreamExt;
use runbus_bus::{HubError, Subscription};
use runbus_protocol::sse::Frames;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, Sleep};

use crate::error::ApiError;

const MAX_MILLISECONDS: u64 = 5000;
/// What is gathered for one write. A viewer with more than this to catch up on does not wait.
const MAX_GATHERED_BYTES: usize = 256 << 10;

/// What every route that streams events takes.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StreamQuery {
    /// Merges the deltas that come within this many milliseconds, up to 5000.
    merge_ms: Option<u64>,
}

pub(super) struct Window {
    length: Duration,
    closed_until: Pin<Box<Sleep>>,
    /// What ended the subscription, held back until the frames ahead of it have been given.
    failure: Option<HubError>,
}

impl StreamQuery {
    pub fn merge_window(&self) -> Result<Option<Duration>, ApiError> {
        match self.merge_ms {
            None | Some(0) => Ok(None),
            Some(asked @ ..=MAX_MILLISECONDS) => Ok(Some(Duration::from_millis(asked))),
            Some(_) => Err(ApiError::invalid(format!("mergeMs can be {MAX_MILLISECONDS} at most"))),
        }
    }
}

impl Window {
    pub fn new(length: Duration) -> Self {
        Self { length, closed_until: Box::pin(tokio::time::sleep(Duration::ZERO)), failure: None }
    }

    /// All that has come since the last time. After a quiet spell, that is given at once.
    pub fn poll_gathered(
        &mut self,
        subscription: &mut Subscription,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frames, HubError>>> {
        if let Some(failure) = self.failure.take() {
            return Poll::Ready(Some(Err(failure)));
        }
        ready!(self.closed_until.as_mut().poll(context));
        let mut gathered = Vec::new();
        while gathered.len() < MAX_GATHERED_BYTES {
            match subscription.poll_next_unpin(context) {
                Poll::Ready(Some(Ok(frames))) => gathered.extend_from_slice(frames.bytes()),
                nothing if gathered.is_empty() => return nothing,
                Poll::Ready(end) => {
                    self.failure = end.and_then(Result::err);
                    break;
                }
                Poll::Pending => {
                    self.closed_until.as_mut().reset(Instant::now() + self.length);
                    break;
                }
            }
        }
        Poll::Ready(Some(Ok(Frames::from_written(gathered))))
    }
}
