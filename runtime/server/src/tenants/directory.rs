//! The tenants and tokens that exist: those of the config file, and those made through the API.
//!
//! Requests read a copy in memory. In a cluster, each node reloads its copy when another node has
//! changed something.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use runbus_bus::{Builder, Caller, Hub, HubError};
use runbus_store::StoreError;

use super::browser_sessions::BrowserSessions;
use super::jwt_keys::KeySource;
use super::settings::{TenantSettings, WebhookSettings};
use super::tenant::Tenant;
use super::token::{Digest, Token, TokenInfo};
use super::users::UserDirectory;
use super::webhooks::{WebhookMaker, Webhooks};
use crate::error::ApiError;

// These are the kinds of setting under which the hub stores the directory.
pub(super) const TENANTS: &str = "tenant";
pub(super) const TOKENS: &str = "token";
/// A generation is a random value that is made anew whenever the API changes a tenant's JWT
/// settings. Tickets and browser sessions that came from a JWT are tied to it, so they stay
/// invalid even if an old key is set again.
pub(super) const JWT_GENERATIONS: &str = "jwt_generation";

/// The tenants and tokens that may call a hub. Clones share one directory.
#[derive(Clone)]
pub struct Directory(pub(super) Arc<Shared>);

pub(super) struct Shared {
    hub: Hub,
    admin_token: Digest,
    key_source: Option<Box<dyn KeySource>>,
    browser_sessions: BrowserSessions,
    users: UserDirectory,
    pub webhooks: Mutex<Webhooks>,
    pub entries: RwLock<Entries>,
    /// The config file's tenants. Every change holds this lock, so changes happen one at a time.
    pub configured: tokio::sync::Mutex<BTreeMap<String, TenantSettings>>,
}

#[derive(Default)]
pub(super) struct Entries {
    pub tenants: BTreeMap<String, Arc<Tenant>>,
    /// The key is [`Digest::id`].
    pub tokens: HashMap<u64, Arc<Token>>,
}

/// Why a directory could not be opened or configured.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
#[non_exhaustive]
pub struct DirectoryError(String);

impl From<HubError> for DirectoryError {
    fn from(error: HubError) -> Self {
        Self(error.to_string())
    }
}

impl Directory {
    /// Loads the tenants and tokens that `hub` has stored. `admin_token` is the operator's token.
    /// Without a `key_source`, JWTs can only be signed with shared secrets.
    pub async fn open(
        hub: Hub,
        admin_token: &str,
        key_source: Option<Box<dyn KeySource>>,
    ) -> Result<Self, DirectoryError> {
        let directory = Self(Arc::new(Shared {
            browser_sessions: BrowserSessions::new(hub.clone()),
            users: UserDirectory::new(hub.clone()),
            webhooks: Mutex::default(),
            hub,
            admin_token: Digest::of(admin_token),
            key_source,
            entries: Default::default(),
            configured: Default::default(),
        }));
        directory.reload().await?;
        let shared = Arc::downgrade(&directory.0);
        directory.hub().on_settings_change(move || {
            let directory = shared.upgrade().map(Self).ok_or(HubError::ShuttingDown);
            async move { Ok(directory?.reload().await.map_err(StoreError::unavailable)?) }
        });
        Ok(directory)
    }

    /// Replaces the config file's tenants with `tenants`. On an error, nothing changes.
    ///
    /// A tenant that is no longer named keeps its data, and its tokens stop working.
    pub async fn configure(
        &self,
        tenants: BTreeMap<String, TenantSettings>,
    ) -> Result<(), DirectoryError> {
        let mut configured = self.0.configured.lock().await;
        self.load_tenants(&tenants).await?;
        *configured = tenants;
        Ok(())
    }

    /// Lets the API give tenants webhooks. From now on the directory sets all of the hub's
    /// listeners, also for the configured tenants.
    pub fn make_webhooks_with(&self, maker: impl WebhookMaker) {
        *self.0.webhooks.lock() = Webhooks::made_by(Box::new(maker));
        self.apply_webhooks();
    }

