//! Sending large values as links, where an event or the state would otherwise pass its limit.
//!
//! The conversation then holds the links, as clients do. The pipeline keeps each value once, so that
//! the thread can be stored with its data. Those values count toward the thread's limit.

use std::borrow::Cow;

use super::Pipeline;
use crate::event::{EventView, Violation};
use crate::json::{self, Node};
use crate::pieces::{Link, Linker, Piece, PieceId, Pieces};
use crate::types::Message;

impl Pipeline {
    /// Gives a pipeline that has been replayed the values to which its conversation has links.
    pub fn restore_values(&mut self, values: Pieces) {
        self.values = values;
    }

    /// Takes `item` with links in the place of its large values. Returns `false`, and takes nothing,
    /// if it has none.
    pub(super) fn intake_with_links(&mut self, item: &str) -> Result<bool, Violation> {
        let Some(linker) = &self.settings.linker else { return Ok(false) };
        if json::nests_deeper(item, self.settings.limits.nesting()) {
            return Ok(false);
        }
        let Ok(mut event) = Node::parse(item) else { return Ok(false) };
        if !link(linker, &mut event, &mut self.values, &mut self.output.values) {
            return Ok(false);
        }
        self.check_growth()?;
        self.intake_again(&event.text())?;
        Ok(true)
    }

    /// Takes an event that the conversation has refused with `violation`, if links make it fit.
    pub(super) fn retry_with_links(
        &mut self,
        event: &EventView<'_>,
        violation: Violation,
    ) -> Result<(), Violation> {
        if self.intake_with_links(event.json())? { Ok(()) } else { Err(violation) }
    }

    /// A state that came with links has its values again, and must still take patches.
    pub(super) fn link_oversized_state(&mut self) {
        if let Some(linker) = &self.settings.linker
            && self.conversation.has_oversized_state()
        {
            self.conversation.change_state(|state| {
                link(linker, state, &mut self.values, &mut self.output.values);
            });
        }
    }

    /// Returns `messages` with the values that this run has sent as links, if it has sent any.
    pub(crate) fn with_values<'m>(
        &self,
        messages: &[&'m Message],
    ) -> Option<Vec<Cow<'m, Message>>> {
        let mut room = self.settings.limits.max_thread_bytes;
        let mut restored = |message: &Message| {
            let json = json::encode(message);
            Link::ids_in(&json).first()?;
            let with_values = Link::restore(&json, &self.values, room).ok()?;
            room = room.saturating_sub(with_values.len());
            json::decode(&with_values).ok()
        };
        let restored =
            |&message: &&'m Message| restored(message).map_or(Cow::Borrowed(message), Cow::Owned);
        (self.values.bytes() > 0).then(|| messages.iter().map(restored).collect())
    }

    /// The same for any JSON.
    pub(crate) fn with_values_in<'j>(&self, json: &'j str) -> Cow<'j, str> {
        if self.values.bytes() == 0 {
            return json.into();
        }
        let restored = Link::restore(json, &self.values, self.settings.limits.max_thread_bytes);
        restored.map_or(json.into(), Cow::Owned)
    }
}

/// Replaces the large values in `value`, and keeps the new ones. Says whether there were any.
fn link(linker: &Linker, value: &mut Node, kept: &mut Pieces, new: &mut Vec<Piece>) -> bool {
    let mut has_linked = false;
    linker.link_node(value, &mut |id: PieceId, text: &str| {
        if kept.get(id).is_none() {
            let piece = Piece { id, text: text.into() };
            kept.insert(piece.clone());
            new.push(piece);
        }
        has_linked = true;
        true
    });
    has_linked
}
