//! A tool's name and schema, as every provider takes them.

use runbus_protocol::types::{Json, Map, Tool, Value};
use serde_json::json;

use crate::text::derived_id;

const MAX_NAME_LETTERS: usize = 64;
const SUFFIX_LETTERS: usize = 8;
/// A schema is mended as a tree, which takes many times the memory of its text. A larger one is
/// passed on as it is.
const MAX_MENDED_BYTES: usize = 256 << 10;
const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// OpenAI takes none of these at the top of a schema, and Anthropic no combinator.
const NOT_AT_TOP: [&str; 7] = ["allOf", "anyOf", "oneOf", "$ref", "enum", "const", "not"];
/// How many branches of one schema are searched for properties. References may form a cycle.
const MAX_BRANCHES: usize = 256;

/// `name` in 1 to 64 letters, digits, hyphens and underscores.
pub(crate) fn plain_name(name: &str) -> String {
    if name.is_empty() || name.chars().count() > MAX_NAME_LETTERS {
        return distinct_name(name);
    }
    plain_letters(name).collect()
}

/// A plain name for a tool whose [`plain_name`] another tool has.
pub(crate) fn distinct_name(name: &str) -> String {
    let start: String = plain_letters(name).take(MAX_NAME_LETTERS - SUFFIX_LETTERS - 1).collect();
    format!("{start}_{}", derived_id(name, SUFFIX_LETTERS))
}

/// `text`, with an underscore for each letter that a name or an id may not have.
pub(crate) fn plain_letters(text: &str) -> impl Iterator<Item = char> {
    text.chars().map(|it| if it.is_ascii_alphanumeric() || it == '-' { it } else { '_' })
}

/// `tool` under the name `plain_name`, with the schema of a plain object.
///
/// A rule that may not stand at the top of the schema moves into the description, where the model
/// still reads it.
pub(crate) fn for_model(tool: &Tool, plain_name: &str) -> Tool {
    let given = tool.parameters.clone().filter(Json::is_object).unwrap_or(json!({}).into());
    if given.text().len() > MAX_MENDED_BYTES {
        return Tool::new(plain_name, &tool.description).with_parameters(given);
    }
    let mut schema = given.into_value();
    let rules = flatten(&mut schema);
    give_arrays_items(&mut schema);
    let mut description = tool.description.clone();
    if !rules.is_empty() {
        description += &format!("\n\nThe arguments must also match this schema: {}", json!(rules));
    }
    Tool::new(plain_name, description.trim_start()).with_parameters(schema)
}

/// A part of a schema that describes the arguments as a whole.
struct Branch<'s> {
    schema: &'s Value,
    /// Whether all arguments must match it, and not only those of one alternative.
    always_applies: bool,
}

/// Gives `schema` the properties of all its branches, and returns the rules that it took out.
fn flatten(schema: &mut Value) -> Map {
    let mut variants = indexmap::IndexMap::<&String, Vec<&Value>>::new();
    let mut required = indexmap::IndexSet::new();
    for branch in branches(schema) {
        for (name, property) in branch.schema["properties"].as_object().into_iter().flatten() {
            let known = variants.entry(name).or_default();
            if schema["properties"][name].is_null() && !known.contains(&property)
                || known.is_empty()
            {
                known.push(property);
            }
        }
        if branch.always_applies {
            let names = branch.schema["required"].as_array().into_iter().flatten();
            required.extend(names.filter_map(Value::as_str));
        }
    }
    let merged = |variants: Vec<&Value>| match variants[..] {
        [only] => only.clone(),
        _ => json!({"anyOf": variants}),
    };
    let properties: Map =
        variants.into_iter().map(|(name, it)| (name.clone(), merged(it))).collect();
    let required = json!(required);

    schema["type"] = "object".into();
    schema["properties"] = properties.into();
    if required != json!([]) || schema.get("required").is_some() {
        schema["required"] = required;
    }
    let mut take = |keyword| schema.as_object_mut()?.shift_remove_entry(keyword);
    NOT_AT_TOP.into_iter().filter_map(&mut take).collect()
}

