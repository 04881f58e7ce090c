//! JWTs that a tenant's backend or identity provider signs for one of its users.
//!
//! Before a JWT is verified, its claims are used only to choose which tenant's key to try.
//!
//! | File | Job |
//! | --- | --- |
//! | `claims` | The claims, in the shapes that providers give them |
//! | `tenant` | Which tenant's key to try |
//! | `parties` | Whether the issuer, the audience and the client are the right ones |
//! | `scopes` | What the claims grant |

mod claims;
mod parties;
mod scopes;
mod tenant;

use std::sync::Arc;

use jiff::Timestamp;
use jsonwebtoken::{Algorithm, Validation};
use runbus_bus::Caller;

use self::claims::Claims;
use super::principal::Principal;
use crate::error::ApiError;
use crate::tenants::{Directory, JwtKey, JwtSettings, Tenant};

/// A JWT cannot be revoked, so one that lasts longer than this is refused.
const MAX_LIFETIME_SECONDS: f64 = 24.0 * 3600.0;
/// How far a backend's clock may be ahead of ours when it sets `nbf`.
const CLOCK_SKEW_SECONDS: f64 = 60.0;

pub(super) fn is_jwt(credential: &str) -> bool {
    credential.starts_with("ey") && credential.matches('.').count() == 2
}

pub(super) async fn authenticate(directory: &Directory, jwt: &str) -> Result<Principal, ApiError> {
    let unverified = jsonwebtoken::dangerous::insecure_decode::<Claims>(jwt)
        .map_err(|error| invalid(format!("cannot be read: {error}")))?;
    let unsigned = || invalid(tenant::mismatch(&unverified.claims));
    let tenant = tenant::find(directory, &unverified.claims).ok_or_else(unsigned)?;
    let keys = tenant.jwt_keys().ok_or_else(unsigned)?;
    let key_id = unverified.header.kid.as_deref();
    // The library refuses an algorithm that is not of the key's own family.
    let rules = signature_only(unverified.header.alg);
    let verify =
        |key: Arc<JwtKey>| Some((jsonwebtoken::decode(jwt, &key.decoding, &rules).ok()?, key));
    let candidates = keys.candidates(directory.key_source(), key_id).await?;
    let (verified, key) = candidates.into_iter().find_map(verify).ok_or_else(unsigned)?;
    let mut principal = principal(verified.claims, &keys.settings, tenant, Timestamp::now())?;
    principal.revocation.jwt_key = Some(Arc::downgrade(&key));
    Ok(principal)
}

/// The function `principal` checks the claims, since the library knows no JWT whose client stands
/// in for its audience, and rounds times to seconds.
fn signature_only(algorithm: Algorithm) -> Validation {
    let mut rules = Validation::new(algorithm);
    rules.validate_exp = false;
    rules.validate_aud = false;
    rules.required_spec_claims.clear();
    rules
}

fn principal(
    claims: Claims,
    settings: &JwtSettings,
    tenant: Arc<Tenant>,
    now: Timestamp,
) -> Result<Principal, ApiError> {
    parties::check(&claims, settings).map_err(invalid)?;
    let user = claims.user().map_err(invalid)?;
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
    if claims.is_pending() {
        return Err(invalid("is of a user who has not finished signing in: its sts is pending"));
    }
    let scopes = scopes::granted(&claims, settings).map_err(invalid)?;

    let mut principal = Principal::new(Caller::tenant(tenant.name.clone()).with_user(user), scopes);
    principal.agents = claims.agents.map(Into::into);
    principal.expires_at = Timestamp::from_second(expires as i64).ok();
    principal.revocation.tenant = Some(tenant);
    Ok(principal)
}

fn invalid(problem: impl AsRef<str>) -> ApiError {
    ApiError::unauthorized(format!("the JWT {}", problem.as_ref()))
}
