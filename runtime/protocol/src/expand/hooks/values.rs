//! Hooks that give a whole value each time: the state, and activities.

use super::Expansion;
use crate::event::EventType;
use crate::json::{self, Node, Object};
use crate::types::{Content, Json, Role};

impl Expansion<'_, '_> {
    pub(super) fn state(&mut self, state: &str) {
        // Not every viewer has the input's state, so the first state of a run is always a snapshot.
        match self.run.conversation.streamed_state().and_then(|base| smaller_patch(base, state)) {
            Some(patch) if patch == "[]" => {}
            Some(patch) => self.emit(Object::event(EventType::StateDelta).with("delta", patch)),
            None => self.emit(Object::event(EventType::StateSnapshot).with("snapshot", state)),
        }
    }

    pub(super) fn activity(&mut self, activity_type: &str, content: &str) {
        let conversation = self.run.conversation;
        let given = self.given_id();
        let key = given.clone().unwrap_or_else(|| activity_type.to_owned());
        let shown = self.scope().activities.get(&key).cloned();
        let subagent = self.scope().subagent.clone();
        let held = (shown.as_deref().and_then(|id| conversation.message(id))).filter(|held| {
            held.subagent_run_id == subagent
                && held.activity_type.as_deref() == json::unquote(activity_type).as_deref()
        });
        let patch = held.and_then(|held| match &held.content {
            Some(Content::Activity(base)) => smaller_patch(base, content),
            _ => None,
        });

        // An activity snapshot replaces any message with its id, so the agent's id is used only if
        // no other kind of message has it.
        let is_free =
            |id: &String| conversation.message(id).is_none_or(|held| held.role == Role::Activity);
        let id = shown.or(given.filter(is_free)).unwrap_or_else(|| self.run.ids.fresh());
        let event = |kind| Object::message_event(kind, &id).with("activityType", activity_type);
        match patch {
            Some(patch) if patch == "[]" => {}
            Some(patch) => self.emit(event(EventType::ActivityDelta).with("patch", patch)),
            None => self.emit(event(EventType::ActivitySnapshot).with("content", content)),
        }
        self.scope().activities.insert(key, id);
    }
}

/// Returns the patch from `base` to `next`, if it is empty or shorter than `next` itself.
fn smaller_patch(base: &Json, next: &str) -> Option<String> {
    json::diff(&base.node(), &Node::parse(next).ok()?, next.len())
}
