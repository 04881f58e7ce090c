//! Fetching a tenant's public keys.

use std::time::Duration;

use anyhow::ensure;
use futures::future::LocalBoxFuture;
use futures::{FutureExt, TryFutureExt};
use runbus::server::KeySource;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 1 << 20;

pub struct OverHttp;

impl KeySource for OverHttp {
    fn fetch(&self, url: &str) -> LocalBoxFuture<'static, Result<Vec<u8>, String>> {
        fetch(url.to_owned()).map_err(|error| format!("{error:#}")).boxed_local()
    }
}

async fn fetch(url: String) -> anyhow::Result<Vec<u8>> {
    let sent = runbus::client::http_client().timeout(TIMEOUT).build()?.get(url).send().await;
    let mut response = sent.map_err(reqwest::Error::without_url)?;
    ensure!(response.status().is_success(), "the answer was HTTP {}", response.status());
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= MAX_BYTES, "the answer is larger than {MAX_BYTES} bytes");
    }
    Ok(body)
}
