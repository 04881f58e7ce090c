//! `runbus bench`: load on a hub or on any AG-UI endpoint, with every event checked.
//!
//! | Module | Job |
//! | --- | --- |
//! | `workloads`, `endpoint` | What is done to a hub, in a file for each kind; and to an endpoint |
//! | `rounds`, `progress` | Their turns and limits, and what shows meanwhile |
//! | `script`, `checker` | The events of one run, and whether a viewer got exactly those |
//! | `target`, `server`, `peer` | What is under test, the child that it may be, and others' dialects |
//! | `connection`, `client` | A lean HTTP client, and the publisher and viewer on top of it |
//! | `talker`, `upstream` | The agents that the bench plays |
//! | `pace` | When paced requests are due |
//! | `meter`, `process` | The time, CPU and memory that a load took |
//! | `report` | Figures, their medians, the table, the plots and the page |
//!
//! The load runs on one thread, which leaves the other cores to the server.

mod checker;
mod client;
mod connection;
mod endpoint;
mod meter;
mod pace;
mod peer;
mod process;
mod progress;
mod report;
mod rounds;
mod script;
mod server;
mod talker;
mod target;
mod upstream;
mod workloads;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, ensure};
use report::Row;
use rounds::Rounds;
use target::Target;
use workloads::{Settings, Workload};

use super::remote::{self, Credentials, Remote};
use super::terminal::{aside, print};

/// Put load on a hub or an AG-UI endpoint, and check every event
///
/// Unless a server is named, each round starts a hub on loopback, with sync, repair and auth on. The
/// exit code is 2 if any event is lost, doubled, reordered or changed, and 1 if an endpoint's run
/// failed or a soak found a leak.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  runbus bench --html report.html                    the usual workloads, with plots
  runbus bench bulk chat --repeat 5                  the medians of five rounds
  runbus bench chat --hub http://10.0.0.7:8401       a hub of yours
  runbus bench --endpoint localhost:8000 --rate 20   an agent of yours")]
#[command(group = clap::ArgGroup::new("named").conflicts_with_all(["postgres", "directory", "peers"]))]
#[command(mut_arg("token", |token| token.requires("named")))]
#[command(mut_arg("headers", |headers| headers.requires("named")))]
pub struct Args {
    /// What to measure [default: all that can be, except soak]
    #[arg(value_name = "WORKLOAD", ignore_case = true)]
    workloads: Vec<Workload>,
    /// A running hub to load. What each round publishes there is deleted after it
    #[arg(long, value_name = "URL", group = "named")]
    hub: Option<String>,
    /// Any AG-UI endpoint to post runs to, in place of the workloads
    #[arg(long, value_name = "URL", group = "named", conflicts_with_all = ["workloads", "scale"])]
    endpoint: Option<String>,
    #[command(flatten)]
    credentials: Credentials,
    /// Rounds of each workload. Figures are their medians
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=100))]
    repeat: u8,
    #[command(flatten)]
    settings: Settings,
    /// How long one round may take
    #[arg(long, default_value = "5m", value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Print a JSON array in place of the table
    #[arg(long)]
    json: bool,
    /// Also write a report with plots, as one file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write each plot into this directory
    #[arg(long, value_name = "DIR")]
    svg: Option<PathBuf>,
    /// A file of other servers, which take turns with the hub, as `benches/race` gives it
    #[arg(long, hide = true)]
    peers: Option<PathBuf>,
    /// Serve the bench's thread agent at this address
    #[arg(long, hide = true)]
    talk_at: Option<SocketAddr>,
    /// Become the server of the bench that has this process id
    #[arg(long, hide = true)]
    serve_for: Option<u32>,
    /// The command of that server
    #[arg(last = true, hide = true, requires = "serve_for")]
    command: Vec<OsString>,
    #[command(flatten)]
    load: endpoint::Load,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(bench) = args.serve_for {
        return Err(server::serve_for(bench, &args.command));
    }
    if let Some(address) = args.talk_at {
        return remote::block_on(talker::serve(address));
    }
    let mut remote = match (&args.hub, &args.endpoint) {
        (Some(hub), _) => Some(Remote::hub(hub, &args.credentials)?),
        (_, Some(endpoint)) => Some(Remote::new(endpoint, &args.credentials)?),
        _ => None,
    };
    args.prepare_files()?;
    super::serve::raise_file_limit();
    if cfg!(debug_assertions) {
        aside("runbus: this is a debug build, so its figures say little\n");
    }
    let rows = remote::block_on(args.measure(remote.as_mut()));
    let rows = rows.map_err(|error| masked(&error, remote.as_ref()))?;

    print(&match args.json {
        true => serde_json::to_string_pretty(&rows)? + "\n",
        false => report::table::text(&rows),
    });
    for row in &rows {
        row.failures.iter().for_each(|failure| aside(&format!("{}: {failure}\n", row.name)));
    }
    args.write_files(&rows, remote.as_ref())?;
    Ok(ExitCode::from(u8::from(rows.iter().any(|row| !row.failures.is_empty()))))
}

