//! Reaching a server from the command line, and deciding who may see the hub's token.
//!
//! `--token` goes wherever it is pointed. `RUNBUS_TOKEN` is often set for other reasons, so it goes
//! only to the hub that `RUNBUS_URL` names, or to a server on this machine once that has refused a
//! request with a hub's own error code.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, anyhow};
use runbus_client::reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use runbus_client::reqwest::{Client, Response, StatusCode, Url};
use runbus_client::{Error, HttpAgent, Rejection, http_client};

use super::terminal::printable;

/// Where `runbus serve` listens unless it is told otherwise.
pub const DEFAULT_HUB: &str = "http://127.0.0.1:8401";

#[derive(clap::Args)]
pub struct Credentials {
    /// A bearer token [default: RUNBUS_TOKEN, for a hub on this machine or at RUNBUS_URL]
    #[arg(long)]
    token: Option<String>,
    /// A header to send, as 'Name: value'; may be repeated
    #[arg(long = "header", short = 'H', value_name = "HEADER")]
    headers: Vec<String>,
}

/// A server, with the headers that it is allowed to see.
pub struct Remote {
    url: Url,
    client: Client,
    headers: HeaderMap,
    /// Holds `RUNBUS_TOKEN` until the server has shown that it may have it.
    withheld: Option<HeaderValue>,
}

impl Remote {
    /// Any AG-UI server.
    pub fn new(url: &str, credentials: &Credentials) -> anyhow::Result<Self> {
        let url = parse_url(url)?;
        let mut headers: HeaderMap =
            credentials.headers.iter().map(|line| header(line)).collect::<Result<_, _>>()?;
        if let Some(token) = &credentials.token {
            headers.insert(AUTHORIZATION, bearer(token)?);
        }
        let ambient = variable("RUNBUS_TOKEN").filter(|_| !headers.contains_key(AUTHORIZATION));
        let withheld = ambient.as_deref().map(bearer).transpose()?;
        let mut remote = Self { url, client: http_client().build()?, headers, withheld };
        let hub = variable("RUNBUS_URL").and_then(|hub| parse_url(&hub).ok());
        if hub.is_some_and(|hub| hub.origin() == remote.url.origin()) {
            remote.send_token();
        }
        Ok(remote)
    }

    /// A server that the user has called a hub.
    pub fn hub(url: &str, credentials: &Credentials) -> anyhow::Result<Self> {
        let mut remote = Self::new(url, credentials)?;
        remote.send_token();
        Ok(remote)
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    pub fn agent(&self) -> Result<HttpAgent, Error> {
        Ok(HttpAgent::with_client(self.url.as_str(), self.client.clone())?
            .with_headers(self.headers.clone()))
    }

    /// A successful response from `url`, which is on this server. `timeout` covers its body too.
    pub async fn get(&self, url: Url, timeout: Duration) -> Result<Response, Error> {
        let request = self.client.get(url).headers(self.headers.clone()).timeout(timeout);
        Rejection::check(request.send().await?).await
    }

    /// Tries `request`, and tries it again if its refusal has released the token.
    pub async fn ask<T>(
        &mut self,
        request: impl AsyncFn(&Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        match request(self).await {
            Err(error) if self.release_token_for(&error) => request(self).await,
            answer => answer,
        }
    }

    /// If `error` is a local hub asking for the token, sends the token from now on and returns
    /// true.
    pub fn release_token_for(&mut self, error: &Error) -> bool {
        let Error::Rejected(refusal) = error else { return false };
        refusal.status == StatusCode::UNAUTHORIZED
            && refusal.code.as_deref() == Some("unauthorized")
            && is_loopback(&self.url)
            && self.send_token()
    }

    /// Adds the withheld token to the headers, and returns whether there was one.
    fn send_token(&mut self) -> bool {
        let Some(token) = self.withheld.take() else { return false };
        self.headers.insert(AUTHORIZATION, token);
        true
    }

    /// `error` in words that are safe to print, with what to do about it where that is known.
    pub fn explain(&self, error: Error) -> anyhow::Error {
        let origin = self.url.origin().ascii_serialization();
        let hint = match &error {
            Error::Transport(cause) => {
                let failed =
                    if cause.is_connect() { "cannot connect" } else { "lost the connection" };
                let root = anyhow::Chain::new(cause).last().map(ToString::to_string);
                return anyhow!("{failed} to {origin}: {}", printable(&root.unwrap_or_default()));
            }
            Error::Protocol(violation) => format!("\n{}", violation.code.advice()),
            Error::Run(error) => error.code.iter().map(|code| format!(" ({code})")).collect(),
            _ if error.status() != Some(StatusCode::UNAUTHORIZED) => String::new(),
            _ if self.withheld.is_some() => {
                format!(
                    "\nRUNBUS_TOKEN was not sent. If this is your hub, set RUNBUS_URL={origin}."
                )
            }
            _ if self.headers.contains_key(AUTHORIZATION) => String::new(),
            _ => "\nSet RUNBUS_TOKEN or pass --token.".into(),
        };
        anyhow!(printable(&format!("{error}{hint}")))
    }
}

/// Runs a command's future. A read of stdin that is still waiting does not hold up the exit.
pub fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    result
}

/// An id for a thread, a run or a message.
pub fn fresh_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// A URL, or an address on this machine as people type it, without `http://`.
pub fn parse_url(text: &str) -> anyhow::Result<Url> {
    let whole = runbus::client::http_url(text);
    whole.or_else(|| Url::parse(&format!("http://{text}")).ok().filter(is_loopback)).with_context(
        || format!("the URL must begin with http:// or https://, as in {DEFAULT_HUB}"),
    )
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn header(line: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let parsed = line
        .split_once(':')
        .and_then(|(name, value)| Some((name.trim().parse().ok()?, value.trim().parse().ok()?)));
    parsed.context("write a header as 'Name: value', on one line")
}

fn bearer(token: &str) -> anyhow::Result<HeaderValue> {
    format!("Bearer {}", token.trim()).parse().context("the token has a control character")
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}
