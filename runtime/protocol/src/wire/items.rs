//! Splitting NDJSON and JSON bodies into items. An item is the text of one event or hook, as its
//! producer sent it.

use bytes::{Bytes, BytesMut};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::event::{Code, Violation};
use crate::json::{self, flat, without_bom};

/// No event or hook is as short as this.
const MIN_ITEM_BYTES: usize = 12;
const FEW_ITEMS: usize = 1 << 16;

/// Splits a byte stream into lines, however it is cut. Blank lines and a BOM are left out.
#[derive(Debug)]
pub struct Lines {
    partial: BytesMut,
    max_line_bytes: usize,
}

impl Lines {
    /// A splitter that refuses a line longer than `max_line_bytes`.
    pub fn new(max_line_bytes: usize) -> Self {
        Self { partial: BytesMut::new(), max_line_bytes }
    }

    /// Adds the lines that `chunk` completes to `lines`. If a line is too long, the lines before it
    /// are still added.
    pub fn push(&mut self, chunk: &Bytes, lines: &mut Vec<Bytes>) -> Result<(), Violation> {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', chunk) {
            self.check_length(end - start)?;
            if self.partial.is_empty() {
                lines.extend(trimmed(chunk, &chunk[start..end]));
            } else {
                self.partial.extend_from_slice(&chunk[start..end]);
                lines.extend(self.finish());
            }
            start = end + 1;
        }
        self.check_length(chunk.len() - start)?;
        self.partial.extend_from_slice(&chunk[start..]);
        Ok(())
    }

    /// The last line, if the stream ended without a line end.
    pub fn finish(&mut self) -> Option<Bytes> {
        let line = std::mem::take(&mut self.partial).freeze();
        trimmed(&line, &line)
    }

    fn check_length(&self, more: usize) -> Result<(), Violation> {
        if self.partial.len() + more > self.max_line_bytes {
            return Err(Violation::too_large("a line", self.max_line_bytes));
        }
        Ok(())
    }
}

fn trimmed(whole: &Bytes, line: &[u8]) -> Option<Bytes> {
    let line = without_bom(line).trim_ascii();
    (!line.is_empty()).then(|| whole.slice_ref(line))
}

/// Splits a body that is one JSON value, or an array of them, into items.
///
/// Python's bare `NaN` and `Infinity` stay in their items, for the pipeline to repair or refuse.
pub fn split_json(body: &Bytes) -> Result<Vec<Bytes>, Violation> {
    let invalid = |error: &dyn std::fmt::Display| {
        Violation::new(Code::InvalidJson, format!("the body is not JSON: {error}"))
    };
    let text = str::from_utf8(without_bom(body)).map_err(|error| invalid(&error))?;
    let mut items = Vec::new();
    // A list of millions of tiny values would take many times the memory of its text.
    let most = FEW_ITEMS.max(text.len() / MIN_ITEM_BYTES);
    let is_flat = flat::read_array(text, |item| {
        items.extend((items.len() <= most).then(|| body.slice_ref(item.as_bytes())));
    });
    if is_flat && items.len() <= most {
        return Ok(items);
    }
    // `NaN` is replaced by digits of the same length, so a position in `readable` is the same
    // position in `text`.
    let split = |readable: &str| -> serde_json::Result<Vec<Bytes>> {
        let values: Vec<&RawValue> = if readable.trim_start().starts_with('[') {
            if readable.len() > FEW_ITEMS
                && serde_json::from_str::<Vec<IgnoredAny>>(readable)?.len() > most
            {
                return Err(serde::de::Error::custom("its items are too short to be events"));
            }
            serde_json::from_str(readable)?
        } else {
            vec![serde_json::from_str(readable)?]
        };
        let original = |value: &RawValue| {
            let start = value.get().as_ptr().addr() - readable.as_ptr().addr();
            body.slice_ref(&text.as_bytes()[start..start + value.get().len()])
        };
        Ok(values.into_iter().map(original).collect())
    };
    split(text)
        .or_else(|_| split(&json::replace_non_finite(text, |length| "1".repeat(length))))
        .map_err(|error| invalid(&error))
}
