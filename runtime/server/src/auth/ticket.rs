//! Tickets, for `EventSource`, which cannot set headers.
//!
//! A ticket goes into a URL, and so into logs. It therefore only watches one thread, lasts five
//! minutes at most, and dies with the credential that it was traded for.

use actix_web::HttpRequest;
use jiff::{SignedDuration, Timestamp};
use percent_encoding::percent_decode_str;
use runbus_bus::Caller;
use serde::{Deserialize, Serialize};

use super::directory::Directory;
use super::principal::{Principal, Scope};
use super::signed;
use crate::call::parse_query;
use crate::error::ApiError;

const LIFETIME: SignedDuration = SignedDuration::from_mins(5);
const PURPOSE: &str = "ticket";

#[derive(Serialize, Deserialize)]
struct Claims {
    tenant: String,
    user: Option<String>,
    thread: String,
    token: Option<u64>,
    exp: i64,
}

/// A ticket for `thread_id`, and when it expires.
pub(crate) fn issue(
    directory: &Directory,
    principal: &Principal,
    thread_id: &str,
) -> (String, Timestamp) {
    let latest = Timestamp::now() + LIFETIME;
    let expires_at = principal.expires_at.map_or(latest, |own| own.min(latest));
    let claims = Claims {
        tenant: principal.caller.tenant.to_string(),
        user: principal.caller.user.as_deref().map(str::to_owned),
        thread: thread_id.to_owned(),
        token: principal.standing.token.as_ref().map(|token| token.digest.id()),
        exp: expires_at.as_second(),
    };
    (signed::sign(directory, PURPOSE, &claims), expires_at)
}

pub(super) fn in_query(request: &HttpRequest) -> Option<String> {
    #[derive(Deserialize)]
    struct Query {
        ticket: String,
    }
    parse_query::<Query>(request.query_string()).ok().map(|query| query.ticket)
}

pub(super) fn redeem(
    directory: &Directory,
    ticket: &str,
    request: &HttpRequest,
) -> Result<Principal, ApiError> {
    let invalid = || ApiError::unauthorized("unauthorized", "the ticket is not valid");
    let claims: Claims = signed::verify(directory, PURPOSE, ticket, "ticket")?;
    if percent_decode_str(request.match_info().query("threadId")).decode_utf8_lossy()
        != claims.thread
    {
        return Err(ApiError::forbidden("the ticket is for another thread"));
    }
    let caller = claims.user.into_iter().fold(Caller::tenant(&*claims.tenant), Caller::with_user);
    let mut principal = Principal::new(caller, [Scope::Read]);
    principal.standing = claims
        .token
        .map(|id| directory.by_token_id(id, |_| true))
        .transpose()?
        .map(|of_token| of_token.standing)
        .unwrap_or_default();
    principal.standing.tenant = Some(directory.tenant(&claims.tenant).ok_or_else(invalid)?);
    Ok(principal)
}
