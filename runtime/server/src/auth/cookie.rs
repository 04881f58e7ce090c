//! A browser's session, in two halves: an HttpOnly cookie, and a key that its page sends in a header.
//!
//! Browsers give a cookie to every port of a host, and keep a page's storage to its origin. The
//! cookie is signed with the key, so whoever gets one half has nothing. A session lasts eight hours at
//! most, and ends at sign-out or with the credential that it was traded for.

use actix_web::HttpRequest;
use actix_web::http::header::{self, HeaderName};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::basis::Basis;
use super::directory::Directory;
use super::principal::{Principal, Scope};
use super::token::new_token;
use super::{signed, text};
use crate::error::ApiError;

const LIFETIME: SignedDuration = SignedDuration::from_hours(8);
const KEY_HEADER: HeaderName = HeaderName::from_static("x-runbus-session");
const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");
const NAME: &str = "runbus_session";
/// Browsers drop a longer one without a word.
const MAX_COOKIE_BYTES: usize = 4000;

#[derive(Serialize, Deserialize)]
struct Claims {
    basis: Basis,
    scopes: Vec<Scope>,
    /// Only without a token, which knows its own.
    agents: Option<Vec<String>>,
    exp: i64,
}

pub(crate) struct Issued {
    pub set_cookie: String,
    pub key: String,
    pub expires_at: Timestamp,
}

/// A session for `principal`, in the browser that sent `request`. One that is traded for another
/// session is a second pair of halves for that one, so the two end together.
pub(crate) async fn issue(
    directory: &Directory,
    principal: &Principal,
    request: &HttpRequest,
) -> Result<Issued, ApiError> {
    let now = Timestamp::now();
    let expires_at = principal.expires_at.into_iter().fold(now + LIFETIME, Timestamp::min);
    let mut basis = Basis::of(directory, principal);
    let new_id = basis.session.is_none().then(|| Uuid::new_v4().simple().to_string());
    basis.session = basis.session.or(new_id.clone());
    let has_token = principal.standing.token.is_some();
    let claims = Claims {
        basis,
        scopes: principal.scopes.to_vec(),
        agents: principal.agents.as_deref().filter(|_| !has_token).map(<[String]>::to_vec),
        exp: expires_at.as_second(),
    };
    // Without its prefix, since it is no token.
    let key = new_token().split_off("rb_".len());
    let value = signed::sign(directory, &purpose(&key), &claims);
    if value.len() > MAX_COOKIE_BYTES {
        return Err(ApiError::too_large("the credential names too many agents to fit in a cookie"));
    }
    if let Some(id) = new_id {
        directory.sessions().begin(id, &principal.caller, expires_at).await?;
    }
    let set_cookie = set(request, &value, expires_at.duration_since(now).as_secs());
    Ok(Issued { set_cookie, key, expires_at })
}

/// Ends the session whose halves `request` carries, whatever else admitted the request.
pub(crate) async fn end(directory: &Directory, request: &HttpRequest) -> Result<(), ApiError> {
    let claims = key_in(request).and_then(|key| claims_in(directory, key, request));
    match claims.and_then(|claims| claims.basis.session) {
        Some(id) => Ok(directory.sessions().end(id).await?),
        None => Ok(()),
    }
}

/// The `Set-Cookie` that removes the session's cookie.
pub(crate) fn removal(request: &HttpRequest) -> String {
    set(request, "", 0)
}

pub(super) fn key_in(request: &HttpRequest) -> Option<&str> {
    text(request, &KEY_HEADER)
}

pub(super) async fn redeem(
    directory: &Directory,
    key: &str,
    request: &HttpRequest,
) -> Result<Principal, ApiError> {
    let ended = || ApiError::unauthorized("expired", "the session has ended; sign in again");
    let claims = claims_in(directory, key, request).ok_or_else(ended)?;
    let mut principal = claims.basis.holder(directory, claims.scopes).await?.ok_or_else(ended)?;
    principal.agents = principal.agents.or(claims.agents.map(Into::into));
    principal.expires_at = Timestamp::from_second(claims.exp).ok();
    Ok(principal)
}

/// What the cookie that goes with `key` says.
fn claims_in(directory: &Directory, key: &str, request: &HttpRequest) -> Option<Claims> {
    let headers = request.headers().get_all(header::COOKIE);
    // Another program's cookie on this host may hold any bytes.
    let pairs = headers.flat_map(|cookies| cookies.as_bytes().split(|&byte| byte == b';'));
    pairs
        .filter_map(|pair| str::from_utf8(pair).ok()?.trim().strip_prefix(NAME)?.split_once('='))
        .find_map(|(_, value)| signed::verify(directory, &purpose(key), value, "session").ok())
}

fn purpose(key: &str) -> String {
    format!("session {key}")
}

/// The name has the page's port, so that two hubs on one host do not replace each other's cookie.
/// A page of another origin gets a name of its own, so that it cannot replace the console's.
fn set(request: &HttpRequest, value: &str, seconds: i64) -> String {
    let origin = text(request, &header::ORIGIN).unwrap_or_default();
    let port = origin.rsplit(':').next().and_then(|port| port.parse::<u16>().ok());
    let port = port.map(|port| format!("_{port}")).unwrap_or_default();
    let secure = if origin.starts_with("https:") { "; Secure" } else { "" };
    let is_guest = text(request, &FETCH_SITE).is_some_and(|site| site != "same-origin");
    let guest = if is_guest { "_guest" } else { "" };
    format!(
        "{NAME}{port}{guest}={value}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}"
    )
}
