//! A server to put load on: its address, and the credentials for it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use runbus_client::reqwest::Url;
use runbus_client::reqwest::header::HeaderMap;
use serde_json::Value;

use crate::connection::{Connection, Destination, Refused};
use crate::dialect::Dialect;
use crate::process::Process;
use crate::script::Script;

const UPKEEP_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A server to put load on.
#[derive(Clone)]
pub struct Target {
    destination: Destination,
    pub(crate) dialect: Dialect,
    /// The server's process, which is known only if the load tester started it.
    pub(crate) process: Option<Process>,
    /// The project that takes the load's threads, on a hub that has other threads too.
    pub(crate) project: Option<Arc<str>>,
}

impl Target {
    /// A server that the load tester started.
    pub(crate) fn child(
        address: SocketAddr,
        process: Process,
        dialect: Dialect,
        token: &str,
    ) -> Self {
        let destination =
            Destination { addresses: [address].into(), prefix: "".into(), headers: "".into() };
        Self { destination, dialect, process: Some(process), project: None }.with_token(token)
    }

    /// The running hub at `url`, which gets `extra_headers` with every request.
    pub fn named(url: &Url, extra_headers: &HeaderMap) -> anyhow::Result<Self> {
        ensure!(
            url.scheme() == "http",
            "the load speaks plain HTTP: name the hub's own address, behind whatever adds TLS"
        );
        let host = url.host_str().unwrap_or_default();
        let addresses = url.socket_addrs(|| None).with_context(|| format!("cannot find {host}"))?;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let mut headers = format!("host: {host}{port}\r\n");
        for (name, value) in extra_headers {
            headers += &format!("{name}: {}\r\n", String::from_utf8_lossy(value.as_bytes()));
        }
        let destination = Destination {
            addresses: addresses.into(),
            prefix: url.path().trim_end_matches('/').into(),
            headers: headers.into(),
        };
        Ok(Self { destination, dialect: Dialect::Runbus, process: None, project: None })
    }

    pub(crate) fn with_token(&self, token: &str) -> Self {
        let host = self.destination.addresses[0];
        let headers = format!("host: {host}\r\nauthorization: Bearer {token}\r\n").into();
        Self { destination: Destination { headers, ..self.destination.clone() }, ..self.clone() }
    }

    /// The same server, for requests that act for an end user.
    pub(crate) fn for_user(&self, user: &str) -> Self {
        let headers = format!("{}x-runbus-user: {user}\r\n", self.destination.headers).into();
        Self { destination: Destination { headers, ..self.destination.clone() }, ..self.clone() }
    }

    /// Returns once a hub has indexed every message, and has compacted this many `runs`.
    pub(crate) async fn finish_upkeep(&self, runs: usize) -> anyhow::Result<()> {
        let mut connection = self.connect().await?;
        // A search waits for the index.
        connection.request("GET", "/v1/threads?search=0", b"").await?;
        let compacted = format!("\nrunbus_runs_compacted_total {runs}\n");
        loop {
            let metrics = connection.request("GET", "/metrics", b"").await?;
            if memchr::memmem::find(&metrics, compacted.as_bytes()).is_some() {
                return Ok(());
            }
            tokio::time::sleep(UPKEEP_POLL_INTERVAL).await;
        }
    }

    /// Puts the load's threads into a new project, which keeps them apart from the hub's own.
    pub(crate) fn in_new_project(&self) -> Self {
        let project = format!("bench-{:012x}", uuid::Uuid::new_v4().as_u128() >> 80);
        Self { project: Some(project.into()), ..self.clone() }
    }

    /// Deletes the project's threads, if it has any.
    pub(crate) async fn delete_project(&self) -> anyhow::Result<()> {
        let Some(project) = &self.project else { return Ok(()) };
        match self.connect().await?.request("DELETE", format!("/v1/projects/{project}"), b"").await
        {
            Err(error) if !matches!(error.downcast_ref(), Some(Refused { status: 404, .. })) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// A run of `tokens` deltas, on a thread whose id begins with `name`.
    pub(crate) fn script(&self, name: impl std::fmt::Display, tokens: usize) -> Arc<Script> {
        let thread = match &self.project {
            Some(project) => format!("{name}.{project}"),
            None => name.to_string(),
        };
        Arc::new(Script::of_tokens(self.dialect, thread, tokens))
    }

    pub(crate) async fn connect(&self) -> anyhow::Result<Connection> {
        Connection::open(&self.destination).await
    }

    /// The server's resident memory. If `/proc` does not have it, a hub's `/health` is asked.
    pub(crate) async fn resident_bytes(&self) -> Option<f64> {
        if let Some(bytes) = self.process.and_then(Process::resident_bytes) {
            return Some(bytes);
        }
        let health: Value = self.connect().await.ok()?.get_json("/health").await.ok()?;
        health["memoryBytes"].as_f64()
    }

    /// How many KiB the server has grown by for each of `count` things, since it had `before`
    /// bytes.
    pub(crate) async fn kib_each(&self, before: Option<f64>, count: usize) -> Option<f64> {
        Some((self.resident_bytes().await? - before?) / 1024.0 / count as f64)
    }
}
