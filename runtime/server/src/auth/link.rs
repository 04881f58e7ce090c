//! The code in a link that signs its reader in to the console.
//!
//! A link gets printed, and so may get logged. It therefore holds no token, works once, and lasts
//! fifteen minutes.

use jiff::{SignedDuration, Timestamp};
use runbus_bus::Hub;
use subtle::ConstantTimeEq;
use uuid::Uuid;

use super::principal::Principal;
use crate::error::ApiError;
use crate::tenants::{Digest, Directory};

const LIFETIME: SignedDuration = SignedDuration::from_mins(15);
/// The kind of stored setting that marks a code as used, until the code has expired.
const USED_CODES: &str = "link";

impl Directory {
    /// Makes a code that signs one browser in as `token`, at `/console#code=CODE`.
    pub fn sign_in_code(&self, token: &str) -> String {
        let expires = (Timestamp::now() + LIFETIME).as_millisecond();
        let claims = format!("{:x}-{expires:x}", Digest::of(token).id());
        format!("{claims}-{}", sign(self.hub(), &claims))
    }
}

pub(crate) async fn redeem(directory: &Directory, code: &str) -> Result<Principal, ApiError> {
    static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let hub = directory.hub();
    let invalid = || ApiError::unauthorized("the link is not valid");
    let (claims, signature) = code.rsplit_once('-').ok_or_else(invalid)?;
    if !bool::from(sign(hub, claims).as_bytes().ct_eq(signature.as_bytes())) {
        return Err(invalid());
    }
    let id = unexpired_token_id(claims).ok_or_else(|| ApiError::expired("the link has expired"))?;
    let principal = Principal::of_token_id(directory, id, |_| true)?;

    // Two nodes may both find the code unused. But each stores a mark of its own before it looks
    // again, so at most one of them finds no other mark.
    let _lock = ONE_AT_A_TIME.lock().await;
    let mark = format!("{claims}/{}", Uuid::new_v4());
    check_unused(hub, claims, &mark).await?;
    hub.put_setting(USED_CODES, &mark, Some("{}".into())).await?;
    check_unused(hub, claims, &mark).await?;
    Ok(principal)
}

/// Fails if `claims` have any mark but `own_mark`. It also removes the marks that have expired.
async fn check_unused(hub: &Hub, claims: &str, own_mark: &str) -> Result<(), ApiError> {
    for (mark, _) in hub.settings(USED_CODES).await? {
        let (used, _) = mark.split_once('/').unwrap_or_default();
        if used == claims && mark != own_mark {
            return Err(ApiError::expired("the link has been used"));
        }
        if unexpired_token_id(used).is_none() {
            hub.put_setting(USED_CODES, &mark, None).await?;
        }
    }
    Ok(())
}

fn sign(hub: &Hub, claims: &str) -> String {
    hex::encode(&hub.derive_key(&format!("link {claims}"))[..16])
}

fn unexpired_token_id(claims: &str) -> Option<u64> {
    let (id, expires) = claims.split_once('-')?;
    if i64::from_str_radix(expires, 16).ok()? <= Timestamp::now().as_millisecond() {
        return None;
    }
    u64::from_str_radix(id, 16).ok()
}
