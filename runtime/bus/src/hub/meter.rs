//! How much of the hub a caller is using at this moment.

use serde::Serialize;

use super::Hub;
use crate::error::HubError;
use crate::supervisor::LiveRuns;
use crate::tenants::ViewerPermit;

/// What a caller has in use, and the limits on its tenant.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Usage {
    /// The active and queued runs that the caller can reach.
    pub active_runs: usize,
    /// The tenant's limit on them, or else the hub's.
    pub max_concurrent_runs: usize,
    /// The tenant's open streams on this node. A user is not told.
    pub viewers: Option<usize>,
    /// The tenant's limit on them.
    pub max_viewers: Option<usize>,
    /// The tenant's limit on what it stores.
    pub max_stored_bytes: Option<u64>,
}

/// Reads a caller's [`Usage`]. It counts as a viewer for as long as it is kept.
pub struct UsageMeter {
    hub: Hub,
    _permit: ViewerPermit,
}

impl Hub {
    /// A meter for this handle's caller, if its tenant may have another viewer.
    pub fn usage_meter(&self) -> Result<UsageMeter, HubError> {
        let permit = self.parts.tenants.get(&self.caller.tenant).admit_viewer()?;
        Ok(UsageMeter { hub: self.clone(), _permit: permit })
    }
}

impl UsageMeter {
    /// The usage now.
    pub async fn read(&self) -> Result<Usage, HubError> {
        let Hub { parts, caller, .. } = &self.hub;
        let mut active_runs = 0;
        if let Some(node) = &parts.node {
            active_runs = node.store().active_runs(&caller.tenant, caller.user.as_deref()).await?;
        } else {
            parts.threads.registry().for_each(&mut |run| {
                let is_own = run.key().thread.tenant == caller.tenant
                    && caller.may_reach(run.info().user.as_deref());
                active_runs += usize::from(is_own && !run.has_terminal_event());
            });
        }
        let tenant = parts.tenants.get(&caller.tenant);
        let limits = tenant.limits();
        let of_hub = parts.limits.max_concurrent_runs;
        Ok(Usage {
            active_runs,
            max_concurrent_runs: limits.max_concurrent_runs.map_or(of_hub, |own| own.min(of_hub)),
            viewers: caller.user.is_none().then(|| tenant.viewers()),
            max_viewers: limits.max_viewers,
            max_stored_bytes: limits.max_stored_bytes,
        })
    }
}
