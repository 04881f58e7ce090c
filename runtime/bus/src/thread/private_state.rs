//! Which keys of a thread's state end users may see and set.
//!
//! Threads outlive their agents, so each agent's list of keys is stored. The list goes on holding
//! for that agent's threads after the agent has been renamed or removed.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::TryFutureExt;
use futures::future::try_join_all;
use parking_lot::RwLock;
use runbus_protocol::StateKeys;
use runbus_store::{Filter, Store, StoreError, ThreadKey, Write};

use crate::agent::{AgentSpec, Agents};
use crate::error::HubError;
use crate::log::{LogReader, LogWriter};

/// The kind of stored setting whose key is an agent's name, and whose value is that agent's list.
const STATE_KEYS: &str = "state_keys";

/// The list of every agent that has one, or had one when it was last served.
#[derive(Clone, Default)]
pub(crate) struct PrivateState(Arc<RwLock<BTreeMap<String, StateKeys>>>);

impl PrivateState {
    /// Whether no agent has a list, so that no thread hides anything.
    pub fn is_unused(&self) -> bool {
        self.0.read().is_empty()
    }

    /// The keys that end users may see and set on `thread`, if not all. All agents of a thread
    /// share its state, so these are the keys that each of them names, and the agent with `spec`
    /// too.
    pub fn visible_keys(
        &self,
        store: &dyn Store,
        thread: &ThreadKey,
        spec: &AgentSpec,
    ) -> Result<Option<StateKeys>, StoreError> {
        let mut lists = Vec::from_iter(spec.end_users.state_keys.clone());
        let by_agent = self.0.read().clone();
        for (agent, keys) in by_agent {
            let filter = Filter {
                agent: Some(agent),
                thread_id: Some(thread.thread_id.to_string()),
                limit: Some(1),
                ..Filter::default()
            };
            if !lists.contains(&keys) && !store.runs(&thread.tenant, &filter)?.entries.is_empty() {
                lists.push(keys);
            }
        }
        Ok(StateKeys::common(&lists))
    }

    pub async fn load(&self, reader: &LogReader) -> Result<(), HubError> {
        for (agent, json) in reader.read(|store| store.settings(STATE_KEYS)).await? {
            let keys = serde_json::from_str(&json).map_err(StoreError::new)?;
            self.0.write().insert(agent, keys);
        }
        Ok(())
    }

    /// Applies the lists of the agents that are served now, at once. The future resolves when they
    /// are stored.
    pub fn update(
        &self,
        agents: &Agents,
        writer: &LogWriter,
    ) -> impl Future<Output = Result<(), HubError>> + use<> {
        let mut by_agent = self.0.write();
        let mut writes = Vec::new();
        for (agent, spec) in agents.all() {
            let keys = &spec.end_users.state_keys;
            let before = match keys {
                Some(keys) => by_agent.insert(agent.to_string(), keys.clone()),
                None => by_agent.remove(&*agent),
            };
            if before != *keys {
                let value = keys.as_ref().map(|keys| serde_json::json!(keys).to_string());
                let setting = Write::Setting { kind: STATE_KEYS, key: agent.to_string(), value };
                writes.push(writer.write_for_hub(setting));
            }
        }
        try_join_all(writes).map_ok(drop)
    }
}
