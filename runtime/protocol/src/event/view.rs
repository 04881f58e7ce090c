//! Reading one event without copying its text.

use std::borrow::Cow;

use super::{Code, EventType, Limits, OpenKind, Verb, Violation, shape};
use crate::json::{self, Object};

/// One event's JSON, with its top-level fields found and nothing copied.
#[derive(Debug, Clone)]
pub struct EventView<'a> {
    json: &'a str,
    kind: Option<EventType>,
    /// The id of the item that the event acts on. It is looked up once, since every stage needs it.
    item_id: Cow<'a, str>,
    pub(crate) fields: Object<'a>,
}

impl<'a> EventView<'a> {
    /// Parses any JSON object. Call [`Self::check`] to learn whether it is a well-formed event.
    pub fn parse(json: &'a str) -> Result<Self, Violation> {
        let fields = Object::parse(json).map_err(|error| {
            Violation::new(Code::InvalidJson, format!("not a JSON object: {error}"))
        })?;
        let kind = fields.text("type").and_then(|name| EventType::from_name(&name));
        let item = kind.and_then(EventType::acts_on);
        let item_id =
            item.and_then(|(_, item)| fields.parsed_text(item.id_field())).unwrap_or_default();
        Ok(Self { json, kind, item_id, fields })
    }

    /// Checks the event's size and fields as the official client does. Unknown types and fields
    /// pass.
    pub fn check(&self, limits: &Limits) -> Result<(), Violation> {
        check_size(self.json, limits)?;
        shape::check(self, limits).map(drop)
    }

    /// The text that this view was made from.
    pub fn json(&self) -> &'a str {
        self.json
    }

    /// The event's type, unless AG-UI 1.0 does not know it.
    pub fn kind(&self) -> Option<EventType> {
        self.kind
    }

    /// A top-level field as JSON text. `null` counts as absent.
    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields.present(name)
    }

    /// A top-level string field, decoded.
    pub fn text(&self, name: &str) -> Option<Cow<'_, str>> {
        self.fields.text(name)
    }

    /// The event's JSON without the top-level field `name`.
    pub fn without(&self, name: &str) -> Cow<'a, str> {
        match self.fields.get(name) {
            Some(_) => self.edit().without(name).to_json().into(),
            None => self.json.into(),
        }
    }

    /// The id of the subagent that sent the event, which is also called the event's *tag*.
    pub fn subagent_run_id(&self) -> Option<Cow<'_, str>> {
        self.text("subagentRunId")
    }

    /// What the event does, and to which kind of item.
    pub(crate) fn acts_on(&self) -> Option<(Verb, OpenKind)> {
        self.kind?.acts_on()
    }

    /// The id of the item that the event acts on. It is empty if the event names none.
    pub(crate) fn item_id(&self) -> &str {
        &self.item_id
    }

    /// Returns [`Self::acts_on`] and [`Self::item_id`] together.
    pub(crate) fn item(&self) -> Option<(Verb, OpenKind, Cow<'_, str>)> {
        self.acts_on().map(|(verb, item)| (verb, item, self.item_id().into()))
    }

    /// The event's type as it should be named in a message.
    pub(crate) fn name(&self) -> &'static str {
        self.kind.map_or("an event", EventType::as_str)
    }

    /// A copy of the fields, to change and write again.
    pub(crate) fn edit(&self) -> Object<'a> {
        self.fields.clone()
    }
}

/// Fails if an event is too long or nests too deeply.
pub(crate) fn check_size(json: &str, limits: &Limits) -> Result<(), Violation> {
    if json.len() > limits.max_event_bytes {
        return Err(Violation::too_large("an event", limits.max_event_bytes));
    }
    if json::nests_deeper(json, limits.nesting()) {
        return Err(Violation::too_deep("an event", limits.nesting()));
    }
    Ok(())
}
