//! A thread's messages and state as they were at any event of a run.

use actix_web::HttpResponse;
use runbus_protocol::Transcript;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::runs;
use super::table::Reply;
use crate::request::Request;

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
#[schemars(rename = "RunSnapshot")]
#[serde(rename_all = "camelCase")]
pub(super) struct Snapshot {
    seq: u64,
    /// How many messages the thread had, including those that this reply leaves out.
    message_count: usize,
    /// `messages`, `state` and `interrupts`, as a client held them.
    #[serde(flatten)]
    transcript: Transcript,
}

pub(super) async fn get(request: Request) -> Reply {
    let run = runs::record(&request).await?;
    let query = request.query::<Query>()?;
    let seq = query.seq.unwrap_or(run.last_seq);
    let mut transcript = request.hub.transcript_at(&run, seq).await?;
    let messages = &mut transcript.messages;
    let message_count = messages.len();
    messages.retain(|message| query.message_id.as_ref().is_none_or(|id| message.id == *id));
    messages.drain(..query.last.map_or(0, |last| messages.len().saturating_sub(last)));
    Ok(HttpResponse::Ok().json(Snapshot { seq, message_count, transcript }))
}
