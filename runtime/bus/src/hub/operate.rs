//! What a hub's operator does. None of it is limited to the handle's caller.

use std::sync::Arc;
use std::time::Duration;

use super::Hub;
use crate::agent::AgentSpec;
use crate::error::HubError;
use crate::limits::TenantLimits;
use crate::metrics::Levels;
use crate::notice::Listener;
use runbus_store::Write;

/// How a hub is doing.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Health {
    /// How long it has been running.
    pub uptime: Duration,
    /// Whether a write has failed. If so, nothing is acknowledged until a restart.
    pub has_store_failed: bool,
    /// Whether a store that several nodes share cannot be reached. The hub waits for it.
    pub is_store_away: bool,
    /// Whether it is shutting down.
    pub is_draining: bool,
}

impl Hub {
    /// One agent.
    pub fn agent(&self, name: &str) -> Result<Arc<AgentSpec>, HubError> {
        self.core()
            .agents
            .read()
            .get(name)
            .cloned()
            .ok_or_else(|| HubError::UnknownAgent(name.to_owned()))
    }

    /// One agent that workers serve.
    pub fn worker_agent(&self, name: &str) -> Result<Arc<AgentSpec>, HubError> {
        let spec = Some(self.agent(name)?).filter(|spec| spec.is_worker);
        spec.ok_or_else(|| HubError::NotForWorkers(name.to_owned()))
    }

    /// Every agent, by name.
    pub fn agents(&self) -> Vec<(Arc<str>, Arc<AgentSpec>)> {
        self.core().agents.read().clone().into_iter().collect()
    }

    /// Replaces all agents. Live runs keep the ones that they began with.
    pub fn set_agents(&self, agents: impl IntoIterator<Item = (String, AgentSpec)>) {
        *self.core().agents.write() =
            agents.into_iter().map(|(name, spec)| (name.into(), Arc::new(spec))).collect();
        self.core().runtime.spawn(self.core().update_state_keys());
    }

    /// Replaces every tenant's [listener](super::Builder::listener). Waiting notices go to the new ones.
    pub fn set_listeners(&self, listeners: impl IntoIterator<Item = (String, Arc<dyn Listener>)>) {
        *self.core().courier.listeners.write() =
            listeners.into_iter().map(|(tenant, listener)| (tenant.into(), listener)).collect();
    }

    /// Sets a tenant's limits, for what it starts from now on.
    pub fn set_tenant_limits(&self, tenant: &str, limits: TenantLimits) {
        self.core().tenants.set_limits(tenant, limits);
    }

    /// Cancels every active and queued run that a tenant has on this node, and returns once that is durable.
    pub async fn cancel_tenant(&self, tenant: &str) -> Result<(), HubError> {
        let mut runs = self.core().registry.all();
        runs.retain(|run| *run.key.thread.tenant == *tenant);
        super::start::end_all(&runs, &runbus_protocol::Ending::Cancelled).await
    }

    /// The stored documents of one kind, as keys and JSON.
    pub async fn settings(&self, kind: &'static str) -> Result<Vec<(String, String)>, HubError> {
        self.core().read(move |store| store.settings(kind)).await
    }

    /// Durably sets or removes a small document that belongs to no thread.
    pub async fn put_setting(
        &self,
        kind: &'static str,
        key: &str,
        value: Option<String>,
    ) -> Result<(), HubError> {
        self.core().write(Write::Setting { kind, key: key.to_owned(), value }).await
    }

    /// A secret key for one purpose, which stays the same for as long as the store's data lasts.
    pub fn derive_key(&self, purpose: &str) -> [u8; 32] {
        self.core().derive_key(purpose)
    }

    /// How the hub is doing.
    pub fn health(&self) -> Health {
        let core = self.core();
        Health {
            uptime: core.started_at.elapsed(),
            has_store_failed: core.writer.failure().is_some(),
            is_store_away: core.node.is_cut_off.load(std::sync::atomic::Ordering::Relaxed),
            is_draining: core.draining.is_cancelled(),
        }
    }

    /// Counts a request that was refused with this error code.
    pub fn count_refusal(&self, code: &'static str) {
        self.core().metrics.refused(code);
    }

    /// The hub's metrics, in the text format that Prometheus reads.
    pub fn metrics(&self) -> String {
        let mut levels = Levels { viewers: self.core().tenants.viewers(), ..Levels::default() };
        self.core().registry.for_each(|run| {
            levels.active_runs += 1;
            levels.queued_bytes += run.inbox.queued_bytes();
            levels.max_viewer_lag = levels.max_viewer_lag.max(run.feed.lag());
        });
        self.core().metrics.encode(&levels)
    }
}
