//! When a run has had its time. The run's actor reports progress, and the supervisor asks. Both
//! pass in the time, so nothing here reads a clock.

use std::time::{Duration, Instant};

use runbus_protocol::Ending;

use super::failure;

/// How long an agent's stream is still read after the requested run's terminal event.
const LINGER: Duration = Duration::from_secs(3);
/// How long a stream may stand silent at the terminal event of a run with another id. That is
/// either replayed history, or an agent that makes up its own ids and keeps its stream open.
const FOREIGN_TERMINAL_WAIT: Duration = Duration::from_secs(30);

/// The times that a run is allowed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Timeouts {
    /// How long its producer may send nothing.
    pub silence: Duration,
    /// How long it may have no viewer.
    pub unwatched: Option<Duration>,
    /// How long it may take in all.
    pub total: Option<Duration>,
    /// How much of the total it used before this process had it.
    pub used: Duration,
}

/// Where a run's stream stands.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Queued,
    Streaming,
    /// The newest event is the terminal event of a run with another id.
    AtForeignTerminal,
    /// The requested run has had its terminal event.
    AfterTerminal,
}

#[derive(Debug)]
pub(super) struct Deadlines {
    timeouts: Timeouts,
    stage: Stage,
    began: Instant,
    last_heard: Option<Instant>,
    /// How much of the time since then the hub could not have heard the producer.
    excused: Duration,
    ended: Option<Instant>,
}

impl Deadlines {
    pub fn new(timeouts: Timeouts, now: Instant) -> Self {
        Self {
            timeouts,
            stage: Stage::Queued,
            began: now,
            last_heard: None,
            excused: Duration::ZERO,
            ended: None,
        }
    }

    /// Notes the run's stage at `now`, and whether its producer has just sent something.
    pub fn update(&mut self, now: Instant, stage: Stage, has_heard: bool) {
        if self.stage == Stage::Queued {
            self.began = now;
            self.excused = Duration::ZERO;
        }
        if has_heard {
            self.last_heard = Some(now);
            self.excused = Duration::ZERO;
        }
        if stage == Stage::AfterTerminal {
            self.ended.get_or_insert(now);
        }
        self.stage = stage;
    }

    /// Leaves `time` out of the producer's silence, because it was the hub that kept it waiting.
    pub fn excuse(&mut self, time: Duration) {
        self.excused += time;
    }

    pub fn has_terminal_event(&self) -> bool {
        self.ended.is_some()
    }

    pub fn has_heard_producer(&self) -> bool {
        self.last_heard.is_some()
    }

    /// How long the run may take from its beginning in this process.
    pub fn time_allowed(&self) -> Option<Duration> {
        Some(self.timeouts.total?.saturating_sub(self.timeouts.used))
    }

