//! The console's feed: the caller's figures, once a second. A page reloads its lists when they
//! change.

use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web_lab::sse::{Data, Event, Sse};
use futures::stream;
use jiff::Timestamp;
use runbus_bus::{Filter, Hub, HubError, Totals, Usage, UsageMeter};
use runbus_protocol::sse;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{Interval, MissedTickBehavior};

use super::table::Reply;
use crate::auth::Principal;
use crate::request::Request;
use crate::session;

const PERIOD: Duration = Duration::from_secs(1);

#[derive(Serialize, JsonSchema)]
pub(super) struct Figures {
    #[schemars(with = "String")]
    at: Timestamp,
    #[serde(flatten)]
    usage: Usage,
    /// The tenant's totals. An end user gets none.
    totals: Option<Totals>,
    /// Changes when a run begins or ends, and when one of the 50 newest threads is changed or
    /// deleted.
    revision: String,
}

struct Feed {
    hub: Hub,
    principal: Principal,
    meter: UsageMeter,
    ticks: Interval,
}

pub(super) async fn watch(request: Request) -> Reply {
    let mut ticks = tokio::time::interval(PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let feed = Feed {
        meter: request.hub.usage_meter()?,
        hub: request.hub,
        principal: request.principal,
        ticks,
    };
    let events = stream::try_unfold(feed, async |mut feed| -> Result<_, Box<dyn Error>> {
        let Some(figures) = feed.next_figures().await? else { return Ok(None) };
        Ok(Some((Event::from(Data::new_json(figures)?), feed)))
    });
    let mut reply = HttpResponse::Ok();
    session::set_stream_headers(&mut reply, sse::MEDIA_TYPE);
    Ok(reply.body(Sse::from_stream(events)))
}

impl Feed {
    /// No run ends this stream, so it ends with its credential, or when the hub begins to stop.
    async fn next_figures(&mut self) -> Result<Option<Figures>, HubError> {
        self.ticks.tick().await;
        let Self { hub, principal, .. } = &*self;
        let at = Timestamp::now();
        if principal.has_expired() || principal.revocation.is_revoked() || hub.health().is_draining
        {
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
        Ok(Some(Figures { at, usage: self.meter.read().await?, totals, revision }))
    }
}