impl Args {
    async fn measure(&self, remote: Option<&mut Remote>) -> anyhow::Result<Vec<Row>> {
        let (repeat, timeout) = (self.repeat.into(), self.timeout);
        let named = match remote {
            Some(remote) if self.endpoint.is_some() => {
                let probe = tokio::time::timeout(timeout, self.load.probe(remote)).await;
                let agent = probe.context("the first run took longer than --timeout allows")??;
                let measure = async || Ok(self.load.measure(&agent).await);
                let rows = Rounds::new(repeat, timeout)?.repeat("endpoint", measure).await?;
                return Ok(rows
                    .into_iter()
                    .map(|row| Row { server: origin(remote), ..row })
                    .collect());
            }
            remote => remote.map(|hub| Target::named(hub)).transpose()?,
        };
        let peers = self.peers.as_deref().map(peer::read).transpose()?.unwrap_or_default();
        let (mut rounds, mut rows) = (Rounds::new(repeat, timeout)?, Vec::new());
        for workload in self.settings.choose(&self.workloads, named.is_some())? {
            rows.extend(rounds.race(workload, &self.settings, named.as_ref(), &peers).await?);
        }
        Ok(rows)
    }

    /// A place that cannot be written to is better found before the load than after it.
    fn prepare_files(&self) -> anyhow::Result<()> {
        let page = self.html.as_deref();
        ensure!(!page.is_some_and(Path::is_dir), "--html takes the name of a file");
        for directory in page.and_then(Path::parent).into_iter().chain(self.svg.as_deref()) {
            std::fs::create_dir_all(directory)
                .with_context(|| format!("cannot make the directory {}", directory.display()))?;
        }
        Ok(())
    }

    fn write_files(&self, rows: &[Row], remote: Option<&Remote>) -> anyhow::Result<()> {
        let write = |file: &Path, text: String| {
            std::fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))
        };
        if let Some(file) = &self.html {
            write(file, report::page::html(&self.about(remote), rows))?;
        }
        if let Some(directory) = &self.svg {
            for (name, svg) in report::plot::all(rows) {
                write(&directory.join(name).with_extension("svg"), svg)?;
            }
        }
        Ok(())
    }

    fn about(&self, remote: Option<&Remote>) -> String {
        use std::env::consts::{ARCH, OS};
        format!(
            "Load on {} by runbus {}{}, from {OS} on {} {ARCH} cores, at {}. Scale: {}. Rounds: {}.",
            remote.map_or("loopback".into(), origin),
            env!("CARGO_PKG_VERSION"),
            if cfg!(debug_assertions) { " (a debug build)" } else { "" },
            std::thread::available_parallelism().map_or(1, usize::from),
            humantime::format_rfc3339_seconds(SystemTime::now()),
            self.settings.scale,
            self.repeat,
        )
    }
}

/// The rest of a URL may hold a secret.
fn origin(remote: &Remote) -> String {
    remote.url().origin().ascii_serialization()
}

/// `error` without the credentials, which a server's refusal may repeat.
fn masked(error: &anyhow::Error, remote: Option<&Remote>) -> anyhow::Error {
    let values = remote.into_iter().flat_map(|remote| remote.headers().values());
    let secrets = values.filter_map(|value| value.to_str().ok()?.split_whitespace().last());
    anyhow!(secrets.fold(format!("{error:#}"), |text, secret| text.replace(secret, "***")))
}
