//! A thread's title, for as long as nobody has named it.

use crate::pieces::without_large_values;
use crate::types::{Message, Role};

const MAX_TITLE_CHARS: usize = 80;

/// The beginning of what the user said first, or else of what the agent did, on one line.
pub(super) fn title_of(messages: &[&Message]) -> Option<String> {
    let first_of = |role| {
        let has_text =
            |message: &&&Message| message.role == role && !message.text().trim().is_empty();
        messages.iter().find(has_text)
    };
    let text = first_of(Role::User).or_else(|| first_of(Role::Assistant))?.text();
    let text = without_large_values(&text);
    let words = text.split(|letter: char| letter.is_whitespace() || letter.is_control());
    let spaced = words.filter(|word| !word.is_empty()).flat_map(|word| [" ", word]).skip(1);
    let mut letters = spaced.flat_map(str::chars);
    let mut title: String = letters.by_ref().take(MAX_TITLE_CHARS).collect();
    if letters.next().is_some() {
        let last_space = title.rfind(' ').filter(|&at| at >= title.len() / 2);
        title.truncate(last_space.unwrap_or(title.len()));
        title.push('…');
    }
    Some(title)
}
