//! Whether a JWT is from the right issuer, for the right audience and issued to the right client.
//!
//! A refusal repeats only what the JWT says, which its holder can read anyway, and no setting.

use super::claims::{Claims, shown};
use crate::tenants::JwtSettings;

pub(super) fn check(claims: &Claims, settings: &JwtSettings) -> Result<(), String> {
    check_issuer(claims, settings)?;
    check_audience(claims, settings)?;
    check_client(claims, settings)
}

fn check_issuer(claims: &Claims, settings: &JwtSettings) -> Result<(), String> {
    if settings.issuer.is_none() {
        return Ok(());
    }
    match &claims.iss {
        None => Err("has no iss".into()),
        Some(iss) if settings.has_issuer(iss) => Ok(()),
        Some(iss) => Err(format!("has the wrong iss: {} is not in jwt.issuer", shown(iss))),
    }
}

/// The client stands in for the audience only in a JWT that has none, as with Cognito and Clerk.
/// A JWT that our own client got for another API names that API, which could replay it here.
fn check_audience(claims: &Claims, settings: &JwtSettings) -> Result<(), String> {
    let audiences = claims.audiences()?;
    let Some(accepted) = &settings.audience else {
        // One issuer may serve everybody's apps, as Google's does. Only `aud` then tells them apart.
        if settings.jwks_url.is_some() && !audiences.is_empty() {
            return Err("has an aud, so its tenant's jwt settings must name the audience".into());
        }
        return Ok(());
    };
    match (audiences.first(), claims.client()) {
        (Some(_), _) if audiences.iter().any(|aud| includes(accepted, aud)) => Ok(()),
        (Some(aud), _) => Err(format!("has the wrong aud: {} is not in jwt.audience", shown(aud))),
        (None, Some(client)) if includes(accepted, client) => Ok(()),
        (None, Some(client)) => {
            Err(format!("has no aud, and its client {} is not in jwt.audience", shown(client)))
        }
        (None, None) => Err("has no aud, and no client_id or azp in its place".into()),
    }
}

fn check_client(claims: &Claims, settings: &JwtSettings) -> Result<(), String> {
    let Some(accepted) = &settings.client else { return Ok(()) };
    match claims.client() {
        None => Err("has no client_id, azp, cid or appid, which jwt.client requires".into()),
        Some(client) if includes(accepted, client) => Ok(()),
        Some(client) => {
            Err(format!("has the wrong client: {} is not in jwt.client", shown(client)))
        }
    }
}

fn includes(accepted: &[String], value: &str) -> bool {
    accepted.iter().any(|one| one == value)
}
