//! Threads, projects and totals.

use std::collections::BTreeMap;
use std::error::Error;

use actix_web::HttpResponse;
use actix_web::http::header::ContentType;
use actix_web_lab::respond::NdJson;
use futures::{StreamExt, TryStreamExt, stream};
use runbus_bus::{Follow, FoundThread, HubError, Project};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::table::Reply;
use super::{filter, in_pieces};
use crate::auth::ticket;
use crate::error::ApiError;
use crate::request::{BODY_TIMEOUT, LineReader, Request};
use crate::session;

const MAX_METADATA_FILTERS: usize = 8;

#[derive(Deserialize, JsonSchema)]
pub(super) struct ListQuery {
    /// `false` (the default), `true` or `all`.
    #[schemars(extend("enum" = ["false", "true", "all"]))]
    archived: Option<String>,
    /// Words in the id, the name, or any branch's messages and tool calls. Each thread then has an
    /// `excerpt`.
    search: Option<String>,
    /// The value that the metadata must have under `KEY`. It may be given for several keys.
    #[serde(rename = "metadata.KEY")]
    _metadata: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct JoinQuery {
    /// Whether to stay for every later run. The header `Last-Event-ID` then resumes the stream.
    #[serde(default)]
    follow: bool,
    /// With `follow`: whether to wait for a thread that does not exist yet.
    #[serde(default)]
    wait: bool,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ThreadList")]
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
#[schemars(rename = "ProjectList")]
pub(super) struct Projects {
    projects: Vec<Project>,
}

pub(super) async fn list(request: Request) -> Reply {
    let query = request.query::<ListQuery>()?;
    let mut filter = request.query::<filter::Query>()?.into_filter()?;
    filter.archived = match query.archived.map(|word| word.to_ascii_lowercase()).as_deref() {
        None | Some("false") => Some(false),
        Some("true") => Some(true),
        Some("all") => None,
        Some(_) => return Err(ApiError::invalid("archived must be false, true or all")),
    };
    let parameters = request.query::<BTreeMap<String, String>>()?.into_iter();
    let in_metadata =
        |(name, value): (String, String)| Some((name.strip_prefix("metadata.")?.to_owned(), value));
    filter.metadata = parameters.filter_map(in_metadata).collect();
    if filter.metadata.len() > MAX_METADATA_FILTERS {
        return Err(ApiError::invalid(format!(
            "a list can be filtered by {MAX_METADATA_FILTERS} keys of the metadata at most"
        )));
    }
    let (threads, next_cursor) = match query.search {
        Some(text) => {
            let page = request.hub.search_threads(filter, &text).await?;
            (page.entries, page.next_cursor)
        }
        None => {
            let page = request.hub.threads(filter).await?;
            (page.entries.into_iter().map(Into::into).collect(), page.next_cursor)
        }
    };
    Ok(HttpResponse::Ok().json(List { threads, next_cursor }))
}

pub(super) async fn get(request: Request) -> Reply {
    let json = request.hub.thread_json(&request.path::<String>()?).await?;
    Ok(HttpResponse::Ok().content_type(ContentType::json()).body(in_pieces::body(json)))
}

pub(super) async fn join(request: Request) -> Reply {
    let thread_id = request.path::<String>()?;
    let JoinQuery { follow, wait } = request.query()?;
    if follow {
        let follow = Follow {
            after: request.last_event_id()?,
            waits_for_thread: wait,
            until: request.principal.expires_at,
        };
        let subscription =
            Box::pin(request.linking_hub().follow_thread(&thread_id, follow)).await?;
        return Ok(session::respond_as_ag_ui(&request, HttpResponse::Ok(), subscription, None));
    }
    if wait {
        return Err(ApiError::invalid("wait applies only with follow=true"));
    }
    let subscription = request.linking_hub().join_thread(&thread_id, true).await?;
    // A viewer that loses this stream resumes from the live run's own URL.
    let response = match subscription.live_run() {
        Some(run) => request.reply_for_run(&thread_id, run),
        None => HttpResponse::Ok(),
    };
    Ok(session::respond_as_ag_ui(&request, response, subscription, None))
}

pub(super) async fn change(mut request: Request) -> Reply {
    let change = request.json().await?;
    Ok(HttpResponse::Ok()
        .json(request.hub.change_thread(&request.path::<String>()?, change).await?))
}

pub(super) async fn delete(request: Request) -> Reply {
    request.hub.delete_thread(&request.path::<String>()?).await?;
    Ok(HttpResponse::NoContent().finish())
}

pub(super) async fn export(request: Request) -> Reply {
    let thread_id = request.path::<String>()?;
    let pages =
        request.hub.export_thread(&thread_id, request.principal.sees_hidden_events()).await?;
    let revocation = request.principal.revocation;
    let lines = pages.map(move |page| -> Result<_, Box<dyn Error>> {
        if revocation.is_revoked() {
            return Err(ApiError::revoked().into());
        }
        // Raw values keep each line exactly as the hub wrote it.
        let page = page?;
        let lines = serde_json::Deserializer::from_slice(&page).into_iter::<Box<RawValue>>();
        Ok(stream::iter(lines.collect::<Result<Vec<_>, _>>()?).map(Ok::<_, Box<dyn Error>>))
    });
    let body = NdJson::new(lines.try_flatten()).into_body_stream();
    Ok(HttpResponse::Ok().content_type(NdJson::mime()).body(body))
}

pub(super) async fn import(mut request: Request) -> Reply {
    let limits = request.hub.limits();
    // The longest line is a run's input, which can be a whole thread.
    let mut reader = LineReader::new(
        limits.max_thread_bytes.max(limits.input_bytes()).saturating_add(1024),
        BODY_TIMEOUT,
    );
    let mut importer = request.linking_hub().importer(request.query::<ImportQuery>()?.thread_id);
    while let Some(lines) = reader.next(&mut request).await? {
        let importing = async move { importer.send(&lines).await.map(|()| importer) };
        importer = request.hub.run_import_step(importing).await?;
    }
    Ok(HttpResponse::Created().json(importer.finish().await?))
}

/// The thread need not exist yet. Who owns it is checked when the ticket is used.
pub(super) async fn ticket(request: Request) -> Reply {
    request.principal.check_tradable()?;
    let ticket =
        ticket::issue(request.directory()?, &request.principal, &request.path::<String>()?);
    Ok(HttpResponse::Ok().json(ticket))
}

pub(super) async fn projects(request: Request) -> Reply {
    Ok(HttpResponse::Ok().json(Projects { projects: request.hub.projects().await? }))
}

pub(super) async fn delete_project(request: Request) -> Reply {
    match request.hub.delete_threads(Some(&request.path::<String>()?)).await? {
        0 => Err(HubError::UnknownProject.into()),
        _ => Ok(HttpResponse::NoContent().finish()),
    }
}

pub(super) async fn totals(request: Request) -> Reply {
    if request.principal.caller.user.is_some() {
        return Err(ApiError::forbidden("totals cover a whole tenant, and are not for its users"));
    }
    Ok(HttpResponse::Ok().json(request.hub.totals().await?))
}
