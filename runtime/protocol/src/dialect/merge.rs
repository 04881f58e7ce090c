//! Merges a stream's deltas into fewer, longer ones, for a viewer who would rather draw less often.

use crate::event::{EventView, Verb};
use crate::wire::sse::{self, Frames};

/// This keeps a merged event far below any client's size limit.
const MAX_MERGED_BYTES: usize = 64 << 10;

/// Neighbouring deltas of one item, which will be written as one.
struct Merged<'a> {
    seq: Option<u64>,
    last: EventView<'a>,
    /// The deltas before the last, with their JSON escapes and without their quotes. Joining them
    /// in this form also joins a surrogate pair that was split between two.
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
        let is_joined =
            |merged: &Merged<'_>| delta.as_ref().is_some_and(|next| merged.can_add(next));
        if let Some(complete) = merged.take_if(|merged| !is_joined(merged)) {
            complete.write(&mut out);
        }
        match (&mut merged, delta) {
            (Some(merged), Some(next)) => merged.add(frame.seq, next),
            (None, Some(last)) => {
                merged = Some(Merged { seq: frame.seq, last, earlier: String::new() })
            }
            (_, None) => sse::write_frame(&mut out, frame.seq, frame.json),
        }
    }
    if let Some(last) = merged {
        last.write(&mut out);
    }
    Frames::from_written(out)
}

impl<'a> Merged<'a> {
    fn can_add(&self, next: &EventView<'_>) -> bool {
        self.earlier.len() + self.last.json().len() + next.json().len() <= MAX_MERGED_BYTES
            && other_fields(&self.last).eq(other_fields(next))
    }

    fn add(&mut self, seq: Option<u64>, next: EventView<'a>) {
        self.earlier.extend(delta_of(&self.last));
        self.seq = seq;
        self.last = next;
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
