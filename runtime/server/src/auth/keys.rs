//! The keys that one tenant's JWTs are checked with.
//!
//! A tenant owns its [`Keys`], and they own each [`Key`]. Whatever a key has admitted holds it only
//! weakly, and so can tell that the tenant or its identity provider has withdrawn it.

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

use super::directory::Directory;
use super::tenant::JwtSettings;
use crate::error::ApiError;

/// Keys are fetched again after this long, and for an unknown key id at most this often.
const FRESH: Duration = Duration::from_mins(10);
const RETRY: Duration = Duration::from_secs(5);

/// Fetches the JSON of a JWK Set.
pub trait KeySource: Send + Sync + 'static {
    /// The body at `url`. The error goes to the log.
    fn fetch(&self, url: &str) -> LocalBoxFuture<'static, Result<Vec<u8>, String>>;
}

/// A shared secret, or the public keys at a URL.
pub(super) struct Keys {
    pub settings: JwtSettings,
    /// Tells these keys from the same ones as they were set before, perhaps for an erased tenant.
    generation: Option<String>,
    shared: Option<Arc<Key>>,
    fetched: Mutex<Option<(Instant, Vec<Arc<Key>>)>>,
    /// When a fetch was last tried. Holding this is the right to try.
    fetching: tokio::sync::Mutex<Option<Instant>>,
}

pub(super) struct Key {
    pub id: Option<String>,
    pub decoding: DecodingKey,
    /// A digest of the key, its settings and their generation. It must not leave the hub, since
    /// guesses at a shared secret could be tested against it.
    pub fingerprint: String,
}

impl Keys {
    pub fn new(settings: JwtSettings, generation: Option<String>) -> Self {
        let mut keys = Self {
            settings,
            generation,
            shared: None,
            fetched: Mutex::default(),
            fetching: tokio::sync::Mutex::default(),
        };
        keys.shared = keys.settings.secret.as_ref().and_then(|secret| {
            let decoding = DecodingKey::from_secret(secret.expose().as_bytes()).ok()?;
            Some(Arc::new(Key { id: None, decoding, fingerprint: keys.fingerprint(None) }))
        });
        keys
    }

    /// The key with this id, or the only key. While the URL fails, the keys from before are used.
    pub async fn get(
        &self,
        directory: &Directory,
        id: Option<&str>,
    ) -> Result<Option<Arc<Key>>, ApiError> {
        let Some(url) = &self.settings.jwks_url else { return Ok(self.shared.clone()) };
        if let Some((true, Some(key))) = self.find(id) {
            return Ok(Some(key));
        }
        let mut last_try = self.fetching.lock().await;
        if last_try.is_none_or(|at| at.elapsed() >= RETRY) {
            match fetch(directory, url).await {
                Ok(published) => self.replace(published),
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
    fn find(&self, id: Option<&str>) -> Option<(bool, Option<Arc<Key>>)> {
        let fetched = self.fetched.lock();
        let (at, keys) = fetched.as_ref()?;
        let is_meant =
            |key: &&Arc<Key>| if id.is_some() { key.id.as_deref() == id } else { keys.len() == 1 };
        Some((at.elapsed() < FRESH, keys.iter().find(is_meant).cloned()))
    }

    /// A key that is still published stays the same [`Key`], so that its streams go on.
    fn replace(&self, published: Vec<Value>) {
        let mut fetched = self.fetched.lock();
        let before = fetched.take().map(|(_, keys)| keys).unwrap_or_default();
        let kept_or_new = |new: Key| {
            let kept = before.iter().find(|old| old.fingerprint == new.fingerprint);
            kept.cloned().unwrap_or_else(|| Arc::new(new))
        };
        let keys = published.into_iter().filter_map(|key| self.usable(key)).map(kept_or_new);
        *fetched = Some((Instant::now(), keys.collect()));
    }

    /// A set may hold keys of kinds that we do not know. A shared secret at a public URL is no secret.
    fn usable(&self, published: Value) -> Option<Key> {
        let jwk = Jwk::deserialize(published)
            .ok()
            .filter(|jwk| !matches!(jwk.algorithm, AlgorithmParameters::OctetKey(_)))?;
        Some(Key {
            decoding: DecodingKey::from_jwk(&jwk).ok()?,
            fingerprint: self.fingerprint(Some(&jwk)),
            id: jwk.common.key_id,
        })
    }

    fn fingerprint(&self, public: Option<&Jwk>) -> String {
        let public = public.map(|jwk| (&jwk.common.key_id, &jwk.algorithm));
        hex::encode(Sha256::digest(json!([self.settings, self.generation, public]).to_string()))
    }
}

async fn fetch(directory: &Directory, url: &str) -> Result<Vec<Value>, String> {
    #[derive(Deserialize)]
    struct Set {
        keys: Vec<Value>,
    }
    let body =
        directory.key_source().ok_or("this hub has no way to fetch keys")?.fetch(url).await?;
    serde_json::from_slice(&body).map(|set: Set| set.keys).map_err(|error| error.to_string())
}
