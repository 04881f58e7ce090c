//! Threads as their newest runs have left them, so that the next start need not read the store.
//!
//! The log writer sees every write in the order of its commit, so it alone adds a thread here, and it
//! removes one that any other write changes. In a cluster other nodes write too, so none is kept.

use std::sync::Arc;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use runbus_protocol::StoredThread;
use runbus_store::{RunKey, ThreadKey, Write};

/// The memory that all threads may take, and that one may.
const MAX_BYTES: usize = 32 << 20;
const MAX_THREAD_BYTES: usize = 2 << 20;
/// About what a thread takes that has no messages.
const BASE_BYTES: usize = 2048;

#[derive(Clone)]
pub(crate) struct RecentThreads(Option<Arc<Mutex<Kept>>>);

/// A thread is taken out when it is used, so the one that was added first is the first to go.
#[derive(Default)]
struct Kept {
    threads: LinkedHashMap<ThreadKey, Box<RecentThread>>,
    bytes: usize,
}

/// A thread whose key has no tombstone.
pub(crate) struct RecentThread {
    pub summary: ThreadSummary,
    pub stored: StoredThread,
    /// About the memory that it takes.
    pub held_bytes: usize,
}

/// What a start needs of its thread's record.
#[derive(Clone, Default)]
pub(crate) struct ThreadSummary {
    pub user: Option<String>,
    pub project: Option<String>,
    /// The id under which agents know the thread, if that is not the client's.
    pub agent_thread_id: Option<String>,
    /// About how large the path to its head is.
    pub bytes: usize,
}

impl RecentThreads {
    pub fn new(is_store_shared: bool) -> Self {
        Self((!is_store_shared).then(Arc::default))
    }

    /// Whether a thread that takes this many `bytes` would be kept.
    pub fn would_keep(&self, bytes: usize) -> bool {
        self.0.is_some() && bytes <= MAX_THREAD_BYTES
    }

    pub fn summary(&self, thread: &ThreadKey) -> Option<ThreadSummary> {
        Some(self.0.as_ref()?.lock().threads.get(thread)?.summary.clone())
    }

    pub fn take(&self, thread: &ThreadKey) -> Option<Box<RecentThread>> {
        let kept = &mut *self.0.as_ref()?.lock();
        let taken = kept.threads.remove(thread)?;
        kept.bytes -= BASE_BYTES + taken.held_bytes;
        Some(taken)
    }

    pub(super) fn add(&self, key: ThreadKey, thread: Box<RecentThread>) {
        let Some(kept) = self.0.as_ref().filter(|_| self.would_keep(thread.held_bytes)) else {
            return;
        };
        let kept = &mut *kept.lock();
        kept.bytes += BASE_BYTES + thread.held_bytes;
        let replaced = kept.threads.insert(key, thread);
        kept.bytes -= replaced.map_or(0, |replaced| BASE_BYTES + replaced.held_bytes);
        while kept.bytes > MAX_BYTES
            && let Some((_, oldest)) = kept.threads.pop_front()
        {
            kept.bytes -= BASE_BYTES + oldest.held_bytes;
        }
    }

    /// Forgets the thread that `write` has changed.
    pub(super) fn note_committed(&self, write: &Write) {
        match write {
            Write::CreateRun(new) => drop(self.take(&RunKey::from(&new.record).thread)),
            Write::Append(append) if append.changes.is_some() => {
                drop(self.take(&append.run.thread))
            }
            Write::ChangeTree(thread, _) | Write::DeleteThread(thread, _) => {
                drop(self.take(thread))
            }
            Write::ConvertThread(converted) => drop(self.take(&converted.thread)),
            Write::Append(_)
            | Write::ChangeThread(..)
            | Write::Index(_)
            | Write::Compact(_)
            | Write::KeepAgentThreads(..)
            | Write::EraseUser(_)
            | Write::ReleaseThread(_)
            | Write::ForgetNotice(_)
            | Write::Scrub
            | Write::Setting { .. } => {}
        }
    }

    /// A commit that has failed may have been made all the same.
    pub(super) fn forget_all(&self) {
        if let Some(kept) = &self.0 {
            *kept.lock() = Kept::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_threads_make_room_and_a_large_one_is_not_kept() {
        let recent = RecentThreads::new(false);
        let key = |number: usize| ThreadKey::new("a", number.to_string());
        let add = |number, held_bytes| {
            let (summary, stored) = Default::default();
            recent.add(key(number), Box::new(RecentThread { summary, stored, held_bytes }));
        };
        let room = MAX_BYTES / MAX_THREAD_BYTES;
        for number in 0..room + 2 {
            add(number, MAX_THREAD_BYTES - BASE_BYTES);
        }
        add(100, MAX_THREAD_BYTES + 1);
        let kept = (0..=100).filter(|number| recent.summary(&key(*number)).is_some());
        assert!(kept.eq(2..room + 2));
    }
}
