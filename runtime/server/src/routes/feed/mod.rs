//! The console's feed: one stream that carries all that a browser's windows show live. A browser
//! has only six connections to a host, so it cannot spend one on each.
//!
//! | File | Job |
//! | --- | --- |
//! | `outlet` | The way from the parts below to the response |
//! | `notice` | The short messages about a watch |
//! | `figures` | The caller's figures, once a second |
//! | `thread` | A thread's events, as a follower gets them, and its record |
//! | `run` | A run's events, with its record, findings and trace |

mod figures;
mod notice;
mod outlet;
mod run;
mod thread;

use std::borrow::Cow;

use actix_web::HttpResponse;
pub(super) use figures::Figures;
use figures::Reporter;
use futures::future::join_all;
use notice::{FramesFollow, ThreadChanged, WatchEnded, WatchError, WatchFailed};
use outlet::Outlet;
use runbus_bus::{Hub, HubError};
use runbus_protocol::schema::{Describe, any_of};
use runbus_protocol::{Event, sse};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;

use super::table::Reply;
use crate::error::ApiError;
use crate::request::Request;
use crate::session;

const MAX_WATCHES: usize = 100;
const MAX_KEY_BYTES: usize = 64;

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(rename = "FeedWatches")]
pub(super) struct Watches {
    /// Up to 100 threads and runs. Each counts as a viewer.
    #[serde(default)]
    watches: Vec<Watch>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "FeedWatch")]
#[serde(rename_all = "camelCase")]
struct Watch {
    /// A name of the caller's choice, of up to 64 bytes. Each message about this watch has it.
    key: String,
    thread_id: String,
    /// With this, the watch is of one run. Without, it follows the thread.
    run_id: Option<String>,
    /// The `after` of the last message that the caller has had about it.
    #[serde(default, deserialize_with = "number_in_text")]
    #[schemars(with = "Option<String>")]
    after: Option<u64>,
    /// For a run: whether only to count as its viewer, and to be told nothing but its end.
    #[serde(default)]
    quiet: bool,
}

/// Stands in a schema for any message of a feed that has watches.
pub(super) struct Message;

impl JsonSchema for Message {
    fn schema_name() -> Cow<'static, str> {
        "FeedMessage".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let choices: [Describe; 7] = [
            SchemaGenerator::subschema_for::<Figures>,
            SchemaGenerator::subschema_for::<run::Update<'_>>,
            SchemaGenerator::subschema_for::<ThreadChanged<'_>>,
            SchemaGenerator::subschema_for::<FramesFollow<'_>>,
            SchemaGenerator::subschema_for::<WatchEnded<'_>>,
            SchemaGenerator::subschema_for::<WatchFailed<'_>>,
            SchemaGenerator::subschema_for::<Event>,
        ];
        any_of(generator, "The caller's figures, news of a watch, or a thread's event.", &choices)
    }
}

/// A follower's position can be too large for a number in JavaScript.
fn number_in_text<'de, D: serde::Deserializer<'de>>(text: D) -> Result<Option<u64>, D::Error> {
    let text = Option::<String>::deserialize(text)?;
    text.map(|text| text.parse().map_err(serde::de::Error::custom)).transpose()
}

pub(super) async fn open(mut request: Request) -> Reply {
    let is_post = request.http.method() == actix_web::http::Method::POST;
    let Watches { watches } = if is_post { request.json().await? } else { Watches::default() };
    if watches.len() > MAX_WATCHES || watches.iter().any(|watch| watch.key.len() > MAX_KEY_BYTES) {
        return Err(ApiError::too_large(format!(
            "a feed takes {MAX_WATCHES} watches, each with a key of up to {MAX_KEY_BYTES} bytes"
        )));
    }
    let hub = request.linking_hub();
    let with_hidden_events = request.principal.sees_hidden_events();
    let reporter = Reporter::new(hub.clone(), request.principal)?;
    let (outlet, body) = Outlet::new(hub.clone());

    // The watches have a task of their own. Within the body they would be stopped whenever the
    // socket is full, perhaps while they hold a turn that other readers wait for.
    actix_web::rt::spawn(async move {
        let serve = |watch| serve(&hub, watch, with_hidden_events, &outlet);
        let watching = async {
            join_all(watches.iter().map(serve)).await;
            outlet.closed().await;
        };
        tokio::select! {
            () = outlet.closed() => {}
            () = watching => {}
            _ = reporter.report(&outlet) => {}
        }
    });
    let mut reply = HttpResponse::Ok();
    session::set_stream_headers(&mut reply, sse::MEDIA_TYPE);
    Ok(reply.streaming(body))
}

/// Serves one watch, and then says why it is over.
async fn serve(hub: &Hub, watch: &Watch, with_hidden_events: bool, outlet: &Outlet) {
    let served: Result<(), HubError> = match &watch.run_id {
        Some(run_id) if watch.quiet => run::wait_for_end(hub, &watch.thread_id, run_id).await,
        Some(run_id) => run::send(hub, watch, run_id, with_hidden_events, outlet).await,
        None => thread::send(hub, watch, outlet).await,
    };
    let key = &watch.key;
    // This fails only if the feed is over.
    let _ = match served.map_err(ApiError::from) {
        Ok(()) => outlet.send(&WatchEnded { key, ended: true }).await,
        Err(ApiError { status, code, message, .. }) => {
            let error = WatchError { status: status.as_u16(), code, message };
            outlet.send(&WatchFailed { key, error }).await
        }
    };
}
