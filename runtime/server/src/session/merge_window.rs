//! `?mergeMs`: a viewer is written to at most once in that time, with its deltas merged.
//!
//! While the window is open, the actor adds events to it until the viewer has caught up. Those are
//! sent together, and the window closes. While it is closed, new events wait in the log.

use std::time::{Duration, Instant};

use runbus_protocol::dialect::merge_deltas;
use runbus_protocol::sse::Frames;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::ApiError;

const MAX_MILLISECONDS: u64 = 5000;
/// The most that is gathered for one write. A viewer who is further behind than this does not wait.
const MAX_GATHERED_BYTES: usize = 256 << 10;

/// The query that every route which streams events takes.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StreamQuery {
    /// Merges the deltas that come within this many milliseconds, up to 5000.
    merge_ms: Option<u64>,
}

impl StreamQuery {
    pub fn merge_window(&self) -> Result<Option<Duration>, ApiError> {
        match self.merge_ms {
            None | Some(0) => Ok(None),
            Some(asked @ ..=MAX_MILLISECONDS) => Ok(Some(Duration::from_millis(asked))),
            Some(_) => Err(ApiError::invalid(format!("mergeMs can be {MAX_MILLISECONDS} at most"))),
        }
    }
}

pub(super) struct MergeWindow {
    length: Duration,
    opens_at: Option<Instant>,
    gathered: Vec<u8>,
}

impl MergeWindow {
    pub fn new(length: Duration) -> Self {
        Self { length, opens_at: None, gathered: Vec::new() }
    }

    /// Returns when the window opens, or `None` if it is open.
    pub fn closed_until(&self, now: Instant) -> Option<Instant> {
        self.opens_at.filter(|opens_at| *opens_at > now)
    }

    /// Gathers `frames`. Returns what to send if that fills the window, which stays open.
    pub fn add(&mut self, frames: &Frames) -> Option<Frames> {
        self.gathered.extend_from_slice(frames.bytes());
        if self.gathered.len() < MAX_GATHERED_BYTES { None } else { self.take() }
    }

    /// Notes that the log has no more for now. If there is anything to send, this returns it and
    /// closes the window. Otherwise the window stays open, so the next event goes out at once.
    pub fn caught_up(&mut self, now: Instant) -> Option<Frames> {
        let merged = self.take()?;
        self.opens_at = Some(now + self.length);
        Some(merged)
    }

    /// Returns what has been gathered, with its deltas merged.
    pub fn take(&mut self) -> Option<Frames> {
        if self.gathered.is_empty() {
            return None;
        }
        Some(merge_deltas(&Frames::from_written(std::mem::take(&mut self.gathered))))
    }
}

#[cfg(test)]
mod tests {
    use runbus_protocol::sse;
    use serde_json::json;

    use super::*;

    const LENGTH: Duration = Duration::from_millis(50);

    fn delta(seq: u64, text: &str) -> Frames {
        let event = json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": text});
        let mut frame = Vec::new();
        sse::write_frame(&mut frame, Some(seq), &event.to_string());
        Frames::from_written(frame)
    }

    #[test]
    fn catching_up_sends_the_merged_deltas_and_closes_the_window_for_its_length() {
        let now = Instant::now();
        let mut window = MergeWindow::new(LENGTH);
        assert_eq!(window.closed_until(now), None);
        assert_eq!(window.add(&delta(1, "a")), None);
        assert_eq!(window.add(&delta(2, "b")), None);
        assert_eq!(window.caught_up(now), Some(delta(2, "ab")));
        assert_eq!(window.closed_until(now + LENGTH / 2), Some(now + LENGTH));
        assert_eq!(window.closed_until(now + LENGTH), None);
    }

    #[test]
    fn the_window_stays_open_while_there_is_nothing_to_send() {
        let now = Instant::now();
        let mut window = MergeWindow::new(LENGTH);
        // A batch is empty if all of its events are hidden from the viewer.
        assert_eq!(window.add(&Frames::default()), None);
        assert_eq!(window.caught_up(now), None);
        assert_eq!(window.closed_until(now), None);
    }

    #[test]
    fn a_viewer_who_is_far_behind_does_not_wait() {
        let mut window = MergeWindow::new(LENGTH);
        let large = delta(1, &"x".repeat(MAX_GATHERED_BYTES));
        assert!(window.add(&large) == Some(large));
        assert_eq!(window.closed_until(Instant::now()), None);
    }
}
