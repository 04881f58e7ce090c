//! The settings of single users: blocks, and limits that replace those which a tenant has for each.
//!
//! They are stored under a digest of the user's name. So erasing a user can remove the name and
//! still keep their block.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Excluded, Unbounded};

use actix_web::http::StatusCode;
use parking_lot::RwLock;
use runbus_bus::{Erased, Hub, HubError, UserId, UserLimits, UserRules};
use runbus_store::{SettingChanges, StoreError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::ApiError;

/// The kind of setting under which the hub stores them.
const USERS: &str = "user";
const MAX_PER_TENANT: usize = 100_000;

/// The settings of one user.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct UserSettings {
    /// Whether the user's requests are refused. Blocking them cancels their runs and closes their
    /// streams.
    pub blocked: bool,
    /// The user's own limits. Each replaces the one in the tenant's `eachUser`.
    pub limits: UserLimits,
}

pub(crate) struct UserDirectory {
    hub: Hub,
    by_tenant: RwLock<HashMap<String, OfTenant>>,
    /// Every change holds this lock. It has the store's version at the last reload.
    change_lock: tokio::sync::Mutex<Option<u64>>,
}

#[derive(Default)]
struct OfTenant {
    by_id: HashMap<UserId, Entry>,
    by_name: BTreeMap<String, UserId>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    tenant: String,
    /// This is `None` once the user has been erased.
    name: Option<String>,
    settings: UserSettings,
    /// Whether an erasure is under way, or has been cut short. The user is blocked meanwhile.
    is_being_erased: bool,
}

impl UserDirectory {
    pub(super) fn new(hub: Hub) -> Self {
        Self { hub, by_tenant: RwLock::default(), change_lock: tokio::sync::Mutex::default() }
    }

    /// Reads the settings that have changed in the store.
    pub(super) async fn reload(&self) -> Result<(), HubError> {
        let mut loaded = self.change_lock.lock().await;
        let SettingChanges { version, changed } = self.hub.changed_settings(USERS, *loaded).await?;
        let changed = match changed {
            Some(changed) => changed,
            None => self.all_as_changes().await?,
        };
        for (key, json) in changed {
            let mut id = UserId::default();
            hex::decode_to_slice(key, &mut id).map_err(StoreError::new)?;
            if let Some(json) = json {
                self.apply(id, serde_json::from_str(&json).map_err(StoreError::new)?);
            } else if let Some(tenant) = self.tenant_of(id) {
                self.apply(id, Entry::of(&tenant));
            }
        }
        *loaded = Some(version);
        Ok(())
    }

    /// Every stored entry, and the removal of those that are only in memory.
    async fn all_as_changes(&self) -> Result<Vec<(String, Option<String>)>, HubError> {
        let stored = self.hub.settings(USERS).await?;
        let by_tenant = self.by_tenant.read();
        let held = by_tenant.values().flat_map(|users| users.by_id.keys());
        let mut changes: HashMap<_, _> = held.map(|id| (hex::encode(id), None)).collect();
        changes.extend(stored.into_iter().map(|(key, json)| (key, Some(json))));
        Ok(changes.into_iter().collect())
    }

    fn tenant_of(&self, id: UserId) -> Option<String> {
        let by_tenant = self.by_tenant.read();
        by_tenant.values().find_map(|users| Some(users.by_id.get(&id)?.tenant.clone()))
    }

    pub(super) fn has_any_of(&self, tenant: &str) -> bool {
        self.by_tenant.read().get(tenant).is_some_and(|users| !users.by_id.is_empty())
    }

    /// Whether an erasure of this user is under way, or has been cut short.
    pub fn is_being_erased(&self, hub: &Hub, user: &str) -> bool {
        hub.user_id(user).is_ok_and(|id| self.entry(&hub.caller().tenant, id).is_being_erased)
    }

    /// The settings of a user of the tenant that `hub` acts for.
    pub fn get(&self, hub: &Hub, user: &str) -> Result<UserSettings, HubError> {
        Ok(self.entry(&hub.caller().tenant, hub.user_id(user)?).settings)
    }

    /// The first `limit` names after `after`, of the users of `tenant` who have settings.
    pub fn names(&self, tenant: &str, after: &str, limit: usize) -> Vec<String> {
        let by_tenant = self.by_tenant.read();
        let later = by_tenant
            .get(tenant)
            .map(|users| users.by_name.range::<str, _>((Excluded(after), Unbounded)));
        later.into_iter().flatten().take(limit).map(|(name, _)| name.clone()).collect()
    }

