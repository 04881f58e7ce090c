//! What runs' events added up to at a few points, so that going back to an event replays little.
//!
//! A log only grows, so a snapshot is never wrong. Losing one costs time and nothing else.

use std::sync::Arc;

use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::unsync::Cache;
use runbus_protocol::Conversation;
use uuid::Uuid;

/// What all snapshots may weigh as JSON, and how many runs may have some.
const MAX_BYTES: usize = 32 << 20;
const MAX_RUNS: usize = 256;
/// The cache refuses an entry that would fill it, so one run's snapshots stay below that.
const MAX_RUN_BYTES: usize = MAX_BYTES / 8 * 7;
/// The frames between two snapshots weigh at least this much, and this many times the earlier one.
const MIN_GAP_BYTES: usize = 128 << 10;
const GAP_FACTOR: usize = 2;

/// A conversation once the events through `seq` have been applied.
#[derive(Clone)]
pub(super) struct RewindSnapshot {
    pub seq: u64,
    pub conversation: Arc<Conversation>,
    bytes: usize,
}

/// Each run's snapshots, in order.
pub(crate) struct RewindCache(Mutex<Cache<Uuid, Vec<RewindSnapshot>, JsonSize>>);

struct JsonSize;

impl Weighter<Uuid, Vec<RewindSnapshot>> for JsonSize {
    fn weight(&self, _: &Uuid, snapshots: &Vec<RewindSnapshot>) -> u64 {
        bytes_of(snapshots).max(MAX_BYTES / MAX_RUNS) as u64
    }
}

fn bytes_of(snapshots: &[RewindSnapshot]) -> usize {
    snapshots.iter().map(|snapshot| snapshot.bytes).sum()
}

impl RewindSnapshot {
    pub fn new(seq: u64, conversation: Conversation) -> Self {
        Self { seq, bytes: conversation.to_json().len(), conversation: Arc::new(conversation) }
    }

    /// The bytes of frames after which another snapshot is worth its memory.
    pub fn gap(&self) -> usize {
        MIN_GAP_BYTES.max(GAP_FACTOR * self.bytes)
    }
}

impl RewindCache {
    pub fn new() -> Self {
        Self(Mutex::new(Cache::with_weighter(MAX_BYTES as u64, JsonSize)))
    }

    /// The run's last snapshot that is not past `seq`.
    pub(super) fn before(&self, run: Uuid, seq: u64) -> Option<RewindSnapshot> {
        self.0.lock().get(&run)?.iter().rfind(|snapshot| snapshot.seq <= seq).cloned()
    }

    /// Keeps `snapshot` if it is the run's furthest. A run that has too many loses every second
    /// one.
    pub(super) fn add(&self, run: Uuid, snapshot: RewindSnapshot) {
        let mut cache = self.0.lock();
        let mut snapshots = cache.peek(&run).cloned().unwrap_or_default();
        let is_furthest = snapshots.last().is_none_or(|last| last.seq < snapshot.seq);
        if is_furthest && snapshot.bytes <= MAX_RUN_BYTES {
            snapshots.push(snapshot);
            while bytes_of(&snapshots) > MAX_RUN_BYTES {
                snapshots = snapshots.into_iter().step_by(2).collect();
            }
            cache.insert(run, snapshots);
        }
    }
}

#[cfg(test)]
mod tests {
    use runbus_protocol::{Limits, Transcript};

    use super::*;

    #[test]
    fn a_run_past_its_budget_loses_every_second_snapshot() {
        let cache = RewindCache::new();
        let run = Uuid::now_v7();
        for seq in 0..5 {
            let empty = Conversation::new(Transcript::default(), Limits::default());
            let bytes = MAX_RUN_BYTES / 4;
            cache.add(run, RewindSnapshot { bytes, ..RewindSnapshot::new(seq, empty) });
        }
        let found = [1, 3, 9].map(|seq| cache.before(run, seq).map(|snapshot| snapshot.seq));
        assert_eq!(found, [Some(0), Some(2), Some(4)]);
    }
}
