//! A user's message in the middle of an agent's stream.

use super::Pipeline;
use crate::event::{EventType, Violation};
use crate::json::Object;
use crate::types::Message;
use crate::verify::Phase;

impl Pipeline {
    /// Records the text of a user's message. Returns `false`, and records nothing, if no run is
    /// active.
    ///
    /// The producer's open items are not disturbed, except that text from hooks continues in a new
    /// message after the user's.
    pub fn interject(&mut self, message: &Message) -> bool {
        if self.is_ended || self.verifier.phase() != Phase::Active {
            return false;
        }
        if let Err(violation) = self.admit_user_message(message) {
            self.refuse(&violation);
        }
        true
    }

    fn admit_user_message(&mut self, message: &Message) -> Result<(), Violation> {
        let event = |kind| Object::message_event(kind, &message.id);
        self.take_hook(&Object::default().with_text("hook", "text_end"))?;
        self.admit_generated(event(EventType::TextMessageStart).with_text("role", "user"))?;
        self.admit_generated(
            event(EventType::TextMessageContent).with_text("delta", &message.text()),
        )?;
        self.admit_generated(event(EventType::TextMessageEnd))
    }
}
