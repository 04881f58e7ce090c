//! Lets the readers of a large thread share one copy of it.
//!
//! Each reader's copy is made for it, and is then swapped for an equal one that another reader
//! still holds. So readers who stall cost the thread's size once, and nothing can be out of date.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use runbus_protocol::sse::Frames;
use xxhash_rust::xxh3::xxh3_64;

use crate::memory::{Account, UNCOUNTED_BYTES};

#[derive(Default)]
pub(crate) struct SharedBytes {
    by_hash: Mutex<HashMap<u64, Weak<Bytes>>>,
}

struct Owner(Arc<Bytes>);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl SharedBytes {
    /// A new copy counts toward `memory`. The caller has had room for making it, so it is never
    /// refused.
    pub fn share(&self, bytes: &[u8], memory: &Account) -> Bytes {
        if bytes.len() < UNCOUNTED_BYTES {
            return Bytes::copy_from_slice(bytes);
        }
        let hash = xxh3_64(bytes);
        let held = self.by_hash.lock().get(&hash).and_then(Weak::upgrade);
        let shared = held.filter(|held| **held == bytes).unwrap_or_else(|| {
            let copy = Arc::new(memory.count(bytes.len()).attach(bytes.to_vec()));
            let mut by_hash = self.by_hash.lock();
            by_hash.retain(|_, other| other.strong_count() > 0);
            by_hash.insert(hash, Arc::downgrade(&copy));
            copy
        });
        Bytes::from_owner(Owner(shared))
    }

    /// Shares each long frame alone, since those who join a live run differ in their last frames.
    pub fn share_frames(&self, frames: Frames, memory: &Account) -> Vec<Frames> {
        if frames.bytes().len() < UNCOUNTED_BYTES {
            return vec![frames];
        }
        let parts = frames.split_around_long(UNCOUNTED_BYTES);
        parts.iter().map(|part| Frames::from_written(self.share(part.bytes(), memory))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Memory;
    use crate::os_threads::Background;

    #[tokio::test]
    async fn equal_bytes_are_held_once_and_only_for_as_long_as_a_reader_has_them() {
        let memory = Memory::new(1 << 30, Background::current());
        let account = memory.open_accounts().work;
        let shared = SharedBytes::default();
        let thread = vec![b'x'; UNCOUNTED_BYTES];
        let first = shared.share(&thread, &account);
        assert_eq!(shared.share(&thread.clone(), &account).as_ptr(), first.as_ptr());
        assert_eq!(shared.share(&[b'y'; UNCOUNTED_BYTES], &account)[0], b'y');
        assert_eq!(memory.used(), thread.len());
        drop(first);
        assert_eq!(memory.used(), 0);
    }
}
