//! Health, readiness and metrics.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

use super::table::Reply;
use crate::request::Request;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Health {
    /// `ok`; `draining`; `failed` if the store or the supervisor has failed; or else what `store`
    /// says.
    #[schemars(extend("enum" = ["ok", "away", "draining", "failed"]))]
    status: &'static str,
    /// `ok`; `away` while the hub waits for its store; or `failed` from a failed write until the
    /// hub has reopened the store.
    #[schemars(extend("enum" = ["ok", "away", "failed"]))]
    store: &'static str,
    version: &'static str,
    uptime_seconds: u64,
    /// The process's resident memory.
    memory_bytes: Option<usize>,
}

pub(super) async fn health(request: Request) -> Reply {
    let health = measure(&request);
    Ok(report(health.status != "failed", &health))
}

pub(super) async fn ready(request: Request) -> Reply {
    let health = measure(&request);
    Ok(report(health.status == "ok", &health))
}

pub(super) async fn metrics(request: Request) -> Reply {
    Ok(HttpResponse::Ok()
        .content_type("application/openmetrics-text; version=1.0.0; charset=utf-8")
        .body(request.hub.metrics()))
}

fn measure(request: &Request) -> Health {
    let health = request.hub.health();
    let store = if health.has_store_failed {
        "failed"
    } else if health.is_store_unavailable {
        "away"
    } else {
        "ok"
    };
    let status = if health.has_store_failed || health.has_supervisor_failed {
        "failed"
    } else if health.is_draining {
        "draining"
    } else {
        store
    };
    Health {
        status,
        store,
        version: env!("CARGO_PKG_VERSION"),
        uptime_seconds: health.uptime.as_secs(),
        memory_bytes: memory_stats::memory_stats().map(|memory| memory.physical_mem),
    }
}

fn report(is_ok: bool, health: &Health) -> HttpResponse {
    HttpResponse::build(if is_ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
        .json(health)
}
