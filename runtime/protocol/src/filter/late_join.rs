//! Keeping a live stream valid for a viewer who began with a snapshot.
//!
//! A snapshot tells its reader who owns each message, which those who saw the run from its start were
//! never told. A later tag that contradicts it is fatal to the one and fine for the others.

use std::borrow::Cow;

use crate::event::EventView;
use crate::verify::{Misstep, Verifier};
use crate::wire::sse::{self, Frames};

/// Follows what one late viewer is sent, and takes out the tags that it alone would reject.
#[derive(Debug, Default)]
pub struct LateJoinFilter(Verifier);

impl LateJoinFilter {
    /// `frames` as the viewer is to get them: its snapshot first, then the log. Nearly always
    /// they are the same bytes.
    pub fn admit(&mut self, frames: Frames) -> Frames {
        let admitted: Vec<_> =
            frames.iter().map(|frame| (frame.seq, self.admit_one(frame.json))).collect();
        if admitted.iter().all(|(_, json)| matches!(json, Cow::Borrowed(_))) {
            return frames;
        }
        let mut written = Vec::new();
        admitted.iter().for_each(|(seq, json)| sse::write_frame(&mut written, *seq, json));
        Frames::from_written(written)
    }

    fn admit_one<'j>(&mut self, json: &'j str) -> Cow<'j, str> {
        let Ok(event) = EventView::parse(json) else { return json.into() };
        if let Err(Misstep::WrongOwner(field)) = self.0.check(&event)
            && let Cow::Owned(untagged) = event.without(field)
        {
            return self.admit_one(&untagged).into_owned().into();
        }
        self.0.record(&event);
        json.into()
    }
}
