//! The caller's figures, once a second. A page reloads its lists when they change.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use jiff::Timestamp;
use runbus_bus::{ApprovalCounter, Filter, Hub, HubError, Totals, Usage, UsageMeter};
use runbus_protocol::schema::Time;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::MissedTickBehavior;

use super::outlet::Outlet;
use crate::auth::Principal;

const PERIOD: Duration = Duration::from_secs(1);

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "FeedFigures")]
#[serde(rename_all = "camelCase")]
pub(in crate::routes) struct Figures {
    #[schemars(with = "Time")]
    at: Timestamp,
    #[serde(flatten)]
    usage: Usage,
    /// The tenant's totals. An end user gets none.
    totals: Option<Totals>,
    /// How many approvals wait, on up to 100 threads.
    pending_approvals: usize,
    /// Changes when a run begins or ends, and when one of the 50 newest threads is changed or
    /// deleted.
    revision: String,
}

pub(super) struct Reporter {
    hub: Hub,
    principal: Principal,
    meter: UsageMeter,
    approvals: ApprovalCounter,
}

impl Reporter {
    /// Fails if the caller's tenant may have no further viewer.
    pub fn new(hub: Hub, principal: Principal) -> Result<Self, HubError> {
        Ok(Self { meter: hub.usage_meter()?, approvals: hub.approval_counter(), hub, principal })
    }

    /// Returns when the whole feed is to end: with its credential, when the hub begins to stop, or
    /// when its reader has stalled.
    pub async fn report(mut self, outlet: &Outlet) -> Result<(), HubError> {
        let mut ticks = tokio::time::interval(PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let is_withdrawn =
                self.principal.has_expired() || self.principal.revocation.is_revoked();
            if is_withdrawn || self.hub.health().is_draining {
                return Ok(());
            }
            let figures = self.figures().await?;
            match tokio::time::timeout(self.hub.limits().viewer_timeout, outlet.send(&figures))
                .await
            {
                Ok(sent) => sent?,
                Err(_) => return Ok(()),
            }
        }
    }

    async fn figures(&mut self) -> Result<Figures, HubError> {
        let at = Timestamp::now();
        let totals = match self.principal.caller.user {
            None => Some(self.hub.totals().await?),
            Some(_) => None,
        };
        let pending_approvals = self.approvals.read().await?;
        let mut revision = DefaultHasher::new();
        serde_json::json!(self.hub.threads(Filter::default()).await?.entries).hash(&mut revision);
        totals.map(|totals| (totals.threads, totals.runs)).hash(&mut revision);
        pending_approvals.hash(&mut revision);
        let revision = format!("{:016x}", revision.finish());
        Ok(Figures { at, usage: self.meter.read().await?, totals, pending_approvals, revision })
    }
}
