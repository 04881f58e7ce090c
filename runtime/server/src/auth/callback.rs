//! A webhook agent's callback token, which publishes to its own run and does nothing else.
//!
//! The token names the run by the hub's own id, which no other run ever gets. So it is useless in a
//! later tenant of the same name.

use std::sync::Arc;

use actix_web::{FromRequest, HttpRequest, web};
use runbus_bus::Caller;
use runbus_store::RunKey;

use super::principal::{Access, Principal};
use crate::error::ApiError;
use crate::tenants::Directory;

/// Admits the holder of the token for `run`, if `request` publishes to that run.
pub(super) fn admit(
    run: RunKey,
    directory: Option<&Directory>,
    request: &HttpRequest,
    access: Access,
) -> Result<Principal, ApiError> {
    if access != Access::PublishOrCallback || !path_names(request, &run) {
        return Err(ApiError::forbidden("a callback token only publishes to its own run"));
    }
    let mut principal = Principal::new(Caller::tenant(run.thread.tenant.clone()), []);
    if let Some(directory) = directory {
        let tenant = directory.tenant(&run.thread.tenant).ok_or_else(ApiError::revoked)?;
        principal.revocation.tenant = Some(tenant);
    }
    principal.callback_run = Some(Arc::new(run));
    principal.count_request()?;
    Ok(principal)
}

fn path_names(request: &HttpRequest, run: &RunKey) -> bool {
    let own = (run.thread.thread_id.to_string(), run.id.to_string());
    web::Path::<(String, String)>::extract(request).into_inner().is_ok_and(|path| *path == own)
}
