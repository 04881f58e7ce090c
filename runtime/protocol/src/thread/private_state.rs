//! Keeping an end user's input away from the keys of the state that are the agent's alone.

use super::{SavedThread, Starter};
use crate::filter::StateKeys;
use crate::input::RunInput;

impl SavedThread {
    /// Rebuilds the state in `input` from the user's values for `keys` and the thread's stored
    /// values for all other keys.
    pub(super) fn protect_private_state(
        &mut self,
        input: &mut RunInput,
        keys: &StateKeys,
        starter: &Starter,
    ) {
        let mut state = keys.part_of(&input.state());
        // Unless the history is replaced, a client that sends no state means the stored one.
        let keeps_stored = !starter.history.has_whole_path() && state.is_empty();
        let stored = self.transcript.state.node().object().unwrap_or_default();
        for (key, value) in stored.members() {
            // If end users could set a key when the thread was stored, its value is not trusted as
            // the agent's, even though the key is private now.
            let is_agents = self.notes.state_keys.as_ref().is_some_and(|open| !open.names(&key));
            let is_kept = if keys.names(&key) { keeps_stored } else { is_agents };
            if is_kept {
                state.set(&key, value);
            }
        }
        self.transcript.state = state.into();
        input.set_json("state", self.transcript.state.text().into());
    }
}
