//! The JSON Schemas of the types that are not records: unions and free-form values.

use schemars::{SchemaGenerator as Generator, json_schema};

use super::hook::Hook;
use super::{
    Content, ContentPart, DataSource, Event, FileSource, Interrupt, Json, JsonMap, Map, MediaPart,
    Outcome, Source, SubagentOutcome, TextPart, TokenUsage, UrlSource, Value,
};
use crate::event::EventType;
use crate::schema::{Describe, any_of, described, object, tagged};

described!(Json as "JsonValue", |_| json_schema!({"description": "Any JSON value."}));

described!(JsonMap as "JsonObject", |_| {
    json_schema!({"description": "A JSON object with free keys.", "type": "object", "additionalProperties": true})
});

described!(Event as "AnyEvent", |generator| {
    let choices: [Describe; 2] =
        [Generator::subschema_for::<KnownEvent>, Generator::subschema_for::<UnknownEvent>];
    any_of(generator, "An event as the hub passes it on, whatever its type.", &choices)
});

struct KnownEvent;

described!(KnownEvent as "Event", |generator| {
    tagged(generator, "An event of AG-UI 1.0.", "type", &Event::variants())
});

struct UnknownEvent;

described!(UnknownEvent as "UnknownEvent", |_| {
    let known: Vec<&str> = EventType::ALL.iter().map(|kind| kind.as_str()).collect();
    json_schema!({
        "description": "An event of a type that AG-UI 1.0 does not have.",
        "type": "object",
        "properties": {"type": {"type": "string", "not": {"enum": known}}},
        "required": ["type"],
        "additionalProperties": true,
    })
});

described!(Content as "Content", |generator| {
    let choices: [Describe; 3] = [
        Generator::subschema_for::<String>,
        Generator::subschema_for::<Vec<ContentPart>>,
        Generator::subschema_for::<JsonMap>,
    ];
    any_of(generator, "Text; a user's or a tool's parts; or an activity's object.", &choices)
});

described!(ContentPart as "ContentPart", |generator| {
    let variants: &[(_, _, Describe)] = &[
        ("text", "TextPart", TextPart::json_schema),
        ("image", "ImagePart", MediaPart::json_schema),
        ("audio", "AudioPart", MediaPart::json_schema),
        ("video", "VideoPart", MediaPart::json_schema),
        ("document", "DocumentPart", MediaPart::json_schema),
    ];
    tagged(generator, "One piece of multimodal content.", "type", variants)
});

described!(Source as "Source", |generator| {
    let variants: &[(_, _, Describe)] = &[
        ("data", "DataSource", DataSource::json_schema),
        ("url", "UrlSource", UrlSource::json_schema),
        ("file", "FileSource", FileSource::json_schema),
    ];
    tagged(generator, "Where a media part's bytes are.", "type", variants)
});

described!(Outcome as "Outcome", |generator| {
    #[rustfmt::skip]
    let variants: &[(_, _, Describe)] = &[
        ("success", "SuccessOutcome",
            object!("The run succeeded.", () {pending_tool_call_ids: Vec<String>})),
        ("interrupt", "InterruptOutcome",
            object!("The agent waits for an answer to each of these.", (interrupts: Vec<Interrupt>) {})),
        ("cancelled", "CancelledOutcome", object!("Someone stopped the run on purpose.", () {})),
    ];
    tagged(generator, "How a run that did not fail ended.", "type", variants)
});

described!(SubagentOutcome as "SubagentOutcome", |generator| {
    #[rustfmt::skip]
    let variants: &[(_, _, Describe)] = &[
        ("success", "SubagentSuccess", object!("The subagent succeeded.", () {})),
        ("suspended", "SubagentSuspension",
            object!("A later run may continue the subagent.", () {interrupt_ids: Vec<String>})),
    ];
    tagged(generator, "How a subagent that did not fail ended.", "type", variants)
});

/// Stands for [`json_patch::PatchOperation`].
pub(super) struct Operation;

described!(Operation as "PatchOperation", |generator| {
    let with_value: Describe = object!("Has a value.", (path: String, value: Value) {});
    let with_source: Describe = object!("Has a source.", (path: String, from: String) {});
    let variants: &[(_, _, Describe)] = &[
        ("add", "AddOperation", with_value),
        ("replace", "ReplaceOperation", with_value),
        ("test", "TestOperation", with_value),
        ("move", "MoveOperation", with_source),
        ("copy", "CopyOperation", with_source),
        ("remove", "RemoveOperation", object!("Has only a path.", (path: String) {})),
    ];
    tagged(generator, "One operation of a JSON Patch, as in RFC 6902.", "op", variants)
});

// The hub reads more fields of a hook than `Hook` can write.
described!(Hook as "Hook", |generator| {
    #[rustfmt::skip]
    let variants: &[(_, _, Describe)] = &[
        ("text", "TextHook", object!("Adds to the agent's answer.", (delta: String) {})),
        ("reasoning", "ReasoningHook", object!("Adds to the agent's reasoning.", (delta: String) {})),
        ("text_end", "TextEndHook",
            object!("Closes the open message. `text` is the answer's whole final text.", () {text: String})),
        ("tool_call", "ToolCallHook", object!("A whole tool call.", (name: String) {args: Value, id: String})),
        ("tool_call_start", "ToolCallStartHook",
            object!("Begins a call whose arguments follow in pieces.", (name: String) {id: String})),
        ("tool_args", "ToolArgsHook",
            object!("Adds to the arguments of the call `id`, or else of the newest open one.", (delta: String) {id: String})),
        ("tool_call_end", "ToolCallEndHook",
            object!("Ends the call `id`, or else the newest open one.", () {id: String})),
        ("tool_result", "ToolResultHook",
            object!("Answers the call `id`, or else the oldest unanswered one.", () {content: Value, id: String})),
        ("step", "StepHook", object!("Starts a step, ending the one before.", (name: String) {})),
        ("step_end", "StepEndHook", object!("Ends the step.", () {})),
        ("state", "StateHook", object!("Sets the whole state.", (state: Value) {})),
        ("activity", "ActivityHook",
            object!("Shows or updates an activity of the type `name`.", (name: String, content: Map) {id: String})),
        ("custom", "CustomHook", object!("An event of the application's own.", (name: String) {value: Value})),
        ("subagent", "SubagentHook", object!("What follows belongs to this subagent.", (name: String) {})),
        ("subagent_end", "SubagentEndHook",
            object!("Ends the innermost subagent.", () {result: Value, error: String})),
        ("done", "DoneHook", object!("Ends the run as a success.", () {result: Value, usage: Vec<TokenUsage>})),
        ("interrupt", "InterruptHook",
            object!("Ends the run with a question for a person.", (reason: String)
                {id: String, message: String, tool_call_id: String, response_schema: Map, expires_at: String,
                 metadata: Map})),
        ("error", "ErrorHook",
            object!("Ends the run as a failure.", (message: String) {code: String, usage: Vec<TokenUsage>})),
    ];
    tagged(generator, "A shorthand for events that needs no ids and no pairing.", "hook", variants)
});
