//! JWTs that a tenant's own backend signs for one of its users.
//!
//! What a token says before it is verified only chooses whose key to try.

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix_web::http::StatusCode;
use futures::future::LocalBoxFuture;
use jiff::Timestamp;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk};
use jsonwebtoken::{DecodingKey, Validation};
use parking_lot::Mutex;
use runbus_bus::Caller;
use serde::Deserialize;

use super::directory::Directory;
use super::principal::{Principal, Scope};
use super::tenant::{JwtSettings, Tenant};
use crate::error::ApiError;

/// A JWT cannot be revoked, so one that lasts longer than this is refused.
const MAX_LIFETIME_SECONDS: f64 = 24.0 * 3600.0;
/// How far a backend's clock may be ahead of ours when it sets `nbf`.
const CLOCK_SKEW_SECONDS: f64 = 60.0;
/// Keys are fetched again after this long, and for an unknown key id at most this often.
const KEYS_FRESH: Duration = Duration::from_mins(10);
const KEYS_RETRY: Duration = Duration::from_secs(5);

/// Fetches the JSON of a JWK Set.
pub trait KeySource: Send + Sync + 'static {
    /// The body at `url`. The error goes to the log.
    fn fetch(&self, url: &str) -> LocalBoxFuture<'static, Result<Vec<u8>, String>>;
}

#[derive(Deserialize)]
struct Claims {
    sub: Option<String>,
    exp: Option<f64>,
    nbf: Option<f64>,
    iss: Option<String>,
    tenant: Option<String>,
    scope: Option<String>,
    agents: Option<Vec<String>>,
}

/// One tenant's public keys.
#[derive(Default)]
pub(super) struct KeyCache {
    keys: Mutex<Option<(Instant, Vec<Key>)>>,
    /// When a fetch was last tried. Holding this is the right to try.
    fetching: tokio::sync::Mutex<Option<Instant>>,
}

type Key = (Option<String>, Arc<DecodingKey>);

pub(super) fn is_jwt(credential: &str) -> bool {
    credential.starts_with("ey") && credential.matches('.').count() == 2
}

pub(super) async fn authenticate(directory: &Directory, jwt: &str) -> Result<Principal, ApiError> {
    let unverified = jsonwebtoken::dangerous::insecure_decode::<Claims>(jwt)
        .map_err(|error| invalid(&format!("cannot be read: {error}")))?;
    // The same words for an unknown tenant as for a wrong key, so that names cannot be probed.
    let unsigned = || invalid("is not signed with its tenant's key");
    let tenant = tenant_for(directory, &unverified.claims).ok_or_else(unsigned)?;
    let settings = tenant.settings().jwt.clone().ok_or_else(unsigned)?;
    let key = match (&settings.secret, &settings.jwks_url) {
        (Some(secret), _) => {
            DecodingKey::from_secret(secret.expose().as_bytes()).ok().map(Arc::new)
        }
        (None, Some(url)) => {
            tenant.keys().get(directory, url, unverified.header.kid.as_deref()).await?
        }
        (None, None) => None,
    };
    // The library refuses an algorithm that is not of the key's own family.
    let verified = jsonwebtoken::decode::<Claims>(
        jwt,
        &*key.ok_or_else(unsigned)?,
        &rules(&settings, unverified.header.alg),
    );
    let verified = verified.map_err(|error| match error.kind() {
        ErrorKind::InvalidIssuer => invalid("has the wrong iss"),
        ErrorKind::InvalidAudience => invalid("has the wrong aud"),
        ErrorKind::MissingRequiredClaim(claim) => invalid(&format!("has no {claim}")),
        _ => unsigned(),
    })?;
    principal(verified.claims, tenant, Timestamp::now())
}

/// The tenant that the claim `tenant` names; or else the one whose issuer or name is `iss`; or else `default`.
fn tenant_for(directory: &Directory, claims: &Claims) -> Option<Arc<Tenant>> {
    if let Some(name) = &claims.tenant {
        return directory.tenant(name);
    }
    let issuers = |iss: &str| {
        directory.tenants_where(|settings| {
            settings.jwt.as_ref().is_some_and(|jwt| jwt.issuer.as_deref() == Some(iss))
        })
    };
    match claims.iss.as_deref().map(issuers).unwrap_or_default().as_slice() {
        [] => claims
            .iss
            .as_deref()
            .and_then(|iss| directory.tenant(iss))
            .or_else(|| directory.tenant(Caller::DEFAULT_TENANT)),
        [only] => Some(only.clone()),
        _ => None,
    }
}

