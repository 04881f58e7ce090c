//! Tenants, for the operator, and tokens, for the operator and each tenant's admin.

use actix_web::HttpResponse;
use jiff::Timestamp;
use runbus_bus::{Caller, Totals};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Answer;
use crate::auth::{Access, Scope, TenantSettings, TokenInfo, check_agent_names, unknown_tenant};
use crate::call::Call;
use crate::error::{ApiError, quoted};
use crate::strict;

/// A token's name and its lists, together.
const MAX_TOKEN_BYTES: usize = 16 << 10;

#[derive(Serialize, JsonSchema)]
pub(super) struct Tenant {
    name: String,
    /// Whether the config file sets it. If so, the API cannot change it.
    configured: bool,
    #[serde(flatten)]
    settings: TenantSettings,
    /// Left out of lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    totals: Option<Totals>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Tenants {
    tenants: Vec<Tenant>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct NewToken {
    /// By default the caller's own. Only the operator can name another.
    tenant: Option<String>,
    name: Option<String>,
    /// By default `run`, `read` and `publish`.
    scopes: Option<Vec<Scope>>,
    /// The agents that it may run. By default, those of the token that makes it.
    agents: Option<Vec<String>>,
    /// For a worker of the tenant `default`: whose runs it serves, or `["*"]`. By default, its own tenant's.
    serves: Option<Vec<String>>,
    /// By default, when the token that makes it expires.
    #[schemars(with = "Option<String>")]
    expires_at: Option<Timestamp>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct CreatedToken {
    token: String,
    #[serde(flatten)]
    info: TokenInfo,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Tokens {
    tokens: Vec<TokenInfo>,
}

pub(super) async fn tenants(call: Call) -> Answer {
    Ok(HttpResponse::Ok().json(Tenants { tenants: all_tenants(&call)?.collect() }))
}

pub(super) async fn tenant(call: Call) -> Answer {
    let name = call.path::<String>()?;
    let mut tenant =
        all_tenants(&call)?.find(|tenant| tenant.name == name).ok_or_else(unknown_tenant)?;
    tenant.totals = Some(call.hub.for_caller(Caller::tenant(name)).totals().await?);
    Ok(HttpResponse::Ok().json(tenant))
}

pub(super) async fn put_tenant(mut call: Call) -> Answer {
    let settings = call.json().await?;
    let directory = call.api.gate.directory()?.clone();
    let name = call.path::<String>()?;
    to_its_end(&call, async move { directory.put_tenant(&name, settings).await }).await?;
    tenant(call).await
}

pub(super) async fn patch_tenant(mut call: Call) -> Answer {
    let patch = call.json().await?;
    let directory = call.api.gate.directory()?.clone();
    let name = call.path::<String>()?;
    let change = |held: &TenantSettings| strict::merge(held, patch);
    to_its_end(&call, async move { directory.change_tenant(&name, change).await }).await?;
    tenant(call).await
}

pub(super) async fn erase_tenant(call: Call) -> Answer {
    let (directory, name) = (call.api.gate.directory()?.clone(), call.path::<String>()?);
    to_its_end(&call, async move { directory.erase_tenant(&name).await }).await?;
    Ok(HttpResponse::NoContent().finish())
}

pub(super) async fn tokens(call: Call) -> Answer {
    Ok(HttpResponse::Ok()
        .json(Tokens { tokens: call.api.gate.directory()?.tokens(reach(&call).as_deref()) }))
}

/// A token cannot make one that outlasts it or runs agents that it may not.
pub(super) async fn create_token(mut call: Call) -> Answer {
    let (new, maker) = (call.json::<NewToken>().await?, &call.principal);
    if new.tenant.as_deref().is_some_and(|tenant| *tenant != *maker.caller.tenant) {
        maker.require(Access::Operator)?;
    }
    if let (Some(own), Some(asked)) = (&maker.agents, &new.agents)
        && !asked.iter().all(|agent| own.contains(agent))
    {
        return Err(ApiError::forbidden(
            "a token cannot grant an agent that it may not run itself",
        ));
    }
    if new.serves.is_some() {
        maker.require(Access::Operator)?;
        let is_worker = new.scopes.as_ref().is_some_and(|scopes| scopes.contains(&Scope::Worker));
        if !is_worker
            || new.tenant.as_deref().is_some_and(|tenant| tenant != Caller::DEFAULT_TENANT)
        {
            return Err(ApiError::invalid(
                "serves is for a token of the tenant default with the scope worker",
            ));
        }
    }
    if new
        .name
        .iter()
        .chain(new.agents.iter().chain(&new.serves).flatten())
        .map(|text| text.len() + 1)
        .sum::<usize>()
        > MAX_TOKEN_BYTES
    {
        return Err(ApiError::too_large(format!(
            "a token's name and lists are limited to {MAX_TOKEN_BYTES} bytes"
        )));
    }
    check_names(&call, &new)?;
    let asked = new.scopes.as_deref().unwrap_or(Scope::EVERYDAY);
    let mut info = TokenInfo {
        id: String::new(),
        tenant: new.tenant.unwrap_or_else(|| maker.caller.tenant.to_string()),
        name: new.name,
        scopes: Scope::ALL.iter().copied().filter(|scope| asked.contains(scope)).collect(),
        agents: new.agents.or_else(|| maker.agents.as_deref().map(<[String]>::to_vec)),
        serves: new.serves,
        created_at: Timestamp::now(),
        expires_at: new.expires_at.into_iter().chain(maker.expires_at).min(),
    };
    let directory = call.api.gate.directory()?.clone();
    let created = to_its_end(&call, async move {
        Ok(CreatedToken { token: directory.create_token(&mut info).await?, info })
    })
    .await?;
    Ok(HttpResponse::Created().json(created))
}

pub(super) async fn revoke_token(call: Call) -> Answer {
    let (directory, id, tenant) =
        (call.api.gate.directory()?.clone(), call.path::<String>()?, reach(&call));
    to_its_end(&call, async move { directory.revoke_token(&id, tenant.as_deref()).await }).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Refuses an agent or a tenant that does not exist for the new token.
fn check_names(call: &Call, new: &NewToken) -> Result<(), ApiError> {
    let directory = call.api.gate.directory()?;
    let own = directory.settings_of(new.tenant.as_deref().unwrap_or(&call.principal.caller.tenant));
    // An agent that is kept from the tenant is refused as one that the hub lacks, so that names cannot be probed.
    let is_known = |agent: &str| {
        call.hub.agent(agent).is_ok() && own.as_ref().is_none_or(|own| own.has_agent(agent))
    };
    check_agent_names(new.agents.as_deref(), is_known).map_err(ApiError::invalid)?;
    let is_known = |name: &str| name == "*" || directory.settings_of(name).is_some();
    match new.serves.iter().flatten().find(|name| !is_known(name)) {
        Some(name) => {
            Err(ApiError::invalid(format!("serves: there is no tenant {}", quoted(name))))
        }
        None => Ok(()),
    }
}

/// A change that has reached the store must reach memory too, on every node, even if its request is dropped.
pub(super) async fn to_its_end<T: 'static>(
    call: &Call,
    change: impl Future<Output = Result<T, ApiError>> + 'static,
) -> Result<T, ApiError> {
    let hub = call.hub.clone();
    let changing = async move {
        let changed = change.await?;
        hub.share_settings().await;
        Ok(changed)
    };
    actix_web::rt::spawn(changing).await.map_err(|_| runbus_bus::HubError::ShuttingDown)?
}

/// The one tenant whose tokens the caller manages, unless it manages everyone's.
fn reach(call: &Call) -> Option<String> {
    (!call.principal.is_operator()).then(|| call.principal.caller.tenant.to_string())
}

fn all_tenants(call: &Call) -> Result<impl Iterator<Item = Tenant>, ApiError> {
    Ok(call.api.gate.directory()?.tenants().into_iter().map(|(name, settings, configured)| {
        let mut settings = TenantSettings::clone(&settings);
        // Too short to be taken as a secret, should someone send these settings back.
        settings
            .jwt
            .iter_mut()
            .flat_map(|jwt| &mut jwt.secret)
            .for_each(|secret| *secret = String::from("(hidden)").into());
        Tenant { name, configured, settings, totals: None }
    }))
}
