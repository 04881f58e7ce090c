//! What an end user sees of a thread. An end user is a [`Caller`](crate::Caller) with a user.
//!
//! Every read goes through a [`Redaction`] here in the hub, so no route can forget one.

use std::sync::Arc;

use runbus_protocol::{Redaction, StateKeys};
use serde::Deserialize;
use uuid::Uuid;

use crate::agent::AgentSpec;
use crate::error::HubError;
use crate::hub::Hub;
use runbus_store::RunRecord;
use runbus_store::ThreadKey;

/// What an agent's end users may see. This is its table `end_users` in the config file.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct EndUserAccess {
    /// Whether they get `RAW` events, `rawEvent` and the hub's debug events, which can hold prompts.
    pub raw_events: bool,
    /// Whether they get the text of errors, which can hold keys and addresses.
    pub error_text: bool,
    /// The top-level keys of the state that they may see and set. By default, all.
    pub state_keys: Option<StateKeys>,
}

impl Hub {
    pub(crate) fn is_end_user(&self) -> bool {
        self.caller().user.is_some()
    }

    /// What the caller may not see of the run `id`, whose agent has `spec`, on a thread whose state
    /// is limited to `thread_keys`.
    pub(crate) fn redaction(
        &self,
        id: Uuid,
        spec: Option<&AgentSpec>,
        thread_keys: Option<&StateKeys>,
    ) -> Redaction {
        let mut redaction = Redaction::default();
        redaction.hides_debug_events = spec.is_some_and(|spec| spec.hide_raw_events);
        if self.is_end_user() {
            let closed = EndUserAccess::default();
            let access = spec.map_or(&closed, |spec| &spec.end_users);
            redaction.hides_debug_events |= !access.raw_events;
            redaction.hides_error_text_of = (!access.error_text).then(|| id.to_string());
            redaction.state_keys = StateKeys::common(access.state_keys.iter().chain(thread_keys));
        }
        redaction
    }

    /// The same of a stored run, with what its thread hides of the state.
    pub(crate) async fn redaction_of(&self, run: &RunRecord) -> Result<Redaction, HubError> {
        let thread_keys = self.visible_state_keys(&self.key_of(run)?.thread).await?;
        Ok(self.redaction(
            run.id,
            self.spec_of(run.agent.as_deref()).as_deref(),
            thread_keys.as_ref(),
        ))
    }

    /// The same for a run's error and findings. They hold no state, so this reads nothing from the store.
    pub(crate) fn redaction_of_errors(&self, run: &RunRecord) -> Redaction {
        self.redaction(run.id, self.spec_of(run.agent.as_deref()).as_deref(), None)
    }

    /// `run`, with its error as the caller may see it.
    pub(crate) fn redacted_record(&self, mut run: RunRecord) -> RunRecord {
        let redaction = self.redaction_of_errors(&run);
        if let Some(error) = &mut run.error
            && let Some(sentence) = redaction.error_sentence(error.code.as_deref())
        {
            error.message = sentence;
            error.code.take_if(|code| !Redaction::is_plain_code(code));
        }
        run
    }

    pub(crate) fn spec_of(&self, agent: Option<&str>) -> Option<Arc<AgentSpec>> {
        self.agent(agent?).ok()
    }

    /// The keys of the thread's state that the caller may see, if not all.
    pub(crate) async fn visible_state_keys(
        &self,
        thread: &ThreadKey,
    ) -> Result<Option<StateKeys>, HubError> {
        if !self.is_end_user() || self.core().state_keys_by_agent.read().is_empty() {
            return Ok(None);
        }
        let (core, thread) = (self.core().clone(), thread.clone());
        self.core().read(move |store| core.state_keys(store, &thread, None)).await
    }
}
