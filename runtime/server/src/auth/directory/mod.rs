//! The tenants and tokens that exist: those of the config file, and those made through the API.
//!
//! Requests read a copy in memory. In a cluster, each node reads its copy again when another has
//! made one of the `changes`.

mod changes;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::RwLock;
use runbus_bus::{Caller, Hub, HubError};
use runbus_store::StoreError;

use super::keys::KeySource;
use super::principal::Principal;
use super::sessions::Sessions;
use super::tenant::{JwtSettings, Tenant, TenantSettings, check_name};
use super::token::{Digest, Token, TokenInfo};
use crate::error::ApiError;

const TENANTS: &str = "tenant";
/// A random value for each tenant that the API has given JWT settings, made anew whenever they
/// change. What was traded for a JWT is tied to it, and so does not come back with an old key.
const GENERATIONS: &str = "jwt_generation";
const TOKENS: &str = "token";

/// Who may call a hub. Clones share one directory.
#[derive(Clone)]
pub struct Directory(Arc<Shared>);

struct Shared {
    hub: Hub,
    admin_token: Token,
    key_source: Option<Box<dyn KeySource>>,
    known: RwLock<Known>,
    sessions: Sessions,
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
            sessions: Sessions::new(hub.clone()),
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
            async move { Ok(directory?.reload().await.map_err(StoreError::unavailable)?) }
        });
        Ok(directory)
    }

    /// Reads the stored sessions, tokens and tenants again.
    async fn reload(&self) -> Result<(), DirectoryError> {
        self.sessions().reload().await?;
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
            check_name(name)
                .and_then(|()| settings.jwt.iter().try_for_each(JwtSettings::check))
                .map_err(|problem| refuse(&problem))?;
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
        let mut generations: HashMap<String, String> =
            self.hub().settings(GENERATIONS).await?.into_iter().collect();

        let mut stopped = self.0.known.write().keep_only(&all, tokens);
        for (name, (settings, is_configured)) in all {
            stopped.extend(settings.suspended.then(|| name.clone()));
            self.set_tenant(&name, settings, generations.remove(&name), is_configured);
        }
        for tenant in stopped {
            self.hub().cancel_tenant(&tenant).await?;
        }
        Ok(())
    }

    pub(crate) fn hub(&self) -> &Hub {
        &self.0.hub
    }

    pub(super) fn sessions(&self) -> &Sessions {
        &self.0.sessions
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

    pub(crate) fn settings_of(&self, name: &str) -> Option<Arc<TenantSettings>> {
        self.tenant(name).map(|tenant| tenant.settings())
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

    fn set_tenant(
        &self,
        name: &str,
        settings: TenantSettings,
        generation: Option<String>,
        is_configured: bool,
    ) {
        self.hub().set_tenant_limits(name, settings.limits());
        let mut known = self.0.known.write();
        let entry = known
            .tenants
            .entry(name.to_owned())
            .or_insert_with(|| (Arc::new(Tenant::new(name)), is_configured));
        entry.0.set(settings, generation);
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
