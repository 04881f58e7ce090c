//! The tenants and tokens that exist: those of the config file, and those made through the API.
//!
//! Requests read a copy in memory. A change is made durable first, and changes take turns. In a
//! cluster, each node reads its copy again when another has made a change.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use actix_web::http::StatusCode;
use jiff::Timestamp;
use parking_lot::RwLock;
use runbus_bus::store::StoreError;
use runbus_bus::{Caller, Hub, HubError};

use super::jwt::KeySource;
use super::principal::Principal;
use super::tenant::{Tenant, TenantSettings};
use super::token::{Digest, Token, TokenInfo, new_token};
use crate::error::ApiError;

const TENANTS: &str = "tenant";
const TOKENS: &str = "token";
const MAX_TOKENS_PER_TENANT: usize = 10_000;

/// Who may call a hub. Clones share one directory.
#[derive(Clone)]
pub struct Directory(Arc<Shared>);

struct Shared {
    hub: Hub,
    admin_token: Token,
    key_source: Option<Box<dyn KeySource>>,
    known: RwLock<Known>,
    /// It holds the config file's tenants.
    changing: tokio::sync::Mutex<BTreeMap<String, TenantSettings>>,
}

#[derive(Default)]
struct Known {
    /// Each with whether it is the config file's.
    tenants: BTreeMap<String, (Arc<Tenant>, bool)>,
    tokens: HashMap<u64, Arc<Token>>,
}

/// Why a directory could not be opened or configured.
#[derive(Debug)]
#[non_exhaustive]
pub struct DirectoryError(String);

impl std::fmt::Display for DirectoryError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for DirectoryError {}

impl From<HubError> for DirectoryError {
    fn from(error: HubError) -> Self {
        Self(error.to_string())
    }
}

impl Directory {
    /// Loads the tenants and tokens that `hub` has stored. `admin_token` is the operator's. Without
    /// a `key_source`, JWTs can only be signed with shared secrets.
    pub async fn open(
        hub: Hub,
        admin_token: &str,
        key_source: Option<Box<dyn KeySource>>,
    ) -> Result<Self, DirectoryError> {
        let admin_token = Token::configured(Caller::DEFAULT_TENANT, admin_token);
        let directory = Self(Arc::new(Shared {
            hub,
            admin_token,
            key_source,
            known: Default::default(),
            changing: Default::default(),
        }));
        directory.reload().await?;
        let shared = Arc::downgrade(&directory.0);
        directory.hub().on_settings_change(move || {
            let directory = shared.upgrade().map(Self).ok_or(HubError::ShuttingDown);
            async move { Ok(directory?.reload().await.map_err(StoreError::away)?) }
        });
        Ok(directory)
    }

    /// Reads the stored tokens and tenants again.
    async fn reload(&self) -> Result<(), DirectoryError> {
        let configured = self.0.changing.lock().await;
        let mut stored = HashMap::new();
        for (digest, info) in self.hub().settings(TOKENS).await? {
            let mut bytes = [0; 32];
            hex::decode_to_slice(digest, &mut bytes).map_err(unreadable)?;
            let token =
                Token::new(serde_json::from_str(&info).map_err(unreadable)?, Digest(bytes), false);
            stored.insert(token.digest.id(), token);
        }
        self.0.known.write().replace_tokens(false, stored);
        self.apply(configured.clone()).await
    }

    /// Makes `tenants` the config file's tenants, in place of those that it had. On an error, nothing changes.
    ///
    /// A tenant that is no longer named keeps its data, and its tokens stop working.
    pub async fn configure(
        &self,
        tenants: BTreeMap<String, TenantSettings>,
    ) -> Result<(), DirectoryError> {
        let mut configured = self.0.changing.lock().await;
        self.apply(tenants.clone()).await?;
        *configured = tenants;
        Ok(())
    }

    async fn apply(&self, tenants: BTreeMap<String, TenantSettings>) -> Result<(), DirectoryError> {
        let admin = &self.0.admin_token;
        let mut tokens = HashMap::from([(
            admin.digest.id(),
            Token::new(admin.info.clone(), admin.digest, true),
        )]);
        for (name, settings) in &tenants {
            let refuse = |problem: &str| DirectoryError(format!("tenant {name}: {problem}"));
            settings.check(name).map_err(|problem| refuse(&problem))?;
            match settings.token.as_ref().map(|token| token.expose().trim()) {
                _ if settings.suspended && name == Caller::DEFAULT_TENANT => {
                    return Err(refuse("the operator's tenant cannot be suspended"));
                }
                Some("") => return Err(refuse("its token is empty")),
                Some(token)
                    if tokens
                        .insert(Digest::of(token).id(), Token::configured(name, token))
                        .is_some() =>
                {
                    return Err(refuse("its token is also another tenant's"));
                }
                _ => {}
            }
        }
        let mut all = BTreeMap::from([(
            Caller::DEFAULT_TENANT.to_owned(),
            (TenantSettings::default(), false),
        )]);
        for (name, settings) in self.hub().settings(TENANTS).await? {
            all.insert(name, (serde_json::from_str(&settings).map_err(unreadable)?, false));
        }
        all.extend(tenants.into_iter().map(|(name, settings)| (name, (settings, true))));

        let mut stopped = self.0.known.write().keep_only(&all, tokens);
        for (name, (settings, is_configured)) in all {
            stopped.extend(settings.suspended.then(|| name.clone()));
            self.set_tenant(&name, settings, is_configured);
        }
        for tenant in stopped {
            self.hub().cancel_tenant(&tenant).await?;
        }
        Ok(())
    }

