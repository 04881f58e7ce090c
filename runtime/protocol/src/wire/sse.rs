//! Server-sent events: reading any legal spelling, and writing the one that runbus serves.

use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::Bytes;
use sse_core::SseEvent;

use crate::event::Violation;

/// The media type of an event stream.
pub const MEDIA_TYPE: &str = "text/event-stream";

/// A comment, which keeps a connection alive and which every client ignores.
pub const KEEP_ALIVE: &[u8] = b": keep-alive\n\n";

/// Appends one frame: an `id:` line if `seq` is given, a `data:` line and a blank line.
pub fn write_frame(out: &mut Vec<u8>, seq: Option<u64>, json: &str) {
    out.reserve(json.len() + 32);
    write_frame_with(out, seq, |out| {
        let start = out.len();
        out.extend_from_slice(json.as_bytes());
        // In valid JSON a raw line end can only be white space.
        for at in memchr::memchr2_iter(b'\n', b'\r', json.as_bytes()) {
            out[start + at] = b' ';
        }
    });
}

/// Appends one frame around the JSON that `write` appends, which must be on one line.
pub(crate) fn write_frame_with(
    out: &mut Vec<u8>,
    seq: Option<u64>,
    write: impl FnOnce(&mut Vec<u8>),
) {
    if let Some(seq) = seq {
        out.extend_from_slice(b"id: ");
        out.extend_from_slice(itoa::Buffer::new().format(seq).as_bytes());
        out.push(b'\n');
    }
    out.extend_from_slice(b"data: ");
    write(out);
    out.extend_from_slice(b"\n\n");
}

/// Whole frames as [`write_frame`] writes them, shared between readers without copying.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Frames(Bytes);

/// One event in [`Frames`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// Its position in its run, from 1. The events of a snapshot have none.
    pub seq: Option<u64>,
    /// The event.
    pub json: &'a str,
}

impl Frames {
    /// Wraps bytes that [`write_frame`] wrote.
    pub fn from_written(bytes: impl Into<Bytes>) -> Self {
        Self(bytes.into())
    }

    /// The frames, ready to be sent as they are.
    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// Iterates over the events.
    pub fn iter(&self) -> impl Iterator<Item = Frame<'_>> {
        self.with_positions().map(|(_, frame)| frame)
    }

    /// Returns the frames whose sequence number is greater than `seq`.
    pub fn after(&self, seq: u64) -> Self {
        let next = self.with_positions().find(|(_, frame)| frame.seq > Some(seq));
        Self(next.map_or_else(Bytes::new, |(at, _)| self.0.slice(at..)))
    }

    /// Whether any frame has a sequence number.
    pub fn has_ids(&self) -> bool {
        self.0.starts_with(b"id:") || memchr::memmem::find(&self.0, b"\nid:").is_some()
    }

    /// Returns the frames with `base` added to each sequence number.
    pub fn renumbered(&self, base: u64) -> Self {
        let mut written = Vec::with_capacity(self.0.len() + self.0.len() / 4);
        for Frame { seq, json } in self.iter() {
            write_frame_with(&mut written, seq.map(|seq| base + seq), |out| {
                out.extend_from_slice(json.as_bytes())
            });
        }
        Self(written.into())
    }

    /// Returns the frames with `seq` as the sequence number of the last.
    pub fn with_last_numbered(&self, seq: u64) -> Self {
        let Some((at, last)) = self.with_positions().last() else { return self.clone() };
        let mut written = self.0[..at].to_vec();
        write_frame(&mut written, Some(seq), last.json);
        Self(written.into())
    }

    /// Splits the frames so that each one of at least `min_bytes` stands alone. Nothing is copied.
    pub fn split_around_long(&self, min_bytes: usize) -> Vec<Self> {
        let mut cuts = vec![0];
        let mut start = 0;
        for end in memchr::memmem::find_iter(&self.0, b"\n\n").map(|at| at + 2) {
            if end - start >= min_bytes {
                cuts.extend([start, end]);
            }
            start = end;
        }
        cuts.push(self.0.len());
        cuts.dedup();
        cuts.windows(2).map(|cut| Self(self.0.slice(cut[0]..cut[1]))).collect()
    }

    fn with_positions(&self) -> impl Iterator<Item = (usize, Frame<'_>)> {
        let text = str::from_utf8(&self.0).unwrap_or_default();
        let mut rest = text;
        std::iter::from_fn(move || {
            let at = text.len() - rest.len();
            let mut seq = None;
            if let Some(numbered) = rest.strip_prefix("id: ") {
                let (number, data) = numbered.split_once('\n')?;
                seq = number.parse().ok();
                rest = data;
            }
            let data = rest.strip_prefix("data: ")?;
            let end = memchr::memchr(b'\n', data.as_bytes())?;
            rest = data.get(end + 2..)?;
            Some((at, Frame { seq, json: &data[..end] }))
        })
    }
}

/// The payload of one frame read from a peer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Data {
    /// The last `id:` that the stream has given.
    pub id: Option<Arc<str>>,
    /// The `data:` lines, joined.
    pub text: String,
}

/// Reads an event stream by the full grammar, however its bytes are cut.
#[derive(Debug)]
pub struct Decoder {
    inner: sse_core::SseDecoder,
    max_event_bytes: usize,
}

impl Decoder {
    /// A decoder that refuses a payload longer than `max_event_bytes`.
    pub fn new(max_event_bytes: usize) -> Self {
        let limit = NonZeroUsize::MIN.saturating_add(max_event_bytes);
        Self { inner: sse_core::SseDecoder::with_limit(limit), max_event_bytes }
    }

    /// Adds the frames that `chunk` completes to `out`. If a frame is too long, the frames before
    /// it are still added.
    pub fn push(&mut self, mut chunk: &[u8], out: &mut Vec<Data>) -> Result<(), Violation> {
        while let Some(event) = self.inner.next(&mut chunk) {
            let event =
                event.map_err(|_| Violation::too_large("an event", self.max_event_bytes))?;
            if let SseEvent::Message(message) = event {
                out.push(Data { id: message.last_event_id, text: message.data });
            }
        }
        Ok(())
    }

    /// The last frame, if the stream ended without a blank line. The official client reads it too.
    pub fn finish(&mut self) -> Option<Data> {
        let mut last = Vec::new();
        self.push(b"\n\n", &mut last).ok()?;
        last.pop()
    }
}
