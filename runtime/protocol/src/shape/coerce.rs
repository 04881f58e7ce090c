//! Converting a value of the wrong type, where nothing is lost by it.

use super::table::Shape;
use crate::json::{self, Object};

/// `value` as JSON that may fit `shape`. The caller checks that it does.
pub(super) fn to_shape(value: &str, shape: Shape) -> Option<String> {
    let text = json::unquote(value);
    // A string that holds the wanted array or object was encoded once too often.
    let unwrapped = |opening: char| {
        let inner = text.as_deref()?.trim();
        (inner.starts_with(opening) && json::is_whole(inner)).then(|| inner.to_owned())
    };
    match shape {
        Shape::Text => Some(joined_text_parts(value).unwrap_or_else(|| json::quote(value))),
        Shape::JsonText | Shape::MessageContent | Shape::ResultContent => Some(json::quote(value)),
        Shape::Id => value.parse::<f64>().ok().map(|_| json::quote(value)),
        Shape::Word([only]) => Some(json::quote(only)),
        Shape::Word(words) => {
            let word = text?;
            words
                .iter()
                .find(|known| json::spelled_alike(known, &word))
                .map(|known| json::quote(known))
        }
        Shape::Pointer => Some(json::quote(&pointer(&text?))),
        Shape::Bool => {
            text.map(|word| word.to_ascii_lowercase()).filter(|word| json::is_whole(word))
        }
        Shape::Int(_) => {
            let number: f64 = text.as_deref().unwrap_or(value).parse().ok()?;
            number.is_finite().then(|| format!("{:.0}", number.floor()))
        }
        Shape::List(_) | Shape::NonEmptyList(_) => {
            unwrapped('[').or_else(|| value.starts_with('{').then(|| json::array([value])))
        }
        Shape::Map | Shape::Record(_) => unwrapped('{'),
        Shape::Union(tag, _) => text.map(|_| Object::default().with(tag, value).to_json()),
        Shape::Any => None,
    }
}

/// The text of a list that has only text parts, as model SDKs hand them out.
fn joined_text_parts(value: &str) -> Option<String> {
    let text_of = |part| {
        let part = Object::parse(part).ok()?;
        let text = part.get("text")?.strip_prefix('"')?.strip_suffix('"')?;
        Some(text.to_owned())
    };
    let joined: Option<String> = json::elements(value)?.into_iter().map(text_of).collect();
    Some(format!("\"{}\"", joined?))
}

/// `path` with its leading slash, and with each stray `~` escaped.
fn pointer(path: &str) -> String {
    let mut pointer = String::from(if path.starts_with('/') { "" } else { "/" });
    let mut characters = path.chars().peekable();
    while let Some(character) = characters.next() {
        pointer.push(character);
        if character == '~' && !matches!(characters.peek(), Some('0' | '1')) {
            pointer.push('0');
        }
    }
    pointer
}
