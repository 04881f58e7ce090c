//! Publishing: one JSON value, an array, or NDJSON, which may be one long request.

use actix_web::http::header;
use actix_web::{HttpMessage, HttpResponse};
use runbus_bus::Publisher;
use runbus_protocol::items;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Answer, agents};
use crate::call::{Call, LineReader};
use crate::error::ApiError;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Query {
    /// How many items the producer sent before these. With it, a retry is safe.
    offset: Option<u64>,
    /// The project to put the thread in, if this request creates the run.
    project: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Receipt {
    /// The hub's id for the run.
    id: Uuid,
    /// The number of items that the run has taken. Refusals carry it too.
    next_offset: u64,
}

pub(super) async fn publish(mut call: Call) -> Answer {
    let ((thread_id, run_id), query) = (call.path::<(String, String)>()?, call.query::<Query>()?);
    let mut publisher = match &call.principal.run {
        Some(run) => call.hub.callback_publisher(run, query.offset),
        None => (call.hub.publisher(&thread_id, &run_id, query.offset))
            .in_project(agents::project(&call, query.project))
            .lending_thread(call.api.owns_threads),
    };
    let sent = if is_ndjson(&call) {
        send_lines(&mut call, &mut publisher).await
    } else {
        send_json(&mut call, &mut publisher).await
    };
    let finished = match sent {
        Ok(()) => publisher.finish().await.map_err(ApiError::from),
        Err(error) => Err(error),
    };
    match finished {
        Ok(receipt) => {
            let mut response = HttpResponse::Ok();
            response.insert_header((
                header::CONTENT_LOCATION,
                call.run_location(&thread_id, receipt.id),
            ));
            Ok(response.json(Receipt { id: receipt.id, next_offset: receipt.next_offset }))
        }
        Err(error) => Err(error.at_offset(publisher.next_offset().await)),
    }
}

fn is_ndjson(call: &Call) -> bool {
    let media_type = call.request.content_type();
    ["application/x-ndjson", "application/ndjson", "application/jsonl"]
        .iter()
        .any(|known| media_type.eq_ignore_ascii_case(known))
}

async fn send_json(call: &mut Call, publisher: &mut Publisher) -> Result<(), ApiError> {
    let items = items::split_json(&call.body().await?).map_err(|error| {
        ApiError::invalid(format!(
            "{error}; for one item a line, send Content-Type: application/x-ndjson"
        ))
    })?;
    let limit = call.hub.limits().max_event_bytes;
    if items.iter().any(|item| item.len() > limit) {
        return Err(ApiError::too_large(format!(
            "an event is larger than the limit of {limit} bytes"
        )));
    }
    Ok(publisher.send(items).await?)
}

/// Each part is durable before the next is read, which is what holds a fast producer back.
async fn send_lines(call: &mut Call, publisher: &mut Publisher) -> Result<(), ApiError> {
    let limits = call.hub.limits();
    let mut reader =
        LineReader::new(limits.max_event_bytes.min(limits.max_body_bytes), limits.producer_timeout);
    while let Some(lines) = call.lines(&mut reader).await? {
        publisher.send(lines).await?;
    }
    Ok(())
}
