//! The hub's agents by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use runbus_protocol::Validation;

use super::AgentSpec;
use crate::error::HubError;
use crate::run::DescribesAgents;
use crate::spans::AgentFacts;

type ByName = BTreeMap<Arc<str>, Arc<AgentSpec>>;

#[derive(Clone)]
pub(crate) struct Agents {
    by_name: Arc<RwLock<ByName>>,
    published: Arc<AgentSpec>,
}

impl Agents {
    pub fn new(by_name: ByName, publish_validation: Validation) -> Self {
        let published = Arc::new(AgentSpec::published(publish_validation));
        Self { by_name: Arc::new(by_name.into()), published }
    }

    pub fn get(&self, name: &str) -> Result<Arc<AgentSpec>, HubError> {
        let spec = self.by_name.read().get(name).cloned();
        spec.ok_or_else(|| HubError::UnknownAgent(name.to_owned()))
    }

    pub fn get_worker(&self, name: &str) -> Result<Arc<AgentSpec>, HubError> {
        let spec = Some(self.get(name)?).filter(|spec| spec.source.is_worker());
        spec.ok_or_else(|| HubError::NotForWorkers(name.to_owned()))
    }

    /// The settings for runs that have no agent.
    pub fn published(&self) -> &Arc<AgentSpec> {
        &self.published
    }

    /// The settings for a stored run. If its agent is no longer served, the cautious defaults
    /// apply.
    pub fn of_run(&self, agent: Option<&str>) -> Arc<AgentSpec> {
        agent.and_then(|name| self.get(name).ok()).unwrap_or_else(|| self.published.clone())
    }

    pub fn all(&self) -> ByName {
        self.by_name.read().clone()
    }

    pub fn replace(&self, by_name: ByName) {
        *self.by_name.write() = by_name;
    }
}

impl DescribesAgents for Agents {
    fn facts_of(&self, agent: Option<&str>) -> AgentFacts {
        let spec = self.of_run(agent);
        let server = spec.source.agent().and_then(|agent| agent.server());
        let is_remote = server.is_some() || spec.source.is_worker();
        AgentFacts { is_remote, server, traces_itself: spec.traces_itself }
    }
}
