//! What happens to every request before and after its handler.
//!
//! No handler can be reached except through here, so no route can forget to check its caller.

use std::rc::Rc;
use std::sync::Arc;

use actix_web::body::{BodySize, MessageBody};
use actix_web::http::{ConnectionType, Method, StatusCode, Version, header};
use actix_web::{HttpRequest, HttpResponse, web};
use runbus_bus::{Hub, TraceParent};
use serde::Deserialize;

use super::openapi;
use crate::auth::Access;
use crate::error::{ApiError, ErrorBody};
use crate::request::{ApiSettings, Body, Request, parse};
use crate::routes::{Reply, Route, in_pieces};
use crate::session::StreamQuery;

/// The routes that share one path.
pub(super) struct Resource {
    hub: Hub,
    settings: Arc<ApiSettings>,
    path: &'static str,
    /// Each route, with the names of the query parameters that it applies.
    routes: Vec<(&'static Route, Vec<String>)>,
    error_body: ErrorBody,
}

impl Resource {
    pub fn new(
        hub: &Hub,
        settings: &Arc<ApiSettings>,
        routes: &'static [Route],
        error_body: ErrorBody,
    ) -> Self {
        Self {
            hub: hub.clone(),
            settings: settings.clone(),
            path: routes[0].path,
            routes: routes.iter().map(|route| (route, openapi::query_names(route))).collect(),
            error_body,
        }
    }

    pub fn into_service(self) -> actix_web::Resource {
        // Under a scope such as `/ai`, the root is both `/ai` and `/ai/`.
        let patterns = if self.path == "/" { vec!["", "/"] } else { vec![self.path] };
        let resource = Rc::new(self);
        web::resource(patterns).to(move |http, payload| resource.clone().serve(http, payload))
    }

    async fn serve(self: Rc<Self>, http: HttpRequest, payload: web::Payload) -> HttpResponse {
        let is_http_1_0 = http.version() < Version::HTTP_11;
        let mut response =
            self.handle(http, payload).await.unwrap_or_else(|error| self.refuse(error));
        // actix would send a stream in chunks, which HTTP/1.0 does not have.
        if is_http_1_0 && response.body().size() == BodySize::Stream {
            response.head_mut().no_chunking(true);
            response.head_mut().set_connection_type(ConnectionType::Close);
        }
        response
    }

    async fn handle(&self, http: HttpRequest, payload: web::Payload) -> Reply {
        let found = self.routes.iter().find(|(route, _)| accepts(route, http.method()));
        let Some((route, query_names)) = found else {
            let message = format!("this route takes {}", self.methods());
            return Err(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", message));
        };
        let principal = self.settings.authenticator.admit(&http, route.access).await?;
        let mut hub = self.hub.for_caller(principal.caller.clone());
        if let Some(parent) = trace_parent(&http) {
            hub = hub.in_trace(if principal.is_end_users_own() {
                parent.untrusted()
            } else {
                parent
            });
        }
        let mut request = Request {
            hub,
            settings: self.settings.clone(),
            principal,
            body: Body::new(&http, payload),
            http,
            pattern: route.path,
            is_strict: route.is_strict(),
            merge_window: None,
        };
        if request.is_strict {
            parse::check_query(request.http.query_string(), query_names)?;
        }
        // This is read before the handler runs, so that a bad value cannot leave a run started.
        if route.streams_events() {
            request.merge_window = request.query::<StreamQuery>()?.merge_window()?;
        }
        if request.is_strict && !route.takes_body() && may_have_body(&request) {
            // The check is boxed so that it does not enlarge the future of every request.
            Box::pin(check_body_is_empty(&mut request)).await?;
        }
        if route.method != "GET" {
            let caller = request.principal.caller.clone();
            return (route.handler)(request).await.inspect_err(|error| {
                if error.status == StatusCode::TOO_MANY_REQUESTS {
                    self.hub.log_limit_met(&caller, error.code, &error.message);
                }
            });
        }
        // What anyone may get is part of the program, or has been counted already.
        let payer = (route.access != Access::Anyone).then(|| request.hub.clone());
        in_pieces::reply((route.handler)(request).await?, payer.as_ref())
    }

    fn refuse(&self, error: ApiError) -> HttpResponse {
        self.hub.count_refusal(error.code);
        let status = error.status.as_u16();
        tracing::debug!(route = self.path, status, code = error.code, "refused a request");
        let mut response = error.to_response(self.error_body);
        if error.status == StatusCode::METHOD_NOT_ALLOWED
            && let Ok(allowed) = self.methods().try_into()
        {
            response.headers_mut().insert(header::ALLOW, allowed);
        }
        response
    }

    fn methods(&self) -> String {
        self.routes.iter().map(|(route, _)| route.method).collect::<Vec<_>>().join(", ")
    }
}

/// A public GET route also answers HEAD, with which load balancers and monitors check health.
fn accepts(route: &Route, method: &Method) -> bool {
    route.method == method.as_str()
        || (method == Method::HEAD && route.method == "GET" && route.access == Access::Anyone)
}

fn trace_parent(request: &HttpRequest) -> Option<TraceParent> {
    let header = |name| request.headers().get(name)?.to_str().ok();
    TraceParent::parse(header("traceparent")?, header("tracestate"))
}

/// What follows a GET of no stated length is a WebSocket, and must not be read as a body.
fn may_have_body(request: &Request) -> bool {
    request.http.method() != Method::GET || request.body.content_length > Some(0)
}

/// Accepts `{}` and `null` as empty, since some clients send one with every request.
async fn check_body_is_empty(request: &mut Request) -> Result<(), ApiError> {
    #[derive(Deserialize)]
    #[serde(expecting = "no body")]
    struct NoFields {}
    request.json::<Option<NoFields>>().await.map(drop)
}
