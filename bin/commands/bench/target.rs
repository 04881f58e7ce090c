//! A server to put load on, and who to be there.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde_json::Value;

use super::connection::{Connection, Refused};
use super::peer::Dialect;
use super::process::Process;
use super::script::Script;
use crate::commands::remote::Remote;

#[derive(Clone)]
pub struct Target {
    pub addresses: Arc<[SocketAddr]>,
    /// What goes in front of every path.
    pub prefix: Arc<str>,
    /// The header lines that every request has.
    pub headers: Arc<str>,
    pub dialect: Dialect,
    /// Known if the bench started it.
    pub process: Option<Process>,
    /// Where the threads go, on a hub that has others too.
    pub project: Option<Arc<str>>,
}

impl Target {
    /// A server that the bench started.
    pub fn child(address: SocketAddr, process: Process, dialect: Dialect, token: &str) -> Self {
        let (prefix, headers) = Default::default();
        let (addresses, process) = ([address].into(), Some(process));
        Self { addresses, prefix, headers, dialect, process, project: None }.with_token(token)
    }

    /// A hub that the user named.
    pub fn named(hub: &Remote) -> anyhow::Result<Self> {
        let url = hub.url();
        ensure!(
            url.scheme() == "http",
            "the load speaks plain HTTP: name the hub's own address, behind whatever adds TLS"
        );
        let host = url.host_str().unwrap_or_default();
        let addresses = url.socket_addrs(|| None).with_context(|| format!("cannot find {host}"))?;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let mut headers = format!("host: {host}{port}\r\n");
        for (name, value) in hub.headers() {
            headers += &format!("{name}: {}\r\n", String::from_utf8_lossy(value.as_bytes()));
        }
        Ok(Self {
            addresses: addresses.into(),
            prefix: url.path().trim_end_matches('/').into(),
            headers: headers.into(),
            dialect: Dialect::Runbus,
            process: None,
            project: None,
        })
    }

    pub fn with_token(&self, token: &str) -> Self {
        let headers = format!("host: {}\r\nauthorization: Bearer {token}\r\n", self.addresses[0]);
        Self { headers: headers.into(), ..self.clone() }
    }

    /// Keeps the threads that follow apart from all that the hub has.
    pub fn in_new_project(&self) -> Self {
        let project = format!("bench-{:012x}", uuid::Uuid::new_v4().as_u128() >> 80);
        Self { project: Some(project.into()), ..self.clone() }
    }

    /// Deletes the project's threads, if it has any.
    pub async fn delete_project(&self) -> anyhow::Result<()> {
        let Some(project) = &self.project else { return Ok(()) };
        match self.connect().await?.ask("DELETE", format!("/v1/projects/{project}"), b"").await {
            Err(error) if !matches!(error.downcast_ref(), Some(Refused { status: 404, .. })) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// A run of `tokens` deltas, on a thread whose id begins with `name`.
    pub fn script(&self, name: impl std::fmt::Display, tokens: usize) -> Arc<Script> {
        let thread = match &self.project {
            Some(project) => format!("{name}.{project}"),
            None => name.to_string(),
        };
        Arc::new(Script::of_tokens(self.dialect, thread, tokens))
    }

    pub async fn connect(&self) -> anyhow::Result<Connection> {
        Connection::open(self).await
    }

    /// The server's resident memory. Where the system does not tell, a hub does.
    pub async fn resident_bytes(&self) -> Option<f64> {
        if let Some(bytes) = self.process.and_then(Process::resident_bytes) {
            return Some(bytes);
        }
        let health: Value = self.connect().await.ok()?.get_json("/health").await.ok()?;
        health["memoryBytes"].as_f64()
    }

    /// How many KiB the server has grown by for each of `count` things, since it had `before` bytes.
    pub async fn kib_each(&self, before: Option<f64>, count: usize) -> Option<f64> {
        Some((self.resident_bytes().await? - before?) / 1024.0 / count as f64)
    }
}
