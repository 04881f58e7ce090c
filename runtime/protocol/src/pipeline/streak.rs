//! The short way for a stream of tokens, which is one item again and again with another delta.
//!
//! An item that gave one delta event and no finding has left every rule where it found it. So the next,
//! if it differs only in its delta and its time, would pass them all and give that event with those
//! values. Anything else that is taken or recorded ends the streak.

use super::Pipeline;
use crate::event::{EventView, Item, Verb};
use crate::json::flat;
use crate::wire::sse;

/// Learning from a longer item is not worth a copy of it.
const MAX_LEARNED_BYTES: usize = 1024;

#[derive(Debug)]
pub(super) struct Streak {
    taken: Pattern,
    recorded: Pattern,
    item: Item,
    id: Box<str>,
}

/// The text of a flat JSON object, less the values that vary.
#[derive(Debug)]
struct Pattern {
    /// Each with the text ahead of it.
    gaps: Vec<(Box<str>, Gap)>,
    end: Box<str>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Gap {
    Delta,
    Time,
}

/// JSON text, indexed by [`Gap`].
type Values<'a> = [&'a str; 2];

impl Pipeline {
    /// Takes `text` if it carries the streak on, and says whether it has.
    pub(super) fn follows_streak(&mut self, text: &str) -> bool {
        let Some(streak) = self.streak.as_deref() else { return false };
        let Some(values) = streak.taken.read(text) else { return false };
        let bytes = streak.recorded.len_with(values);
        let is_too_large = bytes.max(text.len()) > self.settings.limits.max_event_bytes;
        if is_too_large || self.check_growth().is_err() {
            return false;
        }
        self.conversation.append(streak.item, &streak.id, values[Gap::Delta as usize]);
        self.last_seq += 1;
        self.excess_bytes += bytes;
        sse::write_frame_with(&mut self.output.frames, Some(self.last_seq), |out| {
            streak.recorded.write(values, out)
        });
        true
    }

    /// Begins a streak if it can. The item `text` has given no finding, and the one frame at `frame_at`.
    pub(super) fn begin_streak(&mut self, text: &str, frame_at: usize) {
        // Arguments that come a second time are compared with the first.
        if text.len() <= MAX_LEARNED_BYTES && self.carry.repeated_calls.is_empty() {
            self.streak = Streak::of(text, &self.output.frames[frame_at..]).map(Box::new);
        }
    }
}

impl Streak {
    fn of(text: &str, frame: &[u8]) -> Option<Self> {
        let taken = Pattern::of(text)?;
        let (_, json) = str::from_utf8(frame).ok()?.trim_end().split_once("data: ")?;
        let event = EventView::parse(json).ok()?;
        let (Verb::Continue, item, id) = event.item()? else { return None };
        let recorded = Pattern::of(json)?;
        (taken.read(text)? == recorded.read(json)?).then(|| Self {
            taken,
            recorded,
            item,
            id: id.into(),
        })
    }
}

impl Pattern {
    /// `None` unless `text` has one delta, and one time at most.
    fn of(text: &str) -> Option<Self> {
        let (mut gaps, mut copied) = (Vec::new(), 0);
        flat::read_object(text, |key, value| {
            let gap = match key {
                "delta" => Gap::Delta,
                "timestamp" => Gap::Time,
                _ => return,
            };
            let start = value.as_ptr().addr() - text.as_ptr().addr();
            gaps.push((text[copied..start].into(), gap));
            copied = start + value.len();
        })?;
        let count = |wanted| gaps.iter().filter(|(_, gap)| *gap == wanted).count();
        (count(Gap::Delta) == 1 && count(Gap::Time) <= 1)
            .then(|| Self { gaps, end: text[copied..].into() })
    }

    fn read<'a>(&self, text: &'a str) -> Option<Values<'a>> {
        let (mut values, mut rest) = (Values::default(), text);
        for (ahead, gap) in &self.gaps {
            let value;
            (value, rest) = flat::split_value(rest.strip_prefix(&**ahead)?)?;
            values[*gap as usize] = Some(value).filter(|value| gap.takes(value))?;
        }
        (*rest == *self.end).then_some(values)
    }

    fn len_with(&self, values: Values<'_>) -> usize {
        let filled = self.gaps.iter().map(|(ahead, gap)| ahead.len() + values[*gap as usize].len());
        filled.sum::<usize>() + self.end.len()
    }

    fn write(&self, values: Values<'_>, out: &mut Vec<u8>) {
        for (ahead, gap) in &self.gaps {
            out.extend_from_slice(ahead.as_bytes());
            out.extend_from_slice(values[*gap as usize].as_bytes());
        }
        out.extend_from_slice(self.end.as_bytes());
    }
}

impl Gap {
    /// Hooks drop an empty delta, and fifteen digits are always a safe integer.
    fn takes(self, value: &str) -> bool {
        match self {
            Self::Delta => value.starts_with('"') && value != "\"\"",
            Self::Time => !value.starts_with('"') && value.len() <= 15,
        }
    }
}
