//! The workloads, with their sizes. Each round gets a hub of its own.

mod cluster;
mod idle;
mod in_process;
mod join;
mod list;
mod streams;
mod tenants;

use std::fmt;
use std::path::PathBuf;

use anyhow::Context;
use clap::ValueEnum;
use streams::Streams;
use tempfile::TempDir;
use tokio::task::JoinSet;

use super::peer::Peer;
use super::report::Row;
use super::server::Server;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// 1 run, 64 events a request
    Batches,
    /// 16 runs, 64 events a request
    Bulk,
    /// 64 runs, 1 event a request
    Posts,
    /// 1 run, 1,000 viewers, 64 events a request
    Fanout,
    /// 200 runs at 50 requests a second each
    Chat,
    /// A thread agent that emits one event at a time, and one subscriber, with no HTTP
    InProcess,
    /// The hub's memory for each of 5,000 silent runs with a viewer
    Idle,
    /// Joining a thread of 1M events, against one of 100k with the same text
    Join,
    /// Listing among 100k threads, against among 10k
    List,
    /// A quiet tenant's delay beside a flooding one, against alone
    Tenants,
    /// `bulk` and `chat` on two nodes, against one on SQLite. It needs --postgres
    Cluster,
}

/// What the command line says about every workload.
pub struct Setup<'s> {
    pub scale: f64,
    pub directory: PathBuf,
    pub postgres: Option<String>,
    /// What stands in for the hub.
    pub peer: Option<&'s Peer>,
}

impl Workload {
    pub async fn measure(self, setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
        let unpaced = |runs, viewers, batch, requests| Streams {
            runs,
            viewers,
            batch,
            requests: setup.scaled(requests),
            is_paced: false,
        };
        let (bulk, chat) =
            (unpaced(16, 1, 64, 2000), Streams { is_paced: true, ..unpaced(200, 1, 1, 250) });
        let streams = match self {
            Self::Batches => unpaced(1, 1, 64, 5000),
            Self::Bulk => bulk,
            Self::Posts => unpaced(64, 1, 1, 1000),
            Self::Fanout => unpaced(1, 1000, 64, 250),
            Self::Chat => chat,
            Self::InProcess => return in_process::measure(setup).await,
            Self::Idle => return idle::measure(setup).await,
            Self::Join => return join::measure(setup).await,
            Self::List => return list::measure(setup).await,
            Self::Cluster => return cluster::measure(setup, bulk, chat).await,
            Self::Tenants => return tenants::measure(setup).await,
        };
        let hub = setup.start_hub("").await?;
        Ok(vec![streams.measure(&hub.target, &self.to_string()).await?])
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl Setup<'_> {
    fn scaled(&self, count: usize) -> usize {
        ((count as f64 * self.scale).round() as usize).max(1)
    }

    fn data_directory(&self) -> anyhow::Result<TempDir> {
        TempDir::with_prefix_in("runbus-bench-", &self.directory)
            .context("cannot make a data directory; --directory picks another place")
    }

    async fn start_hub(&self, config: &str) -> anyhow::Result<Server> {
        let (directory, token) = (self.data_directory()?, runbus::server::new_token());
        match self.peer {
            Some(peer) => Server::peer(peer, directory, config, &token).await,
            None => Server::hub(directory, config, &token),
        }
    }
}

/// What all the tasks give, or the first error as soon as there is one.
async fn gather<T: 'static>(mut tasks: JoinSet<anyhow::Result<T>>) -> anyhow::Result<Vec<T>> {
    let mut results = Vec::new();
    while let Some(result) = tasks.join_next().await {
        results.push(result??);
    }
    Ok(results)
}
