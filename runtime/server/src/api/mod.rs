//! All routes as one actix-web service.
//!
//! | File | Job |
//! | --- | --- |
//! | `dispatch` | What happens to every request before and after its handler |
//! | `openapi` | The OpenAPI description, made from the tables of routes |

mod dispatch;
mod openapi;

use std::sync::Arc;

use actix_web::{HttpRequest, web};
use dispatch::Resource;
use ipnet::IpNet;
use runbus_bus::{AgentSpec, Caller, Hub};

use crate::auth::{AuthMode, Authenticator};
use crate::frontends::FRONTENDS;
use crate::request::ApiSettings;
use crate::routes::{self, RouteTable};
use crate::tenants::Directory;

/// Lists every table of routes, in the order in which paths are tried.
fn tables() -> impl Iterator<Item = &'static RouteTable> {
    std::iter::once(&routes::OWN).chain(FRONTENDS).chain([&openapi::ROUTES])
}

/// A hub's routes, together with a way to tell who is calling.
#[derive(Clone)]
pub struct Api {
    pub(crate) hub: Hub,
    pub(crate) settings: ApiSettings,
}

impl Api {
    /// Makes routes that accept the tokens and JWTs of the tenants in `directory`.
    pub fn new(directory: Directory) -> Self {
        Self::with_mode(directory.hub().clone(), AuthMode::Credentials(directory))
    }

    /// Makes routes that take any local request as the operator's. They refuse a request that shows
    /// signs of a proxy or of another machine, a foreign `Host`, and an `Origin` that is neither
    /// the hub's own nor one of `origins`.
    pub fn without_auth(directory: Directory, origins: Vec<String>) -> Self {
        Self::with_mode(directory.hub().clone(), AuthMode::Local { directory, origins })
    }

    /// Makes routes for a program that does its own authentication. `identify` says who sent a
    /// request, or returns `None` to refuse it. A caller may run, read and publish. The operator's
    /// routes are closed.
    pub fn with_host_auth(
        hub: Hub,
        identify: impl Fn(&HttpRequest) -> Option<Caller> + Send + Sync + 'static,
    ) -> Self {
        Self::with_mode(hub, AuthMode::Host(Arc::new(identify)))
    }

    /// Trusts the `X-Forwarded-For` header of requests that come from these networks.
    #[must_use]
    pub fn behind_proxies(mut self, proxies: Vec<IpNet>) -> Self {
        self.settings.authenticator = Arc::new(self.settings.authenticator.behind_proxies(proxies));
        self
    }

    /// Says that clients reach the routes under this path, which a proxy removes.
    #[must_use]
    pub fn under_public_path(mut self, path: &str) -> Self {
        self.settings.public_prefix = path.trim_end_matches('/').into();
        self
    }

    /// Lets the operator run any AG-UI endpoint, at `POST /v1/relay`. `make_upstream` makes the
    /// agent from a URL and an optional bearer key, or says what is wrong with them.
    #[must_use]
    pub fn relaying(
        mut self,
        make_upstream: impl Fn(&str, Option<&str>) -> Result<AgentSpec, String> + Send + Sync + 'static,
    ) -> Self {
        self.settings.make_upstream = Some(Arc::new(make_upstream));
        self
    }

    /// Adds the routes to an app or a scope:
    /// `web::scope("/ai").configure(|config| api.mount(config))`.
    pub fn mount(&self, config: &mut web::ServiceConfig) {
        let settings = Arc::new(self.settings.clone());
        for table in tables() {
            for routes in table.routes.chunk_by(|one, next| one.path == next.path) {
                let resource = Resource::new(&self.hub, &settings, routes, table.error_body);
                config.service(resource.into_service());
            }
        }
    }

    fn with_mode(hub: Hub, mode: AuthMode) -> Self {
        let settings = ApiSettings {
            authenticator: Arc::new(Authenticator::new(&hub, mode, Vec::new())),
            public_prefix: "".into(),
            make_upstream: None,
            owns_os_threads: false,
        };
        Self { hub, settings }
    }
}
