//! An agent whose runs are served by workers, which connect to the hub. The hub itself holds their
//! connections, so only the config table is here.

use std::time::Duration;

use runbus_bus::AgentSpec;
use serde::Deserialize;

use crate::config::{AgentTable, BuildContext};

/// The keys of `kind = "worker"`.
#[derive(Deserialize)]
pub struct Table {
    #[serde(default, with = "humantime_serde")]
    reconnect_grace: Option<Duration>,
}

impl AgentTable for Table {
    fn build(&self, _: &BuildContext<'_>) -> anyhow::Result<AgentSpec> {
        let mut spec = AgentSpec::worker();
        spec.reconnect_grace = self.reconnect_grace.unwrap_or(spec.reconnect_grace);
        Ok(spec)
    }
}
