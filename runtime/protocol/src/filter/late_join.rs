//! Keeping a live stream valid for a viewer who began with a snapshot.
//!
//! A snapshot says which subagent owns each message. Viewers who saw the run from its start were
//! never told that. So a later `subagentRunId` that contradicts the snapshot is fine for them, but
//! makes the late viewer's client reject the stream.

use std::borrow::Cow;

use crate::event::EventView;
use crate::verify::{OrderError, Verifier};
use crate::wire::sse::{self, Frames};

/// Follows what one late viewer is sent, and removes the subagent tags that only that viewer would
/// reject.
#[derive(Debug, Default)]
pub struct LateJoinFilter(Verifier);

impl LateJoinFilter {
    /// Returns `frames` as the viewer is to get them, which is nearly always unchanged. Pass the
    /// snapshot through first, and then the live events.
    pub fn admit(&mut self, frames: Frames) -> Frames {
        let admitted: Vec<_> =
            frames.iter().map(|frame| (frame.seq, self.admit_one(frame.json))).collect();
        if admitted.iter().all(|(_, json)| matches!(json, Cow::Borrowed(_))) {
            return frames;
        }
        let mut written = Vec::new();
        for (seq, json) in admitted.iter() {
            sse::write_frame(&mut written, *seq, json);
        }
        Frames::from_written(written)
    }

    fn admit_one<'j>(&mut self, json: &'j str) -> Cow<'j, str> {
        let Ok(event) = EventView::parse(json) else { return json.into() };
        if let Err(OrderError::WrongOwner(field)) = self.0.check(&event)
            && let Cow::Owned(untagged) = event.without(field)
        {
            return self.admit_one(&untagged).into_owned().into();
        }
        self.0.record(&event);
        json.into()
    }
}
