//! Which JWTs a tenant accepts.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_with::{As, OneOrMany, Same};

use super::secret::Secret;

/// RFC 7518 asks for a key that is as long as the hash.
const MIN_SECRET_BYTES: usize = 32;
/// A JWT is tried against each secret in turn.
const MAX_SECRETS: usize = 8;

type TextOrList = As<Option<OneOrMany<Same>>>;

pub(super) fn text_or_list(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": ["string", "array", "null"], "items": {"type": "string"}})
}

/// How a tenant's JWTs are signed, whom they must be for, and what they grant.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct JwtSettings {
    /// The shared secret for HS256, HS384 and HS512, of at least 32 bytes. With a list, a JWT may be
    /// signed with any of them. The API never returns a secret.
    #[serde(with = "TextOrList")]
    #[schemars(schema_with = "text_or_list")]
    pub secret: Option<Vec<Secret>>,
    /// The URL of the signer's public keys.
    #[serde(alias = "jwks_url")]
    pub jwks_url: Option<String>,
    /// What the claim `iss` may be. It is required with a JWKS URL.
    #[serde(with = "TextOrList")]
    #[schemars(schema_with = "text_or_list")]
    pub issuer: Option<Vec<String>>,
    /// The claim `aud` must include one of these. In a JWT with no `aud`, the client must be one of
    /// them. With a JWKS URL and without this, a JWT that has an `aud` is refused.
    #[serde(with = "TextOrList")]
    #[schemars(schema_with = "text_or_list")]
    pub audience: Option<Vec<String>>,
    /// The applications that a JWT may have been issued to, as its claim `client_id`, `azp`, `cid`
    /// or `appid` names them. By default, any.
    #[serde(with = "TextOrList")]
    #[schemars(schema_with = "text_or_list")]
    pub client: Option<Vec<String>>,
    /// The signer's names for the hub's scopes. With this, a JWT has only the scopes that it names.
    pub scopes: Option<ScopeNames>,
    /// Whether the claim `tenant` is the issuer's own, and does not name a tenant of the hub.
    #[serde(alias = "ignore_tenant_claim")]
    pub ignore_tenant_claim: bool,
}

/// For each scope that a user can have, the scopes, roles or permissions in a JWT that grant it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ScopeNames {
    /// The names that grant `run`.
    #[serde(with = "TextOrList")]
    #[schemars(schema_with = "text_or_list")]
    pub run: Option<Vec<String>>,
    /// The names that grant `read`.
    #[serde(with = "TextOrList")]
    #[schemars(schema_with = "text_or_list")]
    pub read: Option<Vec<String>>,
    /// The names that grant `publish`.
    #[serde(with = "TextOrList")]
    #[schemars(schema_with = "text_or_list")]
    pub publish: Option<Vec<String>>,
}

impl JwtSettings {
    pub(crate) fn has_issuer(&self, iss: &str) -> bool {
        self.issuer.iter().flatten().any(|issuer| issuer == iss)
    }

    /// Whether `next` only adds or removes secrets, and keeps at least one.
    pub(super) fn is_rotated_by(&self, next: &Self) -> bool {
        let is_kept = |secret| next.secret.iter().flatten().any(|kept| kept == secret);
        self.secret.iter().flatten().any(is_kept)
            && *next == Self { secret: next.secret.clone(), ..self.clone() }
    }

    pub(super) fn check(&self) -> Result<(), String> {
        self.check_keys()?;
        let lists =
            [("issuer", &self.issuer), ("audience", &self.audience), ("client", &self.client)];
        for (key, values) in lists {
            if values.as_deref().is_some_and(has_a_blank) {
                return Err(format!("jwt.{key} is empty, or has an empty entry"));
            }
        }
        if self.scopes.as_ref().is_some_and(|names| *names == ScopeNames::default()) {
            return Err("jwt.scopes needs a name for run, read or publish".into());
        }
        if self.ignore_tenant_claim && self.issuer.is_none() {
            return Err("jwt needs an issuer to ignore the claim tenant".into());
        }
        Ok(())
    }

    fn check_keys(&self) -> Result<(), String> {
        match (&self.secret, &self.jwks_url) {
            (Some(secrets), None) if !(1..=MAX_SECRETS).contains(&secrets.len()) => {
                Err(format!("jwt.secret must have from 1 to {MAX_SECRETS} secrets"))
            }
            (Some(secrets), None) if secrets.iter().any(|secret| secret.expose().len() < MIN_SECRET_BYTES) => {
                Err(format!("a JWT secret must have at least {MIN_SECRET_BYTES} bytes"))
            }
            (None, Some(url)) if !url.starts_with("https://") && !url.starts_with("http://") => {
                Err("a JWKS URL must begin with https:// or http://".into())
            }
            (None, Some(_)) if self.issuer.as_deref().is_none_or(has_a_blank) => Err(
                "a JWKS URL needs an issuer, since a provider may sign other people's JWTs with the same keys".into(),
            ),
            (Some(_), Some(_)) | (None, None) => {
                Err("jwt needs either a secret or a JWKS URL".into())
            }
            _ => Ok(()),
        }
    }
}

/// An empty list counts as blank too, since no JWT could match it.
fn has_a_blank(values: &[String]) -> bool {
    values.is_empty() || values.iter().any(|value| value.trim().is_empty())
}
