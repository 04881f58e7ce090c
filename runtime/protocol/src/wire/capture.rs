//! A saved stream in any format, cut into items that know their line numbers.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::sse::{self, Frames};
use super::{items, protobuf};
use crate::event::{Limits, Violation};
use crate::json;

/// A whole stream, as it was saved to a file or downloaded.
#[derive(Debug)]
pub struct Capture {
    pub(crate) format: Format,
    pub(crate) items: Vec<CapturedItem>,
    /// Why nothing could be read after the items.
    pub(crate) unreadable: Option<Violation>,
    /// The lines of an SSE stream that look like events, but that every client ignores.
    pub(crate) ignored_lines: Vec<usize>,
    /// Whether an SSE stream has carriage returns, which the official client does not accept.
    pub(crate) has_carriage_returns: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Sse,
    Lines,
    Array,
    Protobuf,
}

#[derive(Debug)]
pub(crate) struct CapturedItem {
    /// The line on which the item begins, from 1. Protobuf has no lines.
    pub line: Option<usize>,
    pub json: Bytes,
}

/// Why bytes are not a stream at all. In each message, "it" is the file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum CaptureError {
    #[error("it is UTF-16; save it as UTF-8")]
    Utf16,
    #[error("line {0} is not UTF-8; save it as UTF-8")]
    NotUtf8(usize),
    #[error("it is a thread's export, and not a stream; check a run's .../events URL instead")]
    ThreadExport,
    #[error("it is not JSON")]
    NotJson(#[source] serde_json::Error),
    #[error(transparent)]
    BadArray(#[from] Violation),
}

impl Capture {
    /// Reads SSE, NDJSON, a JSON array or protobuf, telling which from the content. The items
    /// themselves are not checked: [`Review`](crate::Review) does that.
    pub fn parse(bytes: &Bytes) -> Result<Self, CaptureError> {
        match **bytes {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => return Err(CaptureError::Utf16),
            // A protobuf frame is shorter than 16 MiB, so its length begins with a zero byte.
            [0, ..] => return Ok(Self::from_protobuf(bytes)),
            _ => {}
        }
        let text = utf8(bytes)?.trim_start_matches('\u{feff}');
        let filled_lines = || lines(text).map(str::trim).filter(|line| !line.is_empty());
        let first = filled_lines().next().unwrap_or_default();
        if first.starts_with(r#"{"thread":{"version":"#) {
            return Err(CaptureError::ThreadExport);
        }
        if lines(text).any(|line| line.starts_with("data:")) {
            return Ok(Self::from_sse(text));
        }
        let array = if first.starts_with('[') { Some(text) } else { wrapped_array(text) };
        if let Some(array) = array {
            let slices = items::split_json(&bytes.slice_ref(array.as_bytes()))?;
            return Ok(Self::from_slices(Format::Array, text, slices));
        }
        let slices = match json::values(text) {
            Ok(values) => values,
            // Pretty-printed JSON cannot be read line by line.
            Err(error) if first == "{" => return Err(CaptureError::NotJson(error)),
            Err(_) if filled_lines().any(|line| line.starts_with('{')) => filled_lines().collect(),
            Err(_) => Vec::new(),
        };
        let slices = slices.into_iter().map(|slice| bytes.slice_ref(slice.as_bytes()));
        Ok(Self::from_slices(Format::Lines, text, slices.collect()))
    }

    /// The number of items, each of which should be an event or a hook.
    pub fn item_count(&self) -> usize {
        self.items.len()
    }

    /// Whether nothing in the bytes looks like an item, not even a broken one.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty() && self.unreadable.is_none()
    }

    /// Writes `frames` in this capture's own format, or as SSE if that is protobuf.
    pub fn write_in_same_format(&self, frames: &Frames) -> String {
        let events: Vec<&str> = frames.iter().map(|frame| frame.json).collect();
        match self.format {
            Format::Sse | Format::Protobuf => format!("data: {}\n\n", events.join("\n\ndata: ")),
            Format::Lines => format!("{}\n", events.join("\n")),
            Format::Array => format!("[\n{}\n]\n", events.join(",\n")),
        }
    }

    fn new(format: Format) -> Self {
        Self {
            format,
            items: Vec::new(),
            unreadable: None,
            ignored_lines: Vec::new(),
            has_carriage_returns: false,
        }
    }

    /// Makes an item of each slice. The slices must be parts of `text`, in order.
    fn from_slices(format: Format, text: &str, slices: Vec<Bytes>) -> Self {
        let mut capture = Self::new(format);
        let mut line = 1;
        let mut counted_to = 0;
        for mut json in slices {
            let start = json.as_ptr().addr() - text.as_ptr().addr();
            line += lines(&text[counted_to..start]).count() - 1;
            counted_to = start;
            // In JSON a line end and the indent after it are only white space.
            if json.contains(&b'\n') {
                json =
                    lines(&text[start..][..json.len()]).map(str::trim).collect::<String>().into();
            }
            capture.items.push(CapturedItem { line: Some(line), json });
        }
        capture
    }

    /// Feeds the decoder one line at a time, to learn the line on which each frame begins.
    fn from_sse(text: &str) -> Self {
        let mut capture = Self::new(Format::Sse);
        capture.has_carriage_returns = text.contains('\r');
        let mut decoder = sse::Decoder::new(text.len());
        let mut payloads = Vec::new();
        let mut frame_line = None;
        for (line, number) in lines(text).chain([""]).zip(1..) {
            if line.starts_with("data:") {
                frame_line.get_or_insert(number);
            } else if line.contains('{') && !line.starts_with(':') {
                capture.ignored_lines.push(number);
            }
            let pushed = decoder.push(line.as_bytes(), &mut payloads);
            capture.unreadable = pushed.and_then(|()| decoder.push(b"\n", &mut payloads)).err();
            for payload in payloads.drain(..) {
                let line = frame_line.take().or(Some(number));
                capture.items.push(CapturedItem { line, json: payload.text.into() });
            }
        }
        capture
    }

    fn from_protobuf(bytes: &[u8]) -> Self {
        let mut decoder = protobuf::Decoder::new(Limits::default().max_event_bytes);
        let mut events = Vec::new();
        let unreadable = decoder.push(bytes, &mut events).and_then(|()| decoder.finish()).err();
        let items = events.into_iter().map(|json| CapturedItem { line: None, json: json.into() });
        Self { items: items.collect(), unreadable, ..Self::new(Format::Protobuf) }
    }
}

/// Reads `bytes` as UTF-8. An incomplete last character is dropped, since a stream may be cut
/// there.
fn utf8(bytes: &[u8]) -> Result<&str, CaptureError> {
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    match str::from_utf8(&bytes[valid.len()..]) {
        Err(error) if error.error_len().is_some() => {
            Err(CaptureError::NotUtf8(valid.matches('\n').count() + 1))
        }
        _ => Ok(valid),
    }
}

/// Splits `text` at its line ends, which may be LF, CRLF or CR.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split('\n').flat_map(|line| line.strip_suffix('\r').unwrap_or(line).split('\r'))
}

/// Returns the array in `{"events": [...]}` or `{"stream": [...]}`.
fn wrapped_array(text: &str) -> Option<&str> {
    #[derive(Deserialize)]
    struct Wrapper<'a> {
        #[serde(borrow, alias = "stream")]
        events: &'a RawValue,
    }
    let events = serde_json::from_str::<Wrapper>(text).ok()?.events.get();
    events.starts_with('[').then_some(events)
}
