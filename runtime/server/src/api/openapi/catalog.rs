//! The named schemas of requests and of replies.
//!
//! One Rust type can have two schemas, because a reply has every field and a request may leave some
//! out. Where the two differ, the request's has `Input` after its name.

use std::collections::{BTreeMap, BTreeSet};

use runbus_protocol::types::{Json, JsonMap};
use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value};

use super::tidy::tidy;

const SCHEMAS: &str = "/components/schemas";
/// Where references to the schemas of requests point until their names are settled.
const UNSETTLED: &str = "/requests";
/// The schemas that `tidy` refers to. It must leave these themselves as they are.
const FREE_FORMS: [&str; 2] = ["JsonValue", "JsonObject"];

pub(super) struct Catalog {
    pub requests: SchemaGenerator,
    pub replies: SchemaGenerator,
}

impl Catalog {
    pub fn new() -> Self {
        let mut settings = SchemaSettings::draft2020_12();
        settings.definitions_path = UNSETTLED.into();
        let requests = settings.clone().for_deserialize().into_generator();
        settings.definitions_path = SCHEMAS.into();
        let mut replies = settings.for_serialize().into_generator();
        replies.subschema_for::<Json>();
        replies.subschema_for::<JsonMap>();
        Self { requests, replies }
    }

    /// Puts every schema that has been referred to into `document`, in the order of their names.
    pub fn add_to(mut self, document: &mut Value) {
        let requests = definitions(&mut self.requests);
        let mut schemas = definitions(&mut self.replies);
        // A later release may add a field to any reply.
        for schema in schemas.values_mut().filter_map(Value::as_object_mut) {
            schema.retain(|keyword, value| keyword != "additionalProperties" || *value != false);
        }
        let renamed = differing(&requests, &schemas);
        for (name, schema) in requests {
            schemas.insert(settled_name(&name, &renamed), schema);
        }
        if let Some(named) = document.pointer_mut(SCHEMAS).and_then(Value::as_object_mut) {
            named.extend(schemas);
            named.sort_keys();
        }
        settle_references(document, &renamed);
    }
}

fn definitions(generator: &mut SchemaGenerator) -> BTreeMap<String, Value> {
    let mut definitions: Map<_, _> = generator.take_definitions(false);
    for (name, schema) in &mut definitions {
        if !FREE_FORMS.contains(&name.as_str())
            && let Ok(schema) = <&mut Schema>::try_from(schema)
        {
            tidy(schema);
        }
    }
    definitions.into_iter().collect()
}

/// Finds the names whose two schemas differ, or refer to any that do.
fn differing(
    requests: &BTreeMap<String, Value>,
    replies: &BTreeMap<String, Value>,
) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    loop {
        let found = names.len();
        for (name, request) in requests {
            let mut request = request.clone();
            settle_references(&mut request, &names);
            if replies.get(name).is_some_and(|reply| *reply != request) {
                names.insert(name.clone());
            }
        }
        if names.len() == found {
            return names;
        }
    }
}

fn settled_name(name: &str, renamed: &BTreeSet<String>) -> String {
    if renamed.contains(name) { format!("{name}Input") } else { name.to_owned() }
}

fn settle_references(value: &mut Value, renamed: &BTreeSet<String>) {
    match value {
        Value::String(text) => {
            if let Some(name) = text.strip_prefix(&format!("#{UNSETTLED}/")) {
                *text = format!("#{SCHEMAS}/{}", settled_name(name, renamed));
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| settle_references(item, renamed)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| settle_references(field, renamed));
        }
        _ => {}
    }
}