    pub(crate) fn hub(&self) -> &Hub {
        &self.0.hub
    }

    pub(super) fn key_source(&self) -> Option<&dyn KeySource> {
        self.0.key_source.as_deref()
    }

    pub(super) fn by_token(&self, token: &str) -> Result<Principal, ApiError> {
        let digest = Digest::of(token);
        self.by_token_id(digest.id(), |token| token.matches(&digest))
    }

    pub(super) fn by_token_id(
        &self,
        id: u64,
        is_proven: impl FnOnce(&Token) -> bool,
    ) -> Result<Principal, ApiError> {
        let known = self.0.known.read();
        let token = known.tokens.get(&id).filter(|token| is_proven(token));
        match token.and_then(|token| Some((token, known.tenants.get(&token.info.tenant)?))) {
            None => Err(ApiError::unauthorized("unauthorized", "the token is not valid")),
            Some((token, _)) if token.info.expires_at.is_some_and(|at| at <= Timestamp::now()) => {
                Err(ApiError::unauthorized("expired", "the token has expired"))
            }
            Some((token, (tenant, _))) => Ok(token.principal(tenant.clone())),
        }
    }

    pub(super) fn tenant(&self, name: &str) -> Option<Arc<Tenant>> {
        self.0.known.read().tenants.get(name).map(|(tenant, _)| tenant.clone())
    }

    pub(super) fn tenants_where(
        &self,
        is_wanted: impl Fn(&TenantSettings) -> bool,
    ) -> Vec<Arc<Tenant>> {
        self.0
            .known
            .read()
            .tenants
            .values()
            .map(|(tenant, _)| tenant)
            .filter(|tenant| is_wanted(&tenant.settings()))
            .cloned()
            .collect()
    }

    /// Each tenant's name and settings, and whether they are the config file's.
    pub(crate) fn tenants(&self) -> Vec<(String, Arc<TenantSettings>, bool)> {
        self.0
            .known
            .read()
            .tenants
            .iter()
            .map(|(name, (tenant, is_configured))| {
                (name.clone(), tenant.settings(), *is_configured)
            })
            .collect()
    }

    /// Creates or changes a tenant. `change` is given its settings, if it exists.
    pub(crate) async fn put_tenant(
        &self,
        name: &str,
        change: impl FnOnce(Option<&TenantSettings>) -> Result<TenantSettings, ApiError>,
    ) -> Result<(), ApiError> {
        let _turn = self.0.changing.lock().await;
        let settings = change(self.changeable(name)?.map(|tenant| tenant.settings()).as_deref())?;
        settings.check(name).map_err(ApiError::invalid)?;
        if settings.token.is_some() {
            return Err(ApiError::invalid("tokens are made by POST /v1/tokens"));
        }
        if settings.webhook.is_some() {
            return Err(ApiError::invalid("only the config file can give a tenant a webhook"));
        }
        if settings.suspended && name == Caller::DEFAULT_TENANT {
            return Err(ApiError::invalid("the operator's tenant cannot be suspended"));
        }
        self.hub()
            .put_setting(TENANTS, name, Some(serde_json::json!(settings).to_string()))
            .await?;
        let is_suspended = settings.suspended;
        self.set_tenant(name, settings, false);
        if is_suspended { Ok(self.hub().cancel_tenant(name).await?) } else { Ok(()) }
    }

    /// Removes a tenant with its tokens and all its threads. If this is cut short, the tenant is left
    /// suspended, and erasing it again goes on from there.
    pub(crate) async fn erase_tenant(&self, name: &str) -> Result<(), ApiError> {
        if name == Caller::DEFAULT_TENANT {
            return Err(ApiError::invalid("the operator's tenant cannot be erased"));
        }
        // One that has left the config file has no settings, and may still have data.
        let data = self.hub().for_caller(Caller::tenant(name));
        if self.tenant(name).is_none() && data.totals().await?.threads == 0 {
            return Err(unknown_tenant());
        }
        self.put_tenant(name, |_| {
            Ok(TenantSettings { suspended: true, ..TenantSettings::default() })
        })
        .await?;
        // A request that was admitted just before the suspension may add one more.
        while data.delete_threads(None).await? > 0 {}
        for token in self.tokens(Some(name)) {
            self.revoke_token(&token.id, None).await?;
        }
        let _turn = self.0.changing.lock().await;
        self.hub().put_setting(TENANTS, name, None).await?;
        self.0
            .known
            .write()
            .tenants
            .remove(name)
            .into_iter()
            .for_each(|(tenant, _)| tenant.remove());
        Ok(())
    }

