//! What the agent remembers of a thread between its runs.
//!
//! Notes are in memory only. A thread works without them, after a restart or on another node, at the
//! cost of a rejected request or a miss in the provider's cache.

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde_json::json;

use crate::recovery::Lessons;
use crate::text::derived_id;

/// The memory for one agent's notes. It holds those of some 50,000 threads.
const MAX_BYTES: u64 = 16 << 20;
/// About what an entry takes beyond its parts: its key and its place in the cache.
const ENTRY_BYTES: usize = 256;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Notes {
    pub lessons: Lessons,
    /// Where the model was last told the state.
    pub state_place: Option<StatePlace>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct StatePlace {
    pub state_digest: String,
    pub message_id: String,
}

/// The notes of the threads that were used last, by [`thread_key`].
pub(crate) struct Notebook(Cache<String, Notes, ByBytes>);

#[derive(Clone)]
struct ByBytes;

impl Weighter<String, Notes> for ByBytes {
    fn weight(&self, _: &String, notes: &Notes) -> u64 {
        let id_bytes = notes.state_place.as_ref().map_or(0, |place| place.message_id.len());
        (ENTRY_BYTES + id_bytes + notes.lessons.heap_bytes()) as u64
    }
}

/// Names a tenant's thread, and gives away neither.
pub(crate) fn thread_key(tenant: &str, thread_id: &str) -> String {
    derived_id(&json!([tenant, thread_id]).to_string(), 32)
}

impl Notebook {
    pub fn new() -> Self {
        Self(Cache::with_weighter(MAX_BYTES as usize / ENTRY_BYTES, MAX_BYTES, ByBytes))
    }

    pub fn read(&self, thread_key: &str) -> Notes {
        self.0.get(thread_key).unwrap_or_default()
    }

    pub fn write(&self, thread_key: &str, notes: &Notes) {
        if *notes == Notes::default() {
            self.0.remove(thread_key);
        } else {
            self.0.insert(thread_key.to_owned(), notes.clone());
        }
    }
}
