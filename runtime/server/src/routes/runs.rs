//! Watching, reading, stopping and steering runs.

use actix_web::HttpResponse;
use actix_web::http::header::ContentType;
use runbus_bus::{Hub, HubError, RunRecord, StoredEvent};
use runbus_protocol::Finding;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::filter;
use super::table::{RUN, Reply};
use crate::error::ApiError;
use crate::request::Request;
use crate::session;
use crate::tenants::Scope;

#[derive(Deserialize, JsonSchema)]
pub(super) struct WatchQuery {
    /// The id of the last event seen. The header `Last-Event-ID` takes precedence.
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
    /// The most events to give: 1,000 by default, 10,000 at most. A page of large events is
    /// shorter.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RunLog")]
#[serde(rename_all = "camelCase")]
pub(super) struct Log {
    events: Vec<StoredEvent>,
    /// Where the next page begins, if more is stored.
    next_after: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RunDetails")]
pub(super) struct Details {
    #[serde(flatten)]
    record: RunRecord,
    findings: Vec<AdvisedFinding>,
}

/// A defect in a run's stream, with what its author should change.
#[derive(Serialize, JsonSchema)]
pub(super) struct AdvisedFinding {
    #[serde(flatten)]
    finding: Finding,
    advice: &'static str,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RunList")]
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

pub(super) async fn watch(request: Request) -> Reply {
    let (thread_id, run_id) = request.path::<(String, String)>()?;
    let after = request.last_event_id()?.or(request.query::<WatchQuery>()?.after).unwrap_or(0);
    let subscription = request.hub.subscribe(&thread_id, &run_id, after).await?;
    if subscription.is_exhausted() {
        // The status 204 tells `EventSource` to stop reconnecting.
        return Ok(HttpResponse::NoContent().finish());
    }
    Ok(session::respond_as_ag_ui(&request, HttpResponse::Ok(), subscription, None))
}

pub(super) async fn get(request: Request) -> Reply {
    let record = record(&request).await?;
    Ok(HttpResponse::Ok()
        .json(Details { findings: findings(&request.hub, &record).await?, record }))
}

pub(super) async fn findings(hub: &Hub, run: &RunRecord) -> Result<Vec<AdvisedFinding>, HubError> {
    let advised = |finding: Finding| AdvisedFinding { advice: finding.code.advice(), finding };
    Ok(hub.findings(run).await?.into_iter().map(advised).collect())
}

pub(super) async fn trace(request: Request) -> Reply {
    let run = record(&request).await?;
    let mut tracer = request.hub.tracer(&run, request.principal.sees_hidden_events());
    tracer.read_through(&run, run.last_seq).await?;
    Ok(HttpResponse::Ok().json(tracer.take_changes(&run)))
}

pub(super) async fn input(request: Request) -> Reply {
    let input = request.hub.input(&record(&request).await?).await?;
    Ok(HttpResponse::Ok()
        .content_type(ContentType::json())
        .body(input.unwrap_or_else(|| "null".into())))
}

pub(super) async fn log(request: Request) -> Reply {
    let run = record(&request).await?;
    let query = request.query::<LogQuery>()?;
    let after = query.after.unwrap_or(0);
    let limit = query.limit.unwrap_or(1000).clamp(1, 10_000);
    let (events, reached) = request
        .hub
        .stored_events(&run, after, limit, request.principal.sees_hidden_events())
        .await?;
    let next_after = (reached < run.last_seq).then_some(reached);
    Ok(HttpResponse::Ok().json(Log { events, next_after }))
}

pub(super) async fn list(request: Request) -> Reply {
    let mut filter = request.query::<filter::Query>()?.into_filter()?;
    filter.thread_id = request.query::<ListQuery>()?.thread_id;
    let page = request.hub.runs(filter).await?;
    Ok(HttpResponse::Ok().json(List { runs: page.entries, next_cursor: page.next_cursor }))
}

pub(super) async fn cancel(request: Request) -> Reply {
    let (thread_id, run_id) = request.path::<(String, String)>()?;
    // The scope `publish` is enough to stop a published run, but not an agent's run.
    if !request.principal.scopes.contains(&Scope::Run) && record(&request).await?.agent.is_some() {
        request.principal.require(RUN)?;
    }
    Ok(HttpResponse::Ok().json(request.hub.cancel(&thread_id, &run_id).await?))
}

pub(super) async fn steer(mut request: Request) -> Reply {
    let run = record(&request).await?;
    if run.agent.as_deref().is_some_and(|agent| !request.principal.may_run(agent)) {
        return Err(ApiError::forbidden("this credential may not run that agent"));
    }
    let Steering { content } = request.json().await?;
    let message = request.hub.steer(&run.thread_id, &run.id.to_string(), &content).await?;
    Ok(HttpResponse::Ok().json(message))
}

/// Finds the run that the path names.
pub(super) async fn record(request: &Request) -> Result<RunRecord, ApiError> {
    let (thread_id, run_id) = request.path::<(String, String)>()?;
    Ok(request.hub.run(&thread_id, &run_id).await?)
}
