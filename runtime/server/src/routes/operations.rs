//! Health, readiness and metrics.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

use super::Answer;
use crate::call::Call;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Health {
    /// `ok`, `draining`, or what `store` says.
    status: &'static str,
    /// `ok`; `away` while PostgreSQL cannot be reached; or `failed` from the first failed write until a restart.
    store: &'static str,
    version: &'static str,
    uptime_seconds: u64,
    /// The process's resident memory.
    memory_bytes: Option<usize>,
}

pub(super) async fn health(call: Call) -> Answer {
    let health = measure(&call);
    Ok(report(health.store != "failed", &health))
}

pub(super) async fn ready(call: Call) -> Answer {
    let health = measure(&call);
    Ok(report(health.status == "ok", &health))
}

pub(super) async fn metrics(call: Call) -> Answer {
    Ok(HttpResponse::Ok()
        .content_type("application/openmetrics-text; version=1.0.0; charset=utf-8")
        .body(call.hub.metrics()))
}

fn measure(call: &Call) -> Health {
    let health = call.hub.health();
    let store = if health.has_store_failed {
        "failed"
    } else if health.is_store_away {
        "away"
    } else {
        "ok"
    };
    Health {
        status: if health.is_draining && !health.has_store_failed { "draining" } else { store },
        store,
        version: env!("CARGO_PKG_VERSION"),
        uptime_seconds: health.uptime.as_secs(),
        memory_bytes: memory_stats::memory_stats().map(|memory| memory.physical_mem),
    }
}

fn report(is_well: bool, health: &Health) -> HttpResponse {
    HttpResponse::build(if is_well { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
        .json(health)
}
