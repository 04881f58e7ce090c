//! Watching, reading, stopping and steering runs.

use actix_web::HttpResponse;
use actix_web::http::header::ContentType;
use runbus_bus::{RunRecord, StoredEvent};
use runbus_protocol::Finding;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Answer, filter};
use crate::auth::Scope;
use crate::call::Call;
use crate::error::ApiError;
use crate::session::{self, Profile};

#[derive(Deserialize, JsonSchema)]
pub(super) struct WatchQuery {
    /// The id of the last event seen. The header `Last-Event-ID` comes first.
    after: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListQuery {
    /// Only the runs on this thread.
    thread_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct LogQuery {
    /// The `nextAfter` of the page before.
    after: Option<u64>,
    /// The most events to give: 1,000 by default, 10,000 at most. A page of large events is shorter.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Log {
    /// Each as `{seq, at, event}`.
    #[schemars(with = "Vec<Value>")]
    events: Vec<StoredEvent>,
    /// Where the next page begins, if more is stored.
    next_after: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Details {
    #[serde(flatten)]
    record: RunRecord,
    /// Each as `{seq, item, code, message, action, violation}`.
    #[schemars(with = "Vec<Value>")]
    findings: Vec<Finding>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct List {
    runs: Vec<RunRecord>,
    next_cursor: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Steering {
    /// What the user says.
    #[serde(alias = "message", alias = "text")]
    content: String,
}

pub(super) async fn watch(call: Call) -> Answer {
    let (thread_id, run_id) = call.path::<(String, String)>()?;
    let after = call.last_event_id()?.or(call.query::<WatchQuery>()?.after).unwrap_or(0);
    let subscription = call.hub.subscribe(&thread_id, &run_id, after).await?;
    if subscription.is_exhausted() {
        // This is what tells `EventSource` to stop reconnecting.
        return Ok(HttpResponse::NoContent().finish());
    }
    Ok(session::respond(&call, HttpResponse::Ok(), subscription, Profile::negotiate(&call, None)))
}

pub(super) async fn get(call: Call) -> Answer {
    let record = record(&call).await?;
    Ok(HttpResponse::Ok().json(Details { findings: call.hub.findings(&record).await?, record }))
}

pub(super) async fn input(call: Call) -> Answer {
    let input = call.hub.input(&record(&call).await?).await?;
    Ok(HttpResponse::Ok()
        .content_type(ContentType::json())
        .body(input.unwrap_or_else(|| "null".into())))
}

pub(super) async fn log(call: Call) -> Answer {
    let (run, query) = (record(&call).await?, call.query::<LogQuery>()?);
    let (after, limit) = (query.after.unwrap_or(0), query.limit.unwrap_or(1000).clamp(1, 10_000));
    let (events, reached) =
        call.hub.stored_events(&run, after, limit, call.principal.sees_hidden_events()).await?;
    let next_after = (reached < run.last_seq).then_some(reached);
    Ok(HttpResponse::Ok().json(Log { events, next_after }))
}

pub(super) async fn list(call: Call) -> Answer {
    let mut filter = call.query::<filter::Query>()?.into_filter()?;
    filter.thread_id = call.query::<ListQuery>()?.thread_id;
    let page = call.hub.runs(filter).await?;
    Ok(HttpResponse::Ok().json(List { runs: page.entries, next_cursor: page.next_cursor }))
}

pub(super) async fn cancel(call: Call) -> Answer {
    let (thread_id, run_id) = call.path::<(String, String)>()?;
    // A publisher may stop its own kind of run, and no agent's.
    if !call.principal.scopes.contains(&Scope::Run) && record(&call).await?.agent.is_some() {
        call.principal.require(super::RUN)?;
    }
    Ok(HttpResponse::Ok().json(call.hub.cancel(&thread_id, &run_id).await?))
}

pub(super) async fn steer(mut call: Call) -> Answer {
    let run = record(&call).await?;
    if run.agent.as_deref().is_some_and(|agent| !call.principal.may_run(agent)) {
        return Err(ApiError::forbidden("this credential may not run that agent"));
    }
    let Steering { content } = call.json().await?;
    Ok(HttpResponse::Ok()
        .json(call.hub.steer(&run.thread_id, &run.id.to_string(), &content).await?))
}

pub(super) async fn record(call: &Call) -> Result<RunRecord, ApiError> {
    let (thread_id, run_id) = call.path::<(String, String)>()?;
    Ok(call.hub.run(&thread_id, &run_id).await?)
}
