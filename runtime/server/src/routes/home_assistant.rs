//! The AG-UI endpoint, fitted to Home Assistant's integration.

use actix_web::HttpResponse;
use actix_web::http::{StatusCode, header};
use runbus_protocol::dialect::HomeAssistant;
use runbus_protocol::{History, sse};

use super::{Answer, agents};
use crate::call::Call;
use crate::error::ApiError;
use crate::session::{self, Profile};

pub(super) async fn run(mut call: Call) -> Answer {
    let (agent, body) = (call.path::<String>()?, call.body().await?);
    let mut request = agents::request(&call, &agent, body)?;
    // What it is shown has no ids, so there is no position to resume from.
    (request.history, request.resume_after) = (Some(History::Sparse), None);
    match call.hub.start_run(&agent, request).await.map_err(ApiError::from) {
        Ok(run) => {
            let mut response = HttpResponse::Ok();
            response.insert_header((
                header::CONTENT_LOCATION,
                call.run_location(&run.thread_id, run.id),
            ));
            Ok(session::respond(
                &call,
                response,
                run.subscription,
                Profile::home_assistant(&run.input),
            ))
        }
        Err(error) if error.status == StatusCode::NOT_FOUND => Err(error),
        Err(error) => {
            call.hub.count_refusal(error.code);
            let frames = session::unnumbered(&HomeAssistant::refusal(error.code, &error.message));
            Ok(HttpResponse::Ok().content_type(sse::MEDIA_TYPE).body(frames))
        }
    }
}
