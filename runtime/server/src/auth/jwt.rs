//! JWTs that a tenant's own backend signs for one of its users.
//!
//! Before a JWT is verified, its claims are used only to choose which tenant's key to try.

use std::sync::Arc;

use jiff::Timestamp;
use jsonwebtoken::Validation;
use jsonwebtoken::errors::ErrorKind;
use runbus_bus::Caller;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::principal::Principal;
use crate::error::ApiError;
use crate::tenants::{Directory, JwtSettings, Scope, Tenant};

/// A JWT cannot be revoked, so one that lasts longer than this is refused.
const MAX_LIFETIME_SECONDS: f64 = 24.0 * 3600.0;
/// How far a backend's clock may be ahead of ours when it sets `nbf`.
const CLOCK_SKEW_SECONDS: f64 = 60.0;

#[derive(Deserialize)]
struct Claims {
    sub: Option<String>,
    exp: Option<f64>,
    nbf: Option<f64>,
    iss: Option<String>,
    aud: Option<IgnoredAny>,
    tenant: Option<String>,
    scope: Option<String>,
    agents: Option<Vec<String>>,
}

pub(super) fn is_jwt(credential: &str) -> bool {
    credential.starts_with("ey") && credential.matches('.').count() == 2
}

pub(super) async fn authenticate(directory: &Directory, jwt: &str) -> Result<Principal, ApiError> {
    let unverified = jsonwebtoken::dangerous::insecure_decode::<Claims>(jwt)
        .map_err(|error| invalid(&format!("cannot be read: {error}")))?;
    // An unknown tenant gets the same message as a wrong key, so tenants' names cannot be probed.
    let unsigned = || invalid("is not signed with its tenant's key");
    let tenant = tenant_for(directory, &unverified.claims).ok_or_else(unsigned)?;
    let keys = tenant.jwt_keys().ok_or_else(unsigned)?;
    let key_id = unverified.header.kid.as_deref();
    let key = keys.get(directory.key_source(), key_id).await?.ok_or_else(unsigned)?;
    // The library refuses an algorithm that is not of the key's own family.
    let rules = rules(&keys.settings, unverified.header.alg);
    let verified = jsonwebtoken::decode::<Claims>(jwt, &key.decoding, &rules);
    let verified = verified.map_err(|error| match error.kind() {
        ErrorKind::InvalidIssuer => invalid("has the wrong iss"),
        ErrorKind::InvalidAudience => invalid("has the wrong aud"),
        ErrorKind::MissingRequiredClaim(claim) => invalid(&format!("has no {claim}")),
        _ => unsigned(),
    })?;
    // One issuer may serve everybody's apps, as Google's does. Only `aud` then tells them apart.
    let settings = &keys.settings;
    if settings.jwks_url.is_some() && settings.audience.is_none() && verified.claims.aud.is_some() {
        return Err(invalid("has an aud, so its tenant's jwt settings must name the audience"));
    }
    let mut principal = principal(verified.claims, tenant, Timestamp::now())?;
    principal.revocation.jwt_key = Some(Arc::downgrade(&key));
    Ok(principal)
}

/// Finds the tenant that the claim `tenant` names; or else the one whose issuer or name is `iss`;
/// or else `default`. An issuer that several tenants share names none of them.
fn tenant_for(directory: &Directory, claims: &Claims) -> Option<Arc<Tenant>> {
    if let Some(name) = &claims.tenant {
        return directory.tenant(name);
    }
    let default = || directory.tenant(Caller::DEFAULT_TENANT);
    let Some(iss) = &claims.iss else { return default() };
    let has_issuer = |tenant: &Tenant| {
        tenant.settings().jwt.as_ref().is_some_and(|jwt| jwt.issuer.as_ref() == Some(iss))
    };
    match directory.tenants(has_issuer).as_slice() {
        [] => directory.tenant(iss).or_else(default),
        [only] => Some(only.clone()),
        _ => None,
    }
}

fn rules(settings: &JwtSettings, algorithm: jsonwebtoken::Algorithm) -> Validation {
    let mut rules = Validation::new(algorithm);
    // The function `principal` checks the times, and allows them a fraction of a second.
    rules.validate_exp = false;
    rules.validate_aud = settings.audience.is_some();
    rules.required_spec_claims.clear();
    if let Some(issuer) = &settings.issuer {
        rules.set_issuer(&[issuer]);
        rules.required_spec_claims.insert("iss".into());
    }
    if let Some(audience) = &settings.audience {
        rules.set_audience(&[audience]);
        rules.required_spec_claims.insert("aud".into());
    }
    rules
}

fn principal(claims: Claims, tenant: Arc<Tenant>, now: Timestamp) -> Result<Principal, ApiError> {
    let user = claims
        .sub
        .filter(|user| !user.is_empty())
        .ok_or_else(|| invalid("has no sub to name its user"))?;
    let expires = claims.exp.ok_or_else(|| invalid("has no exp"))?;
    let now = now.as_duration().as_secs_f64();
    if expires <= now {
        return Err(ApiError::expired("the JWT has expired"));
    }
    if expires > now + MAX_LIFETIME_SECONDS + CLOCK_SKEW_SECONDS {
        return Err(invalid("lasts longer than 24 hours; exp is in seconds"));
    }
    if claims.nbf.is_some_and(|not_before| not_before > now + CLOCK_SKEW_SECONDS) {
        return Err(invalid("is not valid yet"));
    }
    // An identity provider's own scopes, such as `openid`, say nothing about the hub.
    let asked = claims.scope.as_deref().unwrap_or_default().split(' ');
    let asked: Vec<Scope> = asked.filter_map(Scope::named).collect();
    let asked = if asked.is_empty() { vec![Scope::Run, Scope::Read] } else { asked };
    let scopes = Scope::intersection(Scope::UNPRIVILEGED, &asked);

    let mut principal = Principal::new(Caller::tenant(tenant.name.clone()).with_user(user), scopes);
    principal.agents = claims.agents.map(Into::into);
    principal.expires_at = Timestamp::from_second(expires as i64).ok();
    principal.revocation.tenant = Some(tenant);
    Ok(principal)
}

fn invalid(problem: &str) -> ApiError {
    ApiError::unauthorized(format!("the JWT {problem}"))
}
