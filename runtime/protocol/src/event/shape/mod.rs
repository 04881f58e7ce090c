//! Whether an event has the right fields, and what to make of one that has not.
//!
//! `table` says what the fields are, `walk` holds a value against it, and `coerce` knows the
//! lossless conversions. Free-form values, such as state and arguments, are never entered.

mod coerce;
mod table;
mod walk;

use std::borrow::Cow;

pub(crate) use table::Fill;
use table::{Field, Shape};
use walk::{Mode, Walk};

use crate::event::{Code, EventType, EventView, Limits, Violation};
use crate::json::{self, Object};

/// Supplies the JSON for a missing field, if it can be known.
pub(crate) type Filler<'f> = &'f mut dyn FnMut(Fill) -> Option<String>;

/// Refuses what the official client refuses. Gives new text if 0.x parts had to be upgraded.
pub(crate) fn check(event: &EventView<'_>, limits: &Limits) -> Result<Option<String>, Violation> {
    walk_event(event, &mut Walk::new(Mode::Check, limits, &mut |_| None))
}

/// Whether the event has its required fields and no others but plain strings and integers, all of
/// them right. Nearly every event has, and then there is nothing to walk.
pub(crate) fn is_plainly_right(event: &EventView<'_>, limits: &Limits) -> bool {
    let Some(groups) = event.kind().map(table::fields_of) else { return false };
    let is_right = |(key, value): (&str, &str)| {
        let field = groups.iter().find_map(|group| group.iter().find(|field| field.name == key));
        match field.map(|field| field.shape) {
            Some(Shape::Text | Shape::JsonText) => value.starts_with('"'),
            Some(Shape::Id) => value.starts_with('"') && value.len() <= limits.max_id_bytes,
            // Fifteen digits are always a safe integer.
            Some(Shape::Int(_)) => {
                value.len() <= 15 && value.bytes().all(|byte| byte.is_ascii_digit())
            }
            _ => false,
        }
    };
    let is_there = |field: &Field| !field.required || event.fields.get(field.name).is_some();
    event.fields.iter().all(is_right) && groups.iter().all(|group| group.iter().all(is_there))
}

/// As [`check`], and leaves only what AG-UI 1.0 describes.
pub(crate) fn strip<'a>(event: &EventView<'a>) -> Result<Cow<'a, str>, Violation> {
    let stripped = walk_event(event, &mut Walk::new(Mode::Strip, &Limits::LOOSEST, &mut |_| None))?;
    Ok(stripped.map_or(event.json().into(), Cow::Owned))
}

/// Mends the event's fields. Gives new text if anything changed, and a sentence for each mend.
pub(crate) fn mend(
    event: &EventView<'_>,
    limits: &Limits,
    fill: Filler<'_>,
) -> Result<(Option<String>, Vec<String>), Violation> {
    let mut walk = Walk::new(Mode::Mend, limits, fill);
    let mended = walk_event(event, &mut walk)?;
    Ok((mended, walk.mends))
}

/// Completes a run's input: spelling is mended and gaps are filled, but a wrong type is refused.
pub(crate) fn complete_input(
    input: &Object<'_>,
    limits: &Limits,
    fill: Filler<'_>,
) -> Result<String, Violation> {
    let completed =
        Walk::new(Mode::Complete, limits, fill).root("the input", input, table::INPUT)?;
    Ok(completed.unwrap_or_else(|| input.to_json()))
}

/// A completed input with only what AG-UI 1.0 describes.
pub(crate) fn strip_input(input: &Object<'_>) -> Result<String, Violation> {
    let stripped = Walk::new(Mode::Strip, &Limits::LOOSEST, &mut |_| None).root(
        "the input",
        input,
        table::INPUT,
    )?;
    Ok(stripped.unwrap_or_else(|| input.to_json()))
}

/// The event type that `name` spells, in any letter case and with or without underscores.
pub(crate) fn event_type_spelled(name: &str) -> Option<EventType> {
    EventType::from_name(name).or_else(|| {
        let name = name.strip_prefix("EventType.").unwrap_or(name);
        let name = name.strip_suffix("Event").unwrap_or(name);
        EventType::ALL.iter().copied().find(|kind| json::spelled_alike(kind.as_str(), name))
    })
}

/// The key and the word by which an object names an event type in some other spelling.
pub(crate) fn misspelled_type<'o>(
    object: &'o Object<'_>,
) -> Option<(&'o str, Cow<'o, str>, EventType)> {
    let is_type_key = |key: &str| match object.get("type") {
        Some(_) => key == "type",
        None => ["type", "eventType", "event"].iter().any(|name| json::spelled_alike(name, key)),
    };
    let (key, word) = object.iter().filter(|(key, _)| is_type_key(key)).last()?;
    let word = json::unquote(word)?;
    event_type_spelled(&word).map(|kind| (key, word, kind))
}

/// Whether AG-UI 1.0 gives events of type `kind` a field of this name.
pub(crate) fn has_field(kind: EventType, name: &str) -> bool {
    table::fields_of(kind).iter().copied().flatten().any(|field| field.name == name)
}

fn walk_event(event: &EventView<'_>, walk: &mut Walk<'_>) -> Result<Option<String>, Violation> {
    match event.kind() {
        Some(kind) => walk.root(kind.as_str(), &event.fields, table::fields_of(kind)),
        None if event.text("type").is_some_and(|name| !name.is_empty()) => Ok(None),
        None => Err(Violation::new(Code::NotAnEvent, "an event needs a string as its type")),
    }
}
