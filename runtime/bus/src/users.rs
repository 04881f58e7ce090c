//! The rules for single users, and what the hub holds for a user while they have a run or a stream.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use runbus_store::UserKey;
use tokio::sync::watch;

use crate::error::{HubError, Quota};
use crate::keys::Keys;
use crate::limits::UserLimits;

/// A keyed digest of a tenant's and a user's name. It lets a block outlast the erasure of the name.
pub type UserId = [u8; 16];

/// What holds for one user.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct UserRules {
    /// Whether the user's runs are cancelled and refused, and their streams closed.
    pub is_blocked: bool,
    /// The limits that replace those which the tenant has for each user.
    pub limits: UserLimits,
}

#[derive(Clone)]
pub(crate) struct Users {
    keys: Keys,
    tables: Arc<Mutex<Tables>>,
}

/// No [`User`] may be dropped while this is locked, since that locks it too.
#[derive(Default)]
struct Tables {
    rules: HashMap<UserId, UserRules>,
    present: HashMap<UserId, Weak<User>>,
}

/// A user who has a request, a stream or a run on this node.
pub(crate) struct User {
    pub key: UserKey,
    id: UserId,
    rules: watch::Sender<UserRules>,
    /// How often a block has been set. An erasure's block may be over before anyone has seen it.
    blocks: AtomicU64,
    /// What the store last said, and what has been committed since.
    stored_bytes: AtomicU64,
    has_counted_bytes: AtomicBool,
    tables: Arc<Mutex<Tables>>,
}

impl Users {
    pub fn new(keys: Keys) -> Self {
        Self { keys, tables: Arc::default() }
    }

    pub fn id_of(&self, key: &UserKey) -> UserId {
        let digest = self.keys.derive(["user", &key.tenant, &key.user].join("\0"));
        std::array::from_fn(|at| digest[at])
    }

    pub fn get(&self, key: UserKey) -> Arc<User> {
        let id = self.id_of(&key);
        let mut tables = self.tables.lock();
        if let Some(user) = tables.present.get(&id).and_then(Weak::upgrade) {
            return user;
        }
        let user = Arc::new(User {
            key,
            id,
            rules: watch::Sender::new(tables.rules.get(&id).copied().unwrap_or_default()),
            blocks: AtomicU64::new(0),
            stored_bytes: AtomicU64::new(0),
            has_counted_bytes: AtomicBool::new(false),
            tables: self.tables.clone(),
        });
        tables.present.insert(id, Arc::downgrade(&user));
        user
    }

    pub fn set_rules(&self, id: UserId, rules: UserRules) {
        let mut tables = self.tables.lock();
        if rules == UserRules::default() {
            tables.rules.remove(&id);
        } else {
            tables.rules.insert(id, rules);
        }
        let user = tables.present.get(&id).and_then(Weak::upgrade);
        if let Some(user) = &user {
            user.blocks.fetch_add(rules.is_blocked.into(), Relaxed);
            user.rules.send_replace(rules);
        }
        drop(tables);
    }

    /// The present users whose stored bytes are being counted against a limit.
    pub fn with_counted_bytes(&self) -> Vec<Arc<User>> {
        let mut users: Vec<_> =
            self.tables.lock().present.values().filter_map(Weak::upgrade).collect();
        users.retain(|user| user.has_counted_bytes.load(Relaxed));
        users
    }
}

impl User {
    pub fn is_blocked(&self) -> bool {
        self.rules.borrow().is_blocked
    }

    pub fn blocks(&self) -> u64 {
        self.blocks.load(Relaxed)
    }

    /// Resolves once the user is blocked, or has had more than this many [blocks](Self::blocks).
    pub async fn blocked_after(&self, blocks: u64) {
        let mut rules = self.rules.subscribe();
        let _ = rules.wait_for(|rules| rules.is_blocked || self.blocks() > blocks).await;
    }

    /// The user's own limits, and otherwise those that their tenant has for `each_user`.
    pub fn limits(&self, each_user: UserLimits) -> UserLimits {
        self.rules.borrow().limits.or(each_user)
    }

    pub fn add_stored_bytes(&self, bytes: usize) {
        self.stored_bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub fn set_stored_bytes(&self, bytes: u64) {
        self.stored_bytes.store(bytes, Relaxed);
        self.has_counted_bytes.store(true, Relaxed);
    }

    pub fn check_storage(&self, each_user: UserLimits) -> Result<(), HubError> {
        match self.limits(each_user).max_stored_bytes {
            Some(limit) if self.stored_bytes.load(Relaxed) >= limit => {
                Err(HubError::over(Quota::UserStoredBytes, limit))
            }
            _ => Ok(()),
        }
    }
}

impl Drop for User {
    fn drop(&mut self) {
        let present = &mut self.tables.lock().present;
        // The user may have come back meanwhile.
        if present.get(&self.id).is_some_and(|user| user.strong_count() == 0) {
            present.remove(&self.id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_reach_a_present_user_and_outlast_them_and_nothing_else_is_kept() {
        let users = Users::new(Keys::new([0; 32]));
        let ada = users.get(UserKey::new("acme", "ada"));
        users.set_rules(ada.id, UserRules { is_blocked: true, ..UserRules::default() });
        assert!(ada.is_blocked());
        drop(ada);
        assert!(users.tables.lock().present.is_empty());
        assert!(users.get(UserKey::new("acme", "ada")).is_blocked());
        assert!(!users.get(UserKey::new("other", "ada")).is_blocked());
    }
}
