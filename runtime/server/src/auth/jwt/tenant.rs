//! Which tenant's key a JWT is checked with.
//!
//! The claims are not verified yet, so nothing here admits anybody.

use std::sync::Arc;

use runbus_bus::Caller;

use super::claims::{Claims, shown};
use crate::tenants::{Directory, JwtSettings, Tenant};

/// Finds the tenant that the claim `tenant` names; or else the one whose issuer or name is `iss`;
/// or else `default`. An issuer that several tenants share names none of them.
pub(super) fn find(directory: &Directory, claims: &Claims) -> Option<Arc<Tenant>> {
    let iss = claims.iss.as_deref();
    let has_issuer =
        |tenant: &Tenant| iss.is_some_and(|iss| is_set(tenant, |jwt| jwt.has_issuer(iss)));
    let named = claims.tenant.as_ref().and_then(|name| directory.tenant(name.as_str()?));
    if named.as_deref().is_some_and(|named| iss.is_none() || has_issuer(named)) {
        return named;
    }
    match (directory.tenants(has_issuer).as_slice(), &claims.tenant) {
        ([only], None) => Some(only.clone()),
        ([only], Some(_)) if is_providers_own_claim(directory, only) => Some(only.clone()),
        // The claim may name a customer who has no tenant, or whose tenant was erased. Their users
        // must not end up in another tenant of the same issuer.
        (_, Some(_)) => named,
        ([], None) => iss
            .and_then(|iss| directory.tenant(iss))
            .or_else(|| directory.tenant(Caller::DEFAULT_TENANT)),
        (_, None) => None,
    }
}

/// Whether the claim `tenant` says nothing about this hub. On a hub with one tenant, an identity
/// provider has none to choose among.
fn is_providers_own_claim(directory: &Directory, tenant: &Tenant) -> bool {
    is_set(tenant, |jwt| {
        jwt.ignore_tenant_claim || (jwt.jwks_url.is_some() && directory.has_one_tenant())
    })
}

/// Says that no tenant's key fits. An unknown tenant gets the same words as a wrong key, so
/// tenants' names cannot be probed.
pub(super) fn mismatch(claims: &Claims) -> String {
    let other_cause = match (&claims.tenant, &claims.iss) {
        (Some(_), Some(_)) => {
            ", or its claim tenant is the issuer's own, which needs jwt.ignore_tenant_claim".into()
        }
        (None, Some(iss)) => {
            format!(", or its iss {} is not the jwt.issuer of exactly one tenant", shown(iss))
        }
        (Some(_), None) => ", or its claim tenant is not the exact name of a tenant".into(),
        (None, None) => ", or it lacks the claim tenant".into(),
    };
    format!("is not signed with its tenant's key{other_cause}")
}

fn is_set(tenant: &Tenant, condition: impl FnOnce(&JwtSettings) -> bool) -> bool {
    tenant.settings().jwt.as_ref().is_some_and(condition)
}
