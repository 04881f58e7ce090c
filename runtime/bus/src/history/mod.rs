//! Reads of what is stored. These functions block, so callers run them through the `LogReader`.
//!
//! | File | Job |
//! | --- | --- |
//! | `runs` | A thread's runs, and a page of a run's events |
//! | `saved` | A thread as its newest closed run left it |
//! | `rewind`, `rewind_cache` | A thread as it stood at any event |
//! | `search` | Threads by what was said in them |
//! | `export` | The format in which a thread moves between hubs |

pub(crate) mod export;
mod rewind;
mod rewind_cache;
mod runs;
mod saved;
mod search;

pub(crate) use rewind::transcript_at;
pub(crate) use rewind_cache::RewindCache;
pub use runs::StoredEvent;
pub(crate) use runs::{all_runs, stored_events};
pub(crate) use saved::{saved_thread, snapshot_of_idle_thread};
pub use search::FoundThread;
pub(crate) use search::search;
