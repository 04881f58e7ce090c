//! The fast path for a stream of tokens, which is the same item again and again with another delta.
//!
//! An item that gave exactly one delta event and no finding has changed nothing that the stages
//! check. If the next item differs only in its delta and its timestamp, it would pass every stage
//! and give the same event with those two values. So it is written straight from a template. Any
//! other item or event switches the fast path off until the next such delta.

use super::Pipeline;
use crate::event::{EventView, OpenKind, Verb};
use crate::json::flat;
use crate::wire::sse;

/// A longer item is not worth copying into a template.
const MAX_TEMPLATE_BYTES: usize = 1024;

#[derive(Debug)]
pub(super) struct DeltaFastPath {
    /// The item as the producer sends it, which may be a hook or a chunk.
    input: Template,
    /// The event that is recorded for it.
    output: Template,
    item: OpenKind,
    id: Box<str>,
}

/// The text of a flat JSON object, with slots for the values that vary.
#[derive(Debug)]
struct Template {
    /// Each slot, with the text that comes before it.
    slots: Vec<(Box<str>, Slot)>,
    end: Box<str>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Slot {
    Delta,
    Timestamp,
}

/// The JSON text of each slot's value, indexed by [`Slot`].
type Values<'a> = [&'a str; 2];

impl Pipeline {
    /// Records `text` if it fits the template, and says whether it did.
    pub(super) fn try_fast_path(&mut self, text: &str) -> bool {
        let Some(fast_path) = self.fast_path.as_deref() else { return false };
        let Some(values) = fast_path.input.read(text) else { return false };
        let bytes = fast_path.output.len_with(values);
        let is_too_large = bytes.max(text.len()) > self.settings.limits.max_event_bytes;
        if is_too_large || self.check_growth().is_err() {
            return false;
        }
        self.conversation.append(fast_path.item, &fast_path.id, values[Slot::Delta as usize]);
        self.last_seq += 1;
        self.excess_bytes += bytes;
        sse::write_frame_with(&mut self.output.frames, Some(self.last_seq), |out| {
            fast_path.output.write(values, out)
        });
        true
    }

    /// Makes templates from the item `text`, if it is a delta. The item must have given no finding
    /// and exactly one frame, which begins at `frame_at` in the output.
    pub(super) fn prepare_fast_path(&mut self, text: &str, frame_at: usize) {
        // Arguments that may be repeats have to be compared with the earlier ones, which the fast
        // path would skip.
        if text.len() <= MAX_TEMPLATE_BYTES && self.resume_state.repeated_calls.is_empty() {
            self.fast_path = DeltaFastPath::of(text, &self.output.frames[frame_at..]).map(Box::new);
        }
    }
}

impl DeltaFastPath {
    fn of(text: &str, frame: &[u8]) -> Option<Self> {
        let input = Template::of(text)?;
        let (_, json) = str::from_utf8(frame).ok()?.trim_end().split_once("data: ")?;
        let event = EventView::parse(json).ok()?;
        let (Verb::Continue, item) = event.acts_on()? else { return None };
        let output = Template::of(json)?;
        (input.read(text)? == output.read(json)?).then(|| Self {
            input,
            output,
            item,
            id: event.item_id().into(),
        })
    }
}

impl Template {
    /// Returns `None` unless `text` is flat, and has one delta and at most one timestamp.
    fn of(text: &str) -> Option<Self> {
        let mut slots = Vec::new();
        let mut copied = 0;
        let is_flat = flat::read_object(text, |key, value| {
            let slot = match key {
                "delta" => Slot::Delta,
                "timestamp" => Slot::Timestamp,
                _ => return,
            };
            let start = value.as_ptr().addr() - text.as_ptr().addr();
            slots.push((text[copied..start].into(), slot));
            copied = start + value.len();
        });
        let count = |wanted| slots.iter().filter(|(_, slot)| *slot == wanted).count();
        (is_flat && count(Slot::Delta) == 1 && count(Slot::Timestamp) <= 1)
            .then(|| Self { slots, end: text[copied..].into() })
    }

    /// Returns the values of `text`, if it is this template with its slots filled.
    fn read<'a>(&self, text: &'a str) -> Option<Values<'a>> {
        let mut values = Values::default();
        let mut rest = text;
        for (before, slot) in &self.slots {
            let (value, after) = flat::split_value(rest.strip_prefix(&**before)?)?;
            if !slot.accepts(value) {
                return None;
            }
            values[*slot as usize] = value;
            rest = after;
        }
        (*rest == *self.end).then_some(values)
    }

    fn len_with(&self, values: Values<'_>) -> usize {
        let filled =
            self.slots.iter().map(|(before, slot)| before.len() + values[*slot as usize].len());
        filled.sum::<usize>() + self.end.len()
    }

    fn write(&self, values: Values<'_>, out: &mut Vec<u8>) {
        for (before, slot) in &self.slots {
            out.extend_from_slice(before.as_bytes());
            out.extend_from_slice(values[*slot as usize].as_bytes());
        }
        out.extend_from_slice(self.end.as_bytes());
    }
}

impl Slot {
    /// An empty delta takes the slow path, since hooks drop it. A timestamp of up to fifteen digits
    /// is always a safe integer in JavaScript.
    fn accepts(self, value: &str) -> bool {
        match self {
            Self::Delta => value.starts_with('"') && value != "\"\"",
            Self::Timestamp => !value.starts_with('"') && value.len() <= 15,
        }
    }
}
