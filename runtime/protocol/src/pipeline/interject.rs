//! A user's message in the middle of an agent's stream.

use super::Pipeline;
use crate::event::EventType;
use crate::json::Object;
use crate::types::Message;
use crate::verify::Phase;

impl Pipeline {
    /// Records the text of a user's message, if a run is active. Says whether one was.
    ///
    /// The producer's own items are not disturbed, except that text from hooks goes on in a new
    /// message, behind the user's.
    pub fn interject(&mut self, message: &Message) -> bool {
        if self.is_ended || self.verifier.phase() != Phase::Active {
            return false;
        }
        let event = |kind| Object::event(kind).with_text("messageId", &message.id);
        let events = [
            event(EventType::TextMessageStart).with_text("role", "user"),
            event(EventType::TextMessageContent).with_text("delta", &message.text()),
            event(EventType::TextMessageEnd),
        ];
        let ended = self.take_hook(&Object::default().with_text("hook", "text_end"));
        let admit_all = |()| events.into_iter().try_for_each(|event| self.admit_made(event));
        if let Err(violation) = ended.and_then(admit_all) {
            self.refuse(&violation);
        }
        true
    }
}
