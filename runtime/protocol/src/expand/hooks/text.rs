//! Hooks for text and reasoning.

use super::Expansion;
use crate::event::{EventType, OpenKind};
use crate::json::{self, Object};
use crate::types::{Message, Role};

impl Expansion<'_, '_> {
    pub(super) fn add_text(&mut self, item: OpenKind, delta: &str) {
        let Some(content) = item.content().filter(|_| delta != "\"\"") else { return };
        let id = match &self.scope().message {
            Some((open, id)) if *open == item => id.clone(),
            _ => self.start_message(item),
        };
        self.emit(Object::message_event(content, &id).with("delta", delta));
    }

    pub(super) fn end_message(&mut self) {
        let Some((item, id)) = self.scope().message.take() else { return };
        self.emit(Object::message_event(item.closer(), &id));
        if item == OpenKind::Reasoning {
            self.emit(Object::message_event(EventType::ReasoningEnd, &id));
        }
    }

    /// Ends the open text message so that it reads `whole`. If `whole` continues what was streamed,
    /// the rest is appended. Otherwise a snapshot corrects the message.
    pub(super) fn end_text_as(&mut self, whole: &str) {
        let conversation = self.run.conversation;
        let whole = json::unquote(whole).unwrap_or_default();
        let open = self.scope().message.as_ref().filter(|(item, _)| *item == OpenKind::Text);
        let held = open.and_then(|(_, id)| conversation.message(id));
        let rest = whole.strip_prefix(&*held.map(Message::text).unwrap_or_default());
        if rest.is_none() {
            self.end_message();
        }
        let correction = held.filter(|_| rest.is_none()).map(|held| self.correction(held, &whole));
        match correction.filter(|json| json.len() <= self.run.max_event_bytes) {
            Some(snapshot) => self.events.push(snapshot),
            // This also covers a thread that is too long for one snapshot. There the right text
            // follows the wrong text as a new message.
            None => self.add_text(OpenKind::Text, &json::quote(rest.unwrap_or(&whole))),
        }
        self.end_message();
    }

    /// Makes a snapshot in which the message `wrong` says `text`. It omits reasoning and
    /// activities, which clients then keep.
    fn correction(&self, wrong: &Message, text: &str) -> String {
        let right = wrong.clone().with_content(text);
        let messages: Vec<&Message> = (self.run.conversation.messages())
            .filter(|message| !matches!(message.role, Role::Reasoning | Role::Activity))
            .map(|message| if message.id == right.id { &right } else { message })
            .collect();
        Object::event(EventType::MessagesSnapshot)
            .with("messages", json::encode(&messages))
            .to_json()
    }

    fn start_message(&mut self, item: OpenKind) -> String {
        self.end_message();
        let id = self.run.ids.fresh();
        if item == OpenKind::Reasoning {
            self.emit(Object::message_event(EventType::ReasoningStart, &id));
        }
        let role = if item == OpenKind::Reasoning { "reasoning" } else { "assistant" };
        self.emit(Object::message_event(item.opener(), &id).with_text("role", role));
        self.scope().message = Some((item, id.clone()));
        self.scope().call_parent = (item == OpenKind::Text).then(|| id.clone());
        id
    }
}