/// `root` and the schemas that it combines or refers to, nearest first.
fn branches(root: &Value) -> Vec<Branch<'_>> {
    let mut found = vec![Branch { schema: root, always_applies: true }];
    for at in 0..MAX_BRANCHES {
        let Some(&Branch { schema, always_applies }) = found.get(at) else { break };
        let pointer = schema["$ref"].as_str().and_then(|target| target.strip_prefix('#'));
        let target = pointer.and_then(|pointer| root.pointer(pointer));
        found.extend(target.map(|schema| Branch { schema, always_applies }));
        for keyword in COMBINATORS {
            let always_applies = always_applies && keyword == "allOf";
            let combined = schema[keyword].as_array().into_iter().flatten();
            found.extend(combined.map(|schema| Branch { schema, always_applies }));
        }
        found.truncate(MAX_BRANCHES);
    }
    found
}

/// OpenAI rejects an array that does not say what it holds. `{}` stands for anything.
fn give_arrays_items(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    let is_array = keywords.get("type").is_some_and(|kind| {
        kind == "array" || kind.as_array().is_some_and(|kinds| kinds.contains(&json!("array")))
    });
    if is_array {
        keywords.entry("items").or_insert(json!({}));
    }
    for (keyword, value) in keywords {
        let nested: Vec<_> = match (&**keyword, value) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().collect()
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(listed)) => {
                listed.iter_mut().collect()
            }
            ("items" | "additionalProperties", single) => vec![single],
            _ => continue,
        };
        for schema in nested {
            give_arrays_items(schema);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn declared(schema: Value) -> (Value, String) {
        let tool = for_model(&Tool::new("t", "Does it.").with_parameters(schema), "t");
        (tool.parameters.unwrap().into_value(), tool.description)
    }

    #[test]
    fn a_plain_schema_is_left_alone() {
        let schema = json!({
            "type": "object", "required": ["b", "a"], "additionalProperties": false,
            "properties": {"b": {"anyOf": [{"type": "string"}]}, "a": {"default": {"type": "array"}}},
        });
        let (written, description) = declared(schema.clone());
        assert_eq!((written.to_string(), &*description), (schema.to_string(), "Does it."));
    }

    #[test]
    fn a_rule_at_the_top_moves_into_the_description() {
        let properties = json!({"hours": {"type": "integer"}, "minutes": {"type": "integer"}});
        let either = json!([{"required": ["hours"]}, {"required": ["minutes"]}]);
        let (schema, description) = declared(json!({"properties": properties, "anyOf": either}));
        assert_eq!(schema, json!({"type": "object", "properties": properties}));
        assert!(description.starts_with("Does it.") && description.contains(&either.to_string()));
    }

    #[test]
    fn the_properties_of_branches_and_references_are_kept() {
        let shape = |kind, size: &str| json!({"properties": {"kind": {"const": kind}, size: {}}, "required": [size]});
        let defs = json!({
            "circle": shape("circle", "radius"),
            "named": {"properties": {"name": {}}, "required": ["name"], "$ref": "#"},
        });
        let (schema, _) = declared(json!({
            "oneOf": [{"$ref": "#/$defs/circle"}, shape("square", "side")],
            "allOf": [{"$ref": "#/$defs/named"}],
            "$defs": defs,
        }));
        let kind = json!({"anyOf": [{"const": "square"}, {"const": "circle"}]});
        let properties = json!({"kind": kind, "side": {}, "radius": {}, "name": {}});
        assert_eq!(
            schema,
            json!({"$defs": defs, "type": "object", "properties": properties, "required": ["name"]})
        );
    }

    #[test]
    fn what_is_missing_or_null_is_filled_in() {
        let empty = json!({"type": "object", "properties": {}});
        for schema in [json!(null), json!(true), json!({}), json!({"properties": null})] {
            assert_eq!(declared(schema).0, empty);
        }
        let list = json!({"type": "array", "items": {"type": ["array", "null"]}});
        let (schema, _) = declared(json!({"properties": {"rows": list}, "required": null}));
        assert_eq!(schema["properties"]["rows"]["items"]["items"], json!({}));
        assert_eq!(schema["required"], json!([]));
    }

    #[test]
    fn names_that_are_cut_stay_apart() {
        let [one, other] = ["a", "b"].map(|end| plain_name(&format!("{}{end}", "é".repeat(64))));
        assert!(one != other && one.len() == 64 && one.is_ascii());
        assert_eq!(plain_name("env.get"), "env_get");
    }
}
