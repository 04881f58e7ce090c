//! Rewrites derived schemas in the forms that generators of clients understand.

use runbus_protocol::schema::or_null;
use schemars::Schema;
use schemars::transform::transform_subschemas;
use serde_json::{Map, Value, json};

const FREE_VALUE: &str = "#/components/schemas/JsonValue";
const FREE_OBJECT: &str = "#/components/schemas/JsonObject";

/// Rewrites `schema` and every schema in it.
pub(super) fn tidy(schema: &mut Schema) {
    // This is how a strict request refuses the fields that it does not name.
    if schema.as_bool() == Some(false) {
        return;
    }
    let keywords = schema.ensure_object();
    // A generated client would send a default in every request, and so overwrite with it in a PATCH.
    keywords.shift_remove("default");
    if keywords.get("format").and_then(Value::as_str).is_some_and(|name| name.starts_with("uint")) {
        keywords["format"] = "int64".into();
    }
    if let Some(Value::String(description)) = keywords.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    join_words(keywords);
    join_keys(keywords);
    name_free_forms(keywords);
    transform_subschemas(&mut tidy, schema);
}

/// Takes `null` out of what a query parameter may be, since a query cannot say it.
pub(super) fn without_null(mut schema: Value) -> Value {
    if let Some([only, null]) = schema["type"].as_array().map(Vec::as_slice)
        && null == "null"
    {
        schema["type"] = only.clone();
    } else if let Some([only, null]) = schema["anyOf"].as_array().map(Vec::as_slice)
        && null["type"] == "null"
    {
        return only.clone();
    }
    schema
}

/// An enum whose variants have comments is derived as a union of its words. This makes it one list,
/// and moves the comments into its description.
fn join_words(keywords: &mut Map<String, Value>) {
    let Some(Value::Array(variants)) = keywords.get("oneOf") else { return };
    if !variants.iter().all(|variant| variant["type"] == "string") {
        return;
    }
    let mut words = Vec::new();
    let mut text = keywords.get("description").and_then(Value::as_str).unwrap_or("").to_owned();
    text.push('\n');
    for variant in variants {
        words.extend(variant["enum"].as_array().into_iter().flatten().cloned());
        if let Some(word) = variant["const"].as_str() {
            words.push(word.into());
            text += &format!("\n- `{word}`: {}", variant["description"].as_str().unwrap_or(""));
        }
    }
    keywords.shift_remove("oneOf");
    keywords.insert("description".into(), text.into());
    keywords.insert("type".into(), "string".into());
    keywords.insert("enum".into(), words.into());
}

/// An enum that is tagged by its only key is derived as a union of nameless objects. This makes it
/// one object, which has any one of those keys.
fn join_keys(keywords: &mut Map<String, Value>) {
    let Some(Value::Array(variants)) = keywords.get("oneOf") else { return };
    let mut keys = Map::new();
    for variant in variants {
        let Some(key) = variant["required"][0].as_str() else { return };
        let mut value = variant["properties"][key].clone();
        if let Some(description) = variant.get("description") {
            value["description"] = description.clone();
        }
        keys.insert(key.into(), value);
    }
    keywords.shift_remove("oneOf");
    keywords.insert("type".into(), "object".into());
    keywords.insert("properties".into(), keys.into());
    keywords.insert("minProperties".into(), 1.into());
    keywords.insert("maxProperties".into(), 1.into());
}

/// Refers to one schema wherever any value or any object is allowed, so that a client has one type
/// for each, and not one for every field.
fn name_free_forms(keywords: &mut Map<String, Value>) {
    if keywords.keys().all(|keyword| keyword == "description") {
        keywords.insert("$ref".into(), FREE_VALUE.into());
    } else if keywords.get("additionalProperties") == Some(&Value::Bool(true))
        && !keywords.contains_key("properties")
    {
        keywords.shift_remove("additionalProperties");
        let is_nullable = keywords.shift_remove("type").is_some_and(|types| types.is_array());
        let reference = json!({"$ref": FREE_OBJECT});
        if let Value::Object(named) = if is_nullable { or_null(reference) } else { reference } {
            keywords.extend(named);
        }
    }
}