    /// Replaces a user's settings with what `change` makes of them.
    pub async fn change(
        &self,
        hub: &Hub,
        user: &str,
        change: impl FnOnce(&UserSettings) -> Result<UserSettings, ApiError>,
    ) -> Result<(), ApiError> {
        let tenant = &*hub.caller().tenant;
        let id = hub.user_id(user)?;
        let _lock = self.change_lock.lock().await;
        let before = self.entry(tenant, id);
        let entry =
            Entry { name: Some(user.to_owned()), settings: change(&before.settings)?, ..before };
        let is_full = |users: &OfTenant| {
            users.by_id.len() >= MAX_PER_TENANT && !users.by_id.contains_key(&id)
        };
        if !entry.is_empty() && self.by_tenant.read().get(tenant).is_some_and(is_full) {
            let message =
                format!("{MAX_PER_TENANT} users of a tenant can have settings of their own");
            return Err(ApiError::new(StatusCode::CONFLICT, "too_many_users", message));
        }
        Ok(self.store(id, entry).await?)
    }

    /// Erases a user with their limits. A block stays. If this is cut short, the user is left
    /// blocked, and erasing them again finishes the job.
    pub async fn erase(&self, hub: &Hub, user: &str) -> Result<Erased, HubError> {
        let tenant = &*hub.caller().tenant;
        let id = hub.user_id(user)?;
        let block_alone = |entry: Entry, is_being_erased| {
            let settings =
                UserSettings { blocked: entry.settings.blocked, ..UserSettings::default() };
            Entry { settings, is_being_erased, ..Entry::of(tenant) }
        };
        // The name goes first, since the erasure ends by overwriting what has been deleted.
        self.update(tenant, id, |entry| block_alone(entry, true)).await?;
        self.hub.share_settings().await;
        let erased = hub.erase_user(user).await?;
        self.update(tenant, id, |entry| block_alone(entry, false)).await?;
        Ok(erased)
    }

    /// Removes the settings of all of a tenant's users.
    pub(super) async fn remove_all_of(&self, tenant: &str) -> Result<(), HubError> {
        let _lock = self.change_lock.lock().await;
        let ids: Vec<UserId> = self
            .by_tenant
            .read()
            .get(tenant)
            .into_iter()
            .flat_map(|users| users.by_id.keys().copied())
            .collect();
        for ids in ids.chunks(256) {
            futures::future::try_join_all(ids.iter().map(|id| self.store(*id, Entry::of(tenant))))
                .await?;
        }
        Ok(())
    }

    fn entry(&self, tenant: &str, id: UserId) -> Entry {
        let held =
            self.by_tenant.read().get(tenant).and_then(|users| users.by_id.get(&id).cloned());
        held.unwrap_or_else(|| Entry::of(tenant))
    }

    async fn update(
        &self,
        tenant: &str,
        id: UserId,
        change: impl FnOnce(Entry) -> Entry,
    ) -> Result<(), HubError> {
        let _lock = self.change_lock.lock().await;
        self.store(id, change(self.entry(tenant, id))).await
    }

    async fn store(&self, id: UserId, entry: Entry) -> Result<(), HubError> {
        let json = (!entry.is_empty()).then(|| json!(entry).to_string());
        self.hub.put_setting(USERS, &hex::encode(id), json).await?;
        self.apply(id, entry);
        Ok(())
    }

    fn apply(&self, id: UserId, entry: Entry) {
        let mut rules = UserRules::default();
        rules.is_blocked = entry.settings.blocked || entry.is_being_erased;
        rules.limits = entry.settings.limits;
        self.hub.set_user_rules(id, rules);

        let mut by_tenant = self.by_tenant.write();
        let users = by_tenant.entry(entry.tenant.clone()).or_default();
        if let Some(name) = users.by_id.remove(&id).and_then(|before| before.name) {
            users.by_name.remove(&name);
        }
        if !entry.is_empty() {
            users.by_name.extend(entry.name.clone().map(|name| (name, id)));
            users.by_id.insert(id, entry);
        }
    }
}

impl Entry {
    fn of(tenant: &str) -> Self {
        Self { tenant: tenant.to_owned(), ..Self::default() }
    }

    fn is_empty(&self) -> bool {
        self.settings == UserSettings::default() && !self.is_being_erased
    }
}
