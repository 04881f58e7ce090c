//! Trying again while a hub cannot be reached.

use std::iter::{self, Chain, Once};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use reqwest::{RequestBuilder, Response};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{Error, Rejection};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// A series of attempts to reconnect. It ends when an event arrives.
pub(super) struct Outage {
    began: Instant,
    pauses: Chain<Once<Duration>, ExponentialBackoff>,
}

impl Outage {
    /// The first attempt is made at once. Jitter keeps the clients of a restarted hub from all
    /// coming back together; it can double a pause, so the bounds are halved.
    fn begin() -> Self {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE / 2)
            .with_max_delay(LONGEST_PAUSE / 2)
            .with_jitter()
            .without_max_times();
        Self { began: Instant::now(), pauses: iter::once(Duration::ZERO).chain(backoff.build()) }
    }

    /// The outage to which the end of a connection belongs. A connection that lasted a while was a
    /// success even if it brought no event, so a new outage begins.
    pub fn after(ongoing: Option<Self>, opened: Instant) -> Self {
        ongoing.filter(|_| opened.elapsed() < LONGEST_PAUSE).unwrap_or_else(Self::begin)
    }

    /// Sends `request` until it succeeds or is refused for good. Returns `None` if the outage lasts
    /// longer than `window`.
    pub async fn retry(
        &mut self,
        request: RequestBuilder,
        window: Duration,
    ) -> Option<Result<Response, Error>> {
        let deadline = later(self.began, window);
        let mut requested_pause = Duration::ZERO;
        loop {
            let next_try = later(Instant::now(), self.pauses.next()?.max(requested_pause));
            if next_try >= deadline {
                return None;
            }
            sleep_until(next_try).await;
            let request = request.try_clone()?;
            let attempt = async { Rejection::check(request.send().await?).await };
            match timeout_at(deadline, attempt).await.ok()? {
                Err(error) if error.is_retryable() => {
                    requested_pause = error.retry_after().unwrap_or_default();
                }
                answer => return Some(answer),
            }
        }
    }
}

/// `wait` after `from`, cut to a year so that no setting or header overflows the clock.
fn later(from: Instant, wait: Duration) -> Instant {
    from + wait.min(Duration::from_secs(365 * 24 * 3600))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_begin_at_zero_and_double_up_to_the_longest() {
        let mut pauses = Outage::begin().pauses;
        assert_eq!(pauses.next(), Some(Duration::ZERO));
        for upper_ms in [100, 200, 400, 800, 1600, 3200, 5000, 5000, 5000] {
            let pause_ms = pauses.next().unwrap().as_millis();
            // `backon` multiplies floats, so a bound may be missed by a fraction of a millisecond.
            assert!((upper_ms / 2 - 1..=upper_ms).contains(&pause_ms), "{pause_ms} of {upper_ms}");
        }
    }
}
