//! How an agent that answers later reaches its run: a token that publishes there and nowhere else.
//!
//! The token is signed and not stored, so it holds for as long as the store's secret does.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use subtle::ConstantTimeEq;
use uuid::Uuid;

use crate::keys::Keys;
use crate::run::RunHandle;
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
    live: RunHandle,
}

impl Callback {
    pub(super) fn new(keys: &Keys, run: &RunHandle) -> Self {
        let RunKey { thread, id } = run.key();
        let claims = serde_json::json!([thread.tenant, thread.thread_id, id]).to_string();
        let token = [&signature(keys, claims.as_bytes())[..], claims.as_bytes()].concat();
        Self {
            run: run.key().clone(),
            token: format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(token)),
            deadline: run.time_allowed().and_then(|time| Timestamp::now().checked_add(time).ok()),
            live: run.clone(),
        }
    }

    /// Whether the agent has called back, which shows that it has the run.
    pub fn is_used(&self) -> bool {
        self.live.has_heard_producer()
    }
}

/// The run whose [`Callback::token`] is `token`, if there is one.
pub(crate) fn run_of_token(keys: &Keys, token: &str) -> Option<RunKey> {
    let token = URL_SAFE_NO_PAD.decode(token.strip_prefix(PREFIX)?).ok()?;
    let (signed, claims) = token.split_at_checked(32)?;
    if !bool::from(signature(keys, claims).ct_eq(signed)) {
        return None;
    }
    let (tenant, thread_id, id): (String, String, Uuid) = serde_json::from_slice(claims).ok()?;
    Some(RunKey { thread: ThreadKey::new(tenant, thread_id), id })
}

fn signature(keys: &Keys, claims: &[u8]) -> [u8; 32] {
    keys.derive([b"callback ", claims].concat())
}

impl fmt::Debug for Callback {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Callback").field("run", &self.run).finish_non_exhaustive()
    }
}
