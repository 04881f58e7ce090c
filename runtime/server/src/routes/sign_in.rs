//! Signing a browser in and out.

use actix_web::HttpResponse;
use actix_web::http::header;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Answer;
use super::admin::to_its_end;
use crate::auth::{Principal, Scope, cookie};
use crate::call::Call;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Identity {
    tenant: String,
    user: Option<String>,
    scopes: Vec<Scope>,
    operator: bool,
    #[schemars(with = "Option<String>")]
    expires_at: Option<Timestamp>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Session {
    /// Goes in the header `X-Runbus-Session`. The cookie is worth nothing without it.
    key: String,
    #[schemars(with = "String")]
    expires_at: Timestamp,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Link {
    /// From the link that `runbus serve` prints.
    code: String,
}

pub(super) async fn identity(call: Call) -> Answer {
    let principal = &call.principal;
    Ok(HttpResponse::Ok().json(Identity {
        tenant: principal.caller.tenant.to_string(),
        user: principal.caller.user.as_deref().map(str::to_owned),
        scopes: principal.scopes.to_vec(),
        operator: principal.is_operator(),
        expires_at: principal.expires_at,
    }))
}

pub(super) async fn with_credential(call: Call) -> Answer {
    begin(&call, call.principal.clone()).await
}

pub(super) async fn with_link(mut call: Call) -> Answer {
    let Link { code } = call.json().await?;
    begin(&call, call.api.gate.directory()?.redeem_code(code.trim()).await?).await
}

pub(super) async fn sign_out(call: Call) -> Answer {
    if let Ok(directory) = call.api.gate.directory().cloned() {
        let request = call.request.clone();
        to_its_end(&call, async move { cookie::end(&directory, &request).await }).await?;
    }
    let removal = (header::SET_COOKIE, cookie::removal(&call.request));
    Ok(HttpResponse::NoContent().insert_header(removal).finish())
}

async fn begin(call: &Call, principal: Principal) -> Answer {
    let directory = call.api.gate.directory()?.clone();
    let request = call.request.clone();
    let issuing = async move { cookie::issue(&directory, &principal, &request).await };
    let issued = to_its_end(call, issuing).await?;
    Ok(HttpResponse::Ok()
        .insert_header((header::SET_COOKIE, issued.set_cookie))
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .json(Session { key: issued.key, expires_at: issued.expires_at }))
}
