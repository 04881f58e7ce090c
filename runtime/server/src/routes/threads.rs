//! Threads, projects and totals.

use actix_web::HttpResponse;
use futures::StreamExt;
use jiff::Timestamp;
use runbus_bus::{FoundThread, HubError, Project};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, filter};
use crate::auth::ticket;
use crate::call::{BODY_TIMEOUT, Call, LineReader};
use crate::error::ApiError;
use crate::session::{self, Profile};

#[derive(Deserialize, JsonSchema)]
pub(super) struct ListQuery {
    /// `false` (the default), `true` or `all`.
    archived: Option<String>,
    /// Text in the id, the name, a message or a tool call. Each thread then has an `excerpt`.
    search: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct List {
    threads: Vec<FoundThread>,
    next_cursor: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ImportQuery {
    /// The id to give the thread, if not its own.
    thread_id: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Ticket {
    ticket: String,
    #[schemars(with = "String")]
    expires_at: Timestamp,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Projects {
    projects: Vec<Project>,
}

pub(super) async fn list(call: Call) -> Answer {
    let query = call.query::<ListQuery>()?;
    let mut filter = call.query::<filter::Query>()?.into_filter()?;
    filter.archived = match query.archived.map(|word| word.to_ascii_lowercase()).as_deref() {
        None | Some("false") => Some(false),
        Some("true") => Some(true),
        Some("all") => None,
        Some(_) => return Err(ApiError::invalid("archived must be false, true or all")),
    };
    let (threads, next_cursor) = match query.search {
        Some(text) => {
            let page = call.hub.search_threads(filter, &text).await?;
            (page.entries, page.next_cursor)
        }
        None => {
            let page = call.hub.threads(filter).await?;
            (page.entries.into_iter().map(Into::into).collect(), page.next_cursor)
        }
    };
    Ok(HttpResponse::Ok().json(List { threads, next_cursor }))
}

pub(super) async fn get(call: Call) -> Answer {
    Ok(HttpResponse::Ok().json(call.hub.thread(&call.path::<String>()?).await?))
}

pub(super) async fn join(call: Call) -> Answer {
    let thread_id = call.path::<String>()?;
    let subscription = call.hub.join_thread(&thread_id, true).await?;
    let mut response = HttpResponse::Ok();
    // A viewer that loses this stream goes on from the run's own events.
    if let Some(run) = subscription.live_run() {
        response.insert_header((
            actix_web::http::header::CONTENT_LOCATION,
            call.run_location(&thread_id, run),
        ));
    }
    Ok(session::respond(&call, response, subscription, Profile::negotiate(&call, None)))
}

pub(super) async fn change(mut call: Call) -> Answer {
    let change = call.json().await?;
    Ok(HttpResponse::Ok().json(call.hub.change_thread(&call.path::<String>()?, change).await?))
}

pub(super) async fn delete(call: Call) -> Answer {
    call.hub.delete_thread(&call.path::<String>()?).await?;
    Ok(HttpResponse::NoContent().finish())
}

pub(super) async fn export(call: Call) -> Answer {
    let lines = call
        .hub
        .export_thread(&call.path::<String>()?, call.principal.sees_hidden_events())
        .await?;
    let standing = call.principal.standing;
    let lines = lines.map(move |line| match standing.is_revoked() {
        true => Err(ApiError::revoked().message.into()),
        false => line.map_err(Box::<dyn std::error::Error>::from),
    });
    Ok(HttpResponse::Ok().content_type("application/x-ndjson").streaming(lines))
}

pub(super) async fn import(mut call: Call) -> Answer {
    let limits = call.hub.limits();
    // The longest line is a run's input, which with merged history can be a whole thread.
    let mut reader = LineReader::new(
        limits.max_thread_bytes.max(limits.max_body_bytes).saturating_add(1024),
        BODY_TIMEOUT,
    );
    let mut importer = call.hub.importer(call.query::<ImportQuery>()?.thread_id);
    while let Some(lines) = call.lines(&mut reader).await? {
        importer.send(&lines).await?;
    }
    Ok(HttpResponse::Created().json(importer.finish().await?))
}

/// The thread need not exist yet. Whose it is counts when the ticket is used.
pub(super) async fn ticket(call: Call) -> Answer {
    let (ticket, expires_at) =
        ticket::issue(call.api.gate.directory()?, &call.principal, &call.path::<String>()?);
    Ok(HttpResponse::Ok().json(Ticket { ticket, expires_at }))
}

pub(super) async fn projects(call: Call) -> Answer {
    Ok(HttpResponse::Ok().json(Projects { projects: call.hub.projects().await? }))
}

pub(super) async fn delete_project(call: Call) -> Answer {
    match call.hub.delete_threads(Some(&call.path::<String>()?)).await? {
        0 => Err(HubError::UnknownProject.into()),
        _ => Ok(HttpResponse::NoContent().finish()),
    }
}

pub(super) async fn totals(call: Call) -> Answer {
    if call.principal.caller.user.is_some() {
        return Err(ApiError::forbidden("totals cover a whole tenant, and are not for its users"));
    }
    Ok(HttpResponse::Ok().json(call.hub.totals().await?))
}
