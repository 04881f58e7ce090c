//! When a quiet viewer gets a keep-alive, and when a stalled one is evicted.
//!
//! The timer is checked at intervals and not for each write, so a busy stream never reads the
//! clock.

use std::time::{Duration, Instant};

#[derive(Debug)]
pub(super) struct IdleTimer {
    keep_alive_interval: Duration,
    viewer_timeout: Duration,
    last_sent: Instant,
    /// The last time that the socket was seen to accept bytes, or to be ready for more.
    last_writable: Instant,
}

/// What the viewer's socket has done since the last check.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Activity {
    /// It accepted some bytes.
    Sent,
    /// It had room, but there was nothing to send.
    Quiet,
    /// It had no room.
    Stalled,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Action {
    Wait,
    KeepAlive,
    Evict,
}

impl IdleTimer {
    pub fn new(now: Instant, keep_alive_interval: Duration, viewer_timeout: Duration) -> Self {
        Self { keep_alive_interval, viewer_timeout, last_sent: now, last_writable: now }
    }

    /// How often [`Self::check`] must be called.
    pub fn period(&self) -> Duration {
        (self.keep_alive_interval.min(self.viewer_timeout) / 3).max(Duration::from_millis(10))
    }

    pub fn check(&mut self, now: Instant, activity: Activity) -> Action {
        if activity != Activity::Stalled {
            self.last_writable = now;
        }
        // Half a period is added so that a check which comes a moment early still counts.
        let silence = now - self.last_sent + self.period() / 2;
        match activity {
            Activity::Sent => {
                // The bytes may have been sent right after the last check.
                self.last_sent = now.checked_sub(self.period()).unwrap_or(now);
                Action::Wait
            }
            Activity::Quiet if silence >= self.keep_alive_interval => Action::KeepAlive,
            Activity::Stalled if now - self.last_writable >= self.viewer_timeout => Action::Evict,
            Activity::Quiet | Activity::Stalled => Action::Wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Activity::{Quiet, Sent, Stalled};
    use super::*;

    /// Checks every 5 s for 10 minutes, and returns the first action with the second that it came
    /// at.
    fn first_action(activity_at: impl Fn(u64) -> Activity) -> Option<(u64, Action)> {
        let start = Instant::now();
        let mut timer = IdleTimer::new(start, Duration::from_secs(15), Duration::from_secs(300));
        assert_eq!(timer.period(), Duration::from_secs(5));
        let check = |second| {
            (second, timer.check(start + Duration::from_secs(second), activity_at(second)))
        };
        (5..=600).step_by(5).map(check).find(|(_, action)| *action != Action::Wait)
    }

    #[test]
    fn a_quiet_viewer_is_kept_alive_a_stalled_one_evicted_and_a_busy_one_left_alone() {
        assert_eq!(first_action(|_| Quiet), Some((15, Action::KeepAlive)));
        assert_eq!(first_action(|_| Stalled), Some((300, Action::Evict)));
        assert_eq!(first_action(|_| Sent), None);
    }

    #[test]
    fn a_keep_alive_is_due_by_the_earliest_time_that_the_last_write_can_have_had() {
        // The check at 20 s sees a write that may have happened at 15 s.
        let activity_at = |second| if second <= 20 { Sent } else { Quiet };
        assert_eq!(first_action(activity_at), Some((30, Action::KeepAlive)));
    }

    #[test]
    fn a_viewer_that_accepts_anything_gets_the_whole_timeout_again() {
        let activity_at = |second| if second == 295 { Sent } else { Stalled };
        assert_eq!(first_action(activity_at), Some((595, Action::Evict)));
    }
}
