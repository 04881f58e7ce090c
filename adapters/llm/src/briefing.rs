//! What the model is told besides the conversation.
//!
//! Providers cache a request by its beginning, and Claude's reasoning is valid only behind the very
//! text that it was made behind. So what changes least comes first, and the state, which changes
//! most, goes with a user's message and leaves all that is ahead of it alone.

use runbus_protocol::types::{Message, Role, RunAgentInput};

use crate::history;

/// The input's context, or nothing.
pub(crate) fn context(input: &RunAgentInput) -> String {
    let facts: Vec<_> = (input.context.iter().flatten())
        .map(|fact| format!("{}: {}", fact.description, fact.value))
        .collect();
    if facts.is_empty() {
        return String::new();
    }
    format!("Context from the application:\n{}", facts.join("\n"))
}

/// The input's state, or nothing.
pub(crate) fn state(input: &RunAgentInput) -> String {
    match input.state.as_ref().map(|state| state.text()).as_deref() {
        None | Some("null" | "{}") => String::new(),
        Some(state) => format!("The application's state now:\n{state}"),
    }
}

/// What the system and developer messages among `messages` say.
pub(crate) fn instructions<'m>(messages: impl IntoIterator<Item = &'m Message>) -> String {
    let is_instruction = |sent: &&Message| matches!(sent.role, Role::System | Role::Developer);
    joined(messages.into_iter().filter(is_instruction).map(Message::text))
}

/// The `sections` that are not blank, as paragraphs.
pub(crate) fn joined(sections: impl IntoIterator<Item = impl Into<String>>) -> String {
    let sections = sections.into_iter().map(Into::into);
    sections.filter(|section| !section.trim().is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// Adds `state` to the user's message with the id `preferred`, or else to the newest. Returns that
/// message's index.
pub(crate) fn add_state(messages: &mut [Message], state: &str, preferred: Option<&str>) -> usize {
    // The agent's own notes have no id.
    let is_users = |message: &Message| message.role == Role::User && !message.id.is_empty();
    let at = (messages.iter().rposition(|sent| is_users(sent) && Some(&*sent.id) == preferred))
        .or_else(|| messages.iter().rposition(is_users))
        .unwrap_or(0);
    history::prepend(&mut messages[at], format!("{state}\n\nThe user's message:"));
    at
}
