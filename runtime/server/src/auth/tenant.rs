//! One tenant: its settings, and what is counted against them.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;

use actix_web::http::StatusCode;
use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::RwLock;
use runbus_bus::TenantLimits;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::keys::Keys;
use crate::error::{ApiError, quoted};

/// RFC 7518 asks for a key as long as the hash.
const MIN_JWT_SECRET_BYTES: usize = 32;

/// A tenant's settings. The API spells their names in camel case, and the config file in snake case.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct TenantSettings {
    /// A token with every scope in the tenant. Only the config file can give one.
    #[serde(skip_serializing)]
    #[schemars(skip)]
    pub token: Option<Secret>,
    /// Where word goes of each run that ends. Only the config file can give one.
    #[serde(skip_serializing)]
    #[schemars(skip)]
    pub webhook: Option<WebhookSettings>,
    /// The agents that it may run. By default, all.
    pub agents: Option<Vec<String>>,
    /// Whether its requests are refused. Suspending it cancels its runs, and keeps its data.
    pub suspended: bool,
    /// Runs that have not had their terminal event.
    #[serde(alias = "max_concurrent_runs")]
    pub max_concurrent_runs: Option<usize>,
    /// Open streams.
    #[serde(alias = "max_viewers")]
    pub max_viewers: Option<usize>,
    /// Its stored events and inputs.
    #[serde(alias = "max_stored_bytes")]
    pub max_stored_bytes: Option<u64>,
    /// Requests of any kind.
    #[serde(alias = "max_requests_per_minute")]
    pub max_requests_per_minute: Option<NonZeroU32>,
    /// Run starts. By default, the hub's figure.
    #[serde(alias = "max_run_starts_per_minute")]
    pub max_run_starts_per_minute: Option<NonZeroU32>,
    /// How its users' JWTs are checked. Without this it has none.
    pub jwt: Option<JwtSettings>,
}

/// An address for signed posts. Its hub's host makes a [`runbus_bus::Listener`] of it.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct WebhookSettings {
    /// Some services put their credential into it.
    pub url: Secret,
    /// What posts are signed with.
    pub secret: Secret,
}

/// How a tenant's backend signs JWTs: with a shared secret, or with the keys at a URL.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct JwtSettings {
    /// For HS256, HS384 and HS512; at least 32 bytes. The API never gives it back.
    pub secret: Option<Secret>,
    /// Where its public keys are.
    #[serde(alias = "jwks_url")]
    pub jwks_url: Option<String>,
    /// What `iss` must be. A JWKS URL needs it.
    pub issuer: Option<String>,
    /// What `aud` must include. With a JWKS URL and without this, a JWT that has an `aud` is refused.
    pub audience: Option<String>,
}

/// Text that must not be printed.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    /// The text itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("[secret]")
    }
}

pub(super) fn check_name(name: &str) -> Result<(), String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if name.is_empty() || name.len() > 64 || !name.bytes().all(is_plain) {
        return Err(
            "a tenant's name has 1 to 64 letters, digits, dots, hyphens and underscores".into()
        );
    }
    Ok(())
}

/// Says what is wrong if a tenant's or a token's `agents` have a name that `is_known` does not take.
pub(crate) fn check_agent_names(
    agents: Option<&[String]>,
    is_known: impl Fn(&str) -> bool,
) -> Result<(), String> {
    match agents.into_iter().flatten().find(|agent| !is_known(agent)) {
        Some(agent) => Err(format!("agents: there is no agent {}", quoted(agent))),
        None => Ok(()),
    }
}

impl JwtSettings {
    pub(super) fn check(&self) -> Result<(), String> {
        let has_issuer = self.issuer.as_ref().is_some_and(|issuer| !issuer.trim().is_empty());
        match (&self.secret, &self.jwks_url) {
            (Some(secret), None) if secret.0.len() < MIN_JWT_SECRET_BYTES => {
                Err(format!("a JWT secret must have at least {MIN_JWT_SECRET_BYTES} bytes"))
            }
            (None, Some(url)) if !url.starts_with("https://") && !url.starts_with("http://") => {
                Err("a JWKS URL must begin with https:// or http://".into())
            }
            (None, Some(_)) if !has_issuer => Err(
                "a JWKS URL needs an issuer, since a provider may sign other people's JWTs with the same keys".into(),
            ),
            (Some(_), Some(_)) | (None, None) => {
                Err("jwt needs either a secret or a JWKS URL".into())
            }
            _ => Ok(()),
        }
    }
}

