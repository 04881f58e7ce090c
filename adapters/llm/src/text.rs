//! Makes ids, searches text, and cuts it to a size.

use sha2::{Digest, Sha256};

/// A new id for a message, a run or an interrupt.
pub(crate) fn fresh_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// An id of `length` hexadecimal digits, at most 64, that is always the same for the same `text`.
pub(crate) fn derived_id(text: &str, length: usize) -> String {
    hex::encode(Sha256::digest(text))[..length].to_owned()
}

/// Whether `text` has any of `phrases`.
pub(crate) fn mentions(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// As much of the start of `text` as fits in `max_bytes`.
pub(crate) fn start_of(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
