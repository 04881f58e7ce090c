//! Claims that the hub signs for itself. The key comes from the store, so any node can check them.

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::ApiError;
use crate::tenants::Directory;

/// Signs `claims`, which must have an `exp`, as a JWT that is valid only for `purpose`.
pub(super) fn sign(directory: &Directory, purpose: &str, claims: &impl Serialize) -> String {
    EncodingKey::from_secret(&directory.hub().derive_key(purpose))
        .and_then(|key| jsonwebtoken::encode(&Header::default(), claims, &key))
        .expect("HS256 signs any claims with a key of 32 bytes")
}

/// Returns the claims in `signed`. `what` names the credential in an error message.
pub(super) fn verify<T: DeserializeOwned>(
    directory: &Directory,
    purpose: &str,
    signed: &str,
    what: &str,
) -> Result<T, ApiError> {
    let rules = Validation { leeway: 0, ..Validation::default() };
    let key = DecodingKey::from_secret(&directory.hub().derive_key(purpose));
    match key.and_then(|key| jsonwebtoken::decode(signed, &key, &rules)) {
        Ok(verified) => Ok(verified.claims),
        Err(error) if *error.kind() == ErrorKind::ExpiredSignature => {
            Err(ApiError::expired(format!("the {what} has expired")))
        }
        Err(_) => Err(ApiError::unauthorized(format!("the {what} is not valid"))),
    }
}
