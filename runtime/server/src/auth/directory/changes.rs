//! What the API does to tenants and tokens. A change is made durable first, and changes take turns.

use std::sync::Arc;

use actix_web::http::StatusCode;
use runbus_bus::Caller;
use uuid::Uuid;

use super::{Directory, GENERATIONS, TENANTS, TOKENS, unknown_tenant};
use crate::auth::tenant::{JwtSettings, Tenant, TenantSettings, check_name};
use crate::auth::token::{Digest, Token, TokenInfo, new_token};
use crate::error::ApiError;

const MAX_TOKENS_PER_TENANT: usize = 10_000;

impl Directory {
    /// Creates a tenant, or replaces its settings.
    pub(crate) async fn put_tenant(
        &self,
        name: &str,
        settings: TenantSettings,
    ) -> Result<(), ApiError> {
        let _turn = self.0.changing.lock().await;
        let held = self.changeable(name)?;
        self.check_change(name, &TenantSettings::default(), &settings)
            .map_err(ApiError::invalid)?;
        self.store_tenant(name, held.as_deref(), settings).await
    }

    /// Gives a tenant the settings that `change` makes of those that it has.
    pub(crate) async fn change_tenant(
        &self,
        name: &str,
        change: impl FnOnce(&TenantSettings) -> Result<TenantSettings, ApiError>,
    ) -> Result<(), ApiError> {
        let _turn = self.0.changing.lock().await;
        let held = self.changeable(name)?.ok_or_else(unknown_tenant)?;
        let before = held.settings();
        let settings = change(&before)?;
        self.check_change(name, &before, &settings).map_err(ApiError::invalid)?;
        self.store_tenant(name, Some(&held), settings).await
    }

    /// Checks only what is new, so that a stored mistake does not keep a tenant from being suspended.
    fn check_change(
        &self,
        name: &str,
        before: &TenantSettings,
        after: &TenantSettings,
    ) -> Result<(), String> {
        check_name(name)?;
        if after.token.is_some() {
            return Err("tokens are made by POST /v1/tokens".into());
        }
        if after.webhook.is_some() {
            return Err("only the config file can give a tenant a webhook".into());
        }
        if after.suspended && name == Caller::DEFAULT_TENANT {
            return Err("the operator's tenant cannot be suspended".into());
        }
        if after.jwt != before.jwt {
            after.jwt.iter().try_for_each(JwtSettings::check)?;
        }
        if after.agents != before.agents {
            after.check_agents(|agent| self.hub().agent(agent).is_ok())?;
        }
        Ok(())
    }

    async fn store_tenant(
        &self,
        name: &str,
        held: Option<&Tenant>,
        settings: TenantSettings,
    ) -> Result<(), ApiError> {
        let mut generation = held.and_then(Tenant::generation);
        if held.and_then(|held| held.settings().jwt.clone()) != settings.jwt {
            generation =
                settings.jwt.as_ref().map(|_| serde_json::json!(Uuid::new_v4()).to_string());
            self.hub().put_setting(GENERATIONS, name, generation.clone()).await?;
        }
        self.hub()
            .put_setting(TENANTS, name, Some(serde_json::json!(settings).to_string()))
            .await?;
        let is_suspended = settings.suspended;
        self.set_tenant(name, settings, generation, false);
        if is_suspended { Ok(self.hub().cancel_tenant(name).await?) } else { Ok(()) }
    }

    /// Removes a tenant with its tokens, sessions and threads. If this is cut short, the tenant is
    /// left suspended, and erasing it again goes on from there.
    pub(crate) async fn erase_tenant(&self, name: &str) -> Result<(), ApiError> {
        if name == Caller::DEFAULT_TENANT {
            return Err(ApiError::invalid("the operator's tenant cannot be erased"));
        }
        // One that has left the config file has no settings, and may still have data or tokens.
        let data = self.hub().for_caller(Caller::tenant(name));
        if self.tenant(name).is_none()
            && self.tokens(Some(name)).is_empty()
            && data.totals().await?.threads == 0
        {
            return Err(unknown_tenant());
        }
        self.put_tenant(name, TenantSettings { suspended: true, ..TenantSettings::default() })
            .await?;
        self.sessions().end_all_of(name).await?;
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
}
