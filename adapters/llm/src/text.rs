//! Makes ids, and cuts text to a size.

/// A new id for a message, a run or an interrupt.
pub(crate) fn fresh_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// As much of the start of `text` as fits in `max_bytes`.
pub(crate) fn start_of(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
