//! Telling which call a piece of a chat completion's `tool_calls` belongs to.
//!
//! By the specification its `index` says so. But servers leave that out or always send 0, and leave
//! the id out, send it empty, or repeat it. So the id counts first, then the index, and a name that
//! comes after whole arguments may begin another call.

use runbus_protocol::types::Value;

use super::wire::text;
use super::{Delta, MAX_CALLS};
use crate::arguments::{self, Arguments};

#[derive(Default)]
pub(super) struct Calls(Vec<Call>);

#[derive(Default)]
struct Call {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: Arguments,
    /// Whether its name has come again since its arguments were whole.
    is_named_again: bool,
    /// Holds Gemini's signature of the call, which must be sent back with it.
    extra: Value,
}

struct Piece<'a> {
    index: Option<u64>,
    id: &'a str,
    name: &'a str,
    arguments: String,
}

impl Calls {
    /// With `may_repeat`, pieces that only say an earlier chunk's call again are dropped.
    pub fn take(&mut self, pieces: &[Value], may_repeat: bool, out: &mut Vec<Delta>) {
        let earlier = if may_repeat { self.0.len() } else { 0 };
        for given in pieces {
            let piece = Piece {
                index: given["index"].as_u64(),
                id: text(&given["id"]),
                name: text(&given["function"]["name"]),
                arguments: arguments::as_text(&given["function"]["arguments"]),
            };
            // The reply fails once it has too many.
            if self.0.len() > MAX_CALLS
                || self.0[..earlier].iter().any(|call| call.is_repeated_by(&piece))
            {
                continue;
            }
            let Some(at) = self.call_for(&piece) else { continue };
            let call = &mut self.0[at];
            call.is_named_again |= call.arguments.is_whole() && !piece.name.is_empty();
            call.arguments.push(&piece.arguments);
            if call.name.is_empty() {
                call.name = piece.name.into();
            }
            if given["extra_content"].is_object() {
                call.extra = given["extra_content"].clone();
            }
            let id = piece.id.into();
            let name = call.name.clone();
            out.push(Delta::Call { index: at, id, name, arguments: piece.arguments });
        }
    }

    /// For each call, what the server wants back with it, or null.
    pub fn extras(&self) -> Vec<Value> {
        self.0.iter().map(|call| call.extra.clone()).collect()
    }

    /// The call that `piece` continues or begins. A piece with nothing in it begins none.
    fn call_for(&mut self, piece: &Piece<'_>) -> Option<usize> {
        let has_id = |call: &Call| !piece.id.is_empty() && call.id == piece.id;
        let has_index = |call: &Call| piece.index.is_none() || call.index == piece.index;
        let likeliest = (self.0.iter().rposition(|call| has_id(call) && has_index(call)))
            .or_else(|| self.0.iter().rposition(has_id))
            .or_else(|| self.0.iter().rposition(has_index));
        let mut name = piece.name;
        if let Some(at) = likeliest {
            if self.0[at].is_continued_by(piece) {
                return Some(at);
            }
            if name.is_empty() && piece.id.is_empty() {
                name = &self.0[at].name;
            }
        } else if piece.id.is_empty() && name.is_empty() && piece.arguments.is_empty() {
            return None;
        }
        let call =
            Call { index: piece.index, id: piece.id.into(), name: name.into(), ..Call::default() };
        self.0.push(call);
        Some(self.0.len() - 1)
    }
}

impl Call {
    fn is_continued_by(&self, piece: &Piece<'_>) -> bool {
        let differs = |own: &str, given: &str| !own.is_empty() && !given.is_empty() && own != given;
        let is_named = !piece.name.is_empty();
        let is_whole = self.arguments.is_whole();
        let has_other_index = self.index.zip(piece.index).is_some_and(|(own, given)| own != given);
        if differs(&self.name, piece.name)
            || (differs(&self.id, piece.id) && (is_named || is_whole))
        {
            return false;
        }
        let begins_object = piece.arguments.trim_start().starts_with('{');
        if has_other_index
            && is_named
            && (is_whole || (begins_object && self.arguments.text().is_empty()))
        {
            return false;
        }
        // `{}` is what some servers send while they do not know the arguments yet.
        let has_real_arguments = is_whole && !self.arguments.certain().is_empty();
        let is_another =
            has_real_arguments && begins_object && piece.arguments != self.arguments.text();
        !(is_another && (is_named || self.is_named_again))
    }

    fn is_repeated_by(&self, piece: &Piece<'_>) -> bool {
        let as_value =
            |text: &str| Arguments::from(text).recover(false).map(|(_, object)| object).ok();
        let own = self.arguments.text();
        let given = &*piece.arguments;
        self.name == piece.name
            && (piece.id.is_empty() || self.id.is_empty() || self.id == piece.id)
            && (own == given || as_value(own).is_some_and(|own| Some(own) == as_value(given)))
    }
}
