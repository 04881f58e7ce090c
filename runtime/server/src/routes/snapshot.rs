//! Messages and state at any event of a run.

use actix_web::HttpResponse;
use runbus_protocol::Transcript;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, runs};
use crate::call::Call;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Query {
    /// The last event to apply: by default the newest, and 0 for what the run began with.
    seq: Option<u64>,
    /// Gives only the message with this id.
    message_id: Option<String>,
    /// Gives only this many messages, the newest.
    last: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Snapshot {
    seq: u64,
    /// How many messages the thread had, whether given or not.
    message_count: usize,
    /// `messages`, `state` and `interrupts`, as a client held them.
    #[serde(flatten)]
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    transcript: Transcript,
}

pub(super) async fn get(call: Call) -> Answer {
    let (run, query) = (runs::record(&call).await?, call.query::<Query>()?);
    let seq = query.seq.unwrap_or(run.last_seq);
    let mut transcript = call.hub.transcript_at(&run, seq).await?;
    let (message_count, messages) = (transcript.messages.len(), &mut transcript.messages);
    messages.retain(|message| query.message_id.as_ref().is_none_or(|id| message.id == *id));
    messages.drain(..query.last.map_or(0, |last| messages.len().saturating_sub(last)));
    Ok(HttpResponse::Ok().json(Snapshot { seq, message_count, transcript }))
}