    /// The webhooks that the API has given tenants. A hub needs their listeners before it starts,
    /// for the notices that it has yet to deliver and for the runs that it ends then.
    pub fn stored_webhooks(
        hub: &Builder,
    ) -> Result<Vec<(String, WebhookSettings)>, DirectoryError> {
        let mut webhooks = Vec::new();
        for (name, settings) in hub.settings(TENANTS)? {
            let settings: TenantSettings = serde_json::from_str(&settings).map_err(unreadable)?;
            webhooks.extend(settings.webhook.map(|webhook| (name, webhook)));
        }
        Ok(webhooks)
    }

    pub(super) fn apply_webhooks(&self) {
        self.0.webhooks.lock().apply(self.hub(), &self.tenants(|_| true));
    }

    /// Reads the stored users, browser sessions, tokens and tenants again.
    async fn reload(&self) -> Result<(), DirectoryError> {
        self.users().reload().await?;
        self.browser_sessions().reload().await?;
        let configured = self.0.configured.lock().await;
        let mut stored = HashMap::new();
        for (hex_digest, info) in self.hub().settings(TOKENS).await? {
            let mut digest = Digest([0; 32]);
            hex::decode_to_slice(hex_digest, &mut digest.0).map_err(unreadable)?;
            let info = serde_json::from_str(&info).map_err(unreadable)?;
            stored.insert(digest.id(), Token::stored(info, digest));
        }
        self.0.entries.write().replace_tokens(|token| !token.is_configured, stored);
        self.load_tenants(&configured).await
    }

    /// Replaces the tenants in memory with the stored ones and the `configured` ones. It cancels
    /// the runs of every tenant that is gone or suspended.
    async fn load_tenants(
        &self,
        configured: &BTreeMap<String, TenantSettings>,
    ) -> Result<(), DirectoryError> {
        let tokens = self.check_configured(configured)?;
        let mut all = BTreeMap::from([(Caller::DEFAULT_TENANT.into(), TenantSettings::default())]);
        for (name, settings) in self.hub().settings(TENANTS).await? {
            all.insert(name, serde_json::from_str(&settings).map_err(unreadable)?);
        }
        all.extend(configured.clone());
        let mut generations: HashMap<String, String> =
            self.hub().settings(JWT_GENERATIONS).await?.into_iter().collect();

        let mut stopped = Vec::new();
        {
            let mut entries = self.0.entries.write();
            entries.replace_tokens(|token| token.is_configured, tokens);
            for (name, tenant) in entries.tenants.extract_if(.., |name, _| !all.contains_key(name))
            {
                tenant.mark_removed();
                stopped.push(name);
            }
        }
        for (name, settings) in all {
            if settings.suspended {
                stopped.push(name.clone());
            }
            let is_configured = configured.contains_key(&name);
            self.set_tenant(&name, settings, generations.remove(&name), is_configured);
        }
        self.apply_webhooks();
        for tenant in stopped {
            self.hub().cancel_tenant(&tenant).await?;
        }
        Ok(())
    }

    /// Checks the config file's tenants, and returns their tokens together with the operator's.
    fn check_configured(
        &self,
        tenants: &BTreeMap<String, TenantSettings>,
    ) -> Result<HashMap<u64, Token>, DirectoryError> {
        let admin = Token::configured(Caller::DEFAULT_TENANT, self.0.admin_token);
        let mut tokens = HashMap::from([(admin.digest.id(), admin)]);
        for (name, settings) in tenants {
            let refuse = |problem: String| DirectoryError(format!("tenant {name}: {problem}"));
            settings.check_name(name).map_err(refuse)?;
            settings.check_jwt().map_err(refuse)?;
            let Some(token) = &settings.token else { continue };
            let token = token.expose().trim();
            if token.is_empty() {
                return Err(refuse("its token is empty".into()));
            }
            let digest = Digest::of(token);
            if tokens.insert(digest.id(), Token::configured(name, digest)).is_some() {
                return Err(refuse("its token is also another tenant's".into()));
            }
        }
        Ok(tokens)
    }

