//! The AG-UI endpoint, fitted to Home Assistant's integration.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use runbus_protocol::dialect::HomeAssistant;
use runbus_protocol::{Event, History, RunInput, sse};
use schemars::SchemaGenerator;

use crate::error::ApiError;
use crate::request::Request;
use crate::routes::table::Payload::EventsAs;
use crate::routes::table::{RUN, json, routes};
use crate::routes::{Reply, RouteTable, agents};
use crate::session;

pub(super) const ROUTES: RouteTable = RouteTable {
    error_body: ApiError::body,
    routes: routes! {
        POST "/home-assistant/{agent}" RUN run,
            home_assistant.startHomeAssistantRun "Starts a run for Home Assistant, and gives what it may speak and execute",
            ?agents::Query, +NEW_RUN, +SEEN, +RUN_URL,
            json::<RunInput>() => 200 EventsAs(sse::MEDIA_TYPE, Some(SchemaGenerator::subschema_for::<Event>));
    },
};

async fn run(mut request: Request) -> Reply {
    let agent = request.path::<String>()?;
    let input = request.input_bytes().await?;
    let mut run_request = agents::prepare(&request, &agent, input)?;
    run_request.history = Some(History::Sparse);
    // Home Assistant's events have no ids, so it has no position to resume from.
    run_request.resume_after = None;
    match request.linking_hub().start_run(&agent, run_request).await.map_err(ApiError::from) {
        Ok(run) => {
            let reply = request.reply_for_run(&run.thread_id, run.id);
            let dialect = Box::new(HomeAssistant::new(&run.input));
            Ok(session::respond(&request, reply, run.subscription, dialect))
        }
        Err(error) if error.status == StatusCode::NOT_FOUND => Err(error),
        // Home Assistant says nothing aloud about an error status, so the error is sent as a
        // stream.
        Err(error) => {
            request.hub.count_refusal(error.code);
            let frames = HomeAssistant::refusal(error.code, &error.message);
            Ok(HttpResponse::Ok().content_type(sse::MEDIA_TYPE).body(frames))
        }
    }
}
