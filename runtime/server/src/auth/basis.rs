//! What a session or a ticket was traded for. It carries this in its claims, and ends with it.

use std::sync::Arc;

use runbus_bus::Caller;
use serde::{Deserialize, Serialize};

use super::directory::Directory;
use super::keys::Key;
use super::principal::{Principal, Scope};
use crate::error::ApiError;

#[derive(Serialize, Deserialize)]
pub(super) struct Basis {
    tenant: String,
    user: Option<String>,
    /// A hub that asks for no credential has none to name. What it issues opens nothing once it asks.
    credential: Option<Credential>,
    /// The id of the session that this is, or that it came from.
    pub session: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Credential {
    Token(u64),
    Jwt { key_id: Option<String>, seal: String },
}

impl Basis {
    pub fn of(directory: &Directory, principal: &Principal) -> Self {
        let standing = &principal.standing;
        let token = standing.token.as_ref().map(|token| Credential::Token(token.digest.id()));
        let jwt = || {
            let key = standing.key.as_ref()?.upgrade()?;
            Some(Credential::Jwt { key_id: key.id.clone(), seal: seal(directory, &key) })
        };
        Self {
            tenant: principal.caller.tenant.to_string(),
            user: principal.caller.user.as_deref().map(str::to_owned),
            credential: token.or_else(jwt),
            session: standing.session.as_ref().map(|session| session.id.clone()),
        }
    }

    /// Its holder, with `scopes`. `None` if anything that it rests on is gone.
    pub async fn holder(
        self,
        directory: &Directory,
        scopes: Vec<Scope>,
    ) -> Result<Option<Principal>, ApiError> {
        let Some(tenant) = directory.tenant(&self.tenant) else { return Ok(None) };
        let caller = self.user.into_iter().fold(Caller::tenant(&*self.tenant), Caller::with_user);
        let mut principal = Principal::new(caller, scopes);
        if let Some(id) = &self.session {
            let Some(session) = directory.sessions().get(id) else { return Ok(None) };
            principal.standing.session = Some(session);
        }
        match self.credential {
            None => return Ok(None),
            Some(Credential::Token(id)) => {
                let found = directory.by_token_id(id, |token| token.info.tenant == self.tenant);
                let Ok(of_token) = found else { return Ok(None) };
                principal.agents = of_token.agents;
                principal.standing.token = of_token.standing.token;
            }
            Some(Credential::Jwt { key_id, seal: sealed }) => {
                let Some(keys) = tenant.keys() else { return Ok(None) };
                let found = keys.get(directory, key_id.as_deref()).await?;
                let Some(key) = found.filter(|key| seal(directory, key) == sealed) else {
                    return Ok(None);
                };
                principal.standing.key = Some(Arc::downgrade(&key));
            }
        }
        principal.standing.tenant = Some(tenant);
        Ok(Some(principal))
    }
}

/// A name for `key` that tells its reader nothing about the key.
fn seal(directory: &Directory, key: &Key) -> String {
    hex::encode(&directory.hub().derive_key(&format!("jwt key {}", key.fingerprint))[..16])
}
