//! What an end user sees of an agent's runs. An end user is a [`Caller`] that has a user.

use runbus_protocol::{Redaction, StateKeys};
use serde::Deserialize;
use uuid::Uuid;

use super::AgentSpec;
use crate::caller::Caller;

/// What an agent's end users may see. This is its table `end_users` in the config file.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct EndUserAccess {
    /// Whether they get `RAW` events, `rawEvent` and the hub's debug events, which can hold
    /// prompts.
    pub raw_events: bool,
    /// Whether they get the text of errors, which can hold keys and addresses.
    pub error_text: bool,
    /// The top-level keys of the state that they may see and set. By default, all.
    pub state_keys: Option<StateKeys>,
}

impl AgentSpec {
    /// What `caller` may not see of this agent's `run`, on a thread whose state is limited to
    /// `thread_keys`.
    pub(crate) fn redaction(
        &self,
        caller: &Caller,
        run: Uuid,
        thread_keys: Option<&StateKeys>,
    ) -> Redaction {
        let mut redaction = Redaction::default();
        redaction.hides_debug_events = self.hide_raw_events;
        if caller.is_end_user() {
            let access = &self.end_users;
            redaction.hides_debug_events |= !access.raw_events;
            redaction.hides_error_text_of = (!access.error_text).then(|| run.to_string());
            redaction.state_keys = StateKeys::common(access.state_keys.iter().chain(thread_keys));
        }
        redaction
    }
}
