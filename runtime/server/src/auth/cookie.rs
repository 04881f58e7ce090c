//! A browser's credential, which has two parts: an HttpOnly cookie, and a key that the page sends
//! in a header.
//!
//! Browsers send a cookie to every port of a host, but keep a page's storage to its origin. The
//! cookie is signed with the key, so either part alone is useless. A browser session lasts eight
//! hours at most, and ends at sign-out or with the credential that it was traded for.

use std::sync::Arc;

use actix_web::HttpRequest;
use actix_web::http::header::{self, HeaderName};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::headers::text;
use super::parent::Parent;
use super::principal::Principal;
use super::signed;
use crate::error::ApiError;
use crate::tenants::{Directory, Scope, new_token};

const LIFETIME: SignedDuration = SignedDuration::from_hours(8);
const KEY_HEADER: HeaderName = HeaderName::from_static("x-runbus-session");
const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");
const NAME: &str = "runbus_session";
/// Browsers silently drop a longer cookie.
const MAX_COOKIE_BYTES: usize = 4000;

#[derive(Serialize, Deserialize)]
struct Claims {
    #[serde(rename = "basis")]
    parent: Parent,
    scopes: Vec<Scope>,
    /// The agents that a JWT named. A token's agents are looked up in the directory instead.
    agents: Option<Arc<[String]>>,
    exp: i64,
}

pub(crate) struct Issued {
    pub set_cookie: String,
    pub key: String,
    pub expires_at: Timestamp,
}

/// Signs the browser that sent `request` in as `principal`. If the caller is itself signed in by a
/// cookie, the new cookie belongs to the same session, so the two end together.
pub(crate) async fn issue(
    directory: &Directory,
    principal: &Principal,
    request: &HttpRequest,
) -> Result<Issued, ApiError> {
    let now = Timestamp::now();
    let expires_at = principal.expiry_of_child(now, LIFETIME);
    let mut parent = Parent::of(directory, principal);
    let new_id = parent.session.is_none().then(|| Uuid::new_v4().simple().to_string());
    parent.session = parent.session.or(new_id.clone());
    let has_token = principal.revocation.token.is_some();
    let claims = Claims {
        parent,
        scopes: principal.scopes.to_vec(),
        agents: if has_token { None } else { principal.agents.clone() },
        exp: expires_at.as_second(),
    };
    // The key drops the prefix so that nobody mistakes it for a token.
    let key = new_token().split_off("rb_".len());
    let value = signed::sign(directory, &purpose(&key), &claims);
    if value.len() > MAX_COOKIE_BYTES {
        return Err(ApiError::too_large("the credential names too many agents to fit in a cookie"));
    }
    if let Some(id) = new_id {
        directory.browser_sessions().begin(id, &principal.caller, expires_at).await?;
    }
    let set_cookie = set_cookie(request, &value, expires_at.duration_since(now).as_secs());
    Ok(Issued { set_cookie, key, expires_at })
}

/// Ends the session whose cookie and key `request` carries, even if a token admitted the request.
pub(crate) async fn end(directory: &Directory, request: &HttpRequest) -> Result<(), ApiError> {
    let claims = key_in(request).and_then(|key| claims_in(directory, key, request));
    match claims.and_then(|claims| claims.parent.session) {
        Some(id) => Ok(directory.browser_sessions().end(id).await?),
        None => Ok(()),
    }
}

/// Makes the `Set-Cookie` value that removes the session's cookie.
pub(crate) fn removal(request: &HttpRequest) -> String {
    set_cookie(request, "", 0)
}

pub(super) fn key_in(request: &HttpRequest) -> Option<&str> {
    text(request, &KEY_HEADER)
}

pub(super) async fn redeem(
    directory: &Directory,
    key: &str,
    request: &HttpRequest,
) -> Result<Principal, ApiError> {
    let ended = || ApiError::expired("the session has ended; sign in again");
    let claims = claims_in(directory, key, request).ok_or_else(ended)?;
    let mut principal =
        claims.parent.principal(directory, claims.scopes).await?.ok_or_else(ended)?;
    principal.agents = principal.agents.or(claims.agents);
    principal.expires_at = Timestamp::from_second(claims.exp).ok();
    Ok(principal)
}

/// Finds the cookie that was signed with `key`, and returns its claims.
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

/// Makes a `Set-Cookie` value.
///
/// The cookie's name has the page's port, so that two hubs on one host do not replace each other's
/// cookie. A page of another origin gets a name of its own, so that it cannot replace the
/// console's.
fn set_cookie(request: &HttpRequest, value: &str, seconds: i64) -> String {
    let origin = text(request, &header::ORIGIN).unwrap_or_default();
    let port = origin.rsplit(':').next().and_then(|port| port.parse::<u16>().ok());
    let port = port.map(|port| format!("_{port}")).unwrap_or_default();
    let secure = if origin.starts_with("https:") { "; Secure" } else { "" };
    let is_other_origin = text(request, &FETCH_SITE).is_some_and(|site| site != "same-origin");
    let guest = if is_other_origin { "_guest" } else { "" };
    format!(
        "{NAME}{port}{guest}={value}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}"
    )
}
