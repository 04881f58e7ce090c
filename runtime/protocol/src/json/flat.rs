//! A quick reader for the JSON that nearly every event is: one level of strings and whole numbers.
//!
//! It gives up on anything else, valid or not, and leaves the verdict to `serde_json`.

/// Hands each key and each value's text to `member`. After `None`, forget what was handed over.
pub(crate) fn read_object<'a>(text: &'a str, member: impl FnMut(&'a str, &'a str)) -> Option<()> {
    after_members(text.strip_prefix('{')?, member)?.is_empty().then_some(())
}

/// Hands the text of each object in an array to `element`. After `None`, forget what was handed over.
///
/// Tokens differ only in their last member. So what an object has ahead of that is not read again
/// in the next, if that begins with the same text.
pub(crate) fn read_array<'a>(text: &'a str, mut element: impl FnMut(&'a str)) -> Option<()> {
    let (mut rest, mut known) = (text.strip_prefix('[')?, "{");
    loop {
        let members = rest.strip_prefix(known).or_else(|| rest.strip_prefix('{'))?;
        let mut last_key = members;
        let after = after_members(members, |key, _| last_key = key)?;
        element(&rest[..rest.len() - after.len()]);
        if after == "]" {
            return Some(());
        }
        known = &rest[..last_key.as_ptr().addr() - rest.as_ptr().addr() - "\"".len()];
        rest = after.strip_prefix(',')?.trim_start_matches(' ');
    }
}

/// Reads the members that `rest` begins with and the end of their object, and gives what follows.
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

/// The key that `text` begins with, if it has no escapes, and what follows it.
#[inline]
fn plain_key(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('"')?;
    let (key, rest) = text.split_at(plain_len(text.as_bytes()));
    Some((key, rest.strip_prefix('"')?))
}

/// The value that `text` begins with, and what follows it.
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

/// How many bytes come before the first quote, backslash or control character.
///
/// The strings are too short for `memchr` to pay, so eight bytes are tested at once in a word.
#[inline]
pub(crate) fn plain_len(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // Sets the top bit of the first byte that is below `limit`, and of none before it.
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
