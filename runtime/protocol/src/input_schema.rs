//! The JSON Schema of the inputs that [`RunInput::parse`] accepts. It is that of a
//! [`RunAgentInput`], less the need for whatever the hub fills in.

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::json;

use crate::input::RunInput;
use crate::schema::{define, described};
use crate::types::{JsonMap, Message, RunAgentInput, Tool};

described!(RunInput as "RunInput", |generator| {
    let message = requiring::<Message>(generator, "role").into();
    let tool = requiring::<Tool>(generator, "name").into();
    let mut input = requiring::<RunAgentInput>(generator, "messages");
    let description = "AG-UI's `RunAgentInput` as the hub accepts it. The hub fills in missing ids.";
    input.insert("description".into(), description.into());
    if let Some(fields) = input.get_mut("properties") {
        fields["messages"]["items"] = define(generator, "InputMessage", message);
        fields["tools"]["items"] = define(generator, "InputTool", tool);
        let as_object = generator.subschema_for::<JsonMap>();
        fields["context"] = json!({"anyOf": [fields["context"], as_object]});
    }
    input
});

/// The schema of `T`, with `field` as the only one that is required.
fn requiring<T: JsonSchema>(generator: &mut SchemaGenerator, field: &str) -> Schema {
    let mut schema = T::json_schema(generator);
    schema.insert("required".into(), json!([field]));
    schema
}
