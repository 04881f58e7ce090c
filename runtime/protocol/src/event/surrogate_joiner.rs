//! Joining characters that a producer has split between two deltas.

use std::borrow::Cow;

use foldhash::HashMap;

use super::{EventView, Verb};
use crate::json::surrogates::{ESCAPE_LEN, HIGH, LOW, lone_halves, may_hold_halves, rejoin};

/// Moves the first half of a split surrogate pair from the end of one delta to the start of the
/// next delta of the same item.
#[derive(Debug, Clone, Default)]
pub struct SurrogateJoiner {
    /// The first halves that wait for their second, by item.
    held: HashMap<String, u16>,
    held_of_chunk: Option<u16>,
}

impl SurrogateJoiner {
    /// Returns the event's JSON with only whole characters in its `delta`.
    pub fn join<'a>(&mut self, event: &EventView<'a>) -> Cow<'a, str> {
        let unchanged = Cow::Borrowed(event.json());
        let Some((verb, item)) = event.acts_on() else { return unchanged };
        if self.held.is_empty() && !may_hold_halves(event.json()) {
            return unchanged;
        }
        let key = format!("{item}:{}", event.item_id());
        let mut held = self.held.remove(&key);
        let (Verb::Continue | Verb::Chunk, Some(delta)) = (verb, event.fields.get("delta")) else {
            return unchanged;
        };
        let joined = rejoin(delta, &mut held);
        if let Some(held) = held {
            self.held.insert(key, held);
        }
        match joined {
            Cow::Borrowed(_) => unchanged,
            Cow::Owned(delta) => event.edit().with("delta", delta).to_json().into(),
        }
    }

    /// Does the same for a stream of JSON chunks of any shape, such as a model provider's. A half
    /// that ends a string is joined to the half that begins a string of a later chunk. Any other
    /// half becomes U+FFFD.
    pub fn join_chunk<'a>(&mut self, json: &'a str) -> Cow<'a, str> {
        if !may_hold_halves(json) {
            return json.into();
        }
        let held = self.held_of_chunk.take();
        let mut whole = String::new();
        let mut copied = 0;
        for (at, half) in lone_halves(json) {
            whole += &json[copied..at];
            copied = at + ESCAPE_LEN;
            match held {
                _ if HIGH.contains(&half) && json[copied..].starts_with('"') => {
                    self.held_of_chunk = Some(half)
                }
                Some(high) if LOW.contains(&half) && json[..at].ends_with('"') => {
                    whole += &format!("\\u{high:04x}\\u{half:04x}")
                }
                _ => whole += r"\ufffd",
            }
        }
        (whole + &json[copied..]).into()
    }
}
