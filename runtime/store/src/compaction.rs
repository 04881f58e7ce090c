//! Replacing the batches of closed runs with segments.
//!
//! Closing a run only notes it as [`Uncompacted`]. The hub later makes its segments, from the first
//! event on, so a run's log is some segments followed by some batches.

use crate::contract::Store;
use crate::error::StoreError;
use crate::keys::RunKey;
use crate::unpacked::InStore;
use crate::write::{Batch, Compaction, Segment, Uncompacted};

/// A segment takes batches until it has this many bytes. Reading one event unfolds all of them.
const SEGMENT_BYTES: usize = 256 << 10;
/// Batches that fill a segment with fewer than this compress well as they are, and read faster.
const MIN_BATCHES_OF_FULL_SEGMENT: usize = 64;

impl dyn Store {
    /// The next step in compacting a run.
    pub fn compaction(&self, found: &Uncompacted) -> Result<Compaction, StoreError> {
        let Uncompacted { run, after, last_seq } = found;
        let mut batches: Vec<Batch> = Vec::new();
        let mut reached = *after;
        let mut bytes = 0;
        while reached < *last_seq && bytes < SEGMENT_BYTES {
            let more = self.batches(run, reached, SEGMENT_BYTES - bytes)?;
            // Another node has been faster, or the run has been deleted.
            let Some(last) = more.last().filter(|_| more[0].holds(reached + 1)) else {
                return Ok(Compaction::giving_up(found));
            };
            reached = last.last_seq;
            bytes += more.iter().map(|batch| batch.frames.bytes().len()).sum::<usize>();
            batches.extend(more);
        }
        let is_bulk = bytes >= SEGMENT_BYTES && batches.len() < MIN_BATCHES_OF_FULL_SEGMENT;
        if batches.is_empty() || is_bulk {
            return Ok(Compaction::giving_up(found));
        }
        let thread = InStore::new(self, &run.thread);
        let segment = Segment::of(&batches, *after, &thread)?;
        if segment.batches(&thread)? != batches {
            return Err(StoreError::new("a segment would not give its batches back"));
        }
        Ok(Compaction { found: found.clone(), segment: Some(segment) })
    }

    /// The same as [`Store::batches`], whether or not the run has been compacted.
    pub fn read(
        &self,
        run: &RunKey,
        mut after: u64,
        max_bytes: usize,
    ) -> Result<Vec<Batch>, StoreError> {
        let mut read = Vec::new();
        let mut bytes = 0;
        loop {
            // Batches are read first, so that any which are compacted meanwhile are still found.
            let batches = self.batches(run, after, max_bytes - bytes)?;
            let segment = match batches.first() {
                Some(first) if first.holds(after.saturating_add(1)) => None,
                _ => self.segment(run, after)?,
            };
            let Some(segment) = segment else {
                read.extend(batches);
                return Ok(read);
            };
            let batches = segment.batches(&InStore::new(self, &run.thread))?;
            for batch in batches.into_iter().filter(|batch| batch.last_seq > after) {
                bytes += batch.frames.bytes().len();
                read.push(batch);
                if bytes >= max_bytes {
                    return Ok(read);
                }
            }
            after = segment.last_seq;
        }
    }
}
