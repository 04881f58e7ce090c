//! What a thread's requests leave out.

use std::collections::HashSet;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use runbus_protocol::types::{Content, ContentPart, MediaPart, Message, Role};

use crate::history::{self, Exchange};
use crate::image;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

#[derive(Clone, Default, PartialEq)]
pub(super) struct Omissions {
    pub parts: HashSet<Part>,
    /// The size to trim a request to, since the model has rejected a larger one.
    pub max_bytes: Option<usize>,
}

/// Names a part of a conversation by its content, so that a message which is edited counts as new.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Part(u64);

impl Part {
    pub fn exchange(exchange: &Exchange) -> Self {
        Self::of(("exchange", &exchange[0].id, exchange[0].text()))
    }

    pub fn reasoning(reply: &Message) -> Self {
        Self::of(("reasoning", &reply.encrypted_value))
    }

    pub fn result(result: &Message) -> Self {
        Self::of(("result", &result.tool_call_id, result.text()))
    }

    /// An image that is sent again in another message gets another chance.
    pub fn image(exchange_id: &str, image: &MediaPart) -> Self {
        Self::of(("image", exchange_id, image::content(image)))
    }

    fn of(content: impl Hash) -> Self {
        Self(HASHER.hash_one(content))
    }
}

impl Omissions {
    /// `exchanges` without what is left out. The messages of the newest turn always stay.
    pub fn applied_to(&self, exchanges: Vec<Exchange>) -> Vec<Exchange> {
        if self.parts.is_empty() {
            return exchanges;
        }
        let newest_question = history::newest_question(&exchanges);
        let mut kept = Vec::new();
        for (at, mut exchange) in exchanges.into_iter().enumerate() {
            if Some(at) < newest_question && self.parts.contains(&Part::exchange(&exchange)) {
                continue;
            }
            let exchange_id = exchange[0].id.clone();
            for message in &mut exchange {
                self.apply_to_message(message, &exchange_id);
            }
            kept.push(exchange);
        }
        kept
    }

    fn apply_to_message(&self, message: &mut Message, exchange_id: &str) {
        if message.role == Role::Tool && self.parts.contains(&Part::result(message)) {
            message.content = Some(history::placeholder("A result").into());
        }
        if self.parts.contains(&Part::reasoning(message)) {
            message.encrypted_value = None;
        }
        let Some(Content::Parts(parts)) = &mut message.content else { return };
        for part in parts {
            if let ContentPart::Image(image) = part
                && self.parts.contains(&Part::image(exchange_id, image))
            {
                *part = history::text_part(history::placeholder("An image"));
            }
        }
    }
}
