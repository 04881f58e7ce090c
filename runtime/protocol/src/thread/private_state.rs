//! Keeping an end user's input away from the keys of the state that are the agent's alone.

use super::{SavedThread, Starter};
use crate::filter::StateKeys;
use crate::input::RunInput;
use crate::json;
use crate::reduce::History;
use crate::types::{Map, Value};

impl SavedThread {
    /// Leaves the user's values for `keys` in the state of `input`, and the thread's for all others.
    pub(super) fn guard_state(
        &mut self,
        input: &mut RunInput,
        keys: &StateKeys,
        starter: &Starter,
    ) {
        let sent: Value = input
            .fields
            .get("state")
            .and_then(|state| json::decode(state).ok())
            .unwrap_or_default();
        let mut state = keys.part_of(sent);
        // Under the other readings of history, a client that sends no state means the stored one.
        let keeps_stored = starter.history != History::Replace && state.is_empty();
        let stored = self.transcript.state.as_object().into_iter().flat_map(Map::iter);
        for (key, value) in stored {
            // A value that an end user was able to set is not the agent's, whatever its key is now.
            let is_agents = self.notes.state_keys.as_ref().is_some_and(|open| !open.names(key));
            let is_kept = if keys.names(key) { keeps_stored } else { is_agents };
            if is_kept {
                state.insert(key.clone(), value.clone());
            }
        }
        input.set("state", &state);
        self.transcript.state = state.into();
    }
}
