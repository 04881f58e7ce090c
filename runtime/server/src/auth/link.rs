//! The code in a link that signs its reader in to the console.
//!
//! A link gets printed, and so may get logged. It therefore holds no token, works once, and lasts
//! fifteen minutes.

use jiff::{SignedDuration, Timestamp};
use subtle::ConstantTimeEq;
use uuid::Uuid;

use super::directory::Directory;
use super::principal::Principal;
use super::token::Digest;
use crate::error::ApiError;

const LIFETIME: SignedDuration = SignedDuration::from_mins(15);
/// The kind of setting that marks a code as used, until it has expired.
const USED: &str = "link";

impl Directory {
    /// A code that signs one browser in as `token`, at `/console#code=CODE`.
    pub fn sign_in_code(&self, token: &str) -> String {
        let expires = (Timestamp::now() + LIFETIME).as_millisecond();
        let claims = format!("{:x}-{expires:x}", Digest::of(token).id());
        format!("{claims}-{}", self.signature(&claims))
    }

    pub(crate) async fn redeem_code(&self, code: &str) -> Result<Principal, ApiError> {
        static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let invalid = || ApiError::unauthorized("unauthorized", "the link is not valid");
        let (claims, signature) = code.rsplit_once('-').ok_or_else(invalid)?;
        if !bool::from(self.signature(claims).as_bytes().ct_eq(signature.as_bytes())) {
            return Err(invalid());
        }
        let token = token_of(claims)
            .ok_or_else(|| ApiError::unauthorized("expired", "the link has expired"))?;
        let principal = self.by_token_id(token, |_| true)?;

        // Two nodes may both find no mark. But each leaves its own before it looks again, so at
        // most one finds only that.
        let (_turn, mark) = (TURN.lock().await, format!("{claims}/{}", Uuid::new_v4()));
        self.check_unused(claims, &mark).await?;
        self.hub().put_setting(USED, &mark, Some("{}".into())).await?;
        self.check_unused(claims, &mark).await.map(|()| principal)
    }

    /// Fails if `claims` have any mark but `own`. Removes marks that have expired.
    async fn check_unused(&self, claims: &str, own: &str) -> Result<(), ApiError> {
        for (mark, _) in self.hub().settings(USED).await? {
            let (used, _) = mark.split_once('/').unwrap_or_default();
            if used == claims && mark != own {
                return Err(ApiError::unauthorized("expired", "the link has been used"));
            }
            if token_of(used).is_none() {
                self.hub().put_setting(USED, &mark, None).await?;
            }
        }
        Ok(())
    }

    fn signature(&self, claims: &str) -> String {
        hex::encode(&self.hub().derive_key(&format!("link {claims}"))[..16])
    }
}

/// The id of the token that `claims` name, unless they have expired.
fn token_of(claims: &str) -> Option<u64> {
    let (token, expires) = claims.split_once('-')?;
    let is_live = i64::from_str_radix(expires, 16).ok()? > Timestamp::now().as_millisecond();
    u64::from_str_radix(token, 16).ok().filter(|_| is_live)
}
