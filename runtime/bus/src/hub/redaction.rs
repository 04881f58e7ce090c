//! What the hub keeps from an end user. Every read goes through a [`Redaction`] here, so no route
//! can forget one.

use runbus_protocol::{Redaction, StateKeys};
use runbus_store::{RunKey, RunRecord, ThreadKey};

use super::Hub;
use crate::error::HubError;

impl Hub {
    /// The key of `run`. A record may have come from another handle, so its tenant and user are
    /// checked again.
    pub(super) fn key_of(&self, run: &RunRecord) -> Result<RunKey, HubError> {
        if run.tenant == *self.caller.tenant && self.caller.may_reach(run.user.as_deref()) {
            return Ok(run.into());
        }
        Err(HubError::UnknownRun)
    }

    /// What the caller may not see of a stored run.
    pub(super) async fn redaction_of(&self, run: &RunRecord) -> Result<Redaction, HubError> {
        let state_keys = self.visible_state_keys(&self.key_of(run)?.thread).await?;
        let spec = self.parts.agents.of_run(run.agent.as_deref());
        Ok(spec.redaction(&self.caller, run.id, state_keys.as_ref()))
    }

    /// The same for a run's error. It holds no state, so this reads nothing from the store.
    fn redaction_of_errors(&self, run: &RunRecord) -> Redaction {
        self.parts.agents.of_run(run.agent.as_deref()).redaction(&self.caller, run.id, None)
    }

    /// `run` as the caller may see it.
    pub(super) fn redacted_record(&self, mut run: RunRecord) -> RunRecord {
        run.agent_thread_id.take_if(|_| self.caller.is_end_user());
        let redaction = self.redaction_of_errors(&run);
        if let Some(error) = &mut run.error
            && let Some(sentence) = redaction.error_sentence(error.code.as_deref())
        {
            error.message = sentence;
            error.code.take_if(|code| !Redaction::is_plain_code(code));
        }
        run
    }

    /// The keys of the thread's state that the caller may see, if not all.
    pub(super) async fn visible_state_keys(
        &self,
        thread: &ThreadKey,
    ) -> Result<Option<StateKeys>, HubError> {
        if !self.caller.is_end_user() || self.parts.private_state.is_unused() {
            return Ok(None);
        }
        let private_state = self.parts.private_state.clone();
        let no_agent = self.parts.agents.published().clone();
        let thread = thread.clone();
        self.parts
            .reader
            .read(move |store| private_state.visible_keys(store, &thread, &no_agent))
            .await
    }
}
