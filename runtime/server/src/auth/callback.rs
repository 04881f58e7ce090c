//! A webhook agent's callback token, which publishes to its own run and does nothing else.
//!
//! It names the run by the hub's own id, which no other run ever gets. So it opens nothing in a
//! later tenant of the same name.

use std::sync::Arc;

use actix_web::HttpRequest;
use runbus_bus::Caller;
use runbus_store::RunKey;

use super::{Access, Directory, Principal};
use crate::call::parse_path;
use crate::error::ApiError;

/// Admits the holder of the token for `run`, if `request` publishes to that.
pub(super) fn admit(
    run: RunKey,
    directory: Option<&Directory>,
    request: &HttpRequest,
    access: Access,
) -> Result<Principal, ApiError> {
    let own = (run.thread.thread_id.to_string(), run.id.to_string());
    if access != Access::Feed || parse_path::<(String, String)>(request)? != own {
        return Err(ApiError::forbidden("a callback token only publishes to its own run"));
    }
    let mut principal = Principal::new(Caller::tenant(run.thread.tenant.clone()), []);
    if let Some(directory) = directory {
        let tenant = directory.tenant(&run.thread.tenant).ok_or_else(ApiError::revoked)?;
        principal.standing.tenant = Some(tenant);
    }
    principal.run = Some(Arc::new(run));
    principal.standing.count_request().map(|()| principal)
}
