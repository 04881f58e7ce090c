//! Which events show that an agent has done something.
//!
//! The hub needs this to tell whether a failed run has used the user's answer. Frameworks begin a
//! run with steps, debug events and snapshots of their input even if they then refuse it, so none
//! of those counts.

use super::Conversation;
use crate::event::{EventType, EventView, ids};
use crate::json;

impl Conversation {
    /// Call this before `event` is applied, since it compares the event with the conversation.
    pub(super) fn shows_progress(&self, event: &EventView<'_>) -> bool {
        use EventType::*;
        let text = |name| event.text(name).unwrap_or_default();
        match event.kind() {
            Some(TextMessageContent | ReasoningMessageContent) => !text("delta").is_empty(),
            Some(ToolCallStart) => self.call(&text("toolCallId")).is_none(),
            Some(ToolCallResult | StateDelta | ActivitySnapshot | ActivityDelta) => true,
            Some(Custom) => text("name") != HOOK_ERROR,
            Some(MessagesSnapshot) => json::objects(event.field("messages")).any(|message| {
                let id = message.text("id").unwrap_or_default();
                !self.has_message(&id) && !ids::is_cut_off_result_id(&id)
            }),
            _ => false,
        }
    }
}

/// The `CUSTOM` event in which Strands passes on the text of an exception.
pub(crate) const HOOK_ERROR: &str = "hook_error";
