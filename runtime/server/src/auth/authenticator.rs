//! The check that every request passes before it reaches its handler.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use actix_web::HttpRequest;
use actix_web::http::header;
use ipnet::IpNet;
use runbus_bus::{Caller, Hub};

use super::address::{self, AddressLimit};
use super::headers::bearer;
use super::principal::{Access, Principal};
use super::{callback, cookie, jwt, local, ticket};
use crate::error::ApiError;
use crate::tenants::{Directory, Scope};

/// A credential with this many bytes cannot be guessed, so it works even from an address that is
/// locked out. One bad client behind a shared address then shuts nobody else out.
const UNGUESSABLE_BYTES: usize = 32;

type Identify = dyn Fn(&HttpRequest) -> Option<Caller> + Send + Sync;

/// How the server learns who is calling.
#[derive(Clone)]
pub(crate) enum AuthMode {
    /// Each request carries a credential that the directory knows.
    Credentials(Directory),
    /// Any request from this machine counts as the operator's, unless a page outside `origins` sent
    /// it.
    Local { directory: Directory, origins: Vec<String> },
    /// The program that embeds the hub identifies its callers.
    Host(Arc<Identify>),
}

pub(crate) struct Authenticator {
    hub: Hub,
    mode: AuthMode,
    trusted_proxies: Vec<IpNet>,
    failed_logins: AddressLimit,
    requests: Option<AddressLimit>,
}

impl Authenticator {
    pub fn new(hub: &Hub, mode: AuthMode, trusted_proxies: Vec<IpNet>) -> Self {
        let limits = hub.limits();
        let max_requests = limits.max_requests_per_address_per_minute;
        Self {
            hub: hub.clone(),
            mode,
            trusted_proxies,
            failed_logins: AddressLimit::new(limits.max_failed_logins_per_minute, "failed logins"),
            requests: max_requests.map(|limit| AddressLimit::new(limit, "requests")),
        }
    }

    pub fn behind_proxies(&self, trusted_proxies: Vec<IpNet>) -> Self {
        Self::new(&self.hub, self.mode.clone(), trusted_proxies)
    }

    pub fn directory(&self) -> Result<&Directory, ApiError> {
        match &self.mode {
            AuthMode::Credentials(directory) | AuthMode::Local { directory, .. } => Ok(directory),
            AuthMode::Host(_) => {
                Err(ApiError::forbidden("this hub's host does its own authentication"))
            }
        }
    }

    /// Says who sent `request`. Fails unless they meet `access` and are within their limits.
    pub async fn admit(
        &self,
        request: &HttpRequest,
        access: Access,
    ) -> Result<Principal, ApiError> {
        if let AuthMode::Local { origins, .. } = &self.mode {
            local::check(request, origins)?;
        }
        if access == Access::Anyone {
            return Ok(Principal::new(Caller::tenant(""), []));
        }
        if let Some(requests) = &self.requests {
            requests.count(self.address(request), Instant::now())?;
        }
        if let Some(run) = bearer(request).and_then(|token| self.hub.run_of_token(token)) {
            return callback::admit(run, self.directory().ok(), request, access);
        }
        let mut principal = match &self.mode {
            AuthMode::Credentials(directory) => {
                self.authenticate(directory, request, access).await?
            }
            AuthMode::Local { directory, .. } => bearer(request)
                .and_then(|token| Principal::of_token(directory, token).ok())
                .unwrap_or_else(|| Principal::new(Caller::default(), Scope::ALL)),
            AuthMode::Host(identify) => {
                let caller =
                    identify(request).ok_or_else(|| ApiError::unauthorized("sign in first"));
                Principal::new(caller?, Scope::UNPRIVILEGED)
            }
        };
        if let Some(tenant) = request.headers().get("x-runbus-as-tenant") {
            principal = principal.visiting(tenant, self.directory()?)?;
        }
        let principal = principal.acting_for(request.headers().get("x-runbus-user"))?;
        // A blocked user's requests must not use up their tenant's allowance.
        let principal = principal.watching_user(&self.hub)?;
        principal.count_request()?;
        principal.require(access)?;
        Ok(principal)
    }

    /// The checks that may fetch keys are boxed, so that their large futures do not enlarge the
    /// future of every request.
    async fn authenticate(
        &self,
        directory: &Directory,
        request: &HttpRequest,
        access: Access,
    ) -> Result<Principal, ApiError> {
        let result = if let Some(credential) = bearer(request) {
            if credential.len() < UNGUESSABLE_BYTES {
                self.failed_logins.check(self.address(request), Instant::now())?;
            }
            match Principal::of_token(directory, credential) {
                Err(_) if jwt::is_jwt(credential) => {
                    Box::pin(jwt::authenticate(directory, credential)).await
                }
                result => result,
            }
        } else if access == Access::ReadOrTicket
            && let Some(ticket) = ticket::in_query(request)
        {
            Box::pin(ticket::redeem(directory, &ticket, request)).await
        } else if let Some(key) = cookie::key_in(request) {
            Box::pin(cookie::redeem(directory, key, request)).await
        } else {
            return Err(ApiError::unauthorized("send the header Authorization: Bearer TOKEN"));
        };
        if result.as_ref().is_err_and(|error| error.code == "unauthorized") {
            self.failed_logins.count(self.address(request), Instant::now())?;
        }
        result
    }

    fn address(&self, request: &HttpRequest) -> Option<IpAddr> {
        let forwarded = request.headers().get_all(header::X_FORWARDED_FOR);
        let forwarded = forwarded.filter_map(|value| value.to_str().ok()).collect();
        Some(address::client(request.peer_addr()?.ip(), forwarded, &self.trusted_proxies))
    }
}
