//! Hooks for text and reasoning.

use super::Expansion;
use crate::event::{EventType, Item};
use crate::json::{self, Object};
use crate::types::{Message, Role};

impl Expansion<'_, '_> {
    pub(super) fn say(&mut self, item: Item, delta: &str) {
        let Some(content) = item.content().filter(|_| delta != "\"\"") else { return };
        let id = match &self.scope().message {
            Some((open, id)) if *open == item => id.clone(),
            _ => self.start_message(item),
        };
        self.emit(Object::event(content).with_text("messageId", &id).with("delta", delta));
    }

    pub(super) fn end_message(&mut self) {
        let Some((item, id)) = self.scope().message.take() else { return };
        self.emit_for(item.closer(), &id);
        if item == Item::Reasoning {
            self.emit_for(EventType::ReasoningEnd, &id);
        }
    }

    /// Ends the open text as `whole`, whatever has been streamed of it.
    pub(super) fn end_text_as(&mut self, whole: &str) {
        let (conversation, whole) =
            (self.run.conversation, json::unquote(whole).unwrap_or_default());
        let open = self.scope().message.as_ref().filter(|(item, _)| *item == Item::Text);
        let held = open.and_then(|(_, id)| conversation.message(id));
        let rest = whole.strip_prefix(&*held.map(Message::text).unwrap_or_default());
        if rest.is_none() {
            self.end_message();
        }
        let correction = held.filter(|_| rest.is_none()).map(|held| self.correction(held, &whole));
        match correction.filter(|json| json.len() <= self.run.max_event_bytes) {
            Some(snapshot) => self.events.push(snapshot),
            // In a thread too long for one snapshot, the right text follows the wrong.
            None => self.say(Item::Text, &json::quote(rest.unwrap_or(&whole))),
        }
        self.end_message();
    }

    /// A snapshot in which `wrong` says `text`. Clients keep the reasoning and activities that it omits.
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

    fn start_message(&mut self, item: Item) -> String {
        self.end_message();
        let id = self.run.ids.fresh();
        if item == Item::Reasoning {
            self.emit_for(EventType::ReasoningStart, &id);
        }
        let role = if item == Item::Reasoning { "reasoning" } else { "assistant" };
        self.emit(Object::event(item.opener()).with_text("messageId", &id).with_text("role", role));
        self.scope().message = Some((item, id.clone()));
        self.scope().carrier = (item == Item::Text).then(|| id.clone());
        id
    }

    fn emit_for(&mut self, kind: EventType, message_id: &str) {
        self.emit(Object::event(kind).with_text("messageId", message_id));
    }
}
