//! The caller's figures, once a second. A page reads its lists again when they have changed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::header;
use bytes::Bytes;
use futures::stream;
use jiff::Timestamp;
use runbus_bus::{Filter, Hub, HubError, Totals, Usage, UsageMeter};
use runbus_protocol::sse;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{Interval, MissedTickBehavior};

use super::Answer;
use crate::auth::Principal;
use crate::call::Call;

const PERIOD: Duration = Duration::from_secs(1);

#[derive(Serialize, JsonSchema)]
pub(super) struct Figures {
    #[schemars(with = "String")]
    at: Timestamp,
    #[serde(flatten)]
    usage: Usage,
    /// A user is not told.
    totals: Option<Totals>,
    /// Changes when a run begins or ends, and when one of the 50 newest threads is changed or deleted.
    revision: String,
}

struct Feed {
    hub: Hub,
    principal: Principal,
    meter: UsageMeter,
    ticks: Interval,
}

pub(super) async fn watch(call: Call) -> Answer {
    let mut ticks = tokio::time::interval(PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let feed =
        Feed { meter: call.hub.usage_meter()?, hub: call.hub, principal: call.principal, ticks };
    let frames = stream::try_unfold(feed, async |mut feed| {
        Ok::<_, HubError>(feed.next_frame().await?.map(|frame| (frame, feed)))
    });
    Ok(HttpResponse::Ok()
        .content_type(sse::MEDIA_TYPE)
        .insert_header((header::CACHE_CONTROL, "no-cache, no-transform"))
        .insert_header(("x-accel-buffering", "no"))
        .streaming(frames))
}

impl Feed {
    /// No run ends this stream, so it ends with its credential, or when the hub begins to stop.
    async fn next_frame(&mut self) -> Result<Option<Bytes>, HubError> {
        self.ticks.tick().await;
        let (hub, principal, at) = (&self.hub, &self.principal, Timestamp::now());
        let has_expired = principal.expires_at.is_some_and(|expiry| expiry <= at);
        if has_expired || principal.standing.is_revoked() || hub.health().is_draining {
            return Ok(None);
        }
        let totals = match principal.caller.user {
            None => Some(hub.totals().await?),
            Some(_) => None,
        };
        let mut revision = DefaultHasher::new();
        serde_json::json!(hub.threads(Filter::default()).await?.entries).hash(&mut revision);
        totals.map(|totals| (totals.threads, totals.runs)).hash(&mut revision);
        let revision = format!("{:016x}", revision.finish());
        let figures = Figures { at, usage: self.meter.read().await?, totals, revision };
        let mut frame = Vec::new();
        sse::write_frame(&mut frame, None, &serde_json::json!(figures).to_string());
        Ok(Some(frame.into()))
    }
}
