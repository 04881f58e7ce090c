//! Secrets that are derived from the store's secret, and so last as long as its data does.

use hmac::{Hmac, KeyInit, Mac};
use runbus_protocol::pieces::{Linker, PieceKey};
use runbus_store::{DEFAULT_TENANT, ThreadKey, ThreadRecord};
use serde_json::json;
use sha2::Sha256;
use uuid::Uuid;

#[derive(Clone)]
pub(crate) struct Keys {
    secret: [u8; 32],
}

impl Keys {
    pub fn new(secret: [u8; 32]) -> Self {
        Self { secret }
    }

    pub fn derive(&self, purpose: impl AsRef<[u8]>) -> [u8; 32] {
        let mac =
            Hmac::<Sha256>::new_from_slice(&self.secret).expect("HMAC takes a key of any length");
        mac.chain_update(purpose).finalize().into_bytes().into()
    }

    /// The secret that one agent's runs on one thread share.
    pub fn signing_key(&self, agent: Option<&str>, thread: &ThreadKey) -> [u8; 32] {
        self.derive(json!(["agent", agent, thread.tenant, thread.thread_id]).to_string())
    }

    /// Makes the links to a thread's large values, for viewers who reach the hub at `base_url`.
    pub fn linker(&self, thread: &ThreadKey, base_url: &str) -> Linker {
        Linker {
            base_url: base_url.to_owned(),
            tenant: thread.tenant.to_string(),
            thread_id: thread.thread_id.to_string(),
            key: self.of_pieces(thread),
        }
    }

    pub fn of_pieces(&self, thread: &ThreadKey) -> PieceKey {
        PieceKey::new(&self.secret, &thread.tenant, &thread.thread_id)
    }

    /// The id under which an agent knows one branch of a thread, if each is to have its own.
    pub fn agent_branch_id(&self, thread: &ThreadKey, branch: &str) -> String {
        let key =
            self.derive(json!(["branch", thread.tenant, thread.thread_id, branch]).to_string());
        Uuid::new_v8(std::array::from_fn(|at| key[at])).to_string()
    }

    /// The id under which agents know `thread`, if that is not the client's id for it.
    ///
    /// Agents keep memory by thread id. So the id must differ between tenants, and from that of a
    /// deleted thread of the same name, and nobody may be able to work out another's. It is a UUID
    /// because some agents accept nothing else.
    pub fn agent_thread_id(&self, tenant: &str, thread: &ThreadRecord) -> Option<String> {
        if thread.agent_thread_id.is_some() || tenant == DEFAULT_TENANT {
            return thread.agent_thread_id.clone();
        }
        let created_at = thread.created_at.as_millisecond();
        let key = self.derive(json!(["thread", tenant, thread.thread_id, created_at]).to_string());
        Some(Uuid::new_v8(std::array::from_fn(|at| key[at])).to_string())
    }
}
