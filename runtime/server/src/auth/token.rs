//! Lasting tokens. Only their SHA-256 digests are kept.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use jiff::Timestamp;
use runbus_bus::Caller;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use subtle::ConstantTimeEq;

use super::principal::{Principal, Scope, Standing};
use super::tenant::Tenant;

/// A new token: 256 random bits, behind a prefix by which secret scanners can know it.
pub fn new_token() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    format!("rb_{}", hex::encode(bytes))
}

/// What is known of a token, short of the token itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TokenInfo {
    /// The start of its digest. It cannot be used to sign in.
    pub id: String,
    pub tenant: String,
    pub name: Option<String>,
    pub scopes: Vec<Scope>,
    /// The agents that it may run, if not all of its tenant's.
    pub agents: Option<Vec<String>>,
    /// The tenants whose runs it serves as a worker, if not its own. `*` is all.
    pub serves: Option<Vec<String>>,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    #[schemars(with = "Option<String>")]
    pub expires_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(token: &str) -> Self {
        Self(Sha256::digest(token).into())
    }

    /// What a token is looked up by.
    pub fn id(&self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|at| self.0[at]))
    }
}

pub(super) struct Token {
    pub info: TokenInfo,
    pub digest: Digest,
    /// Whether it comes from the config or the environment, and not from the API.
    pub is_configured: bool,
    principal: Principal,
    is_revoked: AtomicBool,
}

impl Token {
    pub fn new(info: TokenInfo, digest: Digest, is_configured: bool) -> Self {
        let mut principal = Principal::new(Caller::tenant(&*info.tenant), &*info.scopes);
        (principal.agents, principal.expires_at) =
            (info.agents.as_deref().map(Into::into), info.expires_at);
        Self { info, digest, is_configured, principal, is_revoked: AtomicBool::new(false) }
    }

    /// A token with every scope in its tenant.
    pub fn configured(tenant: &str, token: &str) -> Self {
        let digest = Digest::of(token);
        let info = TokenInfo {
            id: format!("{:016x}", digest.id()),
            tenant: tenant.to_owned(),
            name: None,
            scopes: Scope::ALL.to_vec(),
            agents: None,
            serves: None,
            created_at: Timestamp::UNIX_EPOCH,
            expires_at: None,
        };
        Self::new(info, digest, true)
    }

    pub fn matches(&self, digest: &Digest) -> bool {
        self.digest.0.ct_eq(&digest.0).into()
    }

    pub fn principal(self: &Arc<Self>, tenant: Arc<Tenant>) -> Principal {
        Principal {
            standing: Standing {
                tenant: Some(tenant),
                token: Some(self.clone()),
                ..Standing::default()
            },
            ..self.principal.clone()
        }
    }

    pub fn revoke(&self) {
        self.is_revoked.store(true, Relaxed);
    }

    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Relaxed)
    }
}
