//! When a quiet stream needs a keep-alive, and when a stalled one is given up.

use std::time::{Duration, Instant};

#[derive(Debug)]
pub(super) struct Pulse {
    keep_alive_interval: Duration,
    viewer_timeout: Duration,
    last_sent: Instant,
    /// The last time that the socket was seen to have room.
    last_accepting: Instant,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Fine,
    KeepAlive,
    Evict,
}

impl Pulse {
    pub fn new(now: Instant, keep_alive_interval: Duration, viewer_timeout: Duration) -> Self {
        Self { keep_alive_interval, viewer_timeout, last_sent: now, last_accepting: now }
    }

    /// How often [`Self::check`] is to be called.
    pub fn period(&self) -> Duration {
        (self.keep_alive_interval.min(self.viewer_timeout) / 3).max(Duration::from_millis(10))
    }

    /// `has_sent` covers the time since the last check. `is_waiting` means for events, not for the socket.
    pub fn check(&mut self, now: Instant, has_sent: bool, is_waiting: bool) -> Verdict {
        if has_sent {
            // It may have been as early as the last check.
            self.last_sent = now.checked_sub(self.period()).unwrap_or(now);
        }
        if has_sent || is_waiting {
            self.last_accepting = now;
        }
        if now - self.last_accepting >= self.viewer_timeout {
            Verdict::Evict
        } else if is_waiting && now - self.last_sent + self.period() / 2 >= self.keep_alive_interval
        {
            Verdict::KeepAlive
        } else {
            Verdict::Fine
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which the first verdict other than `Fine` comes, checking every 5 s for 10 minutes.
    fn first_verdict(has_sent: bool, is_waiting: bool) -> Option<(u64, Verdict)> {
        let start = Instant::now();
        let mut pulse = Pulse::new(start, Duration::from_secs(15), Duration::from_secs(300));
        let check = |second| {
            (second, pulse.check(start + Duration::from_secs(second), has_sent, is_waiting))
        };
        (5..=600).step_by(5).map(check).find(|(_, verdict)| *verdict != Verdict::Fine)
    }

    #[test]
    fn a_quiet_stream_is_kept_alive_a_stalled_one_evicted_and_a_busy_one_left_alone() {
        assert_eq!(first_verdict(false, true), Some((15, Verdict::KeepAlive)));
        assert_eq!(first_verdict(false, false), Some((300, Verdict::Evict)));
        assert_eq!(first_verdict(true, false), None);
    }
}
