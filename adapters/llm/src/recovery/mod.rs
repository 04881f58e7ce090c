//! Keeping one message that a model rejects from failing every later turn of its thread.
//!
//! The thread keeps the message, and each request would carry it. Providers seldom say which message
//! they mean. So the agent asks again with one suspect after another left out, and remembers what
//! worked. Nothing here does I/O.
//!
//! | File | Job |
//! | --- | --- |
//! | `omissions` | What a thread's requests leave out |
//! | `suspects` | Which parts of a conversation may be the cause of a rejection |
//! | `lessons` | What earlier requests have shown of a thread |
//! | `search` | Choosing what the next attempt leaves out |

mod lessons;
mod omissions;
mod search;
mod suspects;

pub(crate) use lessons::Lessons;
pub(crate) use search::Search;
