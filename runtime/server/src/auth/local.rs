//! Who may use a hub that asks for no credential.
//!
//! Programs on the hub's own machine may, and so may the pages that its config names. Other pages
//! are refused, even if they use DNS rebinding, and so is every request that came through a proxy.

use std::net::IpAddr;

use actix_web::HttpRequest;
use actix_web::http::uri::Authority;
use actix_web::http::{Version, header};

use super::headers::text;
use crate::error::ApiError;

/// A header whose name contains one of these was added by a proxy or a tunnel.
const PROXY_HEADERS: &[&str] = &[
    "forwarded",
    "real-ip",
    "client-ip",
    "connecting-ip",
    "cdn-loop",
    "x-original-",
    "x-envoy-",
    "tailscale-",
];

pub(super) fn check(request: &HttpRequest, origins: &[String]) -> Result<(), ApiError> {
    if let Some(sign) = sign_of_proxy(request) {
        return Err(ApiError::forbidden(format!(
            "without authentication, the hub answers only to direct requests from its own machine, \
             and this one {sign}"
        )));
    }
    let host = text(request, &header::HOST).unwrap_or_default();
    if !host.parse().is_ok_and(is_loopback) {
        return Err(ApiError::forbidden(
            "without authentication, the hub answers only to a loopback Host",
        ));
    }
    match text(request, &header::ORIGIN) {
        Some(origin)
            if origin.strip_prefix("http://") != Some(host)
                && !origins.iter().any(|allowed| allowed == origin) =>
        {
            Err(ApiError::forbidden(
                "without authentication, the hub answers only to the origins that cors_origins names",
            ))
        }
        _ => Ok(()),
    }
}

fn sign_of_proxy(request: &HttpRequest) -> Option<String> {
    if request.peer_addr().is_some_and(|peer| !peer.ip().to_canonical().is_loopback()) {
        return Some("comes from an address that is not loopback".into());
    }
    let is_from_proxy = |name: &&header::HeaderName| {
        *name == header::VIA || PROXY_HEADERS.iter().any(|part| name.as_str().contains(part))
    };
    if let Some(name) = request.headers().keys().find(is_from_proxy) {
        return Some(format!("has a proxy's header, {name}"));
    }
    // A bare `proxy_pass` in nginx adds no header and makes `Host` loopback. Only the HTTP
    // version reveals it.
    (request.version() < Version::HTTP_11).then(|| "is HTTP/1.0, as nginx sends it".into())
}

fn is_loopback(authority: Authority) -> bool {
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost")
        || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use actix_web::test::TestRequest;

    use super::*;

    #[test]
    fn only_a_loopback_peer_gets_in() {
        let gets_in = |peer: &str| {
            let request = TestRequest::default().insert_header((header::HOST, "localhost"));
            check(&request.peer_addr(peer.parse().unwrap()).to_http_request(), &[]).is_ok()
        };
        let peers = ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1", "192.0.2.1:1"];
        assert_eq!(peers.map(gets_in), [true, true, true, false]);
    }
}