    /// How the run must end, if it is overdue at `now`.
    pub fn overdue(
        &self,
        now: Instant,
        unwatched_since: impl FnOnce() -> Option<Instant>,
    ) -> Option<Ending> {
        let elapsed = |since: Instant| now.saturating_duration_since(since);
        let Timeouts { silence, unwatched, total, used } = self.timeouts;
        if let Some(ended) = self.ended {
            return (elapsed(ended) >= LINGER).then_some(Ending::Complete);
        }
        if let Some(allowed) = unwatched
            && unwatched_since().is_some_and(|since| elapsed(since) >= allowed)
        {
            return Some(Ending::Cancelled);
        }
        if self.stage == Stage::Queued {
            return None;
        }
        let silent_for =
            elapsed(self.last_heard.unwrap_or(self.began)).saturating_sub(self.excused);
        if self.stage == Stage::AtForeignTerminal
            && silent_for >= FOREIGN_TERMINAL_WAIT.min(silence)
        {
            return Some(Ending::Complete);
        }
        if silent_for >= silence {
            let message = format!("the agent sent nothing for {silence:?}");
            return Some(failure("producer_timeout", &message));
        }
        let total = total.filter(|&total| elapsed(self.began).saturating_add(used) >= total)?;
        Some(failure("run_timeout", &format!("the run took longer than {total:?}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SILENCE_ONLY: Timeouts =
        Timeouts { silence: seconds(600), unwatched: None, total: None, used: Duration::ZERO };

    const fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    /// The first second at which a run with no viewer is overdue, and how it then ends. Each of
    /// `reports` is a second, the stage then, and whether the producer had sent something.
    fn first_overdue(timeouts: Timeouts, reports: &[(u64, Stage, bool)]) -> Option<(u64, String)> {
        let start = Instant::now();
        let mut deadlines = Deadlines::new(timeouts, start);
        for second in 0..5000 {
            let now = start + seconds(second);
            for &(_, stage, has_heard) in reports.iter().filter(|report| report.0 == second) {
                deadlines.update(now, stage, has_heard);
            }
            match deadlines.overdue(now, || Some(start)) {
                Some(Ending::Failed { code, .. }) => return Some((second, code)),
                Some(ending) => return Some((second, format!("{ending:?}"))),
                None => {}
            }
        }
        None
    }

    #[test]
    fn silence_counts_from_the_last_item_and_not_from_the_hubs_own_events() {
        let reports = [
            (0, Stage::Streaming, false),
            (100, Stage::Streaming, true),
            (200, Stage::Streaming, false),
        ];
        assert_eq!(first_overdue(SILENCE_ONLY, &reports), Some((700, "producer_timeout".into())));
    }

    #[test]
    fn time_in_which_the_hub_kept_the_producer_waiting_is_not_silence() {
        let start = Instant::now();
        let mut deadlines = Deadlines::new(SILENCE_ONLY, start);
        let is_overdue = |deadlines: &Deadlines, second| {
            deadlines.overdue(start + seconds(second), || None).is_some()
        };
        deadlines.update(start, Stage::Streaming, true);
        deadlines.excuse(seconds(1000));
        assert!(!is_overdue(&deadlines, 1599) && is_overdue(&deadlines, 1600));
        deadlines.update(start + seconds(1500), Stage::Streaming, true);
        assert!(is_overdue(&deadlines, 2100));
    }

    #[test]
    fn time_in_the_queue_does_not_count_and_time_before_a_restart_does() {
        let timeouts = Timeouts { total: Some(seconds(60)), ..SILENCE_ONLY };
        let begins_late = [(1000, Stage::Streaming, false)];
        assert_eq!(first_overdue(timeouts, &[]), None);
        assert_eq!(first_overdue(timeouts, &begins_late), Some((1060, "run_timeout".into())));
        let restarted = Timeouts { used: seconds(45), ..timeouts };
        assert_eq!(first_overdue(restarted, &begins_late), Some((1015, "run_timeout".into())));
    }

    #[test]
    fn a_run_with_no_viewer_is_cancelled_even_in_the_queue_but_not_after_its_end() {
        let timeouts = Timeouts { unwatched: Some(seconds(5)), ..SILENCE_ONLY };
        assert_eq!(first_overdue(timeouts, &[]), Some((5, "Cancelled".into())));
        assert_eq!(
            first_overdue(timeouts, &[(4, Stage::AfterTerminal, true)]),
            Some((7, "Complete".into()))
        );
    }

    #[test]
    fn more_items_do_not_extend_the_wait_after_the_terminal_event() {
        let reports = [(10, Stage::AfterTerminal, true), (12, Stage::AfterTerminal, true)];
        assert_eq!(first_overdue(SILENCE_ONLY, &reports), Some((13, "Complete".into())));
    }

    #[test]
    fn another_runs_terminal_event_ends_the_run_only_if_nothing_follows() {
        let stops = [(10, Stage::AtForeignTerminal, true)];
        assert_eq!(first_overdue(SILENCE_ONLY, &stops), Some((40, "Complete".into())));
        let goes_on = [stops[0], (20, Stage::Streaming, true)];
        assert_eq!(first_overdue(SILENCE_ONLY, &goes_on), Some((620, "producer_timeout".into())));
    }
}
