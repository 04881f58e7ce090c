//! The browsers that are signed in. A session that is not listed here has ended.
//!
//! Each session is a stored setting, so signing out holds after a restart and on every node.
//! Requests read a copy in memory, which is changed only after the store has been.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::future::try_join_all;
use jiff::Timestamp;
use parking_lot::RwLock;
use runbus_bus::{Caller, Hub, HubError};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The kind of setting under which the hub stores a session.
const SESSIONS: &str = "session";
const MAX_PER_TENANT: usize = 1000;

pub(crate) struct BrowserSessions {
    hub: Hub,
    open: RwLock<HashMap<String, Arc<BrowserSession>>>,
    change_lock: tokio::sync::Mutex<()>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct BrowserSession {
    pub id: String,
    tenant: String,
    /// A digest of the user's name, which is only ever compared.
    user: Option<String>,
    expires_at: Timestamp,
    #[serde(skip)]
    is_revoked: AtomicBool,
}

impl BrowserSession {
    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Relaxed)
    }

    /// Expiry does not cut an open stream, so removing an expired session must not cut one either.
    fn revoke(&self) {
        self.is_revoked.store(Timestamp::now() < self.expires_at, Relaxed);
    }
}

impl BrowserSessions {
    pub(super) fn new(hub: Hub) -> Self {
        Self { hub, open: RwLock::default(), change_lock: tokio::sync::Mutex::default() }
    }

    pub fn get(&self, id: &str) -> Option<Arc<BrowserSession>> {
        self.open.read().get(id).cloned()
    }

    /// Reads the stored sessions again. A session that cannot be read counts as ended.
    pub(super) async fn reload(&self) -> Result<(), HubError> {
        let _lock = self.change_lock.lock().await;
        let stored: HashMap<String, String> =
            self.hub.settings(SESSIONS).await?.into_iter().collect();
        let mut open = self.open.write();
        for (_, ended) in open.extract_if(|id, _| !stored.contains_key(id)) {
            ended.revoke();
        }
        for (id, json) in stored {
            if !open.contains_key(&id)
                && let Ok(session) = serde_json::from_str(&json)
            {
                open.insert(id, Arc::new(session));
            }
        }
        Ok(())
    }

    /// Opens a session for `caller`, and ends the sessions that must make room for it.
    pub async fn begin(
        &self,
        id: String,
        caller: &Caller,
        expires_at: Timestamp,
    ) -> Result<(), HubError> {
        let digest = |user| hex::encode(&self.hub.derive_key(&format!("session of {user}"))[..8]);
        let session = BrowserSession {
            id,
            tenant: caller.tenant.to_string(),
            user: caller.user.as_deref().map(digest),
            expires_at,
            is_revoked: AtomicBool::new(false),
        };
        let _lock = self.change_lock.lock().await;
        let ending = sessions_to_end(&self.listed(), &session.tenant, Timestamp::now());
        self.remove(ending).await?;
        self.hub.put_setting(SESSIONS, &session.id, Some(json!(session).to_string())).await?;
        self.open.write().insert(session.id.clone(), Arc::new(session));
        Ok(())
    }

    pub async fn end(&self, id: String) -> Result<(), HubError> {
        let _lock = self.change_lock.lock().await;
        self.remove(vec![id]).await
    }

    pub(super) async fn end_all_of(&self, tenant: &str) -> Result<(), HubError> {
        let _lock = self.change_lock.lock().await;
        let of_tenant = self.listed().into_iter().filter(|session| session.tenant == tenant);
        self.remove(of_tenant.map(|session| session.id.clone()).collect()).await
    }

    fn listed(&self) -> Vec<Arc<BrowserSession>> {
        self.open.read().values().cloned().collect()
    }

    async fn remove(&self, ids: Vec<String>) -> Result<(), HubError> {
        try_join_all(ids.iter().map(|id| self.hub.put_setting(SESSIONS, id, None))).await?;
        let mut open = self.open.write();
        for session in ids.iter().filter_map(|id| open.remove(id)) {
            session.revoke();
        }
        Ok(())
    }
}

/// Chooses the sessions to end before `tenant` gets one more: all that have expired, and any that
/// the tenant has no room for.
///
/// Room is taken first from the users who hold the most sessions, and last from tokens. So a user
/// who signs in over and over signs nobody else out.
fn sessions_to_end(open: &[Arc<BrowserSession>], tenant: &str, now: Timestamp) -> Vec<String> {
    let has_expired = |session: &&Arc<BrowserSession>| session.expires_at <= now;
    let mut of_tenant: Vec<_> =
        open.iter().filter(|session| session.tenant == tenant && !has_expired(session)).collect();
    let mut count_by_user = HashMap::<_, usize>::new();
    for session in &of_tenant {
        *count_by_user.entry(&session.user).or_default() += 1;
    }
    of_tenant.sort_by_key(|session| {
        (session.user.is_some(), count_by_user[&session.user], Reverse(session.expires_at))
    });
    let surplus = of_tenant.into_iter().skip(MAX_PER_TENANT - 1);
    open.iter().filter(has_expired).chain(surplus).map(|session| session.id.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: usize) -> Timestamp {
        Timestamp::from_second(second as i64).unwrap()
    }

    fn session(tenant: &str, user: Option<&str>, expiry: usize) -> Arc<BrowserSession> {
        Arc::new(BrowserSession {
            id: format!("{tenant} {} {expiry}", user.unwrap_or("token")),
            tenant: tenant.into(),
            user: user.map(Into::into),
            expires_at: at(expiry),
            is_revoked: AtomicBool::new(false),
        })
    }

    #[test]
    fn expired_sessions_go_whatever_their_tenant() {
        let open = [session("a", None, 5), session("b", Some("ada"), 10), session("a", None, 11)];
        assert_eq!(sessions_to_end(&open, "a", at(10)), ["a token 5", "b ada 10"]);
    }

    #[test]
    fn a_full_tenant_takes_room_from_the_user_who_holds_the_most() {
        let mut open = vec![session("a", None, 1), session("a", Some("ada"), 2)];
        open.extend((3..MAX_PER_TENANT).map(|expiry| session("a", Some("bob"), expiry)));
        assert!(sessions_to_end(&open, "a", at(0)).is_empty());
        open.push(session("a", Some("bob"), MAX_PER_TENANT));
        assert_eq!(sessions_to_end(&open, "a", at(0)), ["a bob 3"]);
        assert!(sessions_to_end(&open, "b", at(0)).is_empty());
    }

    #[test]
    fn a_crowd_of_users_signs_no_token_out() {
        let mut open = vec![session("a", None, 1), session("a", None, 2)];
        open.extend((3..=MAX_PER_TENANT).map(|nth| session("a", Some(&nth.to_string()), nth)));
        assert_eq!(sessions_to_end(&open, "a", at(0)), ["a 3 3"]);
    }
}
