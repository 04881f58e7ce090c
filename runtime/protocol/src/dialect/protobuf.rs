//! AG-UI in its binary encoding.

use bytes::Bytes;

use super::Dialect;
use crate::event::EventView;
use crate::wire::protobuf::{Encoder, MEDIA_TYPE};
use crate::wire::sse::{self, Frames};

/// An event that means nothing, which is sent in place of a hidden one.
const PLACEHOLDER: &str = r#"{"type":"RAW","event":null}"#;

/// Encodes the events of another dialect as protobuf. That dialect must write AG-UI events as SSE
/// frames, as [`AgUi`](super::AgUi) and [`Downgrade`](super::Downgrade) do.
pub struct Protobuf {
    inner: Box<dyn Dialect>,
    encoder: Encoder,
    /// The id of the last event that the viewer has had a frame for, if it is sent placeholders.
    last_seq: Option<u64>,
}

impl Protobuf {
    /// Encodes what `inner` writes.
    pub fn new(inner: Box<dyn Dialect>) -> Self {
        Self { inner, encoder: Encoder::default(), last_seq: None }
    }

    /// Sends an empty `RAW` event for each id after `seq` that the stream skips.
    ///
    /// Protobuf frames have no ids, so a client counts them to know where to resume. It therefore
    /// needs a frame for every event, also for one that is hidden from it.
    #[must_use]
    pub fn with_placeholders_after(self, seq: u64) -> Self {
        Self { last_seq: Some(seq), ..self }
    }

    fn add_placeholders(&mut self, frames: Frames) -> Frames {
        let Some(last_seq) = &mut self.last_seq else { return frames };
        let mut ids = frames.iter().filter_map(|frame| frame.seq);
        let without_gaps = ids.try_fold(*last_seq, |last, seq| (seq == last + 1).then_some(seq));
        drop(ids);
        // Most viewers have nothing hidden from them, and their frames need no copy.
        if let Some(seq) = without_gaps {
            *last_seq = seq;
            return frames;
        }
        let mut out = Vec::new();
        for frame in frames.iter() {
            if let Some(seq) = frame.seq {
                for hidden in *last_seq + 1..seq {
                    sse::write_frame(&mut out, Some(hidden), PLACEHOLDER);
                }
                *last_seq = seq;
            }
            sse::write_frame(&mut out, frame.seq, frame.json);
        }
        Frames::from_written(out)
    }

    fn encode(&mut self, written: Bytes) -> Bytes {
        let mut out = Vec::with_capacity(written.len());
        for frame in Frames::from_written(written).iter() {
            if let Ok(event) = EventView::parse(frame.json) {
                self.encoder.write_frame(&event, &mut out);
            }
        }
        out.into()
    }
}

impl Dialect for Protobuf {
    fn media_type(&self) -> &'static str {
        MEDIA_TYPE
    }

    fn keep_alive(&self) -> Bytes {
        Bytes::new()
    }

    fn begin(&mut self) -> Bytes {
        let written = self.inner.begin();
        self.encode(written)
    }

    fn render(&mut self, frames: Frames) -> Bytes {
        let frames = self.add_placeholders(frames);
        let written = self.inner.render(frames);
        self.encode(written)
    }

    fn finish(&mut self) -> Bytes {
        let written = self.inner.finish();
        self.encode(written)
    }

    fn losses(&self) -> &[&'static str] {
        self.inner.losses()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::AgUi;

    fn frames(ids: &[Option<u64>]) -> Frames {
        let mut out = Vec::new();
        for id in ids {
            sse::write_frame(&mut out, *id, r#"{"type":"CUSTOM","name":"n","value":1}"#);
        }
        Frames::from_written(out)
    }

    #[test]
    fn frames_are_copied_only_when_an_id_is_skipped() {
        let mut protobuf = Protobuf::new(Box::new(AgUi)).with_placeholders_after(4);
        let whole = frames(&[None, Some(5), Some(6)]);
        let rendered = AgUi.render(protobuf.add_placeholders(whole.clone()));
        assert_eq!(rendered.as_ptr(), whole.bytes().as_ptr());

        let filled = protobuf.add_placeholders(frames(&[Some(8), Some(9), Some(11)]));
        let placeholders = filled.iter().filter(|frame| frame.json == PLACEHOLDER);
        assert_eq!(placeholders.map(|frame| frame.seq).collect::<Vec<_>>(), [Some(7), Some(10)]);
        assert_eq!(filled.iter().count(), 5);
    }
}
