//! Fewer, longer deltas, for a viewer who would rather draw less often.

use crate::kind::Verb;
use crate::sse::{self, Frames};
use crate::view::EventView;

/// A merged event stays far below any client's limit.
const MAX_MERGED_BYTES: usize = 64 << 10;

/// Neighbouring deltas of one item, which will be written as one.
struct Merged<'a> {
    seq: Option<u64>,
    last: EventView<'a>,
    /// The JSON text between the quotes of those before the last. Joined as text, the halves of a
    /// surrogate pair meet.
    earlier: String,
}

/// Joins neighbouring deltas of a message or a call that differ in nothing else but their time.
///
/// A merged event has the id and the time of its last part, so a viewer can resume after it.
pub fn merge_deltas(frames: &Frames) -> Frames {
    let mut out = Vec::new();
    let mut merged: Option<Merged<'_>> = None;
    for frame in frames.iter() {
        let delta = EventView::parse(frame.json).ok().filter(|event| delta_of(event).is_some());
        match (&mut merged, delta) {
            (Some(merged), Some(next)) if merged.takes(&next) => merged.add(frame.seq, next),
            (merged, next) => {
                merged.iter().for_each(|merged| merged.write(&mut out));
                *merged = next.map(|last| Merged { seq: frame.seq, last, earlier: String::new() });
                if merged.is_none() {
                    sse::write_frame(&mut out, frame.seq, frame.json);
                }
            }
        }
    }
    merged.iter().for_each(|merged| merged.write(&mut out));
    Frames::from_written(out)
}

impl<'a> Merged<'a> {
    fn takes(&self, next: &EventView<'_>) -> bool {
        self.earlier.len() + self.last.json().len() + next.json().len() <= MAX_MERGED_BYTES
            && other_fields(&self.last).eq(other_fields(next))
    }

    fn add(&mut self, seq: Option<u64>, next: EventView<'a>) {
        self.earlier.extend(delta_of(&self.last));
        (self.seq, self.last) = (seq, next);
    }

    fn write(&self, out: &mut Vec<u8>) {
        if self.earlier.is_empty() {
            return sse::write_frame(out, self.seq, self.last.json());
        }
        let delta = ["\"", &self.earlier, delta_of(&self.last).unwrap_or_default(), "\""].concat();
        sse::write_frame(out, self.seq, &self.last.edit().with("delta", delta).to_json());
    }
}

fn delta_of<'e>(event: &'e EventView<'_>) -> Option<&'e str> {
    let (Verb::Continue, _) = event.kind()?.acts_on()? else { return None };
    event.field("delta")?.strip_prefix('"')?.strip_suffix('"')
}

fn other_fields<'e>(event: &'e EventView<'_>) -> impl Iterator<Item = (&'e str, &'e str)> {
    event.fields.iter().filter(|(name, _)| !matches!(*name, "delta" | "timestamp"))
}
