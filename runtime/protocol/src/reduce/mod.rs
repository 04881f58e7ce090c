//! Building messages and state from events, exactly as the official client builds them.
//!
//! An event costs time in proportion to its own size, not to the size of the conversation.
//!
//! | File | Job |
//! | --- | --- |
//! | `conversation` | [`Conversation`], and what can be asked of it |
//! | `apply` | What each event does to a conversation |
//! | `list` | The list of messages, indexed by id |
//! | `run_memory` | What is remembered only until the next `RUN_STARTED` |
//! | `progress` | Which events show that an agent has done something |
//! | `snapshot` | Reconciling the messages with a `MESSAGES_SNAPSHOT` |
//! | `left_out` | The messages that a snapshot drops |
//! | `patch` | Applying and repairing JSON Patch |
//! | `operation` | One operation of a patch |
//! | `draft` | Applying operations in place, and taking them back |
//! | `size` | The size of messages, for the limit and in memory |
//! | `history` | [`Transcript`], and how the next run's input continues it |
//! | `sparse` | Rebuilding a whole history from the client's side of it |

mod apply;
mod conversation;
mod draft;
mod history;
mod left_out;
mod list;
mod operation;
mod patch;
mod progress;
mod run_memory;
mod size;
mod snapshot;
mod sparse;

pub use apply::Skipped;
pub use conversation::Conversation;
pub(crate) use history::state_object;
pub use history::{History, Transcript};
pub(crate) use left_out::LeftOut;
pub(crate) use progress::HOOK_ERROR;
pub(crate) use run_memory::CUSTOM_INTERRUPT;
pub(crate) use snapshot::{Snapshot, move_results_to_calls};
