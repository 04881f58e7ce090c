//! The browsers' sessions that are open. One that is not listed here has ended.
//!
//! Each is a stored setting, so signing out holds after a restart and on every node. Requests read a
//! copy in memory. A change is made durable first, and changes take turns.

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

const SESSIONS: &str = "session";
const MAX_PER_TENANT: usize = 1000;

pub(super) struct Sessions {
    hub: Hub,
    open: RwLock<HashMap<String, Arc<Session>>>,
    changing: tokio::sync::Mutex<()>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Session {
    pub id: String,
    tenant: String,
    /// A digest, since it is only compared.
    user: Option<String>,
    expires_at: Timestamp,
    #[serde(skip)]
    is_revoked: AtomicBool,
}

impl Session {
    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Relaxed)
    }

    /// Expiry cuts no stream, so neither does clearing an expired session away.
    fn revoke(&self) {
        self.is_revoked.store(Timestamp::now() < self.expires_at, Relaxed);
    }
}

impl Sessions {
    pub fn new(hub: Hub) -> Self {
        Self { hub, open: RwLock::default(), changing: tokio::sync::Mutex::default() }
    }

    pub fn get(&self, id: &str) -> Option<Arc<Session>> {
        self.open.read().get(id).cloned()
    }

    /// Reads the stored sessions again. One that cannot be read has ended.
    pub async fn reload(&self) -> Result<(), HubError> {
        let _turn = self.changing.lock().await;
        let stored: HashMap<String, String> =
            self.hub.settings(SESSIONS).await?.into_iter().collect();
        let mut open = self.open.write();
        open.extract_if(|id, _| !stored.contains_key(id)).for_each(|(_, gone)| gone.revoke());
        for (id, json) in stored {
            if !open.contains_key(&id)
                && let Ok(session) = serde_json::from_str(&json)
            {
                open.insert(id, Arc::new(session));
            }
        }
        Ok(())
    }

    /// Opens a session for `caller`, and clears away those that must make room for it.
    pub async fn begin(
        &self,
        id: String,
        caller: &Caller,
        expires_at: Timestamp,
    ) -> Result<(), HubError> {
        let digest = |user| hex::encode(&self.hub.derive_key(&format!("session of {user}"))[..8]);
        let session = Session {
            id,
            tenant: caller.tenant.to_string(),
            user: caller.user.as_deref().map(digest),
            expires_at,
            is_revoked: AtomicBool::new(false),
        };
        let _turn = self.changing.lock().await;
        let leaving = making_room(&self.listed(), &session.tenant, Timestamp::now());
        self.remove(leaving).await?;
        self.hub.put_setting(SESSIONS, &session.id, Some(json!(session).to_string())).await?;
        self.open.write().insert(session.id.clone(), Arc::new(session));
        Ok(())
    }

    pub async fn end(&self, id: String) -> Result<(), HubError> {
        let _turn = self.changing.lock().await;
        self.remove(vec![id]).await
    }

    pub async fn end_all_of(&self, tenant: &str) -> Result<(), HubError> {
        let _turn = self.changing.lock().await;
        let of_tenant = self.listed().into_iter().filter(|session| session.tenant == tenant);
        self.remove(of_tenant.map(|session| session.id.clone()).collect()).await
    }

    fn listed(&self) -> Vec<Arc<Session>> {
        self.open.read().values().cloned().collect()
    }

    async fn remove(&self, ids: Vec<String>) -> Result<(), HubError> {
        try_join_all(ids.iter().map(|id| self.hub.put_setting(SESSIONS, id, None))).await?;
        let mut open = self.open.write();
        ids.iter().filter_map(|id| open.remove(id)).for_each(|session| session.revoke());
        Ok(())
    }
}

/// The ids of the sessions that go before `tenant` gets one more: all that have expired, and any
/// that the tenant has no room for.
///
/// Those are taken from the users who hold the most, and from tokens last. So a user who signs in
/// over and over signs nobody else out.
fn making_room(open: &[Arc<Session>], tenant: &str, now: Timestamp) -> Vec<String> {
    let has_expired = |session: &&Arc<Session>| session.expires_at <= now;
    let mut rivals: Vec<_> =
        open.iter().filter(|session| session.tenant == tenant && !has_expired(session)).collect();
    let mut held = HashMap::<_, usize>::new();
    for session in &rivals {
        *held.entry(&session.user).or_default() += 1;
    }
    rivals.sort_by_key(|session| {
        (session.user.is_some(), held[&session.user], Reverse(session.expires_at))
    });
    let surplus = rivals.into_iter().skip(MAX_PER_TENANT - 1);
    open.iter().filter(has_expired).chain(surplus).map(|session| session.id.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: usize) -> Timestamp {
        Timestamp::from_second(second as i64).unwrap()
    }

    fn session(tenant: &str, user: Option<&str>, expiry: usize) -> Arc<Session> {
        Arc::new(Session {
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
        assert_eq!(making_room(&open, "a", at(10)), ["a token 5", "b ada 10"]);
    }

    #[test]
    fn a_full_tenant_takes_room_from_the_user_who_holds_the_most() {
        let mut open = vec![session("a", None, 1), session("a", Some("ada"), 2)];
        open.extend((3..MAX_PER_TENANT).map(|expiry| session("a", Some("bob"), expiry)));
        assert!(making_room(&open, "a", at(0)).is_empty());
        open.push(session("a", Some("bob"), MAX_PER_TENANT));
        assert_eq!(making_room(&open, "a", at(0)), ["a bob 3"]);
        assert!(making_room(&open, "b", at(0)).is_empty());
    }

    #[test]
    fn a_crowd_of_users_signs_no_token_out() {
        let mut open = vec![session("a", None, 1), session("a", None, 2)];
        open.extend((3..=MAX_PER_TENANT).map(|nth| session("a", Some(&nth.to_string()), nth)));
        assert_eq!(making_room(&open, "a", at(0)), ["a 3 3"]);
    }
}
