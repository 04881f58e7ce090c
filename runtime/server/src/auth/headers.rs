//! Reading the headers that carry credentials.

use actix_web::HttpRequest;
use actix_web::http::header::{AUTHORIZATION, HeaderName};

/// Reads a header that is not ASCII as empty, so that it fails a check and does not skip it.
pub(super) fn text<'r>(request: &'r HttpRequest, name: &HeaderName) -> Option<&'r str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

pub(super) fn bearer(request: &HttpRequest) -> Option<&str> {
    let (scheme, credential) = text(request, &AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(credential.trim())
}
