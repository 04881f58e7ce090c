//! How an agent that answers later reaches its run: a token that publishes there and nowhere else.
//!
//! The token is signed and not stored, so it holds for as long as the store's secret does.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use subtle::ConstantTimeEq;
use uuid::Uuid;

use crate::core::Core;
use crate::hub::Hub;
use crate::run::Run;
use runbus_store::{RunKey, ThreadKey};

const PREFIX: &str = "rbrun_";

/// What an agent that [calls back](crate::Agent::calls_back) must be handed with its input.
#[non_exhaustive]
pub struct Callback {
    /// The run to publish to.
    pub run: RunKey,
    /// The credential for that.
    pub token: String,
    /// When the run is ended if the agent has not ended it.
    pub deadline: Option<Timestamp>,
    live: Arc<Run>,
}

impl Callback {
    pub(crate) fn new(core: &Core, run: &Arc<Run>) -> Self {
        let RunKey { thread, id } = &run.key;
        let claims = serde_json::json!([thread.tenant, thread.thread_id, id]).to_string();
        let token = [&signature(core, claims.as_bytes())[..], claims.as_bytes()].concat();
        let timeout = run.spec.as_ref().and_then(|spec| spec.timeout);
        let left = timeout.map(|timeout| timeout.saturating_sub(run.progress.lock().taken_before));
        Self {
            run: run.key.clone(),
            token: format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(token)),
            deadline: left.and_then(|left| Timestamp::now().checked_add(left).ok()),
            live: run.clone(),
        }
    }

    /// Whether the agent has called back, which shows that it has the run.
    pub fn is_used(&self) -> bool {
        self.live.progress.lock().has_heard
    }
}

impl Hub {
    /// The run that `token` is the [`Callback::token`] of, if it is one.
    pub fn run_of_token(&self, token: &str) -> Option<RunKey> {
        let token = URL_SAFE_NO_PAD.decode(token.strip_prefix(PREFIX)?).ok()?;
        let (signed, claims) = token.split_at_checked(32)?;
        bool::from(signature(self.core(), claims).ct_eq(signed)).then_some(())?;
        let (tenant, thread_id, id): (String, String, Uuid) =
            serde_json::from_slice(claims).ok()?;
        Some(RunKey { thread: ThreadKey::new(tenant, thread_id), id })
    }
}

fn signature(core: &Core, claims: &[u8]) -> [u8; 32] {
    core.derive_key([b"callback ", claims].concat())
}

impl fmt::Debug for Callback {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Callback").field("run", &self.run).finish_non_exhaustive()
    }
}
