//! Viewers. A viewer is a position in a run's log, so falling behind costs it a read and never an
//! event.
//!
//! | File | Job |
//! | --- | --- |
//! | `subscription` | The frames from a position on, taken from the run's feed or from the store |
//! | `events` | The same stream as typed events |
//! | `remote_feeds` | The feeds of runs that are live on other nodes |
//! | `shared_bytes` | One copy of a large thread for all who read it |

mod events;
mod remote_feeds;
mod shared_bytes;
mod subscription;

pub use events::Events;
pub(crate) use remote_feeds::RemoteFeeds;
pub(crate) use shared_bytes::SharedBytes;
pub use subscription::Subscription;
pub(crate) use subscription::{LogSource, RETRY_PAUSE, Viewer, ViewerContext};
