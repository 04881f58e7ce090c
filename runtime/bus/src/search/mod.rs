//! Finding threads by what was said in them, on any branch.
//!
//! | File | Job |
//! | --- | --- |
//! | `terms` | Cutting text into the words that the index holds |
//! | `indexer` | Adding changed messages to the index, apart from the commits that store them |
//! | `find` | The threads that have every word of a search |
//! | `excerpt` | The words around a match |

mod excerpt;
mod find;
mod indexer;
mod terms;

pub use find::FoundThread;
pub(crate) use find::search;
pub(crate) use indexer::Indexer;
