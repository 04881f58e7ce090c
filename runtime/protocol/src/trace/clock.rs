//! When each event of a run happened.
//!
//! An event's own `timestamp` is exact, but on the producer's clock, which may be off. Its arrival
//! is on the hub's clock, but may be late: events are sent in batches, and a whole run may be
//! published hours after it happened. So timestamps give the distances between events, and arrivals
//! place them, and the events that have none.

use std::ops::Range;

/// The timestamps that can be milliseconds since 1970. Any other is ignored.
const MILLISECONDS: Range<i64> = 1_000_000_000_000..10_000_000_000_000;
/// Two clocks that differ by no more than this count as one.
const TOLERANCE: i64 = 50;

/// Every time is in milliseconds.
#[derive(Debug, Default)]
pub(super) struct Clock {
    /// When the run began, on the hub's clock. By default that is when its first event arrived.
    origin: Option<i64>,
    /// What to add to a timestamp to put it on the hub's clock.
    offset: Option<i64>,
    /// The furthest that the events' times have run ahead of their arrivals.
    lead: i64,
}

impl Clock {
    pub fn new(origin: Option<i64>) -> Self {
        Self { origin, ..Self::default() }
    }

    /// The time since the run began of an event that has no timestamp.
    pub fn time_at(&self, arrival: i64) -> i64 {
        (arrival + self.lead - self.origin.unwrap_or(arrival)).max(0)
    }

    /// The time since the run began of the next event.
    pub fn place(&mut self, timestamp: Option<i64>, arrival: i64) -> i64 {
        let origin = *self.origin.get_or_insert(arrival);
        let Some(timestamp) = timestamp.filter(|time| MILLISECONDS.contains(time)) else {
            return self.time_at(arrival);
        };
        let is_not_before_run = |offset: &i64| timestamp + offset >= origin - TOLERANCE;
        let of_right_clock = (timestamp <= arrival + TOLERANCE).then_some(0);
        let offset = self.offset.or(of_right_clock).filter(is_not_before_run);
        let time =
            timestamp + *self.offset.insert(offset.unwrap_or(arrival + self.lead - timestamp));
        self.lead = self.lead.max(time - arrival);
        (time - origin).max(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEGAN: i64 = 1_800_000_000_000;

    /// The times of events, each given as its timestamp and its arrival since the run began.
    fn times<const N: usize>(events: [(Option<i64>, i64); N]) -> [i64; N] {
        let mut clock = Clock::new(Some(BEGAN));
        events.map(|(stamp, arrival)| clock.place(stamp.map(|at| BEGAN + at), BEGAN + arrival))
    }

    #[test]
    fn events_that_arrive_together_keep_their_own_times_in_any_order() {
        let [slow, quick] = [(Some(3000), 3010), (Some(500), 3010)];
        assert_eq!(times([(None, 0), slow, quick, (None, 3020)]), [0, 3000, 500, 3020]);
        assert_eq!(times([(None, 0), quick, slow, (None, 3020)]), [0, 500, 3000, 3020]);
    }

    #[test]
    fn a_clock_that_is_off_changes_no_duration() {
        for skew in [-5000, 5000, -3_600_000] {
            let stamped = |at: i64| (Some(at + skew), at);
            assert_eq!(
                times([(None, 0), stamped(5), stamped(2000), (None, 2100)]),
                [0, 5, 2000, 2100]
            );
            assert_eq!(times([stamped(0), (None, 5), stamped(2100)]), [0, 5, 2100]);
        }
        let behind_after_start = [(Some(0), 0), (Some(-4900), 100), (Some(-2900), 2100)];
        assert_eq!(times(behind_after_start), [0, 100, 2100]);
    }

    #[test]
    fn a_run_that_is_published_later_keeps_its_pace() {
        let long_ago = |at: i64| (Some(at - 3_600_000), 0);
        assert_eq!(
            times([long_ago(0), long_ago(1500), (None, 0), long_ago(6000)]),
            [0, 1500, 1500, 6000]
        );
    }

    #[test]
    fn a_timestamp_in_another_unit_is_ignored() {
        let mut clock = Clock::new(Some(BEGAN));
        assert_eq!(clock.place(Some(BEGAN / 1000), BEGAN + 7), 7);
        assert_eq!(clock.place(Some(BEGAN * 1000), BEGAN + 9), 9);
    }
}
