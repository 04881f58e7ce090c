//! Queries and JSON bodies, read leniently or strictly.
//!
//! runbus's own API is strict: it refuses a query parameter or a field that it would not apply. A
//! misspelt filter would otherwise list everything, and a misspelt setting would seem to be set.
//! The routes of other people's protocols are lenient, since their clients add what they like.

use actix_web::web;
use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{ApiError, quoted};

pub(crate) fn query<T: DeserializeOwned>(query: &str) -> Result<T, ApiError> {
    web::Query::from_query(query)
        .map(web::Query::into_inner)
        .map_err(|error| ApiError::invalid(format!("the query: {error}")))
}

/// Refuses a parameter in `query` that is not one of `known`.
pub(crate) fn check_query(query: &str, known: &[String]) -> Result<(), ApiError> {
    let unknown = (query.split('&').filter(|pair| !pair.is_empty()))
        .map(|pair| pair.split_once('=').map_or(pair, |(name, _)| name))
        .map(|name| percent_decode_str(name).decode_utf8_lossy())
        .find(|name| !known.iter().any(|known| is_named(known, name)));
    let Some(unknown) = unknown else { return Ok(()) };
    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
    Err(ApiError::invalid(format!(
        "this route has no query parameter {}; it takes {known}",
        quoted(&unknown)
    )))
}

/// Reads `body` as JSON, and ignores the fields that `T` does not have.
pub(crate) fn json<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(json_text(body)).map_err(unreadable_body)
}

/// Reads `body` as JSON, and refuses a field, at any depth, that `T` does not have.
pub(crate) fn strict_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let mut reader = serde_json::Deserializer::from_slice(json_text(body));
    let mut unknown = None;
    let mut note_unknown = |field: serde_ignored::Path<'_>| {
        unknown.get_or_insert_with(|| field.to_string());
    };
    let parsed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(
        &mut reader,
        &mut note_unknown,
    ));
    // A misspelt field also makes the right one missing, and the misspelling is the more useful
    // of the two errors.
    if let Some(field) = unknown {
        return Err(ApiError::invalid(format!("this route has no field {}", quoted(&field))));
    }
    let parsed = parsed.map_err(unreadable_body)?;
    reader.end().map(|()| parsed).map_err(unreadable_body)
}

/// Applies a JSON merge patch to `current`, strictly. `T` must serialize every field, in camel
/// case.
pub(crate) fn merge_patch<T: Serialize + DeserializeOwned>(
    current: &T,
    patch: Map<String, Value>,
) -> Result<T, ApiError> {
    let mut merged = serde_json::json!(current);
    let patch = in_camel_case(patch);
    // Merging drops whatever is set to null, so a misspelt removal shows only in the patch itself.
    // Correct removals are left out of the check, since not every field can be read from null.
    let mut to_check = patch.clone();
    to_check.retain(|name, value| !value.is_null() || merged.get(name).is_none());
    strict_json::<T>(Value::Object(to_check).to_string().as_bytes())?;
    json_patch::merge(&mut merged, &Value::Object(patch));
    serde_json::from_value(merged).map_err(unreadable_body)
}

/// A patch may spell a setting as the config file does, and must then still replace the same field.
fn in_camel_case(fields: Map<String, Value>) -> Map<String, Value> {
    let respell = |(name, value): (String, Value)| {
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
    fields.into_iter().map(respell).collect()
}

/// Removes a byte order mark, and turns an empty body into `{}`.
fn json_text(body: &[u8]) -> &[u8] {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii();
    if body.is_empty() { b"{}" } else { body }
}

fn unreadable_body(error: impl std::fmt::Display) -> ApiError {
    ApiError::invalid(format!("the body: {error}"))
}

/// A known name that ends with `.KEY` stands for any name that has something else there.
fn is_named(known: &str, name: &str) -> bool {
    match known.strip_suffix("KEY") {
        Some(prefix) => name.starts_with(prefix),
        None => known == name,
    }
}
