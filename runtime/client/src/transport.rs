//! The HTTP client that runbus uses wherever it calls out, and helpers that read its responses.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::{ACCEPT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{ClientBuilder, NoProxy, Proxy, Response, StatusCode, Url, redirect};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 5;
const LOOPBACK: &str = "localhost,127.0.0.0/8,::1";

/// Parses `text` as an absolute HTTP or HTTPS URL.
pub fn http_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// How long a response asks its caller to wait: by `Retry-After`, in seconds or as a date, or by
/// the finer `retry-after-ms` that some servers send beside it.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let seconds = |name, scale: f64| {
        Duration::try_from_secs_f64(text(name)?.parse::<f64>().ok()? * scale).ok()
    };
    let until = || DateTimeParser::new().parse_timestamp(text("retry-after")?).ok();
    seconds("retry-after-ms", 0.001)
        .or_else(|| seconds("retry-after", 1.0))
        .or_else(|| until()?.duration_since(Timestamp::now()).try_into().ok())
}

/// A `reqwest` builder that is ready for event streams.
///
/// - TLS is rustls on `ring`, and no process-wide provider is installed or needed. It trusts the
///   system's certificates; on Linux `SSL_CERT_FILE` and `SSL_CERT_DIR` name others. The builder's
///   own certificate settings have no effect on it.
/// - Only a 307 or 308 to the same origin is followed, five times at most. So a request keeps its
///   method, and its headers and messages go only to the server that they were meant for.
/// - A gzip response is unpacked. None is asked for, since a server that compresses a stream tends
///   to hold its events back.
/// - `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY` apply, but never to loopback.
/// - Connecting may take 10 seconds. A response may take any time.
pub fn http_client() -> ClientBuilder {
    static TLS: LazyLock<ClientConfig> = LazyLock::new(tls);
    let builder = reqwest::Client::builder()
        .tls_backend_preconfigured(TLS.clone())
        .redirect(redirects_to(|_| true))
        .referer(false)
        .default_headers(HeaderMap::from_iter([(
            ACCEPT_ENCODING,
            HeaderValue::from_static("identity"),
        )]))
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent(concat!("runbus/", env!("CARGO_PKG_VERSION")))
        .no_proxy();
    proxies().fold(builder, ClientBuilder::proxy)
}

/// The rule for redirects that [`http_client`] has, narrowed to the URLs that are allowed.
pub fn redirects_to(is_allowed: impl Fn(&Url) -> bool + Send + Sync + 'static) -> redirect::Policy {
    redirect::Policy::custom(move |attempt| {
        let earlier = attempt.previous();
        let keeps_method = matches!(
            attempt.status(),
            StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT
        );
        let keeps_origin = earlier.iter().all(|url| url.origin() == attempt.url().origin());
        if keeps_method
            && keeps_origin
            && earlier.len() <= MAX_REDIRECTS
            && is_allowed(attempt.url())
        {
            attempt.follow()
        } else {
            attempt.stop()
        }
    })
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
fn tls() -> ClientConfig {
    let builder =
        ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()
            .expect("ring supports the default TLS versions");
    // A container with no certificates trusts nobody, and can still speak plain HTTP.
    let verifying = builder.clone().with_platform_verifier();
    verifying
        .unwrap_or_else(|_| builder.with_root_certificates(RootCertStore::empty()))
        .with_no_client_auth()
}

fn proxies() -> impl Iterator<Item = Proxy> {
    let direct = format!("{LOOPBACK},{}", variable("NO_PROXY").unwrap_or_default());
    [
        variable("HTTP_PROXY").map(Proxy::http),
        variable("HTTPS_PROXY").map(Proxy::https),
        variable("ALL_PROXY").map(Proxy::all),
    ]
    .into_iter()
    .filter_map(move |proxy| Some(proxy?.ok()?.no_proxy(NoProxy::from_string(&direct))))
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).or_else(|_| std::env::var(name.to_lowercase()));
    value.ok().filter(|value| !value.is_empty())
}

/// The media type of `response`, in lower case and without parameters.
pub(crate) fn media_type(response: &Response) -> Option<String> {
    let header = response.headers().get(CONTENT_TYPE)?.to_str().ok()?;
    Some(header.split(';').next()?.trim().to_ascii_lowercase())
}

/// Reads into `body` until the response ends or `body` is longer than `limit`.
pub(crate) async fn read_body(
    response: &mut Response,
    body: &mut Vec<u8>,
    limit: usize,
) -> reqwest::Result<()> {
    while body.len() <= limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(())
}
