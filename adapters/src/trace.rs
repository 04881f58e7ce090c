//! Handing a run's trace on over HTTP.

use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use runbus_bus::ServerAddress;

/// What [`runbus_bus::AgentTrace`] gives, as a request takes it.
pub fn trace_headers(headers: Vec<(&'static str, String)>) -> HeaderMap {
    let header =
        |(name, value)| Some((HeaderName::from_static(name), HeaderValue::try_from(value).ok()?));
    headers.into_iter().filter_map(header).collect()
}

/// What a span says of `url`. The rest of it may hold a secret.
pub fn server_of(url: &Url) -> Option<ServerAddress> {
    Some(ServerAddress { host: url.host_str()?.to_owned(), port: url.port_or_known_default()? })
}
