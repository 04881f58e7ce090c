//! Calls that wait for a person.
//!
//! The interrupt holds the call whole. An answer runs what the recorded interrupt holds, whatever
//! the history says by then, so nothing else has to outlive the run that asked.
//!
//! Others can write interrupts into a thread too. So each is signed, over what the person is shown
//! and what would run, with a key that the hub has for this agent and thread.

use hmac::{Hmac, KeyInit, Mac};
use runbus_protocol::AnswerKind;
use runbus_protocol::types::{Interrupt, Json, Map, ResumeEntry};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::Sha256;

use crate::text::{fresh_id, start_of};
use crate::tool::Call;

const METADATA_KEY: &str = "runbus.call";
const SIGNATURE_KEY: &str = "runbus.signature";
const MAX_SHOWN_BYTES: usize = 1024;

/// The call that an interrupt asks about. This is a stored format.
#[derive(Serialize, Deserialize)]
pub(crate) struct PendingCall {
    pub id: String,
    pub name: String,
    pub arguments: Map,
}

pub(crate) fn interrupt_for(call: Call, key: &[u8; 32]) -> Interrupt {
    let arguments = json!(call.arguments).to_string();
    let shown = start_of(&arguments, MAX_SHOWN_BYTES);
    let more = if shown.len() < arguments.len() { "…" } else { "" };
    let properties = json!({"approved": {"type": "boolean"}, "reason": {"type": "string"}});
    let schema =
        [("type", json!("object")), ("properties", properties), ("required", json!(["approved"]))];
    let interrupt = Interrupt::new(fresh_id(), "tool_call")
        .with_message(format!("Run {} with {shown}{more}?", call.name))
        .with_tool_call_id(&call.id)
        .with_response_schema(Map::from_iter(schema.map(|(key, value)| (key.into(), value))));
    let pending = PendingCall { id: call.id, name: call.name, arguments: call.arguments };
    let signature = hex::encode(signer(&interrupt, &pending, key).finalize().into_bytes());
    let metadata = [(METADATA_KEY, json!(pending)), (SIGNATURE_KEY, json!(signature))];
    interrupt.with_metadata(Map::from_iter(metadata.map(|(key, value)| (key.into(), value))))
}

/// The call that `interrupt` asks about, or `None` if its signature does not match `key`.
pub(crate) fn pending_call_of(interrupt: &Interrupt, key: &[u8; 32]) -> Option<PendingCall> {
    let metadata = interrupt.metadata.as_ref()?;
    let pending = PendingCall::deserialize(metadata.get(METADATA_KEY)?).ok()?;
    let signature = hex::decode(metadata.get(SIGNATURE_KEY)?.as_str()?).ok()?;
    signer(interrupt, &pending, key).verify_slice(&signature).ok().map(|()| pending)
}

fn signer(interrupt: &Interrupt, pending: &PendingCall, key: &[u8; 32]) -> Hmac<Sha256> {
    let mut signed = json!([interrupt.id, interrupt.message, interrupt.tool_call_id, pending]);
    // A caller's own store may put members in another order.
    signed.sort_all_objects();
    let signer = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    signer.chain_update(signed.to_string())
}

/// The refusal that the model is given, or `None` if `answer` is a plain yes.
pub(crate) fn refusal_in(answer: &ResumeEntry) -> Option<String> {
    if AnswerKind::of(answer) == AnswerKind::Approved {
        return None;
    }
    Some(match answer.payload.as_ref().and_then(reason_in) {
        Some(reason) => format!("the user declined this call: {reason}"),
        None => "the user declined this call".into(),
    })
}

fn reason_in(payload: &Json) -> Option<String> {
    #[derive(Deserialize)]
    struct Declined {
        reason: String,
    }
    // Some frontends send the payload as JSON text.
    let json = payload.text();
    let unwrapped = serde_json::from_str::<String>(&json);
    let declined: Declined = serde_json::from_str(unwrapped.as_deref().unwrap_or(&json)).ok()?;
    Some(declined.reason)
}
