//! Telling whether a message is a later form of a stored one, without keeping the stored one.
//!
//! An agent may go on with a message of an earlier run, or repeat it in a snapshot with other
//! metadata or another id. That loses nothing, so the node takes the new form and the thread does
//! not fork.

use xxhash_rust::xxh3::xxh3_64;

use crate::event::Limits;
use crate::json::{self, Form};
use crate::types::{Content, ContentPart, Message, Role, Source};

/// Hashes of what a message says.
#[derive(Debug, Clone, Copy)]
pub(super) struct Outline {
    /// See [`identity_of`].
    pub identity: u64,
    role: Role,
    text: Prefix,
    media: Prefix,
    calls: Prefix,
}

/// Who has given a list of messages.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Author {
    Agent,
    Client,
}

/// A text that a longer one may begin with.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Prefix {
    len: usize,
    hash: u64,
}

impl Prefix {
    fn of(text: &str) -> Self {
        Self { len: text.len(), hash: xxh3_64(text.as_bytes()) }
    }

    fn begins(self, text: &str) -> bool {
        text.get(..self.len).is_some_and(|start| Self::of(start) == self)
    }
}

/// A hash of the ids by which a message is known. Some agents give all tool results one id.
pub(super) fn identity_of(message: &Message) -> u64 {
    let call_id = message.tool_call_id.as_deref().unwrap_or_default();
    xxhash_rust::xxh3::xxh3_64_with_seed(message.id.as_bytes(), xxh3_64(call_id.as_bytes()))
}

impl Outline {
    pub fn of(message: &Message) -> Self {
        Self {
            identity: identity_of(message),
            role: message.role,
            text: Prefix::of(&message.text()),
            media: Prefix::of(&media_of(message).join("\n")),
            calls: Prefix::of(&calls_of(message)),
        }
    }

    /// Whether `message` has this one's id and says all that this one does. Only an agent can add
    /// to a message, and not to a user's: any other longer text is an edit.
    pub fn is_continued_by(&self, message: &Message, author: Author) -> bool {
        if self.identity != identity_of(message) || self.role != message.role {
            return false;
        }
        match self.role {
            // These are shown or obeyed as they stand now, and are no part of what was said.
            Role::Activity | Role::System | Role::Developer => true,
            role if role == Role::User || author == Author::Client => {
                self.says_the_same_as(message)
            }
            _ => {
                self.text.begins(&message.text())
                    && self.media.begins(&media_of(message).join("\n"))
                    && self.calls.begins(&calls_of(message))
            }
        }
    }

    /// Whether `message` could be this one under another id.
    pub fn is_renamed_to(&self, message: &Message) -> bool {
        self.role == message.role
            && self.role != Role::Activity
            && (is_instruction(message) || self.says_the_same_as(message))
    }

    fn says_the_same_as(&self, message: &Message) -> bool {
        let other = Self::of(message);
        (self.text, self.media, self.calls) == (other.text, other.media, other.calls)
    }
}

/// Whether a message tells the agent how to behave. Pages write these anew for each run.
pub(super) fn is_instruction(message: &Message) -> bool {
    matches!(message.role, Role::System | Role::Developer)
}

/// The data or the address of each media part. Frameworks turn data into a `data:` URL and back.
pub(super) fn media_of(message: &Message) -> Vec<&str> {
    let Some(Content::Parts(parts)) = &message.content else { return Vec::new() };
    let sources = parts.iter().filter_map(|part| match part {
        ContentPart::Text(_) => None,
        ContentPart::Image(media)
        | ContentPart::Audio(media)
        | ContentPart::Video(media)
        | ContentPart::Document(media) => Some(&media.source),
    });
    let values = sources.map(|source| match source {
        Source::Data(data) => &*data.value,
        Source::Url(url) if url.value.starts_with("data:") => {
            url.value.split_once(',').map_or(&*url.value, |(_, data)| data)
        }
        Source::Url(url) => &url.value,
        Source::File(file) => &file.value,
    });
    values.collect()
}

/// A message's calls as one text, which grows only at its end while they are streamed.
fn calls_of(message: &Message) -> String {
    let calls = message.calls().iter().map(|call| {
        let arguments = plain_json(&call.function.arguments);
        ["\0", &call.id, "\0", &call.function.name, "\0", &arguments].concat()
    });
    calls.collect()
}

/// `text` with no spaces and with its keys sorted, if it is JSON. Clients and frameworks parse
/// arguments and results, and write them again in their own way.
pub(super) fn plain_json(text: &str) -> String {
    let is_json = json::is_whole(text) && !json::nests_deeper(text, Limits::NESTING_CEILING);
    let plain = is_json.then(|| json::canonical(text, Form::Sorted).ok()).flatten();
    plain.unwrap_or_else(|| text.to_owned())
}
