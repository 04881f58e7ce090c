//! Long-lived tokens. The hub keeps only their SHA-256 digests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use jiff::Timestamp;
use runbus_protocol::schema::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use subtle::ConstantTimeEq;

use super::scope::Scope;

/// Makes a token: 256 random bits, behind a prefix that lets secret scanners recognise it.
pub fn new_token() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    format!("rb_{}", hex::encode(bytes))
}

/// Everything about a token except the token itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TokenInfo {
    /// The start of the token's digest. It cannot be used to sign in.
    pub id: String,
    pub tenant: String,
    pub name: Option<String>,
    pub scopes: Arc<[Scope]>,
    /// The agents that the token may run, if not all of its tenant's.
    pub agents: Option<Arc<[String]>>,
    /// The tenants whose runs it serves as a worker, if not its own. `*` means all.
    pub serves: Option<Vec<String>>,
    #[schemars(with = "Time")]
    pub created_at: Timestamp,
    #[schemars(with = "Option<Time>")]
    pub expires_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Digest(pub(super) [u8; 32]);

impl Digest {
    pub fn of(token: &str) -> Self {
        Self(Sha256::digest(token).into())
    }

    /// The first eight bytes, by which a token is looked up.
    pub fn id(&self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|at| self.0[at]))
    }
}

pub(crate) struct Token {
    pub info: TokenInfo,
    pub digest: Digest,
    /// Whether the token comes from the config file or the environment, and not from the API.
    pub(super) is_configured: bool,
    is_revoked: AtomicBool,
}

impl Token {
    /// A token that was made through the API.
    pub(super) fn stored(info: TokenInfo, digest: Digest) -> Self {
        Self { info, digest, is_configured: false, is_revoked: AtomicBool::new(false) }
    }

    /// A token from the config file or the environment, which has every scope in its tenant.
    pub(super) fn configured(tenant: &str, digest: Digest) -> Self {
        let info = TokenInfo {
            id: format!("{:016x}", digest.id()),
            tenant: tenant.to_owned(),
            name: None,
            scopes: Scope::ALL.into(),
            agents: None,
            serves: None,
            created_at: Timestamp::UNIX_EPOCH,
            expires_at: None,
        };
        Self { is_configured: true, ..Self::stored(info, digest) }
    }

    /// Whether the API lists and revokes this token for the admin of `tenant`. `None` stands for
    /// the operator, who manages the tokens of every tenant.
    pub(super) fn is_managed_by(&self, tenant: Option<&str>) -> bool {
        !self.is_configured && tenant.is_none_or(|name| self.info.tenant == name)
    }

    pub fn matches(&self, digest: &Digest) -> bool {
        self.digest.0.ct_eq(&digest.0).into()
    }

    pub(super) fn revoke(&self) {
        self.is_revoked.store(true, Relaxed);
    }

    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Relaxed)
    }
}
