//! The credential that a ticket or a browser session was traded for.
//!
//! Tickets and cookies name their parent in their signed claims. The parent is looked up again on
//! every use, so revoking it also ends whatever was traded for it.

use std::sync::Arc;

use runbus_bus::Caller;
use serde::{Deserialize, Serialize};

use super::principal::Principal;
use crate::error::ApiError;
use crate::tenants::{Directory, JwtKey, Scope};

#[derive(Serialize, Deserialize)]
pub(super) struct Parent {
    tenant: String,
    user: Option<String>,
    /// This is `None` on a hub that asks for no credential. What such a hub issues stops working
    /// once it does ask.
    credential: Option<Credential>,
    /// The id of the browser session: the cookie's own, or the one that a ticket was traded for.
    pub session: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Credential {
    Token(u64),
    Jwt {
        key_id: Option<String>,
        #[serde(rename = "seal")]
        key_digest: String,
    },
}

impl Parent {
    pub fn of(directory: &Directory, principal: &Principal) -> Self {
        let revocation = &principal.revocation;
        let token = revocation.token.as_ref().map(|token| Credential::Token(token.digest.id()));
        let jwt = || {
            let key = revocation.jwt_key.as_ref()?.upgrade()?;
            Some(Credential::Jwt { key_id: key.id.clone(), key_digest: digest(directory, &key) })
        };
        Self {
            tenant: principal.caller.tenant.to_string(),
            user: principal.caller.user.as_deref().map(str::to_owned),
            credential: token.or_else(jwt),
            session: revocation.browser_session.as_ref().map(|session| session.id.clone()),
        }
    }

    /// Returns the parent's holder with `scopes`, or `None` if the tenant, the browser session, the
    /// token or the JWT's key is gone.
    pub async fn principal(
        self,
        directory: &Directory,
        scopes: Vec<Scope>,
    ) -> Result<Option<Principal>, ApiError> {
        let Some(tenant) = directory.tenant(&self.tenant) else { return Ok(None) };
        let mut caller = Caller::tenant(tenant.name.clone());
        if let Some(user) = self.user {
            caller = caller.with_user(user);
        }
        let mut principal = Principal::new(caller, scopes);
        if let Some(id) = &self.session {
            let Some(session) = directory.browser_sessions().get(id) else { return Ok(None) };
            principal.revocation.browser_session = Some(session);
        }
        match self.credential {
            None => return Ok(None),
            Some(Credential::Token(id)) => {
                let found = directory.find_token(id, |token| token.info.tenant == self.tenant);
                let Ok((token, _)) = found else { return Ok(None) };
                principal.agents = token.info.agents.clone();
                principal.revocation.token = Some(token);
            }
            Some(Credential::Jwt { key_id, key_digest }) => {
                let Some(keys) = tenant.jwt_keys() else { return Ok(None) };
                let found = keys.candidates(directory.key_source(), key_id.as_deref()).await?;
                let Some(key) = found.into_iter().find(|key| digest(directory, key) == key_digest)
                else {
                    return Ok(None);
                };
                principal.revocation.jwt_key = Some(Arc::downgrade(&key));
            }
        }
        principal.revocation.tenant = Some(tenant);
        Ok(Some(principal))
    }
}

/// Identifies `key` in claims that the caller can read, without revealing anything about it.
fn digest(directory: &Directory, key: &JwtKey) -> String {
    hex::encode(&directory.hub().derive_key(&format!("jwt key {}", key.fingerprint))[..16])
}