    /// The tokens made through the API, of one tenant or of all, oldest first.
    pub(crate) fn tokens(&self, tenant: Option<&str>) -> Vec<TokenInfo> {
        let known = self.0.known.read();
        let listed = known.tokens.values().filter(|token| {
            !token.is_configured && tenant.is_none_or(|name| token.info.tenant == name)
        });
        let mut tokens: Vec<TokenInfo> = listed.map(|token| token.info.clone()).collect();
        tokens.sort_by_key(|token| token.created_at);
        tokens
    }

    /// Makes a token as `info` describes it, and fills in its id. The token is never seen again.
    pub(crate) async fn create_token(&self, info: &mut TokenInfo) -> Result<String, ApiError> {
        let _turn = self.0.changing.lock().await;
        self.tenant(&info.tenant).ok_or_else(unknown_tenant)?;
        if self
            .0
            .known
            .read()
            .tokens
            .values()
            .filter(|token| token.info.tenant == info.tenant)
            .count()
            >= MAX_TOKENS_PER_TENANT
        {
            return Err(ApiError::new(
                StatusCode::CONFLICT,
                "too_many_tokens",
                format!("a tenant can have {MAX_TOKENS_PER_TENANT} tokens"),
            ));
        }
        let secret = new_token();
        let digest = Digest::of(&secret);
        info.id = format!("{:016x}", digest.id());
        self.hub()
            .put_setting(TOKENS, &hex::encode(digest.0), Some(serde_json::json!(info).to_string()))
            .await?;
        self.0
            .known
            .write()
            .tokens
            .insert(digest.id(), Arc::new(Token::new(info.clone(), digest, false)));
        Ok(secret)
    }

    /// Revokes a token made through the API, if it is `tenant`'s or none is named.
    pub(crate) async fn revoke_token(
        &self,
        id: &str,
        tenant: Option<&str>,
    ) -> Result<(), ApiError> {
        let token = u64::from_str_radix(id, 16)
            .ok()
            .and_then(|id| self.0.known.read().tokens.get(&id).cloned());
        let token = token.filter(|token| {
            !token.is_configured && tenant.is_none_or(|name| token.info.tenant == name)
        });
        let token =
            token.ok_or_else(|| ApiError::not_found("unknown_token", "there is no such token"))?;
        self.hub().put_setting(TOKENS, &hex::encode(token.digest.0), None).await?;
        self.0.known.write().tokens.remove(&token.digest.id());
        token.revoke();
        Ok(())
    }

    fn changeable(&self, name: &str) -> Result<Option<Arc<Tenant>>, ApiError> {
        match self.0.known.read().tenants.get(name) {
            Some((_, true)) => Err(ApiError::new(
                StatusCode::CONFLICT,
                "tenant_in_config",
                "this tenant is set in the config file; change it there",
            )),
            found => Ok(found.map(|(tenant, _)| tenant.clone())),
        }
    }

    fn set_tenant(&self, name: &str, settings: TenantSettings, is_configured: bool) {
        self.hub().set_tenant_limits(name, settings.limits());
        let mut known = self.0.known.write();
        let entry = known
            .tenants
            .entry(name.to_owned())
            .or_insert_with(|| (Arc::new(Tenant::new(name)), is_configured));
        entry.0.set(settings);
        entry.1 = is_configured;
    }
}

impl Known {
    /// Replaces the config's tokens, or else the API's. One that has not changed keeps its open streams.
    fn replace_tokens(&mut self, of_config: bool, new: HashMap<u64, Token>) {
        let is_stale = |id: &u64, token: &mut Arc<Token>| {
            token.is_configured == of_config && new.get(id).is_none_or(|new| new.info != token.info)
        };
        self.tokens.extract_if(is_stale).for_each(|(_, token)| token.revoke());
        for (id, token) in new {
            self.tokens.entry(id).or_insert_with(|| Arc::new(token));
        }
    }

    /// Drops the tenants that are not `named`, and gives their names. `configured` replaces the
    /// config's tokens.
    fn keep_only<T>(
        &mut self,
        named: &BTreeMap<String, T>,
        configured: HashMap<u64, Token>,
    ) -> Vec<String> {
        self.replace_tokens(true, configured);
        let removed = self.tenants.extract_if(.., |name, _| !named.contains_key(name));
        removed.inspect(|(_, (tenant, _))| tenant.remove()).map(|(name, _)| name).collect()
    }
}

pub(crate) fn unknown_tenant() -> ApiError {
    ApiError::not_found("unknown_tenant", "there is no such tenant")
}

fn unreadable(error: impl std::fmt::Display) -> DirectoryError {
    DirectoryError(format!("a stored tenant or token cannot be read: {error}"))
}
