//! Another server, which `benches/race` puts under the same load as the hub.

use serde::Deserialize;

use super::Workload;
use crate::dialect::Dialect;

/// One entry of a file such as `benches/peers/peers.json`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peer {
    pub(crate) name: String,
    /// What the peer promises for an event. The report shows it, since a weaker promise is cheaper.
    pub(crate) guarantee: String,
    pub(crate) dialect: Dialect,
    /// The command runs in a new directory, as one process, and listens on loopback at the port
    /// `$PORT`. For `turns`, it relays the agent at the URL `$UPSTREAM`, and its children count too.
    pub(crate) command: Vec<String>,
    pub(crate) workloads: Vec<Workload>,
}
