//! Which pages may call the hub, and which of them may send credentials.

use actix_cors::Cors;
use actix_web::Error;
use actix_web::body::MessageBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::header::{self, HeaderValue};
use actix_web::middleware::Next;

/// Lets the pages of `origins` call the hub. `"*"` means any.
pub(super) fn allowing(origins: Vec<String>) -> Cors {
    let cors = Cors::default().allow_any_method().allow_any_header().max_age(3600);
    let cors = cors.expose_headers([header::CONTENT_LOCATION, header::RETRY_AFTER]);
    if origins.iter().any(|origin| origin == "*") {
        return cors.allow_any_origin().send_wildcard();
    }
    cors.allowed_origin_fn(move |origin, _| origins.iter().any(|allowed| origin == allowed))
}

/// Lets an origin that is listed by name send credentials, even if the list also has `"*"`.
/// [`Cors`] cannot do this, since it grants credentials to all allowed origins or to none.
///
/// Such a page cannot use the console's session: its browser may send the cookie, but the key that
/// goes with it is in the console's own storage.
pub(super) fn grant_credentials<B: MessageBody>(
    origins: &[String],
    request: ServiceRequest,
    next: Next<B>,
) -> impl Future<Output = Result<ServiceResponse<B>, Error>> + use<B> {
    let is_named = |origin: &&HeaderValue| {
        *origin != "*" && origins.iter().any(|named| origin.as_bytes() == named.as_bytes())
    };
    let named = request.headers().get(header::ORIGIN).filter(is_named).cloned();
    async move {
        let mut response = next.call(request).await?;
        if let Some(origin) = named {
            let headers = response.headers_mut();
            headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            headers
                .insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        }
        Ok(response)
    }
}
