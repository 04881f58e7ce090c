//! The vocabulary for JSON Schemas that are not derived.
//!
//! An [`Object`] is a table that one function reads. A derive would write that function anew for
//! each of AG-UI's many objects, and lengthen the build.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

/// Gives the JSON Schema of a type.
pub type Describe = fn(&mut SchemaGenerator) -> Schema;

/// Implements `JsonSchema` for a type, with a name and a [`Describe`].
macro_rules! described {
    ($type:ty as $name:expr, $describe:expr) => {
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                $name.into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                let describe: $crate::schema::Describe = $describe;
                describe(generator)
            }
        }
    };
}
pub(crate) use described;

/// Makes the [`Describe`] of an [`Object`], from its description, its required fields and its
/// optional ones. A field of a type that has no schema adds `as OtherType`.
macro_rules! object {
    (
        $description:expr,
        ($($required:ident: $required_type:ty $(as $stand_in:ty)?),*)
        {$($optional:ident: $optional_type:ty),*}
    ) => {
        |generator| {
            const OBJECT: $crate::schema::Object = $crate::schema::Object {
                description: $description,
                required: &[$((stringify!($required), $crate::schema::object!(@ $($stand_in,)? $required_type))),*],
                optional: &[$((stringify!($optional), $crate::schema::object!(@ $optional_type))),*],
            };
            OBJECT.schema(generator)
        }
    };
    (@ $type:ty $(, $replaced:ty)?) => {
        schemars::SchemaGenerator::subschema_for::<$type>
    };
}
pub(crate) use object;

/// An object whose fields are named here as in Rust, and in camel case on the wire.
pub(crate) struct Object {
    pub description: &'static str,
    pub required: &'static [(&'static str, Describe)],
    /// These may also be `null`, which reads as absent.
    pub optional: &'static [(&'static str, Describe)],
}

impl Object {
    #[inline(never)]
    pub fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        let mut properties = Map::new();
        for (name, describe) in self.required {
            properties.insert(in_camel_case(name), describe(generator).into());
        }
        let required: Vec<String> = properties.keys().cloned().collect();
        for (name, describe) in self.optional {
            properties.insert(in_camel_case(name), or_null(describe(generator).into()));
        }
        json_schema!({
            "description": self.description.trim(),
            "type": "object",
            "properties": properties,
            "required": required,
        })
    }
}

/// One of several objects, told apart by the field `tag`. Each variant is the tag's value, the
/// name that its schema gets, and its other fields.
pub(crate) fn tagged(
    generator: &mut SchemaGenerator,
    description: &str,
    tag: &str,
    variants: &[(&str, &str, Describe)],
) -> Schema {
    let mut references = Vec::new();
    let mut mapping = Map::new();
    for (word, name, describe) in variants {
        let mut variant = describe(generator).to_value();
        if let Some(properties) = variant["properties"].as_object_mut() {
            properties.shift_insert(0, tag.into(), json!({"type": "string", "const": word}));
        }
        if let Some(required) = variant["required"].as_array_mut() {
            required.insert(0, tag.into());
        }
        let reference = define(generator, name, variant);
        mapping.insert((*word).into(), reference["$ref"].clone());
        references.push(reference);
    }
    json_schema!({
        "description": description,
        "oneOf": references,
        "discriminator": {"propertyName": tag, "mapping": mapping},
    })
}

/// Gives a name to a schema that no Rust type has, and returns a reference to it.
pub(crate) fn define(generator: &mut SchemaGenerator, name: &str, schema: Value) -> Value {
    generator.definitions_mut().insert(name.into(), schema);
    json!({"$ref": format!("#{}/{name}", generator.settings().definitions_path)})
}

/// A value that fits at least one of `choices`.
pub fn any_of(generator: &mut SchemaGenerator, description: &str, choices: &[Describe]) -> Schema {
    let choices: Vec<Schema> = choices.iter().map(|describe| describe(generator)).collect();
    json_schema!({"description": description, "anyOf": choices})
}

/// Makes `schema` allow `null` too.
pub fn or_null(mut schema: Value) -> Value {
    if let Some(name) = schema["type"].as_str() {
        schema["type"] = json!([name, "null"]);
    } else if let Some(reference) = schema.as_object_mut().and_then(|it| it.shift_remove("$ref")) {
        schema["anyOf"] = json!([{"$ref": reference}, {"type": "null"}]);
    }
    schema
}

/// Stands for a `jiff::Timestamp`, which has no schema of its own.
pub struct Time;

impl schemars::JsonSchema for Time {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
    }
}

fn in_camel_case(name: &str) -> String {
    let mut words = name.trim_start_matches("r#").split('_');
    let mut name = words.next().unwrap_or_default().to_owned();
    for mut letters in words.map(str::chars) {
        name.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        name.extend(letters);
    }
    name
}
