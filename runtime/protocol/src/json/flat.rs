//! A fast parser for the JSON that nearly every event is: one level of strings and whole numbers.
//!
//! It gives up on anything else, valid or not. The caller then falls back on `serde_json`.

/// Calls `member` with each key and the text of its value. Returns `false` if the parser gave up,
/// and the caller must then discard what it was given.
pub(crate) fn read_object<'a>(text: &'a str, member: impl FnMut(&'a str, &'a str)) -> bool {
    text.strip_prefix('{').and_then(|members| after_members(members, member)) == Some("")
}

/// Calls `element` with the text of each object in an array. Returns `false` if the parser gave up,
/// and the caller must then discard what it was given.
///
/// In a batch of deltas, the objects differ only in their last member. So when an object begins
/// with the same text as the one before it, that prefix is not parsed again.
pub(crate) fn read_array<'a>(text: &'a str, mut element: impl FnMut(&'a str)) -> bool {
    let Some(mut rest) = text.strip_prefix('[') else { return false };
    let mut prefix = "{";
    while let Some(members) = rest.strip_prefix(prefix).or_else(|| rest.strip_prefix('{')) {
        let mut last_key = members;
        let Some(after) = after_members(members, |key, _| last_key = key) else { return false };
        element(&rest[..rest.len() - after.len()]);
        let Some(next) = after.strip_prefix(',') else { return after == "]" };
        prefix = &rest[..last_key.as_ptr().addr() - rest.as_ptr().addr() - "\"".len()];
        rest = next.trim_start_matches(' ');
    }
    false
}

/// Reads the members at the start of `rest` and the closing brace, and returns what follows.
fn after_members<'a>(
    mut rest: &'a str,
    mut member: impl FnMut(&'a str, &'a str),
) -> Option<&'a str> {
    loop {
        let (key, after_key) = plain_key(rest)?;
        let (value, after_value) =
            split_value(after_key.strip_prefix(':')?.trim_start_matches(' '))?;
        member(key, value);
        if let Some(after) = after_value.strip_prefix('}') {
            return Some(after);
        }
        rest = after_value.strip_prefix(',')?.trim_start_matches(' ');
    }
}

/// Splits `text` into the key at its start and what follows. A key with escapes is not read.
#[inline]
fn plain_key(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('"')?;
    let (key, rest) = text.split_at(plain_len(text.as_bytes()));
    Some((key, rest.strip_prefix('"')?))
}

/// Splits `text` into the string or whole number at its start and what follows.
#[inline]
pub(crate) fn split_value(text: &str) -> Option<(&str, &str)> {
    let bytes = text.as_bytes();
    let length = match bytes.first()? {
        b'"' => string_len(bytes),
        b'1'..=b'9' => bytes.iter().position(|byte| !byte.is_ascii_digit()),
        _ => None,
    };
    text.split_at_checked(length?)
}

#[inline]
fn string_len(bytes: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += plain_len(&bytes[at..]);
        at += match &bytes[at..] {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', digits @ ..] if digits.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
            _ => return None,
        };
    }
}

/// Counts the bytes before the first quote, backslash or control character.
///
/// Most strings are too short for `memchr` to pay off, so this tests eight bytes at once in a
/// `u64`.
#[inline]
pub(crate) fn plain_len(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // `below` sets the top bit of the first byte that is less than `limit`, and of no earlier byte.
    let below =
        |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7);
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    let (words, tail) = bytes.as_chunks();
    for (index, word) in words.iter().copied().map(u64::from_le_bytes).enumerate() {
        let found = equal(word, b'"') | equal(word, b'\\') | below(word, b' ');
        if found != 0 {
            return 8 * index + found.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len() + tail.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..b' ')).count()
}
