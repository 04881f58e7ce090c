//! A saved stream, cut into items that know their lines.

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use runbus_protocol::{Violation, items, protobuf, sse};
use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Sse,
    Lines,
    Array,
    Protobuf,
}

pub struct Item {
    /// Where it begins, from 1. Protobuf has no lines.
    pub line: Option<usize>,
    pub json: Bytes,
}

pub struct Capture {
    pub format: Format,
    pub items: Vec<Item>,
    /// Why nothing could be read after the items.
    pub unreadable: Option<Violation>,
    /// Lines of an SSE stream that look like events, and that every client passes over.
    pub ignored_lines: Vec<usize>,
}

impl Capture {
    /// Tells the format from the content. Sizes are left for the pipeline to judge.
    pub fn parse(bytes: &Bytes) -> anyhow::Result<Self> {
        match **bytes {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => bail!("it is UTF-16; save it as UTF-8"),
            // No frame is as long as 16 MiB, so its length begins with a zero, as no text does.
            [0, ..] => return Ok(Self::protobuf(bytes)),
            _ => {}
        }
        let text = match str::from_utf8(bytes) {
            Ok(text) => text,
            Err(error) => {
                let valid = str::from_utf8(&bytes[..error.valid_up_to()])?;
                // A stream may have been cut inside a character.
                if error.error_len().is_some() {
                    bail!(
                        "line {} is not UTF-8; save it as UTF-8",
                        valid.matches('\n').count() + 1
                    );
                }
                valid
            }
        };
        let text = text.trim_start_matches('\u{feff}');
        let first = lines(text).map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
        ensure!(
            !first.starts_with(r#"{"thread":{"version":"#),
            "it is a thread's export, and not a stream; check a run's .../events URL instead"
        );
        let slices = if lines(text).any(|line| line.starts_with("data:")) {
            return Ok(Self::sse(text));
        } else if first.starts_with('[') {
            let body = bytes.slice_ref(text.as_bytes());
            return Ok(Self::sliced(Format::Array, text, items::split_json(&body)?));
        } else if let Some(events) = wrapped(text) {
            let events = items::split_json(&bytes.slice_ref(events.as_bytes()))?;
            return Ok(Self::sliced(Format::Array, text, events));
        } else if let Ok(values) = values(text) {
            values
        } else if first == "{" {
            values(text).context("it is not JSON")?
        } else if lines(text).any(|line| line.trim_start().starts_with('{')) {
            lines(text).map(str::trim).filter(|line| !line.is_empty()).collect()
        } else {
            Vec::new()
        };
        let slices = slices.into_iter().map(|slice| bytes.slice_ref(slice.as_bytes()));
        Ok(Self::sliced(Format::Lines, text, slices.collect()))
    }

    fn empty(format: Format) -> Self {
        Self { format, items: Vec::new(), unreadable: None, ignored_lines: Vec::new() }
    }

    /// Items that are parts of `text`, in order.
    fn sliced(format: Format, text: &str, slices: Vec<Bytes>) -> Self {
        let (mut line, mut counted) = (1, 0);
        let locate = |json: Bytes| {
            let start = json.as_ptr().addr() - text.as_ptr().addr();
            line += lines(&text[counted..start]).count() - 1;
            counted = start;
            // In JSON a line end is white space, and so is the indent behind it.
            let json = match json.contains(&b'\n') {
                true => {
                    lines(&text[start..][..json.len()]).map(str::trim).collect::<String>().into()
                }
                false => json,
            };
            Item { line: Some(line), json }
        };
        Self { items: slices.into_iter().map(locate).collect(), ..Self::empty(format) }
    }

    fn sse(text: &str) -> Self {
        let mut capture = Self::empty(Format::Sse);
        let (mut decoder, mut payloads) = (sse::Decoder::new(text.len()), Vec::new());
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
                capture.items.push(Item { line, json: payload.text.into() });
            }
        }
        capture
    }

    fn protobuf(bytes: &[u8]) -> Self {
        let limit = runbus_protocol::Limits::default().max_event_bytes;
        let (mut decoder, mut events) = (protobuf::Decoder::new(limit), Vec::new());
        let unreadable = decoder.push(bytes, &mut events).and_then(|()| decoder.finish()).err();
        let items = events.into_iter().map(|json| Item { line: None, json: json.into() });
        Self { items: items.collect(), unreadable, ..Self::empty(Format::Protobuf) }
    }
}

/// The text between line ends, which may be LF, CRLF or CR.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split('\n').flat_map(|line| line.strip_suffix('\r').unwrap_or(line).split('\r'))
}

/// JSON values one after another, however each is laid out: NDJSON, or what `jq` prints.
fn values(text: &str) -> serde_json::Result<Vec<&str>> {
    let values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    values.map(|value| value.map(RawValue::get)).collect()
}

/// The array in `{"events": [...]}` or `{"stream": [...]}`.
fn wrapped(text: &str) -> Option<&str> {
    #[derive(Deserialize)]
    struct Wrapper<'a> {
        #[serde(borrow, alias = "stream")]
        events: &'a RawValue,
    }
    let events = serde_json::from_str::<Wrapper>(text).ok()?.events.get();
    events.starts_with('[').then_some(events)
}
