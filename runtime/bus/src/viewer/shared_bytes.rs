//! Lets the readers of a large thread share one copy of it.
//!
//! Each reader's copy is made for it, and is then swapped for an equal one that another reader
//! still holds. So readers who stall cost the thread's size once, and nothing can be out of date.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use runbus_protocol::sse::Frames;
use runbus_store::ThreadRecord;
use tokio::sync::{Semaphore, SemaphorePermit};
use xxhash_rust::xxh3::xxh3_64;

/// A connection's own buffers are about this large.
const MIN_SHARED_BYTES: usize = 64 << 10;
/// Making a copy takes a few times the thread's size, so only two are made of large threads at once.
const LARGE_THREAD_BYTES: u64 = 1 << 20;
const LARGE_READS: usize = 2;

pub(crate) struct SharedBytes {
    by_hash: Mutex<HashMap<u64, Weak<Vec<u8>>>>,
    large_reads: Semaphore,
}

struct Owner(Arc<Vec<u8>>);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl SharedBytes {
    pub fn new() -> Self {
        Self { by_hash: Mutex::default(), large_reads: Semaphore::new(LARGE_READS) }
    }

    /// Waits for the turn to read all of `thread`. Hold the result until the copy has been shared.
    pub async fn turn_to_read(&self, thread: &ThreadRecord) -> Option<SemaphorePermit<'_>> {
        if thread.position.stored_bytes < LARGE_THREAD_BYTES {
            return None;
        }
        self.large_reads.acquire().await.ok()
    }

    pub fn share(&self, bytes: &[u8]) -> Bytes {
        if bytes.len() < MIN_SHARED_BYTES {
            return Bytes::copy_from_slice(bytes);
        }
        let hash = xxh3_64(bytes);
        let held = self.by_hash.lock().get(&hash).and_then(Weak::upgrade);
        let shared = held.filter(|held| **held == bytes).unwrap_or_else(|| {
            let copy = Arc::new(bytes.to_vec());
            let mut by_hash = self.by_hash.lock();
            by_hash.retain(|_, other| other.strong_count() > 0);
            by_hash.insert(hash, Arc::downgrade(&copy));
            copy
        });
        Bytes::from_owner(Owner(shared))
    }

    /// Shares each long frame alone, since those who join a live run differ in their last frames.
    pub fn share_frames(&self, frames: Frames) -> Vec<Frames> {
        if frames.bytes().len() < MIN_SHARED_BYTES {
            return vec![frames];
        }
        let parts = frames.split_around_long(MIN_SHARED_BYTES);
        parts.iter().map(|part| Frames::from_written(self.share(part.bytes()))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_bytes_are_held_once_and_only_for_as_long_as_a_reader_has_them() {
        let shared = SharedBytes::new();
        let thread = vec![b'x'; MIN_SHARED_BYTES];
        let first = shared.share(&thread);
        assert_eq!(shared.share(&thread.clone()).as_ptr(), first.as_ptr());
        assert_eq!(shared.share(&[b'y'; MIN_SHARED_BYTES])[0], b'y');
        drop(first);
        assert!(shared.by_hash.lock().values().all(|held| held.strong_count() == 0));
    }
}
