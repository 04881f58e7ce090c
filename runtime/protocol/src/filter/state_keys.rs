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
enum Touches {
    Named,
    Other,
    /// The whole state, or a named key and another.
    Both,
}

impl StateKeys {
    /// Makes a list of these keys.
    pub fn new(keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(keys.into_iter().map(Into::into).collect())
    }

    /// Returns the keys that all of `lists` name, or `None` if there is no list.
    pub fn common<'k>(lists: impl IntoIterator<Item = &'k Self>) -> Option<Self> {
        let both = |held: Self, next: Self| Self::new(held.0.iter().filter(|key| next.names(key)));
        lists.into_iter().cloned().reduce(both)
    }

    pub(crate) fn names(&self, key: &str) -> bool {
        self.0.iter().any(|named| named == key)
    }

    /// Returns the named members of `state`. A state that is not an object has none.
    pub(crate) fn part_of(&self, state: Value) -> Map {
        let Value::Object(mut members) = state else { return Map::new() };
        members.retain(|key, _| self.names(key));
        members
    }

    /// Does the same as [`Self::part_of`], for a state that is JSON text.
    pub(crate) fn part_of_json(&self, state: &str) -> String {
        let mut members = Object::parse(state).unwrap_or_default();
        members.retain(|key| self.names(key));
        members.to_json()
    }

    /// Returns the operations of a `STATE_DELTA` that touch named keys. Returns `None` if there are
    /// none, or if they depend on the other operations.
    pub(crate) fn part_of_patch(&self, delta: &EventView<'_>) -> Option<String> {
        let operations = json::objects(delta.field("delta"));
        let named: Vec<String> = (operations.filter(|one| self.touches(one) == Touches::Named))
            .map(|operation| operation.to_json())
            .collect();
        (!named.is_empty() && !self.cannot_split(delta)).then(|| json::array(named))
    }

    /// Whether `event` is a `STATE_DELTA` whose effect on the named keys depends on the others.
    pub(crate) fn cannot_split(&self, event: &EventView<'_>) -> bool {
        event.kind() == Some(EventType::StateDelta)
            && json::objects(event.field("delta")).any(|one| self.touches(&one) == Touches::Both)
    }

    fn touches(&self, operation: &Object<'_>) -> Touches {
        let target = self.pointer_touches(&operation.text("path").unwrap_or_default());
        match operation.text("from") {
            Some(from) if self.pointer_touches(&from) != target => Touches::Both,
            _ => target,
        }
    }

    fn pointer_touches(&self, pointer: &str) -> Touches {
        let first = json_patch::jsonptr::Pointer::parse(pointer).ok().and_then(|path| path.first());
        match first {
            Some(key) if self.names(&key.decoded()) => Touches::Named,
            Some(_) => Touches::Other,
            None => Touches::Both,
        }
    }
}
