//! A browser's session, in two halves: an HttpOnly cookie, and a key that its page sends in a header.
//!
//! Browsers give a cookie to every port of a host, and keep a page's storage to its origin. The
//! cookie is signed with the key, so whoever gets one half has nothing. A session lasts eight hours at
//! most, and dies with the credential that it was traded for.

use actix_web::HttpRequest;
use actix_web::http::header::{self, HeaderName};
use jiff::{SignedDuration, Timestamp};
use runbus_bus::Caller;
use serde::{Deserialize, Serialize};

use super::directory::Directory;
use super::principal::{Principal, Scope};
use super::token::new_token;
use super::{signed, text};
use crate::error::ApiError;

const LIFETIME: SignedDuration = SignedDuration::from_hours(8);
const KEY_HEADER: HeaderName = HeaderName::from_static("x-runbus-session");
const NAME: &str = "runbus_session";
/// Browsers drop a longer one without a word.
const MAX_COOKIE_BYTES: usize = 4000;

#[derive(Serialize, Deserialize)]
struct Claims {
    tenant: String,
    user: Option<String>,
    scopes: Vec<Scope>,
    token: Option<u64>,
    /// Only without a token, which knows its own.
    agents: Option<Vec<String>>,
    exp: i64,
}

pub(crate) struct Issued {
    pub set_cookie: String,
    pub key: String,
    pub expires_at: Timestamp,
}

/// A session for `principal`, in the browser that sent `request`.
pub(crate) fn issue(
    directory: &Directory,
    principal: &Principal,
    request: &HttpRequest,
) -> Result<Issued, ApiError> {
    let now = Timestamp::now();
    let expires_at = principal.expires_at.into_iter().fold(now + LIFETIME, Timestamp::min);
    let token = principal.standing.token.as_ref().map(|token| token.digest.id());
    let claims = Claims {
        tenant: principal.caller.tenant.to_string(),
        user: principal.caller.user.as_deref().map(str::to_owned),
        scopes: principal.scopes.to_vec(),
        token,
        agents: principal.agents.as_deref().filter(|_| token.is_none()).map(<[String]>::to_vec),
        exp: expires_at.as_second(),
    };
    // Without its prefix, since it is no token.
    let key = new_token().split_off("rb_".len());
    let value = signed::sign(directory, &purpose(&key), &claims);
    if value.len() > MAX_COOKIE_BYTES {
        return Err(ApiError::too_large("the credential names too many agents to fit in a cookie"));
    }
    let set_cookie = set(request, &value, expires_at.duration_since(now).as_secs());
    Ok(Issued { set_cookie, key, expires_at })
}

/// The `Set-Cookie` that removes the session's cookie.
pub(crate) fn removal(request: &HttpRequest) -> String {
    set(request, "", 0)
}

pub(super) fn key_in(request: &HttpRequest) -> Option<&str> {
    text(request, &KEY_HEADER)
}

pub(super) fn redeem(
    directory: &Directory,
    key: &str,
    request: &HttpRequest,
) -> Result<Principal, ApiError> {
    let ended = || ApiError::unauthorized("expired", "the session has ended; sign in again");
    let headers = request.headers().get_all(header::COOKIE);
    // Another program's cookie on this host may hold any bytes.
    let pairs = headers.flat_map(|cookies| cookies.as_bytes().split(|&byte| byte == b';'));
    let claims: Claims = pairs
        .filter_map(|pair| str::from_utf8(pair).ok()?.trim().strip_prefix(NAME)?.split_once('='))
        .find_map(|(_, value)| signed::verify(directory, &purpose(key), value, "session").ok())
        .ok_or_else(ended)?;
    let caller = claims.user.into_iter().fold(Caller::tenant(&*claims.tenant), Caller::with_user);
    let mut principal = Principal::new(caller, claims.scopes);
    principal.agents = claims.agents.map(Into::into);
    if let Some(id) = claims.token {
        let of_token = directory.by_token_id(id, |token| token.info.tenant == claims.tenant);
        let of_token = of_token.map_err(|_| ended())?;
        (principal.agents, principal.standing) = (of_token.agents, of_token.standing);
    }
    principal.expires_at = Timestamp::from_second(claims.exp).ok();
    principal.standing.tenant = Some(directory.tenant(&claims.tenant).ok_or_else(ended)?);
    Ok(principal)
}

fn purpose(key: &str) -> String {
    format!("session {key}")
}

/// The name has the page's port, so that two hubs on one host do not replace each other's cookie.
fn set(request: &HttpRequest, value: &str, seconds: i64) -> String {
    let origin = text(request, &header::ORIGIN).unwrap_or_default();
    let port = origin.rsplit(':').next().and_then(|port| port.parse::<u16>().ok());
    let port = port.map(|port| format!("_{port}")).unwrap_or_default();
    let secure = if origin.starts_with("https:") { "; Secure" } else { "" };
    format!("{NAME}{port}={value}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}")
}
