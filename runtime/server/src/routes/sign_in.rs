//! Signing a browser in and out.

use actix_web::HttpResponse;
use actix_web::http::header;
use jiff::Timestamp;
use runbus_protocol::schema::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::table::Reply;
use crate::auth::{Principal, cookie, link};
use crate::request::Request;
use crate::tenants::Scope;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Identity {
    tenant: String,
    user: Option<String>,
    scopes: Vec<Scope>,
    operator: bool,
    #[schemars(with = "Option<Time>")]
    expires_at: Option<Timestamp>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "BrowserSession")]
#[serde(rename_all = "camelCase")]
pub(super) struct Session {
    /// The page sends this in the header `X-Runbus-Session`. The cookie is useless without it.
    key: String,
    #[schemars(with = "Time")]
    expires_at: Timestamp,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "SignInLink")]
pub(super) struct Link {
    /// The code in the link that `runbus serve` prints.
    code: String,
}

pub(super) async fn identity(request: Request) -> Reply {
    let principal = &request.principal;
    Ok(HttpResponse::Ok().json(Identity {
        tenant: principal.caller.tenant.to_string(),
        user: principal.caller.user.as_deref().map(str::to_owned),
        scopes: principal.scopes.to_vec(),
        operator: principal.is_operator(),
        expires_at: principal.expires_at,
    }))
}

pub(super) async fn with_credential(request: Request) -> Reply {
    request.principal.check_tradable()?;
    begin(&request, request.principal.clone()).await
}

pub(super) async fn with_link(mut request: Request) -> Reply {
    let Link { code } = request.json().await?;
    begin(&request, link::redeem(request.directory()?, code.trim()).await?).await
}

pub(super) async fn sign_out(request: Request) -> Reply {
    if request.directory().is_ok() {
        let http = request.http.clone();
        request
            .change_directory(async move |directory| cookie::end(directory, &http).await)
            .await?;
    }
    let removal = (header::SET_COOKIE, cookie::removal(&request.http));
    Ok(HttpResponse::NoContent().insert_header(removal).finish())
}

async fn begin(request: &Request, principal: Principal) -> Reply {
    let http = request.http.clone();
    let issued = request
        .change_directory(async move |directory| cookie::issue(directory, &principal, &http).await)
        .await?;
    Ok(HttpResponse::Ok()
        .insert_header((header::SET_COOKIE, issued.set_cookie))
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .json(Session { key: issued.key, expires_at: issued.expires_at }))
}
