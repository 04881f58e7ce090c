//! The keys that one tenant's JWTs are checked with.
//!
//! A tenant owns its [`JwtKeys`], which own each [`JwtKey`]. A stream that was opened with a JWT
//! holds the key only weakly, and so notices when the tenant or its identity provider withdraws it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix_web::http::StatusCode;
use futures::future::LocalBoxFuture;
use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::jwt_settings::JwtSettings;
use super::secret::Secret;
use crate::error::ApiError;

/// Public keys are fetched again once they are this old.
const MAX_AGE: Duration = Duration::from_mins(10);
/// An unknown key id also causes a fetch, so fetches are spaced out by this much.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(5);

/// Fetches the JSON of a JWK Set.
pub trait KeySource: Send + Sync + 'static {
    /// Returns the body at `url`. An error is written to the log.
    fn fetch(&self, url: &str) -> LocalBoxFuture<'static, Result<Vec<u8>, String>>;
}

/// Shared secrets, or the public keys at a URL.
pub(crate) struct JwtKeys {
    pub settings: JwtSettings,
    /// Tells these keys from equal ones that were set before, perhaps for a tenant since erased.
    generation: Option<String>,
    shared_secrets: Vec<Arc<JwtKey>>,
    fetched: Mutex<Option<Fetched>>,
    /// When a fetch was last tried. Only the request that holds this lock may fetch.
    last_attempt: tokio::sync::Mutex<Option<Instant>>,
}

struct Fetched {
    at: Instant,
    keys: Vec<Arc<JwtKey>>,
}

pub(crate) struct JwtKey {
    pub id: Option<String>,
    pub decoding: DecodingKey,
    /// A digest of the key, its settings and their generation. It must not leave the hub, since
    /// guesses at a shared secret could be tested against it.
    pub fingerprint: String,
}

impl JwtKeys {
    /// A secret that the keys `before` had too keeps its [`JwtKey`], so the streams that it opened
    /// go on.
    pub(super) fn new(
        settings: JwtSettings,
        generation: Option<String>,
        before: Option<&Self>,
    ) -> Self {
        let before = before.map_or(&[][..], |before| &before.shared_secrets);
        let key_of = |secret: &Secret| {
            let alone = JwtSettings { secret: Some(vec![secret.clone()]), ..settings.clone() };
            let fingerprint = fingerprint(&alone, generation.as_deref(), None);
            let decoding = DecodingKey::from_secret(secret.expose().as_bytes()).ok()?;
            Some(kept_or_new(before, JwtKey { id: None, decoding, fingerprint }))
        };
        Self {
            shared_secrets: settings.secret.iter().flatten().filter_map(key_of).collect(),
            settings,
            generation,
            fetched: Mutex::default(),
            last_attempt: tokio::sync::Mutex::default(),
        }
    }

    /// The keys that a JWT with this key id may have been signed with.
    pub async fn candidates(
        &self,
        source: Option<&dyn KeySource>,
        id: Option<&str>,
    ) -> Result<Vec<Arc<JwtKey>>, ApiError> {
        match &self.settings.jwks_url {
            Some(url) => self.public_key(source, url, id).await.map(Vec::from_iter),
            None => Ok(self.shared_secrets.clone()),
        }
    }

    /// Finds the key with this id, or with no id the only key. While the URL cannot be fetched,
    /// the keys from the last successful fetch are used.
    async fn public_key(
        &self,
        source: Option<&dyn KeySource>,
        url: &str,
        id: Option<&str>,
    ) -> Result<Option<Arc<JwtKey>>, ApiError> {
        if let Some(fetched) = &*self.fetched.lock()
            && fetched.at.elapsed() < MAX_AGE
            && let Some(key) = fetched.find(id)
        {
            return Ok(Some(key));
        }
        let mut last_attempt = self.last_attempt.lock().await;
        if last_attempt.is_none_or(|at| at.elapsed() >= MIN_FETCH_INTERVAL) {
            match fetch(source, url).await {
                Ok(published) => self.replace(published),
                Err(error) => tracing::warn!(error, "a tenant's JWKS could not be fetched"),
            }
            *last_attempt = Some(Instant::now());
        }
        self.fetched.lock().as_ref().map(|fetched| fetched.find(id)).ok_or_else(|| {
            let message = "the tenant's keys cannot be fetched";
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "keys_unavailable", message)
        })
    }

    /// A key that is still published keeps its [`JwtKey`], so the streams that it opened go on.
    fn replace(&self, published: Vec<Value>) {
        let mut fetched = self.fetched.lock();
        let before = fetched.take().map(|fetched| fetched.keys).unwrap_or_default();
        let keys = published.into_iter().filter_map(|key| self.parse(key));
        let keys = keys.map(|new| kept_or_new(&before, new));
        *fetched = Some(Fetched { at: Instant::now(), keys: keys.collect() });
    }

    /// Returns `None` for a key of an unknown kind, and for a shared secret, which is no secret
    /// once it is published at a URL.
    fn parse(&self, published: Value) -> Option<JwtKey> {
        let jwk = Jwk::deserialize(published)
            .ok()
            .filter(|jwk| !matches!(jwk.algorithm, AlgorithmParameters::OctetKey(_)))?;
        Some(JwtKey {
            decoding: DecodingKey::from_jwk(&jwk).ok()?,
            fingerprint: fingerprint(&self.settings, self.generation.as_deref(), Some(&jwk)),
            id: jwk.common.key_id,
        })
    }
}

fn kept_or_new(before: &[Arc<JwtKey>], new: JwtKey) -> Arc<JwtKey> {
    let kept = before.iter().find(|old| old.fingerprint == new.fingerprint);
    kept.cloned().unwrap_or_else(|| Arc::new(new))
}

fn fingerprint(settings: &JwtSettings, generation: Option<&str>, public: Option<&Jwk>) -> String {
    let public = public.map(|jwk| (&jwk.common.key_id, &jwk.algorithm));
    hex::encode(Sha256::digest(json!([settings, generation, public]).to_string()))
}

impl Fetched {
    fn find(&self, id: Option<&str>) -> Option<Arc<JwtKey>> {
        match (id, self.keys.as_slice()) {
            (Some(_), keys) => keys.iter().find(|key| key.id.as_deref() == id).cloned(),
            (None, [only]) => Some(only.clone()),
            (None, _) => None,
        }
    }
}

async fn fetch(source: Option<&dyn KeySource>, url: &str) -> Result<Vec<Value>, String> {
    #[derive(Deserialize)]
    struct Set {
        keys: Vec<Value>,
    }
    let body = source.ok_or("this hub has no way to fetch keys")?.fetch(url).await?;
    serde_json::from_slice(&body).map(|set: Set| set.keys).map_err(|error| error.to_string())
}
