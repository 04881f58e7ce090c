//! The workloads, with their sizes. Unless a hub is named, each round gets a server of its own.

mod agents;
mod churn;
mod cluster;
mod growth;
mod idle;
mod in_process;
mod join;
mod list;
mod replay;
mod runs;
mod soak;
mod streams;
mod tenants;
mod viewers;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use runs::ShortRuns;
use streams::Streams;
use tempfile::TempDir;
use tokio::task::JoinSet;

use super::peer::Peer;
use super::report::{Figure, Row};
use super::server::Server;
use super::target::Target;

/// The default would stretch 100k starts over more than a minute.
const MANY_STARTS: &str = "limits.max_run_starts_per_minute = 100_000_000";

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
    /// Short runs, 64 at a time
    Runs,
    /// 8 viewers read a long run that has ended
    Replay,
    /// A run's viewers beside others who do not read, against alone
    Slow,
    /// The hub's memory for each of 9,000 idle viewers
    Viewers,
    /// A thread agent that emits one event at a time, and one subscriber, with no HTTP
    InProcess,
    /// The same agent, and one viewer over HTTP
    Thread,
    /// One long run of a program
    Stdio,
    /// One long run, relayed from an AG-UI endpoint
    Upstream,
    /// The hub's memory for each of 5,000 silent runs with a viewer
    Idle,
    /// Joining a thread of 1M events, against one of 100k with the same text
    Join,
    /// Listing among 100k threads, against among 10k
    List,
    /// A quiet tenant's delay beside a flooding one, against alone
    Tenants,
    /// The CPU time of an event at ten times the runs, viewers, run length and history
    Growth,
    /// `bulk` and `chat` on two nodes, against one on SQLite. It needs --postgres
    Cluster,
    /// Churn for --duration, and whether memory, descriptors and children end where they began
    Soak,
}

// What the command line says about every workload.
#[derive(clap::Args)]
pub struct Settings {
    /// Multiplies how much each workload does, from 0.001 to 10
    #[arg(long, default_value_t = 1.0, value_name = "FACTOR", value_parser = parse_scale)]
    pub scale: f64,
    /// How long `soak` lasts, from 1s to 24h
    #[arg(long, default_value = "15m", value_name = "TIME", conflicts_with = "named", value_parser = parse_duration)]
    pub duration: Duration,
    /// Where the hub's data goes until the round is over. Its disk is the one measured
    #[arg(long, default_value = ".", value_name = "DIR")]
    directory: PathBuf,
    /// A scratch database for `cluster`, which leaves its runs there
    #[arg(long, value_name = "URL")]
    postgres: Option<String>,
}

/// What one round has to work with.
pub struct Setup<'s> {
    pub settings: &'s Settings,
    pub subject: Subject<'s>,
}

pub enum Subject<'s> {
    /// Hubs that the round starts.
    Own,
    /// A hub that is running already, and keeps its own config.
    Named(Target),
    Peer(&'s Peer),
}

