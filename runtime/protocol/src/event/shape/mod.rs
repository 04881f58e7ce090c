//! Checking and repairing the fields of an event or an input.
//!
//! Free-form values, such as state and tool arguments, are never looked into.
//!
//! | File | Job |
//! | --- | --- |
//! | `rules` | The vocabulary in which a field is described |
//! | `table` | The fields of every protocol object |
//! | `walk` | Comparing a JSON value with its description |
//! | `coerce` | Converting a value of the wrong type without losing anything |

mod coerce;
mod rules;
mod table;
mod walk;

use std::borrow::Cow;

pub(crate) use rules::Fill;
use rules::{Field, Shape};
use serde::de::DeserializeOwned;
use walk::{Mode, Walk};

use crate::event::{Code, EventType, EventView, Limits, Violation, check_size};
use crate::json::{self, Object};

/// Supplies the JSON for a missing field, if it can be known.
pub(crate) type Filler<'f> = &'f mut dyn FnMut(Fill) -> Option<String>;

/// Refuses what the official client refuses. Returns new JSON if 0.x parts had to be upgraded.
pub(crate) fn check(event: &EventView<'_>, limits: &Limits) -> Result<Option<String>, Violation> {
    walk_event(event, &mut Walk::new(Mode::Check, limits, &mut |_| None))
}

/// Whether the event has all its required fields, and every field is a valid string or integer.
/// Nearly every event does, and it can then skip the slower [`check`].
pub(crate) fn is_simple_and_valid(event: &EventView<'_>, limits: &Limits) -> bool {
    let Some(groups) = event.kind().map(table::fields_of) else { return false };
    let is_right = |(key, value): (&str, &str)| {
        let field = groups.iter().find_map(|group| group.iter().find(|field| field.name == key));
        match field.map(|field| field.shape) {
            Some(Shape::Text | Shape::JsonText) => value.starts_with('"'),
            Some(Shape::Id) => value.starts_with('"') && value.len() <= limits.max_id_bytes,
            // A number of up to fifteen digits is always a safe integer in JavaScript.
            Some(Shape::Int(_)) => {
                value.len() <= 15 && value.bytes().all(|byte| byte.is_ascii_digit())
            }
            _ => false,
        }
    };
    let is_there = |field: &Field| !field.required || event.fields.get(field.name).is_some();
    event.fields.iter().all(is_right) && groups.iter().all(|group| group.iter().all(is_there))
}

/// Checks the event as [`check`] does, and removes whatever AG-UI 1.0 does not describe.
pub(crate) fn strip<'a>(event: &EventView<'a>) -> Result<Cow<'a, str>, Violation> {
    let stripped = walk_event(event, &mut Walk::new(Mode::Strip, &Limits::LOOSEST, &mut |_| None))?;
    Ok(stripped.map_or(event.json().into(), Cow::Owned))
}

/// Reads some fields of an event, as [`strip`] leaves them, into a type that ignores the others.
/// Those may be large, and this builds nothing from them.
pub(crate) fn decode<T: DeserializeOwned>(event: &EventView<'_>) -> Result<T, Violation> {
    check_size(event.json(), &Limits::LOOSEST)?;
    json::decode(&strip(event)?)
        .map_err(|error| Violation::new(Code::InvalidField, error.to_string()))
}

/// The result of [`repair`].
pub(crate) struct RepairedFields {
    /// The event's new JSON, if anything changed.
    pub json: Option<String>,
    /// A description of each repair.
    pub repairs: Vec<String>,
}

/// Repairs the event's fields. Fails if a field has no safe repair.
pub(crate) fn repair(
    event: &EventView<'_>,
    limits: &Limits,
    fill: Filler<'_>,
) -> Result<RepairedFields, Violation> {
    let mut walk = Walk::new(Mode::Repair, limits, fill);
    let json = walk_event(event, &mut walk)?;
    Ok(RepairedFields { json, repairs: walk.repairs })
}

/// Completes a run's input: spelling is repaired and missing fields are filled in, but a wrong type
/// is refused.
pub(crate) fn complete_input<'o>(
    input: &'o Object<'o>,
    limits: &Limits,
    fill: Filler<'_>,
) -> Result<Object<'o>, Violation> {
    walk_input(input, &mut Walk::new(Mode::Complete, limits, fill))
}

/// Removes from a completed input whatever AG-UI 1.0 does not describe.
pub(crate) fn strip_input<'o>(input: &'o Object<'o>) -> Result<Object<'o>, Violation> {
    walk_input(input, &mut Walk::new(Mode::Strip, &Limits::LOOSEST, &mut |_| None))
}

fn walk_input<'o>(input: &'o Object<'o>, walk: &mut Walk<'_>) -> Result<Object<'o>, Violation> {
    Ok(walk.root("the input", input, table::INPUT)?.unwrap_or_else(|| input.clone()))
}

/// The event type that `name` spells, in any letter case and with or without underscores.
pub(crate) fn event_type_spelled(name: &str) -> Option<EventType> {
    EventType::from_name(name).or_else(|| {
        let name = name.strip_prefix("EventType.").unwrap_or(name);
        let name = name.strip_suffix("Event").unwrap_or(name);
        EventType::ALL.iter().copied().find(|kind| json::spelled_alike(kind.as_str(), name))
    })
}

/// An event type that is named in a spelling that clients do not accept.
pub(crate) struct MisspelledType<'o> {
    /// The key that names the type, such as `event_type`.
    pub key: &'o str,
    /// The type as the producer spelled it.
    pub name: Cow<'o, str>,
    pub kind: EventType,
}

pub(crate) fn misspelled_type<'o>(object: &'o Object<'_>) -> Option<MisspelledType<'o>> {
    let is_type_key = |key: &str| match object.get("type") {
        Some(_) => key == "type",
        None => ["type", "eventType", "event"].iter().any(|name| json::spelled_alike(name, key)),
    };
    let (key, name) = object.iter().filter(|(key, _)| is_type_key(key)).last()?;
    let name = json::unquote(name)?;
    event_type_spelled(&name).map(|kind| MisspelledType { key, name, kind })
}

/// Whether AG-UI 1.0 gives events of type `kind` a field of this name.
pub(crate) fn has_field(kind: EventType, name: &str) -> bool {
    table::fields_of(kind).iter().copied().flatten().any(|field| field.name == name)
}

fn walk_event(event: &EventView<'_>, walk: &mut Walk<'_>) -> Result<Option<String>, Violation> {
    match event.kind() {
        Some(kind) => {
            let edited = walk.root(kind.as_str(), &event.fields, table::fields_of(kind))?;
            Ok(edited.map(|edited| edited.to_json()))
        }
        None if event.text("type").is_some_and(|name| !name.is_empty()) => Ok(None),
        None => Err(Violation::new(Code::NotAnEvent, "an event needs a string as its type")),
    }
}
