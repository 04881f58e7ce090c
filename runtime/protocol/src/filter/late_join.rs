//! Keeping a live stream valid for a viewer who began with a snapshot.
//!
//! A snapshot says which subagent owns each message. Viewers who saw the run from its start were
//! never told that. So a later `subagentRunId` that contradicts the snapshot is fine for them, but
//! makes the late viewer's client reject the stream.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::event::EventView;
use crate::verify::{OrderError, Verifier};
use crate::wire::sse::{self, Frames};

/// Events that have none of these can neither contradict a snapshot nor undo one. The last string
/// catches a name whose letters are escaped.
static NEEDLES: LazyLock<[Finder<'static>; 3]> =
    LazyLock::new(|| ["subagentRunId", "RUN_STARTED", "\\u00"].map(Finder::new));

/// Follows what one late viewer is sent, and removes the subagent tags that only that viewer would
/// reject.
#[derive(Debug, Default)]
pub struct LateJoinFilter {
    verifier: Verifier,
    /// Until an event names a subagent, the frames of the log are not even parsed.
    has_seen_tag: bool,
}

impl LateJoinFilter {
    /// Returns `frames` as the viewer is to get them, which is nearly always unchanged. Pass the
    /// snapshot through first, and then the live events.
    pub fn admit(&mut self, frames: Frames) -> Frames {
        let has = |needle: &Finder<'_>| needle.find(frames.bytes()).is_some();
        let is_logged = frames.bytes().starts_with(b"id:");
        if is_logged && !self.has_seen_tag && !NEEDLES.iter().any(has) {
            return frames;
        }
        self.has_seen_tag = self.has_seen_tag || has(&NEEDLES[0]);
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
        if let Err(OrderError::WrongOwner(field)) = self.verifier.check(&event)
            && let Cow::Owned(untagged) = event.without(field)
        {
            return self.admit_one(&untagged).into_owned().into();
        }
        self.verifier.record(&event);
        json.into()
    }
}
