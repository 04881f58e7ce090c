//! `runbus bench`: load on a hub of its own, with every event checked.
//!
//! | Module | Job |
//! | --- | --- |
//! | `workloads` | What is done and measured; a file for each kind |
//! | `script`, `checker` | The events of one run, and whether a viewer got exactly those |
//! | `server`, `peer` | The child under test, and how other servers are spoken to |
//! | `meter`, `process` | The time, CPU and memory that a load took |
//! | `connection`, `client` | A lean HTTP client, and the publisher and viewer on top of it |
//! | `pace` | When paced requests are due |
//! | `report` | Figures, their medians, and the table |
//!
//! The load runs on one thread, which leaves the other cores to the hub.

mod checker;
mod client;
mod connection;
mod meter;
mod pace;
mod peer;
mod process;
mod report;
mod script;
mod server;
mod workloads;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use report::Row;
use tokio::signal::unix::{SignalKind, signal};
use workloads::{Setup, Workload};

/// Measure a hub that this command starts, and check every event
///
/// The hub has the default configuration: sync, repair and auth are on. All load stays on loopback.
/// The exit code is not 0 if any event is lost, doubled, reordered or changed.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  runbus bench                          every workload, once
  runbus bench bulk chat --repeat 5     the medians of five rounds
  runbus bench --scale 0.1 --json       a quick check")]
pub struct Args {
    /// What to measure [default: all]
    #[arg(value_name = "WORKLOAD", ignore_case = true)]
    workloads: Vec<Workload>,
    /// Rounds of each workload, each on a new hub. Figures are their medians
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100))]
    repeat: u32,
    /// Multiplies how much each workload does, from 0.001 to 10
    #[arg(long, default_value_t = 1.0, value_name = "FACTOR", value_parser = parse_scale)]
    scale: f64,
    /// Where the hub's data goes until the round is over. Its disk is the one measured
    #[arg(long, default_value = ".", value_name = "DIR")]
    directory: PathBuf,
    /// A scratch database for the workload `cluster`, which leaves its runs there
    #[arg(long, value_name = "URL")]
    postgres: Option<String>,
    /// How long one round may take
    #[arg(long, default_value = "5m", value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Print a JSON array in place of the table
    #[arg(long)]
    json: bool,
    /// Become the server of the bench that has this process id
    #[arg(long, hide = true)]
    serve_for: Option<u32>,
    /// The command of that server
    #[arg(last = true, hide = true, requires = "serve_for")]
    command: Vec<std::ffi::OsString>,
    /// A file of other servers, which take turns with the hub. `benches/race` writes it
    #[arg(long, hide = true)]
    peers: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(bench) = args.serve_for {
        return Err(server::serve_for(bench, &args.command));
    }
    super::serve::raise_file_limit();
    if cfg!(debug_assertions) {
        eprintln!("runbus: this is a debug build, so its figures say little");
    }
    let runtime = runtime()?;
    let rows = runtime.block_on(args.measure_until_stopped());
    // A round that was given up may have left a thread that is pacing or flooding.
    runtime.shutdown_background();
    let rows = rows?;
    println!(
        "{}",
        if args.json { serde_json::to_string_pretty(&rows)? } else { report::table(&rows) }
    );
    Ok(ExitCode::SUCCESS)
}

impl Args {
    /// Dropping a round is what ends its hub and removes its data.
    async fn measure_until_stopped(&self) -> anyhow::Result<Vec<Row>> {
        let [mut terminate, mut interrupt, mut hangup] = [
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::hangup())?,
        ];
        tokio::select! {
            biased;
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hangup.recv() => {}
            rows = self.measure() => return rows,
        }
        bail!("stopped by a signal")
    }

    async fn measure(&self) -> anyhow::Result<Vec<Row>> {
        let peers = self.peers.as_deref().map(peer::read).transpose()?.unwrap_or_default();
        let mut all = Workload::value_variants().to_vec();
        all.retain(|workload| !matches!(workload, Workload::Cluster) || self.postgres.is_some());
        let mut rows = Vec::new();
        for workload in if self.workloads.is_empty() { &all } else { &self.workloads } {
            let rivals = peers.iter().filter(|peer| peer.workloads.contains(workload));
            let mut entrants: Vec<_> =
                [None].into_iter().chain(rivals.map(Some)).map(|peer| (peer, Vec::new())).collect();
            for round in 0..self.repeat as usize {
                // No server always goes first.
                for turn in round..round + entrants.len() {
                    let turn = turn % entrants.len();
                    let (peer, rounds) = &mut entrants[turn];
                    let setup = Setup {
                        scale: self.scale,
                        directory: self.directory.clone(),
                        postgres: self.postgres.clone(),
                        peer: *peer,
                    };
                    let server = peer.map_or("runbus", |peer| &peer.name);
                    eprintln!("{workload} on {server}: round {} of {}", round + 1, self.repeat);
                    let mut measured = tokio::time::timeout(self.timeout, workload.measure(&setup))
                        .await
                        .with_context(|| format!("{workload} took longer than --timeout allows"))?
                        .with_context(|| format!("{workload} failed on {server}"))?;
                    measured.iter_mut().for_each(|row| row.server = server.into());
                    rounds.push(measured);
                }
            }
            rows.extend(entrants.iter().flat_map(|(_, rounds)| report::medians(rounds)));
        }
        Ok(rows)
    }
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

fn parse_scale(text: &str) -> anyhow::Result<f64> {
    let scale = text.parse()?;
    ensure!((0.001..=10.0).contains(&scale), "it must be from 0.001 to 10");
    Ok(scale)
}
