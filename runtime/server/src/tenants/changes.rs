//! How the API creates, changes and erases tenants and tokens.
//!
//! Each change is made durable before the copy in memory is touched.

use std::sync::Arc;
use std::time::Duration;

use actix_web::http::StatusCode;
use runbus_bus::{Caller, Hub};
use serde_json::json;
use uuid::Uuid;

use super::directory::{Directory, JWT_GENERATIONS, TENANTS, TOKENS, unknown_tenant};
use super::settings::TenantSettings;
use super::tenant::Tenant;
use super::token::{Digest, Token, TokenInfo, new_token};
use crate::error::ApiError;

const MAX_TOKENS_PER_TENANT: usize = 10_000;
const LAST_NOTICES_TIMEOUT: Duration = Duration::from_secs(5);

impl Directory {
    /// Creates a tenant, or replaces its settings.
    pub(crate) async fn put_tenant(
        &self,
        name: &str,
        settings: TenantSettings,
    ) -> Result<(), ApiError> {
        let _lock = self.0.configured.lock().await;
        let existing = self.changeable_tenant(name)?;
        self.check_change(name, &TenantSettings::default(), &settings)
            .map_err(ApiError::invalid)?;
        self.store_tenant(name, existing.as_deref(), settings).await
    }

    /// Replaces a tenant's settings with what `change` makes of them.
    pub(crate) async fn change_tenant(
        &self,
        name: &str,
        change: impl FnOnce(&TenantSettings) -> Result<TenantSettings, ApiError>,
    ) -> Result<(), ApiError> {
        let _lock = self.0.configured.lock().await;
        let existing = self.changeable_tenant(name)?.ok_or_else(unknown_tenant)?;
        let before = existing.settings();
        let settings = change(&before)?;
        self.check_change(name, &before, &settings).map_err(ApiError::invalid)?;
        self.store_tenant(name, Some(&existing), settings).await
    }

    /// Removes a tenant with its tokens, browser sessions, threads and users. If this is cut short,
    /// the tenant is left suspended, and erasing it again finishes the job.
    pub(crate) async fn erase_tenant(&self, name: &str) -> Result<(), ApiError> {
        if name == Caller::DEFAULT_TENANT {
            return Err(ApiError::invalid("the operator's tenant cannot be erased"));
        }
        let as_tenant = self.hub().for_caller(Caller::tenant(name));
        let suspended = TenantSettings { suspended: true, ..TenantSettings::default() };
        if self.tenant(name).is_some() {
            let keep_webhook = |before: &TenantSettings| {
                Ok(TenantSettings { webhook: before.webhook.clone(), ..suspended })
            };
            self.change_tenant(name, keep_webhook).await?;
        } else if self.has_remains(&as_tenant).await? {
            self.put_tenant(name, suspended).await?;
        } else {
            return Err(unknown_tenant());
        }
        self.browser_sessions().end_all_of(name).await?;
        // A request that was admitted just before the suspension may still add a thread.
        while as_tenant.delete_threads(None).await? > 0 {}
        self.users().remove_all_of(name).await?;
        as_tenant.erase_users().await?;
        for token in self.tokens(Some(name)) {
            self.revoke_token(&token.id, None).await?;
        }
        // Only the notices still have the ids under which agents knew the users' threads.
        if !self.hub().wait_for_notices(name, LAST_NOTICES_TIMEOUT).await {
            let message = "the tenant's data is erased, but its webhook has yet to take the last notices; send this again later, or remove the webhook first";
            return Err(ApiError::new(StatusCode::CONFLICT, "notices_pending", message));
        }
        let _lock = self.0.configured.lock().await;
        self.hub().put_setting(TENANTS, name, None).await?;
        if let Some(tenant) = self.0.entries.write().tenants.remove(name) {
            tenant.mark_removed();
        }
        self.apply_webhooks();
        Ok(())
    }

    /// Whether anything is left of a tenant that has been taken out of the config file.
    async fn has_remains(&self, as_tenant: &Hub) -> Result<bool, ApiError> {
        let name = &*as_tenant.caller().tenant;
        Ok(!self.tokens(Some(name)).is_empty()
            || self.users().has_any_of(name)
            || as_tenant.totals().await?.threads > 0
            || !as_tenant.users("", 1).await?.is_empty())
    }

