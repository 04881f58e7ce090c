//! What runs' events added up to at a few points, so that going back to an event replays little.
//!
//! A log only grows, so a waypoint is never wrong. Losing one costs time and nothing else.

use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;
use runbus_protocol::Conversation;
use uuid::Uuid;

/// What all waypoints may weigh as JSON, and how many runs may have some.
const MAX_BYTES: usize = 32 << 20;
const MAX_RUNS: usize = 256;
/// Frames between waypoints: at least this many bytes, and at least this many times the last one's.
const MIN_GAP_BYTES: usize = 128 << 10;
const GAP_FACTOR: usize = 2;

#[derive(Clone)]
pub(crate) struct Waypoint {
    pub seq: u64,
    pub conversation: Arc<Conversation>,
    bytes: usize,
}

/// By run, the least recently used first; within a run, in order.
#[derive(Default)]
pub(crate) struct Waypoints(Mutex<IndexMap<Uuid, Vec<Waypoint>>>);

impl Waypoint {
    pub fn new(seq: u64, conversation: Conversation) -> Self {
        Self { seq, bytes: conversation.to_json().len(), conversation: Arc::new(conversation) }
    }

    /// The bytes of frames after which the next one is worth its memory.
    pub fn gap(&self) -> usize {
        MIN_GAP_BYTES.max(GAP_FACTOR * self.bytes)
    }
}

impl Waypoints {
    /// The run's last waypoint that is not past `seq`.
    pub fn before(&self, run: Uuid, seq: u64) -> Option<Waypoint> {
        let mut runs = self.0.lock();
        let (index, last) = (runs.get_index_of(&run)?, runs.len() - 1);
        runs.move_index(index, last);
        runs[last].iter().rfind(|waypoint| waypoint.seq <= seq).cloned()
    }

    /// Keeps `waypoint` if it is the run's furthest. Other runs' go first, then every second of its own.
    pub fn add(&self, run: Uuid, waypoint: Waypoint) {
        let mut runs = self.0.lock();
        let own = runs.entry(run).or_default();
        if waypoint.bytes <= MAX_BYTES && own.last().is_none_or(|last| last.seq < waypoint.seq) {
            own.push(waypoint);
        }
        while runs.len() > MAX_RUNS
            || runs.values().flatten().map(|waypoint| waypoint.bytes).sum::<usize>() > MAX_BYTES
        {
            if runs.len() > 1 {
                runs.shift_remove_index(0);
            } else {
                runs[0] = runs[0].drain(..).step_by(2).collect();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use runbus_protocol::{Limits, Transcript};

    use super::*;

    fn weighing(seq: u64, bytes: usize) -> Waypoint {
        let empty = Conversation::new(Transcript::default(), Limits::default());
        Waypoint { bytes, ..Waypoint::new(seq, empty) }
    }

    #[test]
    fn past_the_budget_other_runs_go_first_and_then_every_second_waypoint() {
        let (waypoints, other, run) = (Waypoints::default(), Uuid::now_v7(), Uuid::now_v7());
        let found = |run, seq| waypoints.before(run, seq).map(|waypoint| waypoint.seq);
        waypoints.add(other, weighing(0, 1));
        (0..4).for_each(|seq| waypoints.add(run, weighing(seq, MAX_BYTES / 4)));
        assert_eq!((found(other, 9), found(run, 3)), (None, Some(3)));
        waypoints.add(run, weighing(4, MAX_BYTES / 4));
        assert_eq!([1, 3, 9].map(|seq| found(run, seq)), [Some(0), Some(2), Some(4)]);
    }
}
