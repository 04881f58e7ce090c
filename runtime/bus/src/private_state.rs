//! Which keys of a thread's state end users may see and set.
//!
//! Threads outlive their agents, so each agent's list is stored. It goes on holding for that agent's
//! threads after the agent has been renamed or removed.

use std::collections::BTreeMap;
use std::sync::Arc;

use runbus_protocol::StateKeys;

use crate::agent::AgentSpec;
use crate::core::Core;
use crate::error::HubError;
use runbus_store::Filter;
use runbus_store::{Store, StoreError, ThreadKey, Write};

/// The kind of setting. Its key is an agent's name, and its value that agent's list.
const STATE_KEYS: &str = "state_keys";

/// The list of every agent that has one, or had one when it was last served.
pub(crate) type StateKeysByAgent = BTreeMap<String, StateKeys>;

impl Core {
    /// The keys that end users may see and set on `thread`, if not all. All agents of a thread share
    /// its state, so these are the keys that each of them names, and the one with `spec` too.
    pub fn state_keys(
        &self,
        store: &dyn Store,
        thread: &ThreadKey,
        spec: Option<&AgentSpec>,
    ) -> Result<Option<StateKeys>, StoreError> {
        let mut lists: Vec<StateKeys> =
            spec.and_then(|spec| spec.end_users.state_keys.clone()).into_iter().collect();
        let by_agent = self.state_keys_by_agent.read().clone();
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

    /// Reads the stored lists, and brings them up to date.
    pub async fn load_state_keys(self: &Arc<Self>) -> Result<(), HubError> {
        for (agent, json) in self.read(|store| store.settings(STATE_KEYS)).await? {
            let keys = serde_json::from_str(&json).map_err(StoreError::new)?;
            self.state_keys_by_agent.write().insert(agent, keys);
        }
        self.update_state_keys().await
    }

    /// Takes up the lists of the agents that are served now, at once. The future stores what has changed.
    pub fn update_state_keys(
        self: &Arc<Self>,
    ) -> impl Future<Output = Result<(), HubError>> + use<> {
        let mut by_agent = self.state_keys_by_agent.write();
        let mut changes = Vec::new();
        for (agent, spec) in &*self.agents.read() {
            let keys = &spec.end_users.state_keys;
            let before = match keys {
                Some(keys) => by_agent.insert(agent.to_string(), keys.clone()),
                None => by_agent.remove(&**agent),
            };
            if before != *keys {
                let value = keys.as_ref().map(|keys| serde_json::json!(keys).to_string());
                changes.push(Write::Setting { kind: STATE_KEYS, key: agent.to_string(), value });
            }
        }
        let core = self.clone();
        async move {
            for change in changes {
                core.write(change).await?;
            }
            Ok(())
        }
    }
}
