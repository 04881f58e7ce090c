//! Calls that wait for a person.
//!
//! The interrupt holds the call whole. An answer runs what the recorded interrupt holds, whatever the
//! history says by then, so nothing else has to outlive the run that asked.

use runbus_protocol::types::{Interrupt, Map, ResumeEntry, ResumeStatus, Value};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::tool::Call;

const METADATA_KEY: &str = "runbus.call";
const MAX_SHOWN_BYTES: usize = 1024;

/// The call that an interrupt asks about. This is a stored format.
#[derive(Serialize, Deserialize)]
pub(crate) struct Asked {
    pub id: String,
    pub name: String,
    pub arguments: Map,
}

pub(crate) fn interrupt_for(call: Call) -> Interrupt {
    let arguments = json!(call.arguments).to_string();
    let shown = crate::start_of(&arguments, MAX_SHOWN_BYTES);
    let more = if shown.len() < arguments.len() { "…" } else { "" };
    let properties = json!({"approved": {"type": "boolean"}, "reason": {"type": "string"}});
    let schema =
        [("type", json!("object")), ("properties", properties), ("required", json!(["approved"]))];
    let interrupt = Interrupt::new(crate::fresh_id(), "tool_call")
        .with_message(format!("Run {} with {shown}{more}?", call.name))
        .with_tool_call_id(&call.id)
        .with_response_schema(Map::from_iter(schema.map(|(key, value)| (key.into(), value))));
    let asked = Asked { id: call.id, name: call.name, arguments: call.arguments };
    interrupt.with_metadata(Map::from_iter([(METADATA_KEY.into(), json!(asked))]))
}

/// `None` if the interrupt is some other agent's.
pub(crate) fn asked_by(interrupt: &Interrupt) -> Option<Asked> {
    Asked::deserialize(interrupt.metadata.as_ref()?.get(METADATA_KEY)?).ok()
}

/// What the model is told, unless `answer` is a plain yes.
pub(crate) fn refusal_in(answer: &ResumeEntry) -> Option<String> {
    let payload = answer.payload.as_ref().unwrap_or(&Value::Null);
    if answer.status == ResumeStatus::Resolved && (payload == true || payload["approved"] == true) {
        return None;
    }
    Some(match payload["reason"].as_str() {
        Some(reason) => format!("the user declined this call: {reason}"),
        None => "the user declined this call".into(),
    })
}
