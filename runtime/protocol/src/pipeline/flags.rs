//! Stage 4: flagging what the official client accepts silently, but is probably not what the agent
//! meant.

use foldhash::HashSet;

use super::Pipeline;
use crate::event::{Action, Code, EventType, EventView, excerpt, shape};
use crate::json;
use crate::reduce::Snapshot;
use crate::types::{Message, Role};

impl Pipeline {
    /// Records a finding if `event` looks wrong. Call this before the event is applied.
    pub(super) fn flag(&mut self, event: &EventView<'_>) {
        if let Some((code, suspicion)) = self.suspicion(event).filter(|_| !self.is_ended) {
            self.add_finding(Action::Flagged, false, code, format!("{} {suspicion}", event.name()));
        }
    }

    fn suspicion(&self, event: &EventView<'_>) -> Option<(Code, String)> {
        let shared =
            |id: &str| (Code::SharedId, format!("has the id {} of another message", excerpt(id)));
        match event.kind()? {
            EventType::ToolCallEnd => {
                let id = event.text("toolCallId")?;
                is_malformed(self.arguments(&id)?).then(|| malformed_arguments(&id))
            }
            EventType::ToolCallStart => {
                let id = event.text("toolCallId")?;
                let is_repeat = self.conversation.is_answered(&id).is_some()
                    && !self.arguments(&id)?.is_empty();
                is_repeat.then(|| {
                    (
                        Code::SharedId,
                        format!("starts call {} again, which replaces its arguments", excerpt(&id)),
                    )
                })
            }
            EventType::ToolCallResult => {
                let id = event.text("messageId")?;
                let call_id = event.text("toolCallId")?;
                (self.conversation.has_message(&id)
                    && !self.conversation.has_result_message(&id, &call_id))
                .then(|| shared(&id))
            }
            EventType::TextMessageStart | EventType::ReasoningMessageStart => {
                let id = event.text("messageId")?;
                self.has_id_of_another_role(event).then(|| shared(&id))
            }
            EventType::ActivitySnapshot => {
                let held = self.conversation.message(&event.text("messageId")?)?;
                (held.role != Role::Activity).then(|| shared(&held.id))
            }
            EventType::MessagesSnapshot => {
                self.suspicious_snapshot(&shape::decode::<Snapshot>(event).ok()?.messages)
            }
            _ => None,
        }
    }

    fn suspicious_snapshot(&self, messages: &[Message]) -> Option<(Code, String)> {
        let renames = |held: &Message, new: &Message| {
            (
                Code::SnapshotConflict,
                format!(
                    "renames message {} to {}, which moves it",
                    excerpt(&held.id),
                    excerpt(&new.id)
                ),
            )
        };
        let mut ids = HashSet::default();
        for message in messages {
            if !ids.insert(&*message.id) {
                return Some((
                    Code::SharedId,
                    format!("has two messages with the id {}", excerpt(&message.id)),
                ));
            }
            for call in message.calls() {
                let held = self.conversation.call(&call.id);
                let arguments = &call.function.arguments;
                if is_malformed(arguments)
                    && held.is_none_or(|(_, held)| held.function.arguments != *arguments)
                {
                    return Some(malformed_arguments(&call.id));
                }
                if let Some((holder, _)) =
                    held.filter(|_| !self.conversation.has_message(&message.id))
                {
                    return Some(renames(holder, message));
                }
            }
        }
        let is_answer =
            |message: &&Message| message.role == Role::Assistant && !message.text().is_empty();
        let dropped = self
            .conversation
            .messages()
            .filter(is_answer)
            .filter(|held| !ids.contains(&*held.id))
            .last()?;
        let mut added =
            messages.iter().filter(is_answer).filter(|new| !self.conversation.has_message(&new.id));
        added.find(|new| new.text() == dropped.text()).map(|new| renames(dropped, new))
    }
}

fn is_malformed(arguments: &str) -> bool {
    !arguments.is_empty() && !json::is_whole(arguments)
}

fn malformed_arguments(call_id: &str) -> (Code, String) {
    (
        Code::IncompleteArguments,
        format!("leaves call {} with arguments that are not one JSON value", excerpt(call_id)),
    )
}
