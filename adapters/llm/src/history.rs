//! Turns a thread, as a client sent it, into a conversation that providers accept.
//!
//! Providers refuse a call with no result, a result with no call, and arguments that are not JSON.
//! A thread gets all three from a cancel, a crash or an edit, and would then never work again.

use std::collections::{HashMap, HashSet};

use runbus_protocol::types::{Content, ContentPart, JsonMap, MediaPart, Message, Role, TextPart};

use crate::image;
use crate::text::derived_id;

const NO_RESULT: &str = "There is no result: the call was interrupted, or still awaits an answer.";
/// OpenAI takes no longer id back.
pub(crate) const MAX_CALL_ID_BYTES: usize = 40;
/// The `encrypted_value` of a reply that a content filter cut off. Threads hold it, so it is a
/// stored format.
pub(crate) const REFUSED_MARK: &str = r#"{"refused":true}"#;

/// Messages that are kept or dropped together: a user's with the instructions that came just before
/// it, or the model's with its calls' results.
pub(crate) type Exchange = Vec<Message>;

/// What the user, the model and the tools have said, with each call followed by one result.
///
/// `plain_name` gives the name by which the model knows a tool.
pub(crate) fn exchanges(
    messages: &[Message],
    sees_images: bool,
    plain_name: impl Fn(&str) -> String,
) -> Vec<Exchange> {
    let mut exchanges: Vec<Exchange> = Vec::new();
    let mut result_places = HashMap::new();
    let mut instructions = Vec::new();
    for message in &messages[opening(messages).len()..] {
        match message.role {
            Role::System | Role::Developer => instructions.push(message.clone()),
            Role::User => {
                let parts = readable(message, sees_images);
                if !parts.is_empty() {
                    let question = Message::user(&message.id, parts);
                    exchanges.push([question].into_iter().chain(instructions.drain(..)).collect());
                }
            }
            Role::Assistant if is_reply(message) => {
                let mut exchange = vec![with_valid_calls(message, &plain_name)];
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
    match newest_question(&exchanges) {
        Some(at) => exchanges[at].append(&mut instructions),
        None if instructions.is_empty() => {}
        None => exchanges.insert(0, [vec![note("Begin.")], instructions].concat()),
    }
    let mut call_ids = HashSet::new();
    for exchange in &mut exchanges {
        make_call_ids_valid(exchange, &mut call_ids);
        flatten_results(exchange, sees_images);
    }
    exchanges
}

/// The messages ahead of the conversation, such as the application's own system prompt.
pub(crate) fn opening(messages: &[Message]) -> &[Message] {
    &messages[..messages.iter().position(is_conversation).unwrap_or(messages.len())]
}

/// Whether `exchange` is a user's message.
pub(crate) fn is_question(exchange: &Exchange) -> bool {
    exchange[0].role == Role::User
}

/// The index of the user's newest message.
pub(crate) fn newest_question(exchanges: &[Exchange]) -> Option<usize> {
    exchanges.iter().rposition(is_question)
}

/// Whether the model has replied to what the exchange at `at` told it.
pub(crate) fn is_answered(exchanges: &[Exchange], at: usize) -> bool {
    let is_final_reply = exchanges[at].last().is_some_and(|last| last.role == Role::Assistant);
    is_final_reply || exchanges.get(at + 1).is_some_and(|next| !is_question(next))
}

/// The messages of `exchanges`, merged so that the user and the model alternate. Many chat
/// templates accept nothing else.
pub(crate) fn conversation(exchanges: impl IntoIterator<Item = Exchange>) -> Vec<Message> {
    let mut messages: Vec<Message> = Vec::new();
    for mut message in exchanges.into_iter().flatten().filter(is_conversation) {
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

/// What the model is told in place of `what`.
pub(crate) fn placeholder(what: &str) -> String {
    format!("[{what} that you cannot be given]")
}

/// Puts `text` ahead of what a user's `message` says.
pub(crate) fn prepend(message: &mut Message, text: String) {
    message.content = Some(match message.content.take() {
        Some(Content::Text(said)) => format!("{text}\n\n{said}").into(),
        content => [vec![text_part(text)], into_parts(content)].concat().into(),
    });
}

fn is_reply(message: &Message) -> bool {
    let is_empty = message.text().trim().is_empty() && message.calls().is_empty();
    !is_empty && message.encrypted_value.as_deref() != Some(REFUSED_MARK)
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
    let left_out = |what| Some(text_part(placeholder(what)));
    let readable = |part| match part {
        ContentPart::Text(TextPart { text, .. }) if text.trim().is_empty() => None,
        ContentPart::Text(_) => Some(part),
        ContentPart::Image(given) if sees_images => {
            image::sendable(given).map(ContentPart::Image).or_else(|| left_out("An image"))
        }
        ContentPart::Image(_) => left_out("An image"),
        _ => left_out("An attachment"),
    };
    into_parts(message.content.clone()).into_iter().filter_map(readable).collect()
}

fn with_valid_calls(message: &Message, plain_name: impl Fn(&str) -> String) -> Message {
    let mut message = message.clone();
    for call in message.tool_calls.iter_mut().flatten() {
        if serde_json::from_str::<JsonMap>(&call.function.arguments).is_err() {
            call.function.arguments = "{}".into();
        }
        call.function.name = plain_name(&call.function.name);
    }
    message
}

/// Replaces each id that is empty, too long or `taken`, as another agent's may be.
fn make_call_ids_valid(exchange: &mut Exchange, taken: &mut HashSet<String>) {
    let [reply, results @ ..] = &mut exchange[..] else { return };
    for (call, result) in reply.tool_calls.iter_mut().flatten().zip(results) {
        if !(1..=MAX_CALL_ID_BYTES).contains(&call.id.len()) || taken.contains(&call.id) {
            call.id = format!("call_{}", derived_id(&format!("{} {}", taken.len(), call.id), 24));
            result.tool_call_id = Some(call.id.clone());
        }
        taken.insert(call.id.clone());
    }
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
        exchange.push(Message::user("", shown));
    }
}
