//! Tickets, which stand in for the `Authorization` header because `EventSource` cannot set one.
//!
//! A ticket goes into a URL, and so into logs. It therefore only watches one thread, lasts five
//! minutes at most, and ends with the credential or the browser session that it was traded for.

use actix_web::{HttpRequest, web};
use jiff::{SignedDuration, Timestamp};
use percent_encoding::percent_decode_str;
use runbus_protocol::schema::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parent::Parent;
use super::principal::Principal;
use super::signed;
use crate::error::ApiError;
use crate::tenants::{Directory, Scope};

const LIFETIME: SignedDuration = SignedDuration::from_mins(5);
const PURPOSE: &str = "ticket";

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Ticket {
    ticket: String,
    #[schemars(with = "Time")]
    expires_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    #[serde(rename = "basis")]
    parent: Parent,
    thread: String,
    exp: i64,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Query {
    /// A ticket from `POST /v1/threads/{threadId}/ticket`, in place of the `Authorization` header.
    ticket: Option<String>,
}

pub(crate) fn issue(directory: &Directory, principal: &Principal, thread_id: &str) -> Ticket {
    let expires_at = principal.expiry_of_child(Timestamp::now(), LIFETIME);
    let claims = Claims {
        parent: Parent::of(directory, principal),
        thread: thread_id.to_owned(),
        exp: expires_at.as_second(),
    };
    Ticket { ticket: signed::sign(directory, PURPOSE, &claims), expires_at }
}

pub(super) fn in_query(request: &HttpRequest) -> Option<String> {
    web::Query::<Query>::from_query(request.query_string()).ok()?.0.ticket
}

pub(super) async fn redeem(
    directory: &Directory,
    ticket: &str,
    request: &HttpRequest,
) -> Result<Principal, ApiError> {
    let claims: Claims = signed::verify(directory, PURPOSE, ticket, "ticket")?;
    let thread_id = percent_decode_str(request.match_info().query("threadId")).decode_utf8_lossy();
    if thread_id != claims.thread {
        return Err(ApiError::forbidden("the ticket is for another thread"));
    }
    let principal = claims.parent.principal(directory, vec![Scope::Read]).await?;
    let expires_at = Timestamp::from_second(claims.exp).ok();
    Ok(Principal { expires_at, ..principal.ok_or_else(ApiError::revoked)? })
}
