//! Converting a value of the wrong type, where nothing is lost by it.

use json_patch::jsonptr::PointerBuf;

use super::rules::Shape;
use crate::json::{self, Object};

/// Converts `value` to JSON that may fit `shape`. The caller checks whether it does.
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
            words.iter().find(|known| means(&word, known)).map(|known| json::quote(known))
        }
        Shape::Pointer => Some(json::quote(&pointer(&text?))),
        Shape::Bool => {
            text.map(|word| word.to_ascii_lowercase()).filter(|word| json::is_whole(word))
        }
        Shape::Int(_) => {
            let number: f64 = text.as_deref().unwrap_or(value).parse().ok()?;
            number.is_finite().then(|| format!("{:.0}", number.floor()))
        }
        Shape::List(Shape::Union("op", _)) if let Some(patch) = patch_that_sets(value) => {
            Some(patch)
        }
        Shape::List(_) | Shape::PerInterrupt(..) => {
            unwrapped('[').or_else(|| value.starts_with('{').then(|| json::array([value])))
        }
        Shape::Map | Shape::Record(_) => unwrapped('{'),
        Shape::Union(tag, _) => text.map(|_| Object::default().with(tag, value).to_json()),
        Shape::Any => None,
    }
}

/// Whether `word` is `known` in another spelling, or what other frameworks call it.
pub(super) fn means(word: &str, known: &str) -> bool {
    let synonyms: &[&str] = match known {
        "user" => &["human"],
        "assistant" => &["ai", "model", "agent"],
        "cancelled" => &["canceled"],
        _ => &[],
    };
    [known].iter().chain(synonyms).any(|name| json::spelled_alike(name, word))
}

/// Converts an object of changed keys to the patch that sets them. An object with an `op` or a
/// `path` is a single operation, and is not converted.
fn patch_that_sets(changes: &str) -> Option<String> {
    let changes = Object::parse(changes).ok()?;
    let add = |(key, value): (&str, &str)| {
        let path = PointerBuf::from_tokens([key]);
        Object::default()
            .with_text("op", "add")
            .with_text("path", path.as_str())
            .with("value", value)
            .to_json()
    };
    (changes.get("op").is_none() && changes.get("path").is_none())
        .then(|| json::array(changes.iter().map(add)))
}

/// Joins the text of one text part or of a list of them, which is what model SDKs return.
fn joined_text_parts(value: &str) -> Option<String> {
    let text_of = |part| {
        let part = Object::parse(part).ok()?;
        let text = part.get("text")?.strip_prefix('"')?.strip_suffix('"')?;
        Some(text.to_owned())
    };
    let joined: Option<String> =
        json::elements(value).unwrap_or_else(|| vec![value]).into_iter().map(text_of).collect();
    Some(format!("\"{}\"", joined?))
}

/// Makes `path` a JSON Pointer: adds the leading slash, and escapes each bare `~`.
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
