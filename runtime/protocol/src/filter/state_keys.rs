//! The part of a thread's state that end users may see and set.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::event::{EventType, EventView};
use crate::json::{self, Object};
use crate::types::{Map, Value};

/// Top-level keys of the state. The other keys are the agent's alone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StateKeys(Arc<[String]>);

/// What one operation of a patch touches.
#[derive(PartialEq)]
enum Reach {
    Named,
    Other,
    /// The whole state, or a named key and another.
    Both,
}

impl StateKeys {
    /// These keys and no others.
    pub fn new(keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(keys.into_iter().map(Into::into).collect())
    }

    /// The keys that each of `lists` names, unless there is no list.
    pub fn common<'k>(lists: impl IntoIterator<Item = &'k Self>) -> Option<Self> {
        let both = |held: Self, next: Self| Self::new(held.0.iter().filter(|key| next.names(key)));
        lists.into_iter().cloned().reduce(both)
    }

    pub(crate) fn names(&self, key: &str) -> bool {
        self.0.iter().any(|named| named == key)
    }

    /// The named members of `state`. A state that is no object has none.
    pub(crate) fn part_of(&self, state: Value) -> Map {
        let Value::Object(mut members) = state else { return Map::new() };
        members.retain(|key, _| self.names(key));
        members
    }

    /// The same, of a state that is JSON text.
    pub(crate) fn part_of_json(&self, state: &str) -> String {
        let mut members = Object::parse(state).unwrap_or_default();
        members.retain(|key| self.names(key));
        members.to_json()
    }

    /// The operations of a `STATE_DELTA` that concern named keys, if it has any that can stand alone.
    pub(crate) fn part_of_patch(&self, delta: &EventView<'_>) -> Option<String> {
        let operations = json::objects(delta.field("delta"));
        let named: Vec<String> = (operations.filter(|one| self.reach_of(one) == Reach::Named))
            .map(|operation| operation.to_json())
            .collect();
        (!named.is_empty() && !self.cannot_split(delta)).then(|| json::array(named))
    }

    /// Whether `event` is a `STATE_DELTA` whose effect on the named keys depends on the others.
    pub(crate) fn cannot_split(&self, event: &EventView<'_>) -> bool {
        event.kind() == Some(EventType::StateDelta)
            && json::objects(event.field("delta")).any(|one| self.reach_of(&one) == Reach::Both)
    }

    fn reach_of(&self, operation: &Object<'_>) -> Reach {
        let target = self.reach_of_pointer(&operation.text("path").unwrap_or_default());
        match operation.text("from") {
            Some(from) if self.reach_of_pointer(&from) != target => Reach::Both,
            _ => target,
        }
    }

    fn reach_of_pointer(&self, pointer: &str) -> Reach {
        let first = json_patch::jsonptr::Pointer::parse(pointer).ok().and_then(|path| path.first());
        match first {
            Some(key) if self.names(&key.decoded()) => Reach::Named,
            Some(_) => Reach::Other,
            None => Reach::Both,
        }
    }
}
