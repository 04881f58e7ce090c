//! Tickets, for `EventSource`, which cannot set headers.
//!
//! A ticket goes into a URL, and so into logs. It therefore only watches one thread, lasts five
//! minutes at most, and ends with the credential or the session that it was traded for.

use actix_web::HttpRequest;
use jiff::{SignedDuration, Timestamp};
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::basis::Basis;
use super::directory::Directory;
use super::principal::{Principal, Scope};
use super::signed;
use crate::call::parse_query;
use crate::error::ApiError;

const LIFETIME: SignedDuration = SignedDuration::from_mins(5);
const PURPOSE: &str = "ticket";

#[derive(Serialize, Deserialize)]
struct Claims {
    basis: Basis,
    thread: String,
    exp: i64,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Query {
    /// From `POST /v1/threads/{threadId}/ticket`, in place of the header.
    ticket: Option<String>,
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
        basis: Basis::of(directory, principal),
        thread: thread_id.to_owned(),
        exp: expires_at.as_second(),
    };
    (signed::sign(directory, PURPOSE, &claims), expires_at)
}

pub(super) fn in_query(request: &HttpRequest) -> Option<String> {
    parse_query::<Query>(request.query_string()).ok()?.ticket
}

pub(super) async fn redeem(
    directory: &Directory,
    ticket: &str,
    request: &HttpRequest,
) -> Result<Principal, ApiError> {
    let claims: Claims = signed::verify(directory, PURPOSE, ticket, "ticket")?;
    if percent_decode_str(request.match_info().query("threadId")).decode_utf8_lossy()
        != claims.thread
    {
        return Err(ApiError::forbidden("the ticket is for another thread"));
    }
    claims.basis.holder(directory, vec![Scope::Read]).await?.ok_or_else(ApiError::revoked)
}
