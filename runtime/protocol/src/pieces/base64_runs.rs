//! Finding large values in a string.
//!
//! A *large value* is a long run of base64, which is how photos and other files travel in JSON. The
//! same run may be a whole string in one event, and part of a `data:` URL or of Markdown in another.

use std::borrow::Cow;
use std::ops::Range;

/// No word or token is this long, and a thumbnail is.
pub(super) const MIN_VALUE_BYTES: usize = 16 << 10;

/// Whether a byte is in one of base64's two alphabets.
static IS_BASE64: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < 128_u8 {
        table[byte as usize] =
            byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'-' | b'_');
        byte += 1;
    }
    table
};

/// Whether a backslash begins one of JSON's escapes, or is a character like any other.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spelling {
    Escaped,
    Plain,
}

/// The places of the large values in `text`.
pub(super) fn large_values(text: &str, spelling: Spelling) -> Vec<Range<usize>> {
    let bytes = text.as_bytes();
    let mut found = Vec::new();
    let mut at = 0;
    while at + MIN_VALUE_BYTES <= bytes.len() {
        let start = at;
        while at < bytes.len() && IS_BASE64[bytes[at] as usize] {
            at += 1;
        }
        if at - start >= MIN_VALUE_BYTES {
            at += bytes[at..].iter().take(2).take_while(|&&byte| byte == b'=').count();
            found.push(start..at);
            continue;
        }
        at += match &bytes[at..] {
            [b'\\', b'u', ..] if spelling == Spelling::Escaped => 6,
            [b'\\', ..] if spelling == Spelling::Escaped => 2,
            _ => 1,
        };
    }
    found
}

/// Returns `text` without its large values, which nobody reads or searches for.
pub fn without_large_values(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    for value in large_values(&text, Spelling::Plain).into_iter().rev() {
        text.to_mut().replace_range(value, "…");
    }
    text
}
