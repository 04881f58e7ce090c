//! The words around a match.

use runbus_protocol::types::Role;
use runbus_protocol::{NodeId, ROOT};
use runbus_store::{Store, StoreError, ThreadKey};

use super::terms::searchable_text;
use crate::history::nodes_page;

const EXCERPT_BYTES: usize = 200;
/// How much of an excerpt comes before the match.
const LEAD_BYTES: usize = 40;
/// The beginning of a conversation is looked for among this many messages.
const OPENING_MESSAGES: u32 = 8;

/// The text around `term` in the message of `node`.
pub(super) fn excerpt_around(
    store: &dyn Store,
    thread: &ThreadKey,
    node: NodeId,
    term: &str,
) -> Result<Option<String>, StoreError> {
    if node == ROOT {
        return opening(store, thread);
    }
    let Some(found) = nodes_page(store, thread, node - 1, Some(1))?.pop() else { return Ok(None) };
    let text = searchable_text(&found.message);
    Ok(Some(excerpt(&text, position_of(term, &text).unwrap_or(0).saturating_sub(LEAD_BYTES))))
}

/// How the conversation begins.
pub(super) fn opening(store: &dyn Store, thread: &ThreadKey) -> Result<Option<String>, StoreError> {
    let first = nodes_page(store, thread, ROOT, Some(OPENING_MESSAGES))?;
    let spoken_by = |role| {
        let mut messages = first.iter().map(|entry| &entry.message);
        messages.find(|message| message.role == role && !message.text().is_empty())
    };
    let message = spoken_by(Role::User).or_else(|| spoken_by(Role::Assistant));
    Ok(message.map(|message| excerpt(&message.text(), 0)))
}

fn position_of(term: &str, text: &str) -> Option<usize> {
    let in_lower_case: String = text.chars().flat_map(char::to_lowercase).collect();
    let begins_word = |at: &usize| !in_lower_case[..*at].ends_with(char::is_alphanumeric);
    let places = || in_lower_case.match_indices(term).map(|(at, _)| at);
    let found = places().find(begins_word).or_else(|| places().next())?;
    // A letter may have another length in lower case.
    let mut passed = 0;
    let (at, _) = text.char_indices().find(|(_, letter)| {
        passed += letter.to_lowercase().map(char::len_utf8).sum::<usize>();
        passed > found
    })?;
    Some(at)
}

fn excerpt(text: &str, from: usize) -> String {
    let start = text.floor_char_boundary(from);
    let end = text.floor_char_boundary(from + EXCERPT_BYTES);
    let dots = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", dots(start > 0), &text[start..end], dots(end < text.len()))
}