    /// Makes a token as `info` describes it, and fills in `info.id`. The hub does not keep the
    /// token that it returns.
    pub(crate) async fn create_token(&self, info: &mut TokenInfo) -> Result<String, ApiError> {
        let _lock = self.0.configured.lock().await;
        self.tenant(&info.tenant).ok_or_else(unknown_tenant)?;
        let is_sibling = |token: &&Arc<Token>| token.info.tenant == info.tenant;
        let count = self.0.entries.read().tokens.values().filter(is_sibling).count();
        if count >= MAX_TOKENS_PER_TENANT {
            let message = format!("a tenant can have {MAX_TOKENS_PER_TENANT} tokens");
            return Err(ApiError::new(StatusCode::CONFLICT, "too_many_tokens", message));
        }
        let secret = new_token();
        let digest = Digest::of(&secret);
        info.id = format!("{:016x}", digest.id());
        let stored = json!(info).to_string();
        self.hub().put_setting(TOKENS, &hex::encode(digest.0), Some(stored)).await?;
        let token = Token::stored(info.clone(), digest);
        self.0.entries.write().tokens.insert(digest.id(), Arc::new(token));
        Ok(secret)
    }

    /// Revokes a token that was made through the API. If `tenant` is given, the token must be its.
    pub(crate) async fn revoke_token(
        &self,
        id: &str,
        tenant: Option<&str>,
    ) -> Result<(), ApiError> {
        let token = u64::from_str_radix(id, 16)
            .ok()
            .and_then(|id| self.0.entries.read().tokens.get(&id).cloned())
            .filter(|token| token.is_managed_by(tenant))
            .ok_or_else(|| ApiError::not_found("unknown_token", "there is no such token"))?;
        self.hub().put_setting(TOKENS, &hex::encode(token.digest.0), None).await?;
        self.0.entries.write().tokens.remove(&token.digest.id());
        token.revoke();
        Ok(())
    }

    /// Finds a tenant, and fails if it is one of the config file's.
    fn changeable_tenant(&self, name: &str) -> Result<Option<Arc<Tenant>>, ApiError> {
        match self.tenant(name) {
            Some(tenant) if tenant.is_configured() => Err(ApiError::new(
                StatusCode::CONFLICT,
                "tenant_in_config",
                "this tenant is set in the config file; change it there",
            )),
            found => Ok(found),
        }
    }

    /// Checks only what is new, so that a stored mistake does not keep a tenant from being
    /// suspended.
    fn check_change(
        &self,
        name: &str,
        before: &TenantSettings,
        after: &TenantSettings,
    ) -> Result<(), String> {
        after.check_name(name)?;
        if after.token.is_some() {
            return Err("tokens are made by POST /v1/tokens".into());
        }
        if let Some(webhook) = after.webhook.as_ref().filter(|_| after.webhook != before.webhook) {
            self.0.webhooks.lock().check(webhook)?;
        }
        if after.jwt != before.jwt {
            after.check_jwt()?;
        }
        if after.agents != before.agents {
            after.check_agents(|agent| self.hub().agent(agent).is_ok())?;
        }
        Ok(())
    }

    async fn store_tenant(
        &self,
        name: &str,
        existing: Option<&Tenant>,
        settings: TenantSettings,
    ) -> Result<(), ApiError> {
        let mut generation = existing.and_then(Tenant::jwt_generation);
        let before = existing.and_then(|tenant| tenant.settings().jwt.clone());
        let is_rotation = before
            .as_ref()
            .zip(settings.jwt.as_ref())
            .is_some_and(|(before, after)| before.is_rotated_by(after));
        if before != settings.jwt && !is_rotation {
            generation = settings.jwt.as_ref().map(|_| json!(Uuid::new_v4()).to_string());
            self.hub().put_setting(JWT_GENERATIONS, name, generation.clone()).await?;
        }
        self.hub().put_setting(TENANTS, name, Some(json!(settings).to_string())).await?;
        let is_suspended = settings.suspended;
        self.set_tenant(name, settings, generation, false);
        self.apply_webhooks();
        if is_suspended {
            self.hub().cancel_tenant(name).await?;
        }
        Ok(())
    }
}
