//! A tenant's settings, and the checks on them.

use std::num::NonZeroU32;

use runbus_bus::{Caller, TenantLimits, UserLimits};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{As, OneOrMany, Same};

use super::jwt_settings::{JwtSettings, text_or_list};
use super::secret::Secret;
use crate::error::quoted;

/// A tenant's settings. The API spells their names in camel case, and the config file in snake
/// case.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct TenantSettings {
    /// A token with every scope in the tenant. Only the config file can set one.
    #[serde(skip_serializing)]
    #[schemars(skip)]
    pub token: Option<Secret>,
    /// Where the hub posts a notice when a run ends or a user is erased. The API takes only the
    /// addresses that the config file allows, and never returns the URL or the secret.
    pub webhook: Option<WebhookSettings>,
    /// The agents that the tenant may run. By default, it may run all.
    pub agents: Option<Vec<String>>,
    /// Whether the tenant's requests are refused. Suspending it cancels its runs and keeps its
    /// data.
    pub suspended: bool,
    /// The most runs that the tenant may have going at once.
    #[serde(alias = "max_concurrent_runs")]
    pub max_concurrent_runs: Option<usize>,
    /// The most streams that the tenant may have open at once.
    #[serde(alias = "max_viewers")]
    pub max_viewers: Option<usize>,
    /// The most bytes of events and inputs that the tenant may store.
    #[serde(alias = "max_stored_bytes")]
    pub max_stored_bytes: Option<u64>,
    /// The most requests of any kind that the tenant may make in a minute.
    #[serde(alias = "max_requests_per_minute")]
    pub max_requests_per_minute: Option<NonZeroU32>,
    /// The most runs that the tenant may start in a minute. By default, the hub's limit applies.
    #[serde(alias = "max_run_starts_per_minute")]
    pub max_run_starts_per_minute: Option<NonZeroU32>,
    /// The tokens after which the tenant can start no more runs on that day, in UTC.
    #[serde(alias = "max_tokens_per_day")]
    pub max_tokens_per_day: Option<u64>,
    /// The limits of each of the tenant's users who has none of their own.
    #[serde(alias = "each_user")]
    pub each_user: UserLimits,
    /// How the JWTs of the tenant's users are checked. Without this, the tenant accepts no JWT.
    pub jwt: Option<JwtSettings>,
}

/// Where to post signed notices. A [`WebhookMaker`](crate::WebhookMaker) turns these settings into a
/// listener.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "Where to post signed notices.")]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct WebhookSettings {
    /// The URL is kept secret because some services put their credential into it.
    pub url: Secret,
    /// The keys that each post is signed with. The file calls them `secret`, and may give just one.
    #[serde(rename = "secret", with = "As::<OneOrMany<Same>>")]
    #[schemars(schema_with = "text_or_list")]
    pub secrets: Vec<Secret>,
}

impl TenantSettings {
    /// Fails with a message if [`Self::agents`] has a name for which `is_known` is false.
    pub fn check_agents(&self, is_known: impl Fn(&str) -> bool) -> Result<(), String> {
        check_agent_names(self.agents.as_deref(), is_known)
    }

    /// Fails with a message unless `name` is a valid name for a tenant with these settings.
    pub(super) fn check_name(&self, name: &str) -> Result<(), String> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if name.is_empty() || name.len() > 64 || !name.bytes().all(is_allowed) {
            return Err(
                "a tenant's name has 1 to 64 letters, digits, dots, hyphens and underscores".into(),
            );
        }
        if matches!(name, "." | "..") {
            return Err("a tenant cannot be named . or .., since no URL can hold that".into());
        }
        if self.suspended && name == Caller::DEFAULT_TENANT {
            return Err("the operator's tenant cannot be suspended".into());
        }
        Ok(())
    }

    pub(super) fn check_jwt(&self) -> Result<(), String> {
        self.jwt.as_ref().map_or(Ok(()), JwtSettings::check)
    }

    pub(super) fn limits(&self) -> TenantLimits {
        let mut limits = TenantLimits::default();
        limits.max_concurrent_runs = self.max_concurrent_runs;
        limits.max_viewers = self.max_viewers;
        limits.max_stored_bytes = self.max_stored_bytes;
        limits.max_run_starts_per_minute = self.max_run_starts_per_minute;
        limits.max_tokens_per_day = self.max_tokens_per_day;
        limits.each_user = self.each_user;
        limits
    }
}

/// Fails with a message if a tenant's or a token's `agents` has a name for which `is_known` is
/// false.
pub(crate) fn check_agent_names(
    agents: Option<&[String]>,
    is_known: impl Fn(&str) -> bool,
) -> Result<(), String> {
    match agents.into_iter().flatten().find(|agent| !is_known(agent)) {
        Some(agent) => Err(format!("agents: there is no agent {}", quoted(agent))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenants_name_must_fit_into_a_url() {
        let is_taken = |name| TenantSettings::default().check_name(name).is_ok();
        assert_eq!(
            ["a.b", "...", "..", ".", "a/b", ""].map(is_taken),
            [true, true, false, false, false, false]
        );
    }
}
