//! The form in which one viewer gets the log. The plain form is the log's own bytes, shared.

use std::borrow::Cow;

use actix_web::http::header::{Accept, Header, Quality};
use bytes::Bytes;
use runbus_protocol::dialect::{Downgrade, HomeAssistant, merge_deltas};
use runbus_protocol::sse::{self, Frames};
use runbus_protocol::{EventView, RunInput, protobuf};

use crate::request::Request;

#[derive(Default)]
pub(crate) struct Profile {
    /// For protobuf: the sequence number of the last event that the viewer has had a frame for.
    last_seq: u64,
    merges: bool,
    downgrade: Option<Box<Downgrade>>,
    protobuf: Option<Box<protobuf::Encoder>>,
    /// Takes every event, and has its say at the end.
    home_assistant: Option<Box<HomeAssistant>>,
}

impl Profile {
    /// What the request asks for. `input` is what it posted, if it posted one.
    pub fn negotiate(request: &Request, input: Option<&RunInput>) -> Self {
        // `*/*` admits protobuf too, but that is what curl sends.
        let names_protobuf = |accept: Accept| {
            accept.iter().any(|entry| {
                entry.item.essence_str() == protobuf::MEDIA_TYPE && entry.quality > Quality::ZERO
            })
        };
        Self {
            last_seq: 0,
            merges: false,
            downgrade: input
                .filter(|input| input.is_from_old_client())
                .map(|input| Box::new(Downgrade::new(input))),
            protobuf: Accept::parse(&request.http).is_ok_and(names_protobuf).then(Box::default),
            home_assistant: None,
        }
    }

    pub fn home_assistant(input: &RunInput) -> Self {
        let mut profile = Self::default();
        profile.home_assistant = Some(Box::new(HomeAssistant::new(input)));
        profile
    }

    pub(super) fn starting_after(mut self, seq: u64) -> Self {
        self.last_seq = seq;
        self
    }

    pub(super) fn merging(mut self, merges: bool) -> Self {
        self.merges = merges;
        self
    }

    pub(super) fn media_type(&self) -> &'static str {
        if self.protobuf.is_some() { protobuf::MEDIA_TYPE } else { sse::MEDIA_TYPE }
    }

    pub(super) fn render(&mut self, mut frames: Frames) -> Bytes {
        if let Some(home_assistant) = &mut self.home_assistant {
            let events = frames.iter().filter_map(|frame| EventView::parse(frame.json).ok());
            events.for_each(|event| home_assistant.take(&event));
            return Bytes::new();
        }
        if self.protobuf.is_some() {
            frames = self.with_stand_ins(&frames);
        }
        if self.merges {
            frames = merge_deltas(&frames);
        }
        if self.downgrade.is_none() && self.protobuf.is_none() {
            return frames.bytes().clone();
        }
        let mut out = Vec::with_capacity(frames.bytes().len());
        for frame in frames.iter() {
            self.write(frame.seq, frame.json, &mut out);
        }
        out.into()
    }

    /// What has been held back until the stream's end. It is given once.
    pub(super) fn finish(&mut self) -> Option<Bytes> {
        Some(unnumbered(&self.home_assistant.take()?.finish()))
    }

    /// A client that counts protobuf frames to resume needs one for each event, also a hidden one.
    fn with_stand_ins(&mut self, frames: &Frames) -> Frames {
        let mut out = Vec::new();
        for frame in frames.iter() {
            if let Some(seq) = frame.seq {
                for hidden in self.last_seq + 1..seq {
                    sse::write_frame(&mut out, Some(hidden), r#"{"type":"RAW","event":null}"#);
                }
                self.last_seq = seq;
            }
            sse::write_frame(&mut out, frame.seq, frame.json);
        }
        Frames::from_written(out)
    }

    /// `None` where the viewer does not get the event.
    fn write(&mut self, seq: Option<u64>, json: &str, out: &mut Vec<u8>) -> Option<()> {
        let translated = match &mut self.downgrade {
            Some(downgrade) => downgrade.translate(&EventView::parse(json).ok()?)?,
            None => Cow::Borrowed(json),
        };
        match &mut self.protobuf {
            Some(encoder) => encoder.write_frame(&EventView::parse(&translated).ok()?, out),
            None => sse::write_frame(out, seq, &translated),
        }
        Some(())
    }
}

/// Frames for events that are not the log's own.
pub(crate) fn unnumbered(events: &[String]) -> Bytes {
    let mut frames = Vec::new();
    events.iter().for_each(|event| sse::write_frame(&mut frames, None, event));
    frames.into()
}

impl Drop for Profile {
    /// The specification wants a warning for each downgrade that loses something.
    fn drop(&mut self) {
        if let Some(lost) =
            self.downgrade.as_deref().map(Downgrade::losses).filter(|lost| !lost.is_empty())
        {
            tracing::warn!(?lost, "a client that sent no protocolVersion was served AG-UI 0.x");
        }
    }
}