impl TenantSettings {
    /// Says what is wrong if [`Self::agents`] has a name that `is_known` does not take.
    pub fn check_agents(&self, is_known: impl Fn(&str) -> bool) -> Result<(), String> {
        check_agent_names(self.agents.as_deref(), is_known)
    }

    pub(crate) fn has_agent(&self, agent: &str) -> bool {
        self.agents.as_ref().is_none_or(|agents| agents.iter().any(|allowed| allowed == agent))
    }

    pub(super) fn limits(&self) -> TenantLimits {
        let mut limits = TenantLimits::default();
        (limits.max_concurrent_runs, limits.max_viewers) =
            (self.max_concurrent_runs, self.max_viewers);
        (limits.max_stored_bytes, limits.max_run_starts_per_minute) =
            (self.max_stored_bytes, self.max_run_starts_per_minute);
        limits
    }
}

/// Open streams hold on to this, so it is changed in place and never replaced.
pub(super) struct Tenant {
    pub name: Arc<str>,
    current: RwLock<Current>,
}

struct Current {
    settings: Arc<TenantSettings>,
    is_removed: bool,
    requests: Option<DefaultDirectRateLimiter>,
    /// The generation of its JWT settings.
    generation: Option<String>,
    keys: Option<Arc<Keys>>,
}

impl Tenant {
    pub fn new(name: &str) -> Self {
        let current = Current {
            settings: Arc::default(),
            is_removed: false,
            requests: None,
            generation: None,
            keys: None,
        };
        Self { name: name.into(), current: RwLock::new(current) }
    }

    pub fn settings(&self) -> Arc<TenantSettings> {
        self.current.read().settings.clone()
    }

    /// Other JWT settings, or the same in another generation, withdraw the keys that it had.
    pub fn set(&self, settings: TenantSettings, generation: Option<String>) {
        let mut current = self.current.write();
        if current.settings.max_requests_per_minute != settings.max_requests_per_minute {
            current.requests = settings
                .max_requests_per_minute
                .map(|limit| RateLimiter::direct(Quota::per_minute(limit)));
        }
        if current.settings.jwt != settings.jwt || current.generation != generation {
            let jwt = settings.jwt.clone().filter(|jwt| self.can_trust(jwt));
            current.keys = jwt.map(|jwt| Arc::new(Keys::new(jwt, generation.clone())));
            current.generation = generation;
        }
        current.settings = Arc::new(settings);
    }

    /// Settings that are refused today may still be in the store.
    fn can_trust(&self, jwt: &JwtSettings) -> bool {
        let Err(problem) = jwt.check() else { return true };
        tracing::error!(
            tenant = &*self.name,
            "this tenant admits no JWT until PATCH /v1/tenants/{} mends its jwt settings: {problem}",
            self.name
        );
        false
    }

    pub fn generation(&self) -> Option<String> {
        self.current.read().generation.clone()
    }

    pub fn remove(&self) {
        self.current.write().is_removed = true;
    }

    /// `None` if it admits no JWT.
    pub fn keys(&self) -> Option<Arc<Keys>> {
        self.current.read().keys.clone()
    }

    pub fn is_active(&self) -> bool {
        let current = self.current.read();
        !current.is_removed && !current.settings.suspended
    }

    pub fn has_agent(&self, agent: &str) -> bool {
        self.current.read().settings.has_agent(agent)
    }

    pub fn count_request(&self) -> Result<(), ApiError> {
        if !self.is_active() {
            return Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "tenant_suspended",
                "the tenant is suspended",
            ));
        }
        let current = self.current.read();
        let Some((requests, limit)) =
            current.requests.as_ref().zip(current.settings.max_requests_per_minute)
        else {
            return Ok(());
        };
        requests.check().map_err(|not_until| {
            let message =
                format!("the limit of {limit} requests a minute for this tenant has been reached");
            ApiError::rate_limited(message, not_until.wait_time_from(requests.clock().now()))
        })
    }
}
