//! Reads of what is stored. These functions block, so callers run them through the `LogReader`.
//!
//! | File | Job |
//! | --- | --- |
//! | `runs` | A thread's newest run, and a page of a run's events |
//! | `saved` | A thread as its newest closed run left it |
//! | `rewind`, `rewind_cache` | A thread as it stood at any event |
//! | `pages` | A thread's messages, a page at a time |
//! | `unfinished` | The threads that are still being imported, which no caller may see |
//! | `frozen` | A thread as it stood at one moment |
//! | `export` | The format in which a thread moves between hubs |

pub(crate) mod export;
mod frozen;
mod pages;
mod rewind;
mod rewind_cache;
mod runs;
mod saved;
mod unfinished;

pub(crate) use frozen::{FrozenRows, FrozenThread};
pub use pages::{MessageNode, MessageQuery};
pub(crate) use pages::{nodes_page, path_page};
pub(crate) use rewind::transcript_at;
pub(crate) use rewind_cache::RewindCache;
pub use runs::StoredEvent;
pub(crate) use runs::stored_events;
pub(crate) use saved::{IdleThread, saved_thread, snapshot_of_idle_thread};
pub(crate) use unfinished::{Listed, UnfinishedImports, finished_page, finished_projects};
