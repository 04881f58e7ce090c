//! A server's URL and the headers that go with it, whose values are secrets.

use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Url};
use runbus_adapters::secrets::Secrets;

use crate::error::SetupError;

/// Reads an HTTP URL. Its password and its query's values become secrets.
pub(crate) fn parse_url(url: &str, secrets: &mut Secrets) -> Result<Url, SetupError> {
    let url = runbus_client::http_url(url).ok_or(SetupError::Url)?;
    secrets.add(url.password().unwrap_or_default());
    for (_, value) in url.query_pairs() {
        secrets.add(&value);
    }
    Ok(url)
}

pub(crate) fn insert(
    headers: &mut HeaderMap,
    secrets: &mut Secrets,
    name: &str,
    value: &str,
) -> Result<(), SetupError> {
    let (Ok(name), Ok(mut sensitive)) =
        (HeaderName::try_from(name), HeaderValue::from_str(value.trim()))
    else {
        return Err(SetupError::Header(name.to_owned()));
    };
    sensitive.set_sensitive(true);
    // The part that matters comes after any scheme, such as `Bearer`.
    let credentials =
        value.trim().split_once(' ').filter(|_| name.as_str().ends_with("authorization"));
    secrets.add(credentials.map_or(value, |(_, credentials)| credentials).trim());
    headers.insert(name, sensitive);
    Ok(())
}

pub(crate) fn client() -> Result<Client, SetupError> {
    // Local servers close an idle connection after 5 s, and one that is closing fails its request.
    let builder = runbus_client::http_client().pool_idle_timeout(Duration::from_secs(2));
    builder.build().map_err(|error| SetupError::Client(error.to_string()))
}
