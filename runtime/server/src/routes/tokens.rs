//! Managing tokens. A tenant's admin manages that tenant's tokens, and the operator manages all.

use actix_web::HttpResponse;
use jiff::Timestamp;
use runbus_bus::Caller;
use runbus_protocol::schema::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::table::Reply;
use crate::auth::{Access, Principal};
use crate::error::{ApiError, quoted};
use crate::request::Request;
use crate::tenants::{Scope, TokenInfo, check_agent_names};

/// The limit on a token's name and its lists together.
const MAX_TOKEN_BYTES: usize = 16 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct NewToken {
    /// By default the caller's own tenant. Only the operator can name another.
    tenant: Option<String>,
    name: Option<String>,
    /// By default `run`, `read` and `publish`.
    scopes: Option<Vec<Scope>>,
    /// The agents that the token may run. By default, those of the token that makes it.
    agents: Option<Vec<String>>,
    /// For a worker of the tenant `default`: whose runs it serves, or `["*"]`. By default, its own
    /// tenant's.
    serves: Option<Vec<String>>,
    /// By default, when the token that makes it expires.
    #[schemars(with = "Option<Time>")]
    expires_at: Option<Timestamp>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "CreatedToken")]
pub(super) struct Created {
    token: String,
    #[serde(flatten)]
    info: TokenInfo,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "TokenList")]
pub(super) struct List {
    tokens: Vec<TokenInfo>,
}

pub(super) async fn list(request: Request) -> Reply {
    let tokens = request.directory()?.tokens(managed_tenant(&request.principal).as_deref());
    Ok(HttpResponse::Ok().json(List { tokens }))
}

/// A token cannot make one that outlasts it, or one that runs agents which it may not run itself.
pub(super) async fn create(mut request: Request) -> Reply {
    let new = request.json::<NewToken>().await?;
    let maker = &request.principal;
    let tenant = new.tenant.clone().unwrap_or_else(|| maker.caller.tenant.to_string());
    let scopes =
        Scope::intersection(Scope::ALL, new.scopes.as_deref().unwrap_or(Scope::UNPRIVILEGED));
    if *tenant != *maker.caller.tenant {
        maker.require(Access::Operator)?;
    }
    if let (Some(own), Some(asked)) = (&maker.agents, &new.agents)
        && !asked.iter().all(|agent| own.contains(agent))
    {
        let message = "a token cannot grant an agent that it may not run itself";
        return Err(ApiError::forbidden(message));
    }
    if new.serves.is_some() {
        maker.require(Access::Operator)?;
        if !scopes.contains(&Scope::Worker) || tenant != Caller::DEFAULT_TENANT {
            let message = "serves is for a token of the tenant default with the scope worker";
            return Err(ApiError::invalid(message));
        }
    }
    let texts = new.name.iter().chain(new.agents.iter().chain(&new.serves).flatten());
    if texts.map(|text| text.len() + 1).sum::<usize>() > MAX_TOKEN_BYTES {
        let message = format!("a token's name and lists are limited to {MAX_TOKEN_BYTES} bytes");
        return Err(ApiError::too_large(message));
    }
    check_names(&request, &tenant, &new)?;
    let mut info = TokenInfo {
        id: String::new(),
        tenant,
        name: new.name,
        scopes: scopes.into(),
        agents: new.agents.map(Into::into).or_else(|| maker.agents.clone()),
        serves: new.serves,
        created_at: Timestamp::now(),
        expires_at: new.expires_at.into_iter().chain(maker.expires_at).min(),
    };
    let created = request.change_directory(async move |directory| {
        Ok(Created { token: directory.create_token(&mut info).await?, info })
    });
    Ok(HttpResponse::Created().json(created.await?))
}

pub(super) async fn revoke(request: Request) -> Reply {
    let id = request.path::<String>()?;
    let tenant = managed_tenant(&request.principal);
    request
        .change_directory(async move |directory| {
            directory.revoke_token(&id, tenant.as_deref()).await
        })
        .await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Refuses a new token of `tenant` that names an agent or a tenant which does not exist.
fn check_names(request: &Request, tenant: &str, new: &NewToken) -> Result<(), ApiError> {
    let directory = request.directory()?;
    let tenant = directory.tenant(tenant);
    // An agent that the tenant may not use gets the same message as one that does not exist, so
    // agents' names cannot be probed.
    let is_known = |agent: &str| {
        request.hub.agent(agent).is_ok()
            && tenant.as_ref().is_none_or(|tenant| tenant.has_agent(agent))
    };
    check_agent_names(new.agents.as_deref(), is_known).map_err(ApiError::invalid)?;
    for name in new.serves.iter().flatten() {
        if name != "*" && directory.tenant(name).is_none() {
            return Err(ApiError::invalid(format!("serves: there is no tenant {}", quoted(name))));
        }
    }
    Ok(())
}

/// The one tenant whose tokens the caller manages, or `None` for the operator.
fn managed_tenant(principal: &Principal) -> Option<String> {
    if principal.is_operator() { None } else { Some(principal.caller.tenant.to_string()) }
}
