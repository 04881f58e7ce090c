//! The routes as an actix-web service. Every request passes one door, which checks its route's rule.

use std::sync::Arc;

use actix_web::body::{BodySize, MessageBody};
use actix_web::http::{ConnectionType, Method, StatusCode, Version, header};
use actix_web::{HttpRequest, HttpResponse, Resource, web};
use ipnet::IpNet;
use runbus_bus::{AgentSpec, Caller, Hub};

use crate::auth::{Access, Directory, Gate, Mode};
use crate::call::Call;
use crate::error::ApiError;
use crate::routes::{Connect, ROUTES, Route};

/// A hub's routes, with a way to tell who is calling.
#[derive(Clone)]
pub struct Api {
    pub(crate) hub: Hub,
    pub(crate) gate: Arc<Gate>,
    /// What a proxy takes off the front of every path.
    pub(crate) public_prefix: Arc<str>,
    pub(crate) connect: Option<Arc<Connect>>,
    /// Whether its threads are a [`crate::Server`]'s, which outlast the runs. A host's may not.
    pub(crate) owns_threads: bool,
}

impl Api {
    /// Routes for the tokens, JWTs and tenants in `directory`.
    pub fn new(directory: Directory) -> Self {
        Self::with(directory.hub().clone(), Mode::Credentials(directory))
    }

    /// Routes that take any local request as the operator's. One that shows signs of a proxy or of
    /// another machine is refused, as is a foreign `Host`, and an `Origin` that is neither the hub's
    /// own nor one of `origins`.
    pub fn without_auth(directory: Directory, origins: Vec<String>) -> Self {
        Self::with(directory.hub().clone(), Mode::Local { directory, origins })
    }

    /// Routes under a host's own authentication. `identify` says whose a request is, or `None` to
    /// refuse it. A caller may run, read and publish; the operator's routes are closed.
    pub fn with_host_auth(
        hub: Hub,
        identify: impl Fn(&HttpRequest) -> Option<Caller> + Send + Sync + 'static,
    ) -> Self {
        Self::with(hub, Mode::Host(Arc::new(identify)))
    }

    /// Believes the `X-Forwarded-For` of requests that come from these networks.
    #[must_use]
    pub fn behind_proxies(self, proxies: Vec<IpNet>) -> Self {
        Self { gate: Arc::new(Gate::new(self.gate.mode.clone(), &self.hub, proxies)), ..self }
    }

    /// Says that clients reach the routes under this path, which a proxy removes.
    #[must_use]
    pub fn under_public_path(self, path: &str) -> Self {
        Self { public_prefix: path.trim_end_matches('/').into(), ..self }
    }

    /// Lets the operator run any AG-UI endpoint, at `POST /v1/relay`. `connect` makes the agent for a
    /// URL and an optional bearer key, or says what is wrong with them.
    #[must_use]
    pub fn relaying(
        self,
        connect: impl Fn(&str, Option<&str>) -> Result<AgentSpec, String> + Send + Sync + 'static,
    ) -> Self {
        Self { connect: Some(Arc::new(connect)), ..self }
    }

    /// Adds the routes to an app or a scope: `web::scope("/ai").configure(|config| api.mount(config))`.
    pub fn mount(&self, config: &mut web::ServiceConfig) {
        let api = Arc::new(self.clone());
        for routes in ROUTES.chunk_by(|one, next| one.path == next.path) {
            config.service(resource(&api, routes));
        }
    }

    fn with(hub: Hub, mode: Mode) -> Self {
        Self {
            gate: Arc::new(Gate::new(mode, &hub, Vec::new())),
            hub,
            public_prefix: "".into(),
            connect: None,
            owns_threads: false,
        }
    }

    async fn dispatch(
        self: Arc<Self>,
        routes: &'static [Route],
        request: HttpRequest,
        payload: web::Payload,
    ) -> HttpResponse {
        let is_http_1_0 = request.version() < Version::HTTP_11;
        let answer = async {
            // Load balancers and monitors check health with HEAD.
            let is_check = request.method() == Method::HEAD
                && (routes[0].method, routes[0].access) == ("GET", Access::Anyone);
            let is_meant = |route: &&Route| is_check || route.method == request.method().as_str();
            let route = routes.iter().find(is_meant).ok_or_else(|| wrong_method(routes))?;
            let principal = self.gate.admit(&request, route.access).await?;
            let mut call = Call::new(self.clone(), route, principal, request, payload)?;
            if call.has_unwanted_body() {
                // Boxed, so that other requests do not carry the room that reading it needs.
                Box::pin(call.check_body_is_empty()).await?;
            }
            (route.handler)(call).await
        };
        let mut response = answer.await.unwrap_or_else(|error| {
            self.hub.count_refusal(error.code);
            tracing::debug!(
                route = routes[0].path,
                status = error.status.as_u16(),
                code = error.code,
                "refused a request"
            );
            error.repeating_message(routes[0].path.starts_with("/copilotkit")).into_response()
        });
        // actix would chunk a stream for a client that knows no chunks.
        if is_http_1_0 && response.body().size() == BodySize::Stream {
            response.head_mut().no_chunking(true);
            response.head_mut().set_connection_type(ConnectionType::Close);
        }
        if response.status() == StatusCode::METHOD_NOT_ALLOWED
            && let Ok(allowed) = methods(routes).try_into()
        {
            response.headers_mut().insert(header::ALLOW, allowed);
        }
        response
    }
}

fn resource(api: &Arc<Api>, routes: &'static [Route]) -> Resource {
    let (api, path) = (api.clone(), routes[0].path);
    // Under a scope, its own path with no slash means the root too.
    let patterns = if path == "/" { vec!["", "/"] } else { vec![path] };
    web::resource(patterns)
        .to(move |request, payload| api.clone().dispatch(routes, request, payload))
}

fn methods(routes: &[Route]) -> String {
    routes.iter().map(|route| route.method).collect::<Vec<_>>().join(", ")
}

fn wrong_method(routes: &[Route]) -> ApiError {
    ApiError::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "wrong_method",
        format!("this route takes {}", methods(routes)),
    )
}
