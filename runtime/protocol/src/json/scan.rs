//! Walking over JSON text byte by byte, for what a parser cannot do or would do too slowly.

use std::borrow::Cow;
use std::ops::Range;

use super::flat::plain_len;

/// How long one value is, and how deeply arrays and objects nest in it.
pub(super) struct Extent {
    pub bytes: usize,
    pub depth: usize,
}

impl Extent {
    /// Measures the value with which the canonical text `json` begins. Returns `None` for an array
    /// or an object that is longer than `limit`, without reading the rest of it.
    pub fn of(json: &str, limit: usize) -> Option<Self> {
        let text = json.as_bytes();
        match text.first()? {
            b'[' | b'{' => Self::of_container(&text[..text.len().min(limit)]),
            b'"' => Some(Self { bytes: quoted_len(json), depth: 0 }),
            _ => {
                let end = text.iter().position(|byte| matches!(byte, b',' | b']' | b'}'));
                Some(Self { bytes: end.unwrap_or(text.len()), depth: 0 })
            }
        }
    }

    fn of_container(text: &[u8]) -> Option<Self> {
        let mut extent = Self { bytes: 0, depth: 0 };
        let mut open = 0;
        loop {
            match text.get(extent.bytes)? {
                b'"' => extent.bytes += closing_quote(&text[extent.bytes..])?,
                b'[' | b'{' => open += 1,
                b']' | b'}' => open -= 1,
                _ => {}
            }
            extent.bytes += 1;
            extent.depth = extent.depth.max(open);
            if open == 0 {
                return Some(extent);
            }
        }
    }
}

/// The length of the JSON string with which `json` begins, with its quotes.
pub(super) fn quoted_len(json: &str) -> usize {
    closing_quote(json.as_bytes()).map_or(json.len(), |quote| quote + 1)
}

/// Finds the end of the string with which `text` begins, unless that is cut off. The string need not
/// be valid.
pub(super) fn closing_quote(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += plain_len(text.get(at..)?);
        match *text.get(at)? {
            b'"' => return Some(at),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}

/// Writes `null` for each number that is too large for a float. Returns `None` if there is none.
pub(super) fn without_huge_numbers(json: &str) -> Option<String> {
    let mut replaced = String::new();
    let mut copied = 0;
    let mut start = None;
    for (at, byte) in outside_strings(json.as_bytes()).chain([(json.len(), b' ')]) {
        if matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E') {
            start.get_or_insert(at);
        } else if let Some(start) = start.take()
            && json[start..at].parse().is_ok_and(f64::is_infinite)
        {
            replaced.extend([&json[copied..start], "null"]);
            copied = at;
        }
    }
    (copied > 0).then(|| replaced + &json[copied..])
}

/// Whether arrays and objects nest more than `limit` deep.
pub(crate) fn nests_deeper(json: &str, limit: usize) -> bool {
    // Each level takes two brackets, so most events are too short to nest that deep.
    if json.len() <= 2 * limit || memchr::memchr2_iter(b'{', b'[', json.as_bytes()).count() <= limit
    {
        return false;
    }
    let mut depth = 0_usize;
    outside_strings(json.as_bytes()).any(|(_, byte)| {
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > limit
    })
}

/// The bytes of `json` that are not part of a string, with their positions.
fn outside_strings(json: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        while *json.get(at)? == b'"' {
            at += closing_quote(&json[at..])? + 1;
        }
        at += 1;
        Some((at - 1, json[at - 1]))
    })
}

/// Replaces the bare `NaN` and `Infinity` that Python writes. `replacement` is called with the
/// length of each.
pub(crate) fn replace_non_finite(
    text: &str,
    replacement: impl Fn(usize) -> String,
) -> Cow<'_, str> {
    let mut spans: Vec<Range<usize>> = Vec::new();
    for (at, _) in outside_strings(text.as_bytes()) {
        let rest = &text.as_bytes()[at..];
        let word = ["NaN", "-Infinity", "Infinity"]
            .into_iter()
            .find(|word| rest.starts_with(word.as_bytes()));
        if let Some(word) = word.filter(|_| spans.last().is_none_or(|last| last.end <= at)) {
            spans.push(at..at + word.len());
        }
    }
    if spans.is_empty() {
        return text.into();
    }
    let mut replaced = String::with_capacity(text.len());
    let mut copied = 0;
    for span in spans {
        replaced.extend([&text[copied..span.start], &replacement(span.len())]);
        copied = span.end;
    }
    (replaced + &text[copied..]).into()
}
