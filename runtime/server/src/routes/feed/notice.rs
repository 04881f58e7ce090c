//! The short messages about a watch.

use runbus_bus::ThreadRecord;
use schemars::JsonSchema;
use serde::Serialize;

/// A watched thread's record, at first and whenever it changes.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "FeedThread")]
pub(super) struct ThreadChanged<'n> {
    pub key: &'n str,
    pub thread: &'n ThreadRecord,
}

/// Announces events of a watched thread, which come straight after it.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "FeedFrames")]
pub(super) struct FramesFollow<'n> {
    pub key: &'n str,
    /// How many events follow.
    pub frames: usize,
    /// The position to resume from, if the last of them has one.
    pub after: Option<String>,
}

/// The last message about a run that has ended.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "FeedEnd")]
pub(super) struct WatchEnded<'n> {
    pub key: &'n str,
    pub ended: bool,
}

/// The last message about a watch that cannot be served.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "FeedFailure")]
pub(super) struct WatchFailed<'n> {
    pub key: &'n str,
    pub error: WatchError,
}

/// The refusal that a request for the same thread or run would get.
#[derive(Serialize, JsonSchema)]
pub(super) struct WatchError {
    pub status: u16,
    pub code: &'static str,
    pub message: String,
}
