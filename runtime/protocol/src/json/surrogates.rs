//! Halves of UTF-16 surrogate pairs, which JavaScript strings can hold and Rust strings cannot.
//!
//! A producer that cuts text by UTF-16 index can end one delta with `\ud83d` and begin the next
//! with `\ude00`. The log keeps both as they were sent. Code that turns deltas into Rust strings
//! must join the halves first.

use std::borrow::Cow;
use std::ops::RangeInclusive;

pub(crate) const HIGH: RangeInclusive<u16> = 0xD800..=0xDBFF;
pub(crate) const LOW: RangeInclusive<u16> = 0xDC00..=0xDFFF;
pub(crate) const ESCAPE_LEN: usize = r"\ud83d".len();

/// Puts the `held` half in front of the JSON string `delta`. If `delta` ends with a first half,
/// that one is removed and stored in `held` for the next delta.
pub(crate) fn rejoin<'a>(delta: &'a str, held: &mut Option<u16>) -> Cow<'a, str> {
    let is_plain = held.is_none() && !delta.bytes().any(|byte| byte == b'\\');
    if is_plain || delta == "\"\"" || !delta.starts_with('"') {
        return delta.into();
    }
    let mut delta = match held.take() {
        Some(high) => Cow::Owned(format!("\"\\u{high:04x}{}", &delta[1..])),
        None => Cow::Borrowed(delta),
    };
    let Some(tail) = delta.len().checked_sub(ESCAPE_LEN + 1) else { return delta };
    if delta.as_bytes()[tail] == b'\\'
        && let Some((at, high)) = lone_halves(&delta).pop()
        && at == tail
        && HIGH.contains(&high)
    {
        *held = Some(high);
        delta.to_mut().replace_range(at..at + ESCAPE_LEN, "");
    }
    delta
}

/// Puts the `held` half back at the end of the JSON string `text`.
pub(crate) fn restore(mut text: String, held: Option<u16>) -> String {
    if let Some(high) = held {
        text.insert_str(text.len() - 1, &format!("\\u{high:04x}"));
    }
    text
}

/// Replaces each half that has no partner with U+FFFD.
pub(crate) fn replace_lone(json: &str) -> Cow<'_, str> {
    let mut json = Cow::Borrowed(json);
    for (at, _) in lone_halves(&json) {
        json.to_mut().replace_range(at..at + ESCAPE_LEN, r"\ufffd");
    }
    json
}

pub(crate) fn may_hold_halves(json: &str) -> bool {
    json.contains(r"\ud") || json.contains(r"\uD")
}

/// Returns the position and value of each `\uXXXX` escape that is a half with no partner.
pub(crate) fn lone_halves(json: &str) -> Vec<(usize, u16)> {
    let unit_at = |at: usize| {
        u16::from_str_radix(json.get(at..at + ESCAPE_LEN)?.strip_prefix(r"\u")?, 16).ok()
    };
    let mut halves = Vec::new();
    let mut next_escape = 0;
    for at in memchr::memchr_iter(b'\\', json.as_bytes()) {
        if at < next_escape {
            continue;
        }
        next_escape = at + 2;
        let Some(unit) = unit_at(at) else { continue };
        if HIGH.contains(&unit) && unit_at(at + ESCAPE_LEN).is_some_and(|low| LOW.contains(&low)) {
            next_escape = at + 2 * ESCAPE_LEN;
        } else if HIGH.contains(&unit) || LOW.contains(&unit) {
            halves.push((at, unit));
        }
    }
    halves
}
