//! Which events show that an agent has done something.
//!
//! Frameworks begin a run with steps, debug events and snapshots of what they were given, even if they
//! then refuse it. None of those counts.

use super::Conversation;
use crate::event::{EventType, EventView, ids};
use crate::json;

impl Conversation {
    /// Asked before `event` is applied.
    pub(super) fn is_work(&self, event: &EventView<'_>) -> bool {
        use EventType::*;
        let text = |name| event.text(name).unwrap_or_default();
        match event.kind() {
            Some(TextMessageContent | ReasoningMessageContent) => !text("delta").is_empty(),
            Some(ToolCallStart) => self.call(&text("toolCallId")).is_none(),
            Some(ToolCallResult | StateDelta | ActivitySnapshot | ActivityDelta) => true,
            Some(Custom) => text("name") != HOOK_ERROR,
            Some(MessagesSnapshot) => json::objects(event.field("messages")).any(|message| {
                let id = message.text("id").unwrap_or_default();
                !self.holds(&id) && !ids::is_cut_off_result_id(&id)
            }),
            _ => false,
        }
    }
}

/// The `CUSTOM` event in which Strands passes on the text of an exception.
pub(crate) const HOOK_ERROR: &str = "hook_error";
