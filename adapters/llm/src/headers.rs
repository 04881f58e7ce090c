//! A server's URL, the headers that go with it, and the client that sends them.

use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Url};

use crate::error::SetupError;

pub(crate) fn parse_url(url: &str) -> Result<Url, SetupError> {
    runbus_client::http_url(url).ok_or(SetupError::Url)
}

pub(crate) fn insert(headers: &mut HeaderMap, name: &str, value: &str) -> Result<(), SetupError> {
    let (Ok(name), Ok(mut sensitive)) =
        (HeaderName::try_from(name), HeaderValue::from_str(value.trim()))
    else {
        return Err(SetupError::Header(name.to_owned()));
    };
    sensitive.set_sensitive(true);
    headers.insert(name, sensitive);
    Ok(())
}

/// The part of a header's value that comes after any scheme, such as `Bearer`.
pub(crate) fn credentials<'v>(name: &str, value: &'v str) -> &'v str {
    let has_scheme = name.to_ascii_lowercase().ends_with("authorization");
    let parts = value.trim().split_once(' ').filter(|_| has_scheme);
    parts.map_or(value, |(_, credentials)| credentials).trim()
}

pub(crate) fn client() -> Result<Client, SetupError> {
    // Local servers close an idle connection after 5 s, and one that is closing fails its request.
    let builder = runbus_client::http_client().pool_idle_timeout(Duration::from_secs(2));
    builder.build().map_err(|error| SetupError::Client(error.to_string()))
}
