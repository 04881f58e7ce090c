//! The workloads and their sizes. Unless a hub is named, each round gets a server of its own.
//!
//! To add a workload, add a variant to [`Workload`], whose comment is its line in `--help`, and an
//! arm to `Workload::measure`. `setup` gives a workload its server, `peer` describes the other
//! servers of a race, and every other file holds one kind of load.

mod agents;
mod churn;
mod cluster;
mod conversation;
mod growth;
mod heavy_loads;
mod idle;
mod in_process;
mod join;
mod list;
mod overload;
mod peer;
mod readers;
mod replay;
mod runs;
mod search;
mod service;
mod setup;
mod soak;
mod streams;
mod tenants;
mod turns;
mod viewers;

use std::fmt;

use anyhow::bail;
use clap::ValueEnum;
pub use peer::Peer;
use runs::ShortRuns;
pub use setup::{Settings, Setup, Subject};
use streams::Streams;
use tokio::task::JoinSet;

use crate::report::{Figure, Row};

/// Raises the limit on starts, whose default would stretch 100k starts over more than a minute.
const MANY_STARTS: &str = "limits.max_run_starts_per_minute = 100_000_000";

/// One kind of load on a hub.
#[derive(Debug, Clone, Copy, PartialEq, ValueEnum, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// The cost of a chat's turn, at 20 turns of history and at 200
    Turns,
    /// How many chatting users the hub holds while it adds under 20 ms at p99
    Service,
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
    /// Searching among 100k threads, against among 10k
    Search,
    /// The disk and the time that a conversation of 2,000 turns takes, against one of 200
    Conversation,
    /// The hub's memory for idle followers, and for 40 stalled joiners of a 50 MB thread
    Readers,
    /// A quiet tenant's delay beside a flooding one, against alone
    Tenants,
    /// A quiet tenant's delays beside large inputs, states, patches, searches, imports and readers
    Overload,
    /// The CPU time of an event at ten times the runs, viewers, run length and history
    Growth,
    /// `bulk` and `chat` on two nodes, against one on SQLite. It needs --postgres
    Cluster,
    /// Churn for --duration, and whether memory, descriptors and children end where they began
    Soak,
}

impl Workload {
    /// Checks that the workloads that were `asked` for can all be run. If none was asked for, gives
    /// all that can be run, except those that take longest.
    pub fn choose(
        asked: &[Self],
        settings: &Settings,
        is_hub_named: bool,
    ) -> anyhow::Result<Vec<Self>> {
        let check = |workload: &Self| match workload {
            _ if is_hub_named && !workload.suits_any_hub() => {
                bail!("{workload} needs a hub of its own, so it cannot go with --hub")
            }
            Self::Cluster => settings.postgres().map(drop),
            _ => Ok(()),
        };
        for workload in asked {
            check(workload)?;
        }
        let all = Self::value_variants().iter().copied();
        let is_long = |workload: &Self| {
            matches!(workload, Self::Service | Self::Conversation | Self::Overload | Self::Soak)
        };
        let usual = all.filter(|workload| !is_long(workload) && check(workload).is_ok());
        Ok(if asked.is_empty() { usual.collect() } else { asked.to_vec() })
    }

    pub(crate) async fn measure(self, setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
        let unpaced = |runs, viewers, batch, requests| {
            Streams::unpaced(runs, viewers, batch, setup.scaled(requests))
        };
        let bulk = unpaced(16, 1, 64, 2000);
        let chat = Streams { is_paced: true, ..unpaced(200, 1, 1, 250) };
        let name = self.to_string();
        Ok(match self {
            Self::Turns => turns::measure(setup).await?,
            Self::Service => service::measure(setup).await?,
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
                let beside =
                    beside.named("slow/beside").with_ratio_to(&alone, self.ranking_figure());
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
            Self::Search => search::measure(setup).await?,
            Self::Conversation => conversation::measure(setup).await?,
            Self::Readers => readers::measure(setup).await?,
            Self::Tenants => tenants::measure(setup).await?,
            Self::Overload => overload::measure(setup).await?,
            Self::Growth => growth::measure(setup).await?,
            Self::Cluster => cluster::measure(setup, bulk, chat).await?,
            Self::Soak => soak::measure(setup).await?,
        })
    }

    /// The figure that servers are compared by.
    pub(crate) fn ranking_figure(self) -> Figure {
        match self {
            Self::Turns => Figure::TurnCpuMs,
            Self::Service => Figure::Users,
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

/// Waits for all the tasks' results, and fails as soon as one task does.
async fn gather<T: 'static>(mut tasks: JoinSet<anyhow::Result<T>>) -> anyhow::Result<Vec<T>> {
    let mut results = Vec::new();
    while let Some(result) = tasks.join_next().await {
        results.push(result??);
    }
    Ok(results)
}
