//! Who is calling, and whether they may.
//!
//! | File | Job |
//! | --- | --- |
//! | `principal` | What a credential grants, and what a route demands |
//! | `directory`, `tenant`, `token` | The tenants and tokens that exist |
//! | `jwt`, `ticket`, `cookie`, `link` | Short-lived credentials for browsers |
//! | `keys` | What a tenant's JWTs are checked with |
//! | `basis`, `sessions` | What a ticket or a session was traded for; the sessions that are open |
//! | `signed` | Claims that the hub signs for itself |
//! | `callback` | A webhook agent's credential for one run |
//! | `local` | Who gets into a hub that asks for no credential |
//! | `address` | Where a request comes from, and how many may |

mod address;
mod basis;
mod callback;
pub(crate) mod cookie;
mod directory;
mod jwt;
mod keys;
mod link;
mod local;
mod principal;
mod sessions;
mod signed;
mod tenant;
pub(crate) mod ticket;
mod token;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use actix_web::HttpRequest;
use actix_web::http::header::{self, HeaderName};
use address::MinuteCounter;
pub(crate) use directory::unknown_tenant;
pub use directory::{Directory, DirectoryError};
use ipnet::IpNet;
pub use keys::KeySource;
pub(crate) use principal::{Access, Principal, Scope, Standing};
use runbus_bus::{Caller, Hub};
pub(crate) use tenant::check_agent_names;
pub use tenant::{JwtSettings, Secret, TenantSettings, WebhookSettings};
pub(crate) use token::TokenInfo;
pub use token::new_token;

use crate::error::ApiError;

/// With this many bytes a credential cannot be guessed, so it works even from an address that is
/// locked out. One bad client behind a shared address then shuts nobody else out.
const UNGUESSABLE_BYTES: usize = 32;

type Identify = dyn Fn(&HttpRequest) -> Option<Caller> + Send + Sync;

#[derive(Clone)]
pub(crate) enum Mode {
    Credentials(Directory),
    Local { directory: Directory, origins: Vec<String> },
    Host(Arc<Identify>),
}

/// What every request passes before its handler.
pub(crate) struct Gate {
    pub mode: Mode,
    hub: Hub,
    proxies: Vec<IpNet>,
    failed_logins: MinuteCounter,
    requests: Option<MinuteCounter>,
}

impl Gate {
    pub fn new(mode: Mode, hub: &Hub, proxies: Vec<IpNet>) -> Self {
        let limits = hub.limits();
        Self {
            mode,
            hub: hub.clone(),
            proxies,
            failed_logins: MinuteCounter::new(limits.max_failed_logins_per_minute, "failed logins"),
            requests: limits
                .max_requests_per_address_per_minute
                .map(|limit| MinuteCounter::new(limit, "requests")),
        }
    }

    pub fn directory(&self) -> Result<&Directory, ApiError> {
        match &self.mode {
            Mode::Credentials(directory) | Mode::Local { directory, .. } => Ok(directory),
            Mode::Host(_) => {
                Err(ApiError::forbidden("this hub's host does its own authentication"))
            }
        }
    }

    /// Says who `request` is from, if they meet `access` and are within their limits.
    pub async fn admit(
        &self,
        request: &HttpRequest,
        access: Access,
    ) -> Result<Principal, ApiError> {
        if let Mode::Local { origins, .. } = &self.mode {
            local::check(request, origins)?;
        }
        if access == Access::Anyone {
            return Ok(Principal::nobody());
        }
        if let Some(requests) = &self.requests {
            requests.count(self.address(request), Instant::now())?;
        }
        if let Some(run) = bearer(request).and_then(|token| self.hub.run_of_token(token)) {
            return callback::admit(run, self.directory().ok(), request, access);
        }
        let principal = match &self.mode {
            Mode::Credentials(directory) => self.authenticate(directory, request, access).await?,
            Mode::Local { directory, .. } => bearer(request)
                .and_then(|token| directory.by_token(token).ok())
                .unwrap_or_else(Principal::operator),
            Mode::Host(identify) => Principal::of_host(
                identify(request)
                    .ok_or_else(|| ApiError::unauthorized("unauthorized", "sign in first"))?,
            ),
        };
        let principal = principal.acting_for(request.headers().get("x-runbus-user"))?;
        principal.standing.count_request()?;
        principal.require(access)?;
        Ok(principal)
    }

    async fn authenticate(
        &self,
        directory: &Directory,
        request: &HttpRequest,
        access: Access,
    ) -> Result<Principal, ApiError> {
        let verdict = match (bearer(request), access) {
            (Some(credential), _) => {
                if credential.len() < UNGUESSABLE_BYTES {
                    self.failed_logins.check(self.address(request), Instant::now())?;
                }
                match directory.by_token(credential) {
                    // Boxed, so that other requests do not carry the room that a fetch of keys needs.
                    Err(_) if jwt::is_jwt(credential) => {
                        Box::pin(jwt::authenticate(directory, credential)).await
                    }
                    verdict => verdict,
                }
            }
            (None, Access::Watch) if let Some(ticket) = ticket::in_query(request) => {
                Box::pin(ticket::redeem(directory, &ticket, request)).await
            }
            (None, _) if let Some(key) = cookie::key_in(request) => {
                Box::pin(cookie::redeem(directory, key, request)).await
            }
            (None, _) => {
                return Err(ApiError::unauthorized(
                    "unauthorized",
                    "send the header Authorization: Bearer TOKEN",
                ));
            }
        };
        if verdict.as_ref().is_err_and(|error| error.code == "unauthorized") {
            self.failed_logins.count(self.address(request), Instant::now())?;
        }
        verdict
    }

    fn address(&self, request: &HttpRequest) -> Option<IpAddr> {
        let forwarded = request
            .headers()
            .get_all(header::X_FORWARDED_FOR)
            .filter_map(|value| value.to_str().ok());
        Some(address::client(request.peer_addr()?.ip(), forwarded.collect(), &self.proxies))
    }
}

fn text<'r>(request: &'r HttpRequest, name: &HeaderName) -> Option<&'r str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

fn bearer(request: &HttpRequest) -> Option<&str> {
    let (scheme, credential) = text(request, &header::AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| credential.trim())
}