fn rules(settings: &JwtSettings, algorithm: jsonwebtoken::Algorithm) -> Validation {
    let mut rules = Validation::new(algorithm);
    // Times are checked with the other claims, where a fraction of a second is allowed.
    (rules.validate_exp, rules.validate_aud) = (false, settings.audience.is_some());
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
    let (expires, now) =
        (claims.exp.ok_or_else(|| invalid("has no exp"))?, now.as_duration().as_secs_f64());
    if expires <= now {
        return Err(ApiError::unauthorized("expired", "the JWT has expired"));
    }
    if expires > now + MAX_LIFETIME_SECONDS + CLOCK_SKEW_SECONDS {
        return Err(invalid("lasts longer than 24 hours; exp is in seconds"));
    }
    if claims.nbf.is_some_and(|not_before| not_before > now + CLOCK_SKEW_SECONDS) {
        return Err(invalid("is not valid yet"));
    }
    // An identity provider's own scopes, such as `openid`, say nothing about the hub.
    let asked: Vec<&str> = claims.scope.as_deref().unwrap_or_default().split(' ').collect();
    let named: Vec<Scope> =
        Scope::ALL.iter().copied().filter(|scope| asked.contains(&scope.as_str())).collect();
    let scopes = if named.is_empty() { vec![Scope::Run, Scope::Read] } else { named };
    let scopes: Vec<Scope> =
        scopes.into_iter().filter(|scope| Scope::EVERYDAY.contains(scope)).collect();

    let mut principal = Principal::new(Caller::tenant(tenant.name.clone()).with_user(user), scopes);
    (principal.agents, principal.expires_at) =
        (claims.agents.map(Into::into), Timestamp::from_second(expires as i64).ok());
    principal.standing.tenant = Some(tenant);
    Ok(principal)
}

fn invalid(problem: &str) -> ApiError {
    ApiError::unauthorized("unauthorized", format!("the JWT {problem}"))
}

impl KeyCache {
    /// The key with this id, or the only key. While the URL fails, the keys from before are used.
    async fn get(
        &self,
        directory: &Directory,
        url: &str,
        id: Option<&str>,
    ) -> Result<Option<Arc<DecodingKey>>, ApiError> {
        if let Some((true, Some(key))) = self.find(id) {
            return Ok(Some(key));
        }
        let mut last_try = self.fetching.lock().await;
        if last_try.is_none_or(|at| at.elapsed() >= KEYS_RETRY) {
            match fetch(directory, url).await {
                Ok(keys) => *self.keys.lock() = Some((Instant::now(), keys)),
                Err(error) => tracing::warn!(error, "a tenant's JWKS could not be fetched"),
            }
            *last_try = Some(Instant::now());
        }
        let unavailable = || {
            ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "keys_unavailable",
                "the tenant's keys cannot be fetched",
            )
        };
        self.find(id).map(|(_, key)| key).ok_or_else(unavailable)
    }

    /// Whether the keys are fresh, and the one meant. `None` if there have never been any.
    fn find(&self, id: Option<&str>) -> Option<(bool, Option<Arc<DecodingKey>>)> {
        let held = self.keys.lock();
        let (fetched, keys) = held.as_ref()?;
        let key = keys
            .iter()
            .find(|(known, _)| if id.is_some() { known.as_deref() == id } else { keys.len() == 1 });
        Some((fetched.elapsed() < KEYS_FRESH, key.map(|(_, key)| key.clone())))
    }
}

async fn fetch(directory: &Directory, url: &str) -> Result<Vec<Key>, String> {
    #[derive(Deserialize)]
    struct Set {
        keys: Vec<serde_json::Value>,
    }
    let body =
        directory.key_source().ok_or("this hub has no way to fetch keys")?.fetch(url).await?;
    let set: Set = serde_json::from_slice(&body).map_err(|error| error.to_string())?;
    // A set may hold keys of kinds that we do not know. A shared secret at a public URL is no secret.
    let usable = |key| {
        let key = Jwk::deserialize(key)
            .ok()
            .filter(|key| !matches!(key.algorithm, AlgorithmParameters::OctetKey(_)))?;
        Some((key.common.key_id.clone(), Arc::new(DecodingKey::from_jwk(&key).ok()?)))
    };
    Ok(set.keys.into_iter().filter_map(usable).collect())
}
