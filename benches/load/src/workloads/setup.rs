//! What a round has to work with: the settings, and a way to get its server.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use runbus_server::new_token;
use tempfile::TempDir;

use super::peer::Peer;
use crate::server::{Launch, Server};
use crate::target::Target;
use crate::upstream::Upstream;

/// The settings that all workloads share.
pub struct Settings {
    /// The `runbus` command, with which a round starts its servers.
    pub runbus: PathBuf,
    /// The factor by which each workload's size is multiplied.
    pub scale: f64,
    /// How long [`super::Workload::Soak`] lasts.
    pub soak_duration: Duration,
    /// Where a server's data goes until its round is over.
    pub directory: PathBuf,
    /// The URL of a scratch database for [`super::Workload::Cluster`].
    pub postgres: Option<String>,
}

pub struct Setup<'s> {
    pub settings: &'s Settings,
    pub subject: Subject<'s>,
}

/// Which server a round measures.
pub enum Subject<'s> {
    /// The round starts its own hubs.
    Own,
    /// The user named a hub that is running already, and that keeps its own config.
    Named(Target),
    Peer(&'s Peer),
}

impl Settings {
    pub(super) fn postgres(&self) -> anyhow::Result<&str> {
        self.postgres
            .as_deref()
            .context("cluster needs a scratch database: give its URL with --postgres")
    }
}

impl Setup<'_> {
    pub fn scaled(&self, count: usize) -> usize {
        ((count as f64 * self.settings.scale).round() as usize).max(1)
    }

    /// A `time` that a small scale makes shorter, and a large one no longer.
    pub fn shortened(&self, time: Duration) -> Duration {
        time.mul_f64(self.settings.scale.clamp(0.02, 1.0))
    }

    pub fn data_directory(&self) -> anyhow::Result<TempDir> {
        TempDir::with_prefix_in("runbus-bench-", &self.settings.directory)
            .context("cannot make a data directory; --directory picks another place")
    }

    pub fn launch<'l>(&'l self, config: &'l str, token: &'l str) -> anyhow::Result<Launch<'l>> {
        let directory = self.data_directory()?;
        Ok(Launch { runbus: &self.settings.runbus, directory, config, token })
    }

    /// Gives the round's server. A hub that is started for the round has `config` as its config
    /// file.
    pub async fn start_hub(&self, config: &str) -> anyhow::Result<Server> {
        let token = new_token();
        match &self.subject {
            Subject::Own => self.launch(config, &token)?.hub(),
            Subject::Named(target) => Ok(Server::running(target.clone())),
            Subject::Peer(peer) => {
                self.launch(config, &token)?.peer(&peer.name, &peer.command, peer.dialect).await
            }
        }
    }

    /// Gives a server whose agent `default` is `upstream`.
    pub async fn start_relay(&self, upstream: &Upstream, config: &str) -> anyhow::Result<Server> {
        let config = upstream.config("default")? + config;
        let Subject::Peer(peer) = self.subject else { return self.start_hub(&config).await };
        let url = upstream.url()?;
        let command =
            Vec::from_iter(peer.command.iter().map(|word| word.replace("$UPSTREAM", &url)));
        self.launch(&config, &new_token())?.peer(&peer.name, &command, peer.dialect).await
    }

    /// Gives a server whose agent `default` runs inside the server's own process.
    pub async fn start_load_agent(&self) -> anyhow::Result<Server> {
        match self.subject {
            Subject::Own => self.launch("", &new_token())?.load_agent(),
            _ => self.start_hub("").await,
        }
    }
}
