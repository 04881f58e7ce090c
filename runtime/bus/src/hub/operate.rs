//! What a hub's operator does. None of it is limited to the handle's caller.

use std::sync::Arc;
use std::time::Duration;

use runbus_protocol::Ending;
use runbus_store::{SettingChanges, Write};

use super::Hub;
use crate::agent::{AgentSpec, Listener};
use crate::caller::Caller;
use crate::error::HubError;
use crate::limits::TenantLimits;
use crate::run::end_all;
use crate::supervisor::LiveRuns;
use crate::telemetry::Levels;

/// How a hub is doing.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Health {
    /// How long it has been running.
    pub uptime: Duration,
    /// Whether a write has failed, or the log writer has died. Nothing is acknowledged until the hub
    /// has reopened its store, which it keeps trying.
    pub has_store_failed: bool,
    /// Whether the supervisor has died. No run starts, and none is timed out, until a restart.
    pub has_supervisor_failed: bool,
    /// Whether the store cannot be reached, or has kept a commit waiting for seconds. The hub waits
    /// for it.
    pub is_store_unavailable: bool,
    /// Whether it is shutting down.
    pub is_draining: bool,
}

impl Hub {
    /// One agent.
    pub fn agent(&self, name: &str) -> Result<Arc<AgentSpec>, HubError> {
        self.parts.agents.get(name)
    }

    /// One agent that workers serve.
    pub fn worker_agent(&self, name: &str) -> Result<Arc<AgentSpec>, HubError> {
        self.parts.agents.get_worker(name)
    }

    /// Every agent, by name.
    pub fn agents(&self) -> Vec<(Arc<str>, Arc<AgentSpec>)> {
        self.parts.agents.all().into_iter().collect()
    }

    /// Replaces all agents. Live runs keep the ones that they began with.
    pub fn set_agents(&self, agents: impl IntoIterator<Item = (String, AgentSpec)>) {
        let by_name = agents.into_iter().map(|(name, spec)| (name.into(), Arc::new(spec)));
        self.parts.agents.replace(by_name.collect());
        // The agents' state keys are stored whether or not anyone waits for that.
        drop(self.parts.private_state.update(&self.parts.agents, &self.parts.writer));
    }

    /// Replaces every tenant's [listener](super::Builder::listener). Waiting notices go to the new
    /// ones.
    pub fn set_listeners(&self, listeners: impl IntoIterator<Item = (String, Arc<dyn Listener>)>) {
        let by_tenant = listeners.into_iter().map(|(tenant, listener)| (tenant.into(), listener));
        self.parts.notifier.set_listeners(by_tenant.collect());
    }

    /// Whether this node has delivered all that it has for a tenant's listener, or does so within
    /// `timeout`.
    pub async fn wait_for_notices(&self, tenant: &str, timeout: Duration) -> bool {
        self.parts.notifier.wait_until_delivered(tenant, timeout).await
    }

    /// Sets a tenant's limits, for what it starts from now on.
    pub fn set_tenant_limits(&self, tenant: &str, limits: TenantLimits) {
        self.parts.tenants.set_limits(tenant, limits);
    }

    /// Cancels every active and queued run that a tenant has on this node, and returns once that is
    /// durable.
    pub async fn cancel_tenant(&self, tenant: &str) -> Result<(), HubError> {
        let mut runs = self.parts.threads.registry().all();
        runs.retain(|run| *run.key().thread.tenant == *tenant);
        Ok(end_all(&runs, &Ending::Cancelled).await?)
    }

    /// The stored documents of one kind, as keys and JSON.
    pub async fn settings(&self, kind: &'static str) -> Result<Vec<(String, String)>, HubError> {
        self.parts.reader.read(move |store| store.settings(kind)).await
    }

    /// Which of them other nodes may have changed after an earlier answer's `version`.
    pub async fn changed_settings(
        &self,
        kind: &'static str,
        version: Option<u64>,
    ) -> Result<SettingChanges, HubError> {
        self.parts.reader.read(move |store| store.changed_settings(kind, version)).await
    }

    /// Durably sets or removes a small document that belongs to no thread.
    pub async fn put_setting(
        &self,
        kind: &'static str,
        key: &str,
        value: Option<String>,
    ) -> Result<(), HubError> {
        self.parts.writer.write_for_hub(Write::Setting { kind, key: key.to_owned(), value }).await
    }

    /// Has `reload` called whenever another node may have changed the [settings](Self::settings).
    pub fn on_settings_change<F>(&self, reload: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<(), HubError>> + Send + 'static,
    {
        self.parts.router.on_settings_change(Arc::new(move || Box::pin(reload())));
    }

    /// Returns once the other nodes have reloaded the settings. One that does not answer within two
    /// seconds does so when it next reaches the store.
    pub async fn share_settings(&self) {
        self.parts.router.share_settings().await;
    }

    /// A secret key for one purpose, which stays the same for as long as the store's data lasts.
    pub fn derive_key(&self, purpose: &str) -> [u8; 32] {
        self.parts.keys.derive(purpose)
    }

    /// How the hub is doing.
    pub fn health(&self) -> Health {
        let parts = &self.parts;
        Health {
            uptime: parts.started_at.elapsed(),
            has_store_failed: parts.writer.failure().is_some(),
            has_supervisor_failed: !parts.supervisor.is_alive() && !parts.stop.is_cancelled(),
            is_store_unavailable: parts.writer.is_stalled()
                || parts.node.as_ref().is_some_and(|node| node.is_store_unavailable()),
            is_draining: parts.shutdown.is_draining(),
        }
    }

    /// Counts a request that was refused with this error code.
    pub fn count_refusal(&self, code: &'static str) {
        self.parts.telemetry.request_refused(code);
    }

    /// Logs that `caller` was refused at a limit, but only once a minute for each error code.
    pub fn log_limit_met(&self, caller: &Caller, code: &'static str, message: &str) {
        self.parts.telemetry.limit_met(caller, code, message);
    }

    /// The hub's metrics, in the text format that Prometheus reads.
    pub fn metrics(&self) -> String {
        let tenants = &self.parts.tenants;
        let mut levels = Levels {
            viewers: tenants.viewers(),
            memory_budget: tenants.memory().budget(),
            memory_reserved: tenants.memory().used(),
            ..Levels::default()
        };
        self.parts.threads.registry().for_each(&mut |run| {
            levels.active_runs += 1;
            levels.queued_bytes += run.queue().queued_bytes();
            levels.max_viewer_lag = levels.max_viewer_lag.max(run.feed().lag());
        });
        self.parts.telemetry.encode(&levels)
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use runbus_store::Sqlite;

    use super::*;

    #[test]
    fn a_hub_whose_supervisor_has_died_is_not_healthy_and_one_that_was_shut_down_has_not_failed() {
        let hub = Hub::builder(Sqlite::temporary().unwrap()).start().unwrap();
        assert!(!hub.health().has_supervisor_failed);
        block_on(hub.parts.supervisor.crash());
        assert!(hub.health().has_supervisor_failed);
        block_on(hub.shutdown());
        assert!(!hub.health().has_supervisor_failed);
    }
}
