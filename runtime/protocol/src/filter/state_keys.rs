//! The part of a thread's state that end users may see and set.

use std::sync::Arc;

use indexmap::IndexSet;
use json_patch::jsonptr::{Pointer, PointerBuf};
use serde::{Deserialize, Serialize};

use crate::event::{EventType, EventView};
use crate::json::{self, Container, Node, Object};
use crate::types::Json;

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
    pub(crate) fn part_of(&self, state: &Json) -> Container {
        let state = state.node().object().unwrap_or_default();
        state.members().filter(|(key, _)| self.names(key)).collect()
    }

    /// Does the same as [`Self::part_of`], for a state that is JSON text.
    pub(crate) fn part_of_json(&self, state: &str) -> String {
        Object::parse_some(state, |key| self.names(key)).unwrap_or_default().to_json()
    }

    /// Returns a patch that gives each named key which `delta` has written its value in `state`.
    /// Returns `None` if `delta` has replaced the whole state, or if that is not an object.
    pub(crate) fn restating_patch(&self, delta: &EventView<'_>, state: &Json) -> Option<String> {
        let state = state.node().object()?;
        let mut written = IndexSet::new();
        for operation in json::objects(delta.field("delta")) {
            let pointers: &[&str] = match operation.text("op").as_deref() {
                Some("move") => &["from", "path"],
                Some("add" | "replace" | "remove" | "copy") => &["path"],
                _ => &[],
            };
            for pointer in pointers.iter().filter_map(|name| operation.text(name)) {
                let key = Pointer::parse(&*pointer).ok()?.first()?.decoded().into_owned();
                written.extend(self.names(&key).then_some(key));
            }
        }
        let mut patch = Vec::new();
        for key in written {
            let path = PointerBuf::from_tokens([&key]);
            let operation =
                |op| Object::default().with_text("op", op).with_text("path", path.as_str());
            let value = state.get(&key);
            // Other viewers have lost a removed key already, and removing nothing would fail.
            let json = value.as_ref().map_or("null".into(), Node::text);
            patch.push(operation("add").with("value", json).to_json());
            patch.extend(value.is_none().then(|| operation("remove").to_json()));
        }
        Some(json::array(patch))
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
        let first = Pointer::parse(pointer).ok().and_then(|path| path.first());
        match first {
            Some(key) if self.names(&key.decoded()) => Touches::Named,
            Some(_) => Touches::Other,
            None => Touches::Both,
        }
    }
}
