//! Turns a thread, as a client sent it, into a conversation that providers accept.
//!
//! Providers refuse a call with no result, a result with no call, and arguments that are not JSON.
//! A thread gets all three from a cancel, a crash or an edit, and would then never work again.

use std::collections::HashMap;

use runbus_protocol::types::{
    Content, ContentPart, JsonMap, MediaPart, Message, Role, RunAgentInput, Source, TextPart,
};

const NO_RESULT: &str = "There is no result: the call was interrupted, or still awaits an answer.";

/// Messages that are kept or dropped together: a user's, or the model's with its calls' results.
pub(crate) type Exchange = Vec<Message>;

/// The input's context and state, as the model is told them.
pub(crate) fn app_context(input: &RunAgentInput) -> String {
    let mut sections = Vec::new();
    let facts: Vec<_> = (input.context.iter().flatten())
        .map(|fact| format!("{}: {}", fact.description, fact.value))
        .collect();
    if !facts.is_empty() {
        sections.push(format!("Context from the application:\n{}", facts.join("\n")));
    }
    let state = input.state.as_ref().map(|state| state.text());
    if let Some(state) = state.filter(|state| !matches!(&**state, "null" | "{}")) {
        sections.push(format!("The application's state:\n{state}"));
    }
    sections.join("\n\n")
}

/// The agent's prompt, the thread's system and developer messages, and the application's context.
pub(crate) fn instructions(prompt: &str, messages: &[Message], app_context: &str) -> String {
    let sent = messages.iter().filter(|sent| matches!(sent.role, Role::System | Role::Developer));
    let mut sections: Vec<_> = [prompt.into()]
        .into_iter()
        .chain(sent.map(Message::text))
        .chain([app_context.into()])
        .collect();
    sections.retain(|section| !section.trim().is_empty());
    sections.join("\n\n")
}

/// What the user, the model and the tools have said, with each call followed by one result.
pub(crate) fn exchanges(messages: &[Message], sees_images: bool) -> Vec<Exchange> {
    let mut exchanges: Vec<Exchange> = Vec::new();
    let mut result_places = HashMap::new();
    for message in messages {
        let has_text = !message.text().trim().is_empty();
        match message.role {
            Role::User => {
                let parts = readable(message, sees_images);
                if !parts.is_empty() {
                    exchanges.push(vec![user(parts)]);
                }
            }
            Role::Assistant if has_text || !message.calls().is_empty() => {
                let mut exchange = vec![with_valid_calls(message)];
                for call in message.calls() {
                    result_places.insert(&*call.id, (exchanges.len(), exchange.len()));
                    exchange.push(Message::tool("", &call.id, NO_RESULT));
                }
                exchanges.push(exchange);
            }
            Role::Tool => {
                let place = message.tool_call_id.as_deref().and_then(|id| result_places.get(id));
                if let Some(&(exchange, at)) = place {
                    exchanges[exchange][at] = message.clone();
                }
            }
            _ => {}
        }
    }
    for exchange in &mut exchanges {
        flatten_results(exchange, sees_images);
    }
    exchanges
}

/// The messages of `exchanges`, merged so that the user and the model alternate. Many chat
/// templates accept nothing else.
pub(crate) fn conversation(exchanges: impl IntoIterator<Item = Exchange>) -> Vec<Message> {
    let mut messages: Vec<Message> = Vec::new();
    for mut message in exchanges.into_iter().flatten() {
        let role = message.role;
        match messages.pop_if(|last| last.role == role && role != Role::Tool) {
            Some(last) if role == Role::User => {
                let mut parts = into_parts(last.content);
                parts.extend(into_parts(message.content));
                message.content = Some(parts.into());
            }
            Some(Message { content: Some(Content::Text(earlier)), .. }) => {
                message.content = Some((earlier + "\n\n" + &message.text()).into());
            }
            None if messages.is_empty() && role != Role::User => messages.push(note("Begin.")),
            _ => {}
        }
        messages.push(message);
    }
    match messages.last().map(|last| last.role) {
        None => messages.push(note("Begin.")),
        Some(Role::Assistant) => messages.push(note("Continue.")),
        _ => {}
    }
    for message in messages.iter_mut().filter(|message| images(message).next().is_none()) {
        if let Some(Content::Parts(parts)) = &message.content {
            message.content = Some(joined(parts).into());
        }
    }
    messages
}