impl Workload {
    pub async fn measure(self, setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
        let unpaced = |runs, viewers, batch, requests| {
            Streams::unpaced(runs, viewers, batch, setup.scaled(requests))
        };
        let (bulk, chat) =
            (unpaced(16, 1, 64, 2000), Streams { is_paced: true, ..unpaced(200, 1, 1, 250) });
        let name = self.to_string();
        Ok(match self {
            Self::Batches => vec![unpaced(1, 1, 64, 5000).on_a_hub(setup, &name).await?],
            Self::Bulk => vec![bulk.on_a_hub(setup, &name).await?],
            Self::Posts => vec![unpaced(64, 1, 1, 1000).on_a_hub(setup, &name).await?],
            Self::Fanout => vec![unpaced(1, 1000, 64, 250).on_a_hub(setup, &name).await?],
            Self::Chat => vec![chat.on_a_hub(setup, &name).await?],
            Self::Runs => {
                let runs = ShortRuns { runs: setup.scaled(10_000), tokens: 20 };
                vec![runs.measure(&setup.start_hub(MANY_STARTS).await?.target, "runs").await?]
            }
            Self::Replay => vec![replay::measure(setup).await?],
            Self::Slow => {
                let streams = unpaced(1, 4, 64, 4000);
                let alone = streams.on_a_hub(setup, "alone").await?.named("slow/alone");
                let beside = Streams { stalled: 16, ..streams }.on_a_hub(setup, "beside").await?;
                let beside = beside.named("slow/beside").against(&alone, self.prize());
                vec![alone, beside]
            }
            Self::Viewers => vec![viewers::measure(setup).await?],
            Self::InProcess => vec![in_process::measure(setup).await?],
            Self::Thread => vec![agents::thread(setup).await?],
            Self::Stdio => vec![agents::stdio(setup).await?],
            Self::Upstream => vec![agents::upstream(setup).await?],
            Self::Idle => idle::measure(setup).await?,
            Self::Join => join::measure(setup).await?,
            Self::List => list::measure(setup).await?,
            Self::Tenants => tenants::measure(setup).await?,
            Self::Growth => growth::measure(setup).await?,
            Self::Cluster => cluster::measure(setup, bulk, chat).await?,
            Self::Soak => soak::measure(setup).await?,
        })
    }

    /// The figure that servers are compared by.
    pub fn prize(self) -> Figure {
        match self {
            Self::Chat => Figure::P99Ms,
            Self::Viewers | Self::Idle => Figure::KibEach,
            _ => Figure::DeliveriesPerSecond,
        }
    }

    /// Whether it only publishes and watches, and so needs nothing of a hub's config.
    fn suits_any_hub(self) -> bool {
        use Workload::*;
        matches!(self, Batches | Bulk | Posts | Fanout | Chat | Runs | Replay | Slow | Viewers)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl Settings {
    /// The workloads that were `asked` for if they can all be done, or else the usual ones.
    pub fn choose(&self, asked: &[Workload], is_hub_named: bool) -> anyhow::Result<Vec<Workload>> {
        let check = |workload: &Workload| match workload {
            _ if is_hub_named && !workload.suits_any_hub() => {
                bail!("{workload} needs a hub of its own, so it cannot go with --hub")
            }
            Workload::Cluster => self.postgres().map(drop),
            _ => Ok(()),
        };
        asked.iter().try_for_each(check)?;
        let all = Workload::value_variants().iter().copied();
        let usual = all.filter(|workload| *workload != Workload::Soak && check(workload).is_ok());
        Ok(if asked.is_empty() { usual.collect() } else { asked.to_vec() })
    }

    fn postgres(&self) -> anyhow::Result<&str> {
        self.postgres
            .as_deref()
            .context("cluster needs a scratch database: give its URL with --postgres")
    }
}

impl Setup<'_> {
    fn scaled(&self, count: usize) -> usize {
        ((count as f64 * self.settings.scale).round() as usize).max(1)
    }

    fn data_directory(&self) -> anyhow::Result<TempDir> {
        TempDir::with_prefix_in("runbus-bench-", &self.settings.directory)
            .context("cannot make a data directory; --directory picks another place")
    }

    async fn start_hub(&self, config: &str) -> anyhow::Result<Server> {
        let token = runbus::server::new_token();
        match &self.subject {
            Subject::Own => Server::hub(self.data_directory()?, config, &token),
            Subject::Named(target) => Ok(Server::running(target.clone())),
            Subject::Peer(peer) => Server::peer(peer, self.data_directory()?, config, &token).await,
        }
    }

    /// Starts a server whose agent `default` is in its own process.
    async fn start_talker(&self) -> anyhow::Result<Server> {
        match self.subject {
            Subject::Own => Server::talker(self.data_directory()?, &runbus::server::new_token()),
            _ => self.start_hub("").await,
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

fn parse_scale(text: &str) -> anyhow::Result<f64> {
    let scale = text.parse()?;
    ensure!((0.001..=10.0).contains(&scale), "it must be from 0.001 to 10");
    Ok(scale)
}

fn parse_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!((1..=24 * 3600).contains(&duration.as_secs()), "it must be from 1s to 24h");
    Ok(duration)
}
