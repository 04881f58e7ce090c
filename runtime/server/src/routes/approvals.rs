//! The questions that agents have asked, and what became of them.

use actix_web::HttpResponse;
use runbus_bus::{Approval, Filter};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::runs;
use super::table::Reply;
use crate::request::Request;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Query {
    /// Whether to list those that no longer wait, and not those that do.
    #[serde(default)]
    past: bool,
    /// Only those on this thread.
    thread_id: Option<String>,
    /// The `nextCursor` of the page before.
    cursor: Option<String>,
    /// How many threads, or with `past` how many runs, to look at: 50 by default, 100 at most.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ApprovalList")]
#[serde(rename_all = "camelCase")]
pub(super) struct List {
    approvals: Vec<Approval>,
    next_cursor: Option<String>,
}

pub(super) async fn list(request: Request) -> Reply {
    let Query { past, thread_id, cursor, limit } = request.query()?;
    let filter = Filter { thread_id, cursor, limit, ..Filter::default() };
    let page = if past {
        request.hub.past_approvals(filter).await?
    } else {
        request.hub.pending_approvals(filter).await?
    };
    Ok(HttpResponse::Ok().json(List { approvals: page.entries, next_cursor: page.next_cursor }))
}

pub(super) async fn of_run(request: Request) -> Reply {
    let approvals = request.hub.approvals_of_run(&runs::record(&request).await?).await?;
    Ok(HttpResponse::Ok().json(List { approvals, next_cursor: None }))
}
