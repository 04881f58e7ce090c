//! One tenant in memory: its settings, its JWT keys and its request limit.

use std::sync::Arc;

use actix_web::http::StatusCode;
use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::RwLock;

use super::jwt_keys::JwtKeys;
use super::settings::TenantSettings;
use crate::error::ApiError;

/// Open streams hold on to their tenant to notice a suspension, so a tenant is changed in place
/// and never replaced.
pub(crate) struct Tenant {
    pub name: Arc<str>,
    state: RwLock<State>,
}

#[derive(Default)]
struct State {
    settings: Arc<TenantSettings>,
    is_configured: bool,
    is_removed: bool,
    request_limiter: Option<DefaultDirectRateLimiter>,
    jwt_generation: Option<String>,
    jwt_keys: Option<Arc<JwtKeys>>,
}

impl Tenant {
    pub(super) fn new(name: &str) -> Self {
        Self { name: name.into(), state: RwLock::default() }
    }

    /// Replaces the settings. A change to the JWT settings or to their generation withdraws the
    /// keys that the tenant had, except for the secrets that a rotation keeps.
    pub(super) fn set(
        &self,
        settings: TenantSettings,
        jwt_generation: Option<String>,
        is_configured: bool,
    ) {
        let mut state = self.state.write();
        if state.settings.max_requests_per_minute != settings.max_requests_per_minute {
            let quota = settings.max_requests_per_minute.map(Quota::per_minute);
            state.request_limiter = quota.map(RateLimiter::direct);
        }
        if state.settings.jwt != settings.jwt || state.jwt_generation != jwt_generation {
            state.jwt_keys =
                self.keys_for(&settings, jwt_generation.clone(), state.jwt_keys.as_deref());
            state.jwt_generation = jwt_generation;
        }
        state.settings = Arc::new(settings);
        state.is_configured = is_configured;
    }

    fn keys_for(
        &self,
        settings: &TenantSettings,
        generation: Option<String>,
        before: Option<&JwtKeys>,
    ) -> Option<Arc<JwtKeys>> {
        // The store may hold settings that an older version accepted and this one refuses.
        if let Err(problem) = settings.check_jwt() {
            tracing::error!(
                tenant = &*self.name,
                "this tenant admits no JWT until PATCH /v1/tenants/{} mends its jwt settings: {problem}",
                self.name
            );
            return None;
        }
        Some(Arc::new(JwtKeys::new(settings.jwt.clone()?, generation, before)))
    }

    pub(super) fn mark_removed(&self) {
        self.state.write().is_removed = true;
    }

    pub(super) fn jwt_generation(&self) -> Option<String> {
        self.state.read().jwt_generation.clone()
    }

    pub fn settings(&self) -> Arc<TenantSettings> {
        self.state.read().settings.clone()
    }

    /// Whether the config file defines the tenant. If so, the API cannot change it.
    pub fn is_configured(&self) -> bool {
        self.state.read().is_configured
    }

    /// Returns `None` if the tenant accepts no JWT.
    pub fn jwt_keys(&self) -> Option<Arc<JwtKeys>> {
        self.state.read().jwt_keys.clone()
    }

    pub fn is_active(&self) -> bool {
        let state = self.state.read();
        !state.is_removed && !state.settings.suspended
    }

    pub fn has_agent(&self, agent: &str) -> bool {
        let state = self.state.read();
        state.settings.agents.as_ref().is_none_or(|agents| agents.iter().any(|name| name == agent))
    }

    /// Counts one request. Fails if the tenant is suspended or has reached its limit.
    pub fn count_request(&self) -> Result<(), ApiError> {
        if !self.is_active() {
            let message = "the tenant is suspended";
            return Err(ApiError::new(StatusCode::FORBIDDEN, "tenant_suspended", message));
        }
        let state = self.state.read();
        if let Some(limit) = state.settings.max_requests_per_minute
            && let Some(limiter) = &state.request_limiter
            && let Err(not_until) = limiter.check()
        {
            return Err(ApiError::rate_limited(
                format!("the limit of {limit} requests a minute for this tenant has been reached"),
                not_until.wait_time_from(limiter.clock().now()),
            ));
        }
        Ok(())
    }
}
