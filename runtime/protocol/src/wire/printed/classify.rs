//! Deciding whether an object or a text is meant as an event or a hook.

use crate::event::{EventType, shape};
use crate::json::{self, Object, without_bom};
use crate::types::hook;

/// Structured loggers give each record one of these, and no event or hook has any.
const LOG_KEYS: [&str; 5] = ["level", "levelname", "log.level", "severity", "msg"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Class {
    /// It has an event's type or a hook's name.
    Item,
    /// Its `type` is an event type in another spelling, or looks like one of a later version.
    Probable,
    UnknownHook,
    /// It is other JSON, such as a structured log record.
    Other,
    NotJson,
}

pub(super) fn of_object(object: &[u8]) -> Class {
    let text = json::lossy_text(object);
    Object::parse(&text).map(|fields| of_fields(&fields)).unwrap_or_else(|_| {
        Object::parse(&json::replace_non_finite(&text, |_| "null".into()))
            .map_or(Class::NotJson, |fields| of_fields(&fields))
    })
}

fn of_fields(fields: &Object<'_>) -> Class {
    let could_be_type = |name: &str| {
        shape::event_type_spelled(name).is_some()
            || (name.contains('_') && !name.contains(char::is_lowercase))
    };
    match (fields.text("type"), fields.text("hook")) {
        (Some(name), _) if EventType::from_name(&name).is_some() => Class::Item,
        (None, Some(name)) if hook::is_known(&name) => Class::Item,
        _ if LOG_KEYS.iter().any(|key| fields.get(key).is_some()) => Class::Other,
        (Some(name), _) if could_be_type(&name) => Class::Probable,
        (_, Some(_)) => Class::UnknownHook,
        _ => Class::Other,
    }
}

/// Whether `text` begins with a brace, and its first member is a hook's or an event's.
pub(super) fn begins_as_item(text: &[u8]) -> bool {
    let Some(members) = without_bom(text).trim_ascii_start().strip_prefix(b"{") else {
        return false;
    };
    member(members).is_some_and(|(key, name)| key == "hook" || names_item(key, name))
}

/// Whether any member behind a brace in `text` is a hook's or an event's.
pub(super) fn mentions_item(text: &[u8]) -> bool {
    let braced = &text[memchr::memchr(b'{', text).unwrap_or(text.len())..];
    memchr::memchr2_iter(b'{', b',', braced)
        .filter_map(|at| member(&braced[at + 1..]))
        .any(|(key, name)| names_item(key, name))
}

fn names_item(key: &str, name: &str) -> bool {
    match key {
        "hook" => hook::is_known(name),
        "type" => EventType::from_name(name).is_some(),
        _ => false,
    }
}

/// Reads the key and the one-word value at the start of `text`. They may be quoted as in JSON,
/// Python or JavaScript.
fn member(text: &[u8]) -> Option<(&str, &str)> {
    let (key, rest) = word(text);
    let (name, _) = word(past_quotes(rest).strip_prefix(b":")?);
    Some((str::from_utf8(key).ok()?, str::from_utf8(name).ok()?))
}

fn word(text: &[u8]) -> (&[u8], &[u8]) {
    let text = past_quotes(text);
    let letters = text.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    text.split_at(letters.count())
}

fn past_quotes(text: &[u8]) -> &[u8] {
    let skipped = text.iter().take_while(|byte| b" \t\r\n\"'\\".contains(byte));
    &text[skipped.count()..]
}
