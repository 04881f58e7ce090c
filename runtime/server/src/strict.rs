//! runbus's own API refuses a query parameter or a field that it would not apply.
//!
//! A misspelt filter would otherwise list everything, and a misspelt setting would seem to be set.
//! The routes of other people's protocols are not held to this, since their clients add what they like.

use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::call::{as_json, unreadable_body};
use crate::error::{ApiError, quoted};

/// Refuses a parameter in `query` that is not one of `known`.
pub(crate) fn check_query(query: &str, known: &[String]) -> Result<(), ApiError> {
    let unknown = (query.split('&').filter(|pair| !pair.is_empty()))
        .map(|pair| pair.split_once('=').map_or(pair, |(name, _)| name))
        .map(|name| percent_decode_str(name).decode_utf8_lossy())
        .find(|name| !known.iter().any(|known| known == name));
    let Some(unknown) = unknown else { return Ok(()) };
    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
    Err(ApiError::invalid(format!(
        "this route has no query parameter {}; it takes {known}",
        quoted(&unknown)
    )))
}

/// `body` as JSON, unless it has a field at any depth that `T` does not read.
pub(crate) fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let mut reader = serde_json::Deserializer::from_slice(as_json(body));
    let mut unknown = None;
    let parsed = serde_ignored::deserialize(&mut reader, |field| {
        unknown.get_or_insert_with(|| field.to_string());
    });
    // A misspelt field also makes the right one missing, and is the better thing to report.
    if let Some(field) = unknown {
        return Err(ApiError::invalid(format!("this route has no field {}", quoted(&field))));
    }
    parsed.and_then(|parsed| reader.end().map(|()| parsed)).map_err(unreadable_body)
}

/// `held` with a JSON merge patch applied. `T` must write every field, in camel case.
pub(crate) fn merge<T: Serialize + DeserializeOwned>(
    held: &T,
    patch: Map<String, Value>,
) -> Result<T, ApiError> {
    let mut merged = serde_json::json!(held);
    let patch = in_camel_case(patch);
    // Merging drops whatever is set to null, so a misspelt removal shows only in the patch itself.
    // The removals that are right are left out, since not every field can be read as null.
    let mut doubtful = patch.clone();
    doubtful.retain(|name, value| !value.is_null() || merged.get(name).is_none());
    parse_json::<T>(Value::Object(doubtful).to_string().as_bytes())?;
    json_patch::merge(&mut merged, &Value::Object(patch));
    serde_json::from_value(merged).map_err(unreadable_body)
}

/// Settings are also read as the config file spells them, and a patch must meet the same field.
fn in_camel_case(fields: Map<String, Value>) -> Map<String, Value> {
    let respelled = |(name, value): (String, Value)| {
        let mut words = name.split('_');
        let mut name = words.next().unwrap_or_default().to_owned();
        for mut letters in words.map(str::chars) {
            name.extend(letters.next().map(|first| first.to_ascii_uppercase()));
            name.extend(letters);
        }
        match value {
            Value::Object(inner) => (name, Value::Object(in_camel_case(inner))),
            value => (name, value),
        }
    };
    fields.into_iter().map(respelled).collect()
}