    pub(super) fn set_tenant(
        &self,
        name: &str,
        settings: TenantSettings,
        jwt_generation: Option<String>,
        is_configured: bool,
    ) {
        self.hub().set_tenant_limits(name, settings.limits());
        let mut entries = self.0.entries.write();
        let tenant = entries.tenants.entry(name.into()).or_insert_with(|| Tenant::new(name).into());
        tenant.set(settings, jwt_generation, is_configured);
    }

    pub(crate) fn hub(&self) -> &Hub {
        &self.0.hub
    }

    pub(crate) fn browser_sessions(&self) -> &BrowserSessions {
        &self.0.browser_sessions
    }

    pub(crate) fn users(&self) -> &UserDirectory {
        &self.0.users
    }

    pub(crate) fn key_source(&self) -> Option<&dyn KeySource> {
        self.0.key_source.as_deref()
    }

    /// Finds an unexpired token and its tenant. An id alone proves nothing, so `is_proven` says
    /// whether the caller has shown a right to that token.
    pub(crate) fn find_token(
        &self,
        id: u64,
        is_proven: impl FnOnce(&Token) -> bool,
    ) -> Result<(Arc<Token>, Arc<Tenant>), ApiError> {
        let invalid = || ApiError::unauthorized("the token is not valid");
        let entries = self.0.entries.read();
        let token = entries.tokens.get(&id).filter(|token| is_proven(token)).ok_or_else(invalid)?;
        let tenant = entries.tenants.get(&token.info.tenant).ok_or_else(invalid)?;
        if token.info.expires_at.is_some_and(|at| at <= Timestamp::now()) {
            return Err(ApiError::expired("the token has expired"));
        }
        Ok((token.clone(), tenant.clone()))
    }

    pub(crate) fn tenant(&self, name: &str) -> Option<Arc<Tenant>> {
        self.0.entries.read().tenants.get(name).cloned()
    }

    pub(crate) fn has_one_tenant(&self) -> bool {
        self.0.entries.read().tenants.len() == 1
    }

    /// Lists the tenants for which `is_wanted` is true, by name.
    pub(crate) fn tenants(&self, is_wanted: impl Fn(&Tenant) -> bool) -> Vec<Arc<Tenant>> {
        self.0.entries.read().tenants.values().filter(|tenant| is_wanted(tenant)).cloned().collect()
    }

    /// Lists the tokens made through the API, of one tenant or of all, oldest first.
    pub(crate) fn tokens(&self, tenant: Option<&str>) -> Vec<TokenInfo> {
        let entries = self.0.entries.read();
        let listed = entries.tokens.values().filter(|token| token.is_managed_by(tenant));
        let mut tokens: Vec<TokenInfo> = listed.map(|token| token.info.clone()).collect();
        tokens.sort_by_key(|token| token.created_at);
        tokens
    }
}

impl Entries {
    /// Puts `new` in place of the tokens for which `is_replaced` is true. A token that has not
    /// changed is kept, so that its open streams go on.
    fn replace_tokens(&mut self, is_replaced: impl Fn(&Token) -> bool, new: HashMap<u64, Token>) {
        let is_stale = |id: &u64, token: &mut Arc<Token>| {
            is_replaced(token) && new.get(id).is_none_or(|new| new.info != token.info)
        };
        for (_, token) in self.tokens.extract_if(is_stale) {
            token.revoke();
        }
        for (id, token) in new {
            self.tokens.entry(id).or_insert_with(|| Arc::new(token));
        }
    }
}

pub(crate) fn unknown_tenant() -> ApiError {
    ApiError::not_found("unknown_tenant", "there is no such tenant")
}

fn unreadable(error: impl std::fmt::Display) -> DirectoryError {
    DirectoryError(format!("a stored tenant or token cannot be read: {error}"))
}
