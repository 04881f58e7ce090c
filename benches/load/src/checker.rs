//! Whether a viewer got its script: every event once, in order, byte for byte, under the right id.
//!
//! A correct stream costs one comparison of memory. The checker splits the stream into frames only
//! when it meets a keep-alive or a fault.

use std::sync::Arc;

use memchr::memmem;

use crate::dialect::Unwrapper;
use crate::script::Script;

/// No scripted event and no keep-alive comes near this.
const MAX_STRAY_BYTES: usize = 64 << 10;
const TRACE_ID: &[u8] = br#","metadata":{"traceId":""#;
const TRACE_ID_DIGITS: usize = 32;

pub struct Checker {
    script: Arc<Script>,
    /// How much of the script's stream has come.
    matched: usize,
    /// Holds the start of an unexpected frame, such as a keep-alive, until that frame is whole.
    stray: Vec<u8>,
    unwrapper: Option<Unwrapper>,
}

/// How a stream differs from its script. Events are counted from 1, as their ids are.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("the stream ended before event {due}")]
    Truncated { due: usize },
    #[error("event {came} came in place of event {due}, which is lost or out of order")]
    Skipped { came: usize, due: usize },
    #[error("event {came} came twice")]
    Doubled { came: usize },
    #[error("event {due} came as {frame:.300?}")]
    Changed { due: usize, frame: String },
}

impl Checker {
    pub fn new(script: Arc<Script>) -> Self {
        Self { unwrapper: Unwrapper::of(script.dialect), script, matched: 0, stray: Vec::new() }
    }

    /// Takes the next bytes of the stream, wherever they are cut.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        if let Some(mut unwrapper) = self.unwrapper.take() {
            let fed = unwrapper.feed(bytes, |events| {
                if self.take_if_due(events) { Ok(()) } else { Err(self.fault_of(events)) }
            });
            self.unwrapper = Some(unwrapper);
            return fed;
        }
        if self.stray.is_empty() && self.take_if_due(bytes) {
            return Ok(());
        }
        let frame_start = self.script.bytes_of(self.seen());
        let begun = &self.script.frames()[frame_start..self.matched];
        let unread = [begun, &self.stray, bytes].concat();
        self.matched = frame_start;
        let mut rest = &unread[..];
        while let Some(end) = memmem::find(rest, b"\n\n") {
            let frame;
            (frame, rest) = rest.split_at(end + 2);
            if !is_comment(frame) && !self.take_if_due(frame) && !self.take_if_traced_start(frame) {
                return Err(self.fault_of(frame));
            }
        }
        if rest.len() > MAX_STRAY_BYTES {
            return Err(self.fault_of(rest));
        }
        self.stray = rest.to_vec();
        Ok(())
    }

    /// The number of events that have come whole.
    pub fn seen(&self) -> usize {
        self.script.events_in(self.matched)
    }

    /// Whether the first `events` events have come.
    pub fn has_seen(&self, events: usize) -> bool {
        self.matched >= self.script.bytes_of(events)
    }

    /// Takes the end of the stream, and gives the number of its events.
    pub fn finish(&self) -> Result<usize, Fault> {
        match self.seen() {
            seen if seen < self.script.len() => Err(Fault::Truncated { due: seen + 1 }),
            seen if self.stray.is_empty() => Ok(seen),
            _ => Err(self.fault_of(&self.stray)),
        }
    }

    fn take_if_due(&mut self, bytes: &[u8]) -> bool {
        let is_due = self.script.frames()[self.matched..].starts_with(bytes);
        if is_due {
            self.matched += bytes.len();
        }
        is_due
    }

    /// A hub that is tracing ends `RUN_STARTED` with the trace's id.
    fn take_if_traced_start(&mut self, frame: &[u8]) -> bool {
        let Some(at) = memmem::find(frame, TRACE_ID).filter(|_| self.matched == 0) else {
            return false;
        };
        let rest = frame.get(at + TRACE_ID.len() + TRACE_ID_DIGITS..);
        rest == Some(b"\"}}\n\n") && self.take_if_due(&[&frame[..at], b"}\n\n"].concat())
    }

    /// Names the fault. It identifies the event by its JSON and not by its id, since a hub that
    /// loses an event may number the rest without a gap.
    fn fault_of(&self, frame: &[u8]) -> Fault {
        let due = self.seen() + 1;
        let is_carried = |id: &usize| frame.trim_ascii_end().ends_with(self.script.json(id - 1));
        match (1..=self.script.len()).find(is_carried) {
            Some(came) if came < due => Fault::Doubled { came },
            Some(came) if came > due => Fault::Skipped { came, due },
            _ => Fault::Changed { due, frame: String::from_utf8_lossy(frame).into_owned() },
        }
    }
}