pub(crate) fn is_conversation(message: &Message) -> bool {
    matches!(message.role, Role::User | Role::Assistant | Role::Tool)
}

/// Something that the model is told in the user's place.
pub(crate) fn note(text: impl Into<String>) -> Message {
    Message::user("", text.into())
}

pub(crate) fn images(message: &Message) -> impl Iterator<Item = &MediaPart> {
    let parts = match &message.content {
        Some(Content::Parts(parts)) => &parts[..],
        _ => &[],
    };
    parts.iter().filter_map(|part| match part {
        ContentPart::Image(image) => Some(image),
        _ => None,
    })
}

pub(crate) fn text_part(text: impl Into<String>) -> ContentPart {
    ContentPart::Text(TextPart::new(text))
}

fn user(parts: Vec<ContentPart>) -> Message {
    Message::user("", parts)
}

fn joined(parts: &[ContentPart]) -> String {
    parts.iter().filter_map(ContentPart::text).collect::<Vec<_>>().join("\n\n")
}

fn into_parts(content: Option<Content>) -> Vec<ContentPart> {
    match content {
        Some(Content::Parts(parts)) => parts,
        Some(Content::Text(text)) => vec![text_part(text)],
        _ => Vec::new(),
    }
}

/// The message's text and images, with a note in place of whatever the model cannot be given.
fn readable(message: &Message, sees_images: bool) -> Vec<ContentPart> {
    let is_sendable = |image: &MediaPart| match &image.source {
        Source::Data(_) => true,
        Source::Url(url) => {
            ["https://", "http://", "data:"].iter().any(|scheme| url.value.starts_with(scheme))
        }
        _ => false,
    };
    let left_out = |what| Some(text_part(format!("[{what} that you cannot be given]")));
    let readable = |part| match part {
        ContentPart::Text(TextPart { text, .. }) if text.trim().is_empty() => None,
        ContentPart::Text(_) => Some(part),
        ContentPart::Image(ref image) if sees_images && is_sendable(image) => Some(part),
        ContentPart::Image(_) => left_out("An image"),
        _ => left_out("An attachment"),
    };
    into_parts(message.content.clone()).into_iter().filter_map(readable).collect()
}

fn with_valid_calls(message: &Message) -> Message {
    let mut message = message.clone();
    for call in message.tool_calls.iter_mut().flatten() {
        if serde_json::from_str::<JsonMap>(&call.function.arguments).is_err() {
            call.function.arguments = "{}".into();
        }
        call.function.name = plain_name(&call.function.name);
    }
    message
}

/// Makes each result plain text. Images follow as the user's, where every wire format takes them.
fn flatten_results(exchange: &mut Exchange, sees_images: bool) {
    let mut shown = vec![text_part("The images in those results:")];
    for result in exchange.iter_mut().filter(|message| message.role == Role::Tool) {
        let mut parts = readable(result, sees_images);
        shown.extend(parts.extract_if(.., |part| part.text().is_none()));
        let text = joined(&parts);
        let text = match &result.error {
            Some(error) if !text.contains(error) => format!("Error: {error}\n{text}"),
            _ if text.is_empty() => "(no text)".into(),
            _ => text,
        };
        result.content = Some(text.into());
    }
    if shown.len() > 1 {
        exchange.push(user(shown));
    }
}

/// `name` as every provider takes it: 1 to 64 letters, digits, hyphens and underscores.
pub(crate) fn plain_name(name: &str) -> String {
    let plain =
        |letter: char| if letter.is_ascii_alphanumeric() || letter == '-' { letter } else { '_' };
    if name.is_empty() { "_".into() } else { name.chars().map(plain).take(64).collect() }
}
