//! Publishing events to a run, as one JSON value, an array, or NDJSON, which may be one long
//! request.

use std::borrow::Cow;

use actix_web::HttpMessage;
use runbus_bus::Publisher;
use runbus_protocol::schema::{Describe, any_of};
use runbus_protocol::{Event, Hook, items};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::agents;
use super::table::{Payload, Reply};
use crate::error::ApiError;
use crate::request::{LineReader, Request};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Query {
    /// How many items the producer sent before these. With it, a retry is safe.
    offset: Option<u64>,
    /// The project to put the thread in, if this request creates the run.
    project: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "PublishReceipt")]
#[serde(rename_all = "camelCase")]
pub(super) struct Receipt {
    /// The hub's id for the run.
    id: Uuid,
    /// The number of items that the run has taken. Error replies carry it too.
    next_offset: u64,
}

/// Stands in a schema for one thing that a producer sends.
struct Item;

impl JsonSchema for Item {
    fn schema_name() -> Cow<'static, str> {
        "PublishedItem".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let choices: [Describe; 2] =
            [SchemaGenerator::subschema_for::<Hook>, SchemaGenerator::subschema_for::<Event>];
        any_of(generator, "A hook or an event.", &choices)
    }
}

pub(super) const ITEMS: Payload = Payload::JsonOrLines(
    |generator| {
        let choices: [Describe; 2] =
            [SchemaGenerator::subschema_for::<Vec<Item>>, SchemaGenerator::subschema_for::<Item>];
        any_of(generator, "Several items, or one.", &choices)
    },
    SchemaGenerator::subschema_for::<Item>,
);

pub(super) async fn publish(mut request: Request) -> Reply {
    let (thread_id, run_id) = request.path::<(String, String)>()?;
    let query = request.query::<Query>()?;
    let mut publisher = match &request.principal.callback_run {
        Some(run) => request.hub.callback_publisher(run, query.offset),
        None => (request.hub.publisher(&thread_id, &run_id, query.offset))
            .in_project(agents::project(&request, query.project))
            .lending_os_thread(request.settings.owns_os_threads),
    };
    let sent = if is_ndjson(&request) {
        send_lines(&mut request, &mut publisher).await
    } else {
        send_json(&mut request, &mut publisher).await
    };
    let finished = match sent {
        Ok(()) => publisher.finish().await.map_err(ApiError::from),
        Err(error) => Err(error),
    };
    match finished {
        Ok(receipt) => {
            let receipt = Receipt { id: receipt.id, next_offset: receipt.next_offset };
            Ok(request.reply_for_run(&thread_id, receipt.id).json(receipt))
        }
        Err(error) => Err(error.at_offset(publisher.next_offset().await)),
    }
}

fn is_ndjson(request: &Request) -> bool {
    let media_type = request.http.content_type();
    ["application/x-ndjson", "application/ndjson", "application/jsonl"]
        .iter()
        .any(|known| media_type.eq_ignore_ascii_case(known))
}

async fn send_json(request: &mut Request, publisher: &mut Publisher) -> Result<(), ApiError> {
    let body = request.bytes().await?;
    let items = request.hub.work_on(body.len(), move || items::split_json(&body)).await?;
    let items = items.map_err(|error| {
        ApiError::invalid(format!(
            "{error}; for one item a line, send Content-Type: application/x-ndjson"
        ))
    })?;
    let limit = request.hub.limits().max_event_bytes;
    if items.iter().any(|item| item.len() > limit) {
        return Err(ApiError::too_large(format!(
            "an event is larger than the limit of {limit} bytes"
        )));
    }
    Ok(publisher.send(items).await?)
}

/// Each batch of lines is durable before the next is read, which holds a fast producer back.
async fn send_lines(request: &mut Request, publisher: &mut Publisher) -> Result<(), ApiError> {
    let limits = request.hub.limits();
    let mut reader =
        LineReader::new(limits.max_event_bytes.min(limits.body_bytes()), limits.producer_timeout);
    while let Some(lines) = reader.next(request).await? {
        publisher.send(lines).await?;
    }
    Ok(())
}