fn is_comment(frame: &[u8]) -> bool {
    frame.trim_ascii_end().split(|&byte| byte == b'\n').all(|line| line.starts_with(b":"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::Dialect;

    /// The verdict on a stream of 8 events after `damage`, which must not depend on where it is
    /// cut.
    fn verdict(damage: impl FnOnce(&mut Vec<String>)) -> Result<usize, Fault> {
        let script = Arc::new(Script::of_tokens(Dialect::Runbus, "thread".into(), 4));
        let stream = std::str::from_utf8(script.frames()).unwrap();
        let mut frames: Vec<String> = stream.split_inclusive("\n\n").map(Into::into).collect();
        damage(&mut frames);
        let stream = frames.concat().into_bytes();
        let mut verdicts = (1..=stream.len()).map(|size| {
            let mut checker = Checker::new(script.clone());
            stream.chunks(size).try_for_each(|bytes| checker.feed(bytes))?;
            checker.finish()
        });
        let first = verdicts.next().unwrap();
        for verdict in verdicts {
            assert_eq!(verdict, first);
        }
        first
    }

    fn renumber(frames: &mut [String]) {
        for (index, frame) in frames.iter_mut().enumerate() {
            *frame = format!("id: {}\n{}", index + 1, frame.split_once('\n').unwrap().1);
        }
    }

    #[test]
    fn a_whole_stream_passes_with_or_without_keep_alives() {
        assert_eq!(verdict(|_| {}), Ok(8));
        for at in 0..=8 {
            assert_eq!(verdict(|frames| frames.insert(at, ": keep-alive\n\n".into())), Ok(8));
        }
    }

    #[test]
    fn only_the_first_event_may_gain_a_trace_id() {
        let traced = format!(",\"metadata\":{{\"traceId\":\"{:032}\"}}}}\n", 1);
        let trace = |at: usize| verdict(|frames| frames[at] = frames[at].replace("}\n", &traced));
        assert_eq!(trace(0), Ok(8));
        assert!(matches!(trace(1), Err(Fault::Changed { due: 2, .. })));
    }

    #[test]
    fn a_lost_event_is_caught_even_if_the_ids_have_no_gap() {
        let skipped = Err(Fault::Skipped { came: 5, due: 4 });
        assert_eq!(verdict(|frames| drop(frames.remove(3))), skipped);
        let hidden = verdict(|frames| {
            frames.remove(3);
            renumber(frames);
        });
        assert_eq!(hidden, skipped);
    }

    #[test]
    fn a_lost_ending_is_caught() {
        assert_eq!(verdict(|frames| frames.truncate(7)), Err(Fault::Truncated { due: 8 }));
        assert_eq!(verdict(|frames| _ = frames[7].pop()), Err(Fault::Truncated { due: 8 }));
    }

    #[test]
    fn a_doubled_event_is_caught_wherever_it_is() {
        for index in 0..8 {
            let doubled = verdict(|frames| frames.insert(index, frames[index].clone()));
            assert_eq!(doubled, Err(Fault::Doubled { came: index + 1 }));
        }
    }

    #[test]
    fn reordered_events_are_caught_even_if_the_ids_are_in_order() {
        let swapped = verdict(|frames| {
            frames.swap(2, 4);
            renumber(frames);
        });
        assert_eq!(swapped, Err(Fault::Skipped { came: 5, due: 3 }));
    }

    #[test]
    fn a_changed_byte_a_changed_id_and_another_runs_event_are_caught() {
        for (from, to) in [("00000001 ", "00000001!"), ("id: 4", "id: 9"), ("thread_", "other__")] {
            let changed = verdict(|frames| frames[3] = frames[3].replace(from, to));
            assert!(matches!(changed, Err(Fault::Changed { due: 4, .. })), "{changed:?}");
        }
    }

    #[test]
    fn a_peers_stream_is_held_to_the_same_events() {
        let script = Arc::new(Script::of_tokens(Dialect::DurableStreams, "thread".into(), 1));
        let verdict = |events: &[usize]| {
            let mut checker = Checker::new(script.clone());
            for &event in events {
                checker.feed(&[b"event: data\ndata:[", script.json(event), b"]\n\n"].concat())?;
            }
            checker.finish()
        };
        assert_eq!(verdict(&[0, 1, 2, 3, 4]), Ok(5));
        assert_eq!(verdict(&[0, 1, 3, 4]), Err(Fault::Skipped { came: 4, due: 3 }));
        assert_eq!(verdict(&[0, 1, 1, 2, 3, 4]), Err(Fault::Doubled { came: 2 }));
        assert_eq!(verdict(&[0, 1, 2, 3]), Err(Fault::Truncated { due: 5 }));
    }

    #[test]
    fn what_trails_the_ending_or_hides_behind_a_comment_is_caught() {
        for trailer in ["data: {}", ":\ndata: {}\n\n"] {
            let trailed = verdict(|frames| frames.push(trailer.into()));
            assert_eq!(trailed, Err(Fault::Changed { due: 9, frame: trailer.into() }));
        }
    }
}
