//! `runbus bench`: the flags of the load tester, and where its report goes. The load itself is in
//! `benches/load`.

mod progress;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, ensure};
use futures::{StreamExt, stream};
use runbus_load::{EndpointLoad, Failure, Peer, Rounds, Row, Settings, Target, Workload};
use tokio::signal::unix::{SignalKind, signal};

use super::remote::{self, Credentials, Remote};
use super::serve::raise_file_limit;
use super::terminal::{aside, print, printable};
use crate::data_dir::DEFAULT_DATA_DIR;

/// Put load on a hub or an AG-UI endpoint, and check every event
///
/// Unless a server is named, each round starts a hub on loopback, with sync, repair and auth on.
/// The exit code is 2 if any event is lost, doubled, reordered or changed, and 1 if an endpoint's
/// run failed or a soak found a leak.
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
    /// What to measure [default: all that can be, except turns and soak]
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
    /// Multiplies how much each workload does, from 0.001 to 10
    #[arg(long, default_value_t = 1.0, value_name = "FACTOR", value_parser = number_in(0.001, 10.0))]
    scale: f64,
    /// How long `soak` lasts, from 1s to 24h
    #[arg(long, default_value = "15m", value_name = "TIME", conflicts_with = "named", value_parser = parse_soak_duration)]
    duration: Duration,
    /// Where the hub's data goes until the round is over. Its disk is the one measured
    #[arg(long, default_value = ".", value_name = "DIR")]
    directory: PathBuf,
    /// A scratch database for `cluster`, which leaves its runs there
    #[arg(long, value_name = "URL")]
    postgres: Option<String>,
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
    /// A JSON file of other servers to race against the hub, as `benches/race` gives it
    #[arg(long, hide = true)]
    peers: Option<PathBuf>,
    /// Serve the load agent at this address. Earlier builds have this flag too, so they can be
    /// raced
    #[arg(long, hide = true)]
    talk_at: Option<SocketAddr>,
    /// Become the server of the bench that has this process id
    #[arg(long, hide = true)]
    serve_for: Option<u32>,
    /// The command of that server
    #[arg(last = true, hide = true, requires = "serve_for")]
    command: Vec<OsString>,
    #[command(flatten)]
    endpoint_args: EndpointArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "With --endpoint")]
struct EndpointArgs {
    /// Runs in a round. One more goes first, and is not timed
    #[arg(long, default_value_t = 100, value_name = "N", requires = "endpoint", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    runs: u32,
    /// The most runs under way at once [default: 10, or 1000 with --rate]
    #[arg(long, value_name = "N", requires = "endpoint", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    concurrency: Option<u16>,
    /// Runs to start each second, however the earlier ones fare
    #[arg(long, value_name = "N", requires = "endpoint", value_parser = number_in(0.01, 100_000.0))]
    rate: Option<f64>,
    /// What each run says to the agent, on a thread of its own
    #[arg(long, short, default_value = "Hello", value_name = "TEXT", requires = "endpoint")]
    message: String,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(bench) = args.serve_for {
        return Err(runbus_load::exec_server(bench, &args.command));
    }
    if let Some(address) = args.talk_at {
        return remote::block_on(serve_load_agent(address));
    }
    let mut remote = match (&args.hub, &args.endpoint) {
        (Some(hub), _) => Some(Remote::hub(hub, &args.credentials)?),
        (_, Some(endpoint)) => Some(Remote::new(endpoint, &args.credentials)?),
        _ => None,
    };
    args.prepare_files()?;
    raise_file_limit();
    if cfg!(debug_assertions) {
        aside("runbus: this is a debug build, so its figures say little\n");
    }
    let rows = match &mut remote {
        Some(endpoint) if args.endpoint.is_some() => remote::block_on(args.load_endpoint(endpoint)),
        hub => remote::block_on(args.load_hub(hub.as_ref())),
    };
    let rows = rows.map_err(|error| safe_to_print(&error, remote.as_ref()))?;

    if args.json {
        print(&(serde_json::to_string_pretty(&rows)? + "\n"));
    } else {
        print(&runbus_load::table(&rows));
    }
    for row in &rows {
        for failure in &row.failures {
            aside(&format!("{}: {failure}\n", row.name));
        }
    }
    args.write_files(&rows, remote.as_ref())?;
    Ok(ExitCode::from(u8::from(rows.iter().any(|row| !row.failures.is_empty()))))
}

/// Serves until the process is killed. The load tester reads the address from stdout.
async fn serve_load_agent(address: SocketAddr) -> anyhow::Result<ExitCode> {
    let token = std::env::var("RUNBUS_TOKEN")?;
    let server = runbus_load::serve_load_agent(address, DEFAULT_DATA_DIR, &token).await?;
    println!("http://{}", server.address());
    std::future::pending().await
}

impl Args {
    async fn load_hub(&self, hub: Option<&Remote>) -> anyhow::Result<Vec<Row>> {
        let named = hub.map(|hub| Target::named(hub.url(), hub.headers())).transpose()?;
        let peers = self.peers.as_deref().map(read_peers).transpose()?.unwrap_or_default();
        let settings = Settings {
            runbus: std::env::current_exe()?,
            scale: self.scale,
            soak_duration: self.duration,
            directory: self.directory.clone(),
            postgres: self.postgres.clone(),
        };
        let mut rounds = self.rounds()?;
        let mut rows = Vec::new();
        for workload in Workload::choose(&self.workloads, &settings, named.is_some())? {
            rows.extend(rounds.race(workload, &settings, named.as_ref(), &peers).await?);
        }
        Ok(rows)
    }

    async fn load_endpoint(&self, remote: &mut Remote) -> anyhow::Result<Vec<Row>> {
        let EndpointArgs { runs, concurrency, rate, ref message } = self.endpoint_args;
        let load = EndpointLoad { runs, concurrency, rate, message: message.clone() };
        tokio::time::timeout(self.timeout, probe(&load, remote))
            .await
            .context("the first run took longer than --timeout allows")?
            .context("the first run failed")?;
        self.rounds()?.load_endpoint(&load, &remote.agent()?, &origin(remote)).await
    }

    /// From here on a signal ends the round and not the process, so that the round can clean up.
    fn rounds(&self) -> std::io::Result<Rounds<progress::Stderr>> {
        let mut signals = stream::SelectAll::new();
        for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
            let mut signal = signal(kind)?;
            signals.push(stream::poll_fn(move |context| signal.poll_recv(context)));
        }
        Ok(Rounds::new(self.repeat.into(), self.timeout, signals.boxed_local(), progress::Stderr))
    }

    /// Makes the report's directories before the load, so that a bad path does not waste it.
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
            write(file, runbus_load::page(&self.about(remote), rows))?;
        }
        if let Some(directory) = &self.svg {
            for (name, svg) in runbus_load::plots(rows) {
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
            self.scale,
            self.repeat,
        )
    }
}

/// Makes a first run, which also finds out whether the endpoint is a hub that needs the token.
async fn probe(load: &EndpointLoad, remote: &mut Remote) -> anyhow::Result<()> {
    let outcome = remote.ask(async |remote| match load.probe(&remote.agent()?).await {
        Err(Failure::Request(error)) => Err(error),
        outcome => Ok(outcome),
    });
    Ok(outcome.await.map_err(|error| remote.explain(error))??)
}

fn read_peers(file: &Path) -> anyhow::Result<Vec<Peer>> {
    let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(file)?)?);
    read().with_context(|| format!("cannot read the peers in {}", file.display()))
}

/// A report names a server by its origin, since the rest of a URL may hold a secret.
fn origin(remote: &Remote) -> String {
    remote.url().origin().ascii_serialization()
}

/// An error may quote a server's refusal, which may hold control characters or repeat the
/// credentials.
fn safe_to_print(error: &anyhow::Error, remote: Option<&Remote>) -> anyhow::Error {
    let values = remote.into_iter().flat_map(|remote| remote.headers().values());
    let secrets = values.filter_map(|value| value.to_str().ok()?.split_whitespace().last());
    let text = printable(&format!("{error:#}"));
    anyhow!(secrets.fold(text, |text, secret| text.replace(secret, "***")))
}

fn number_in(least: f64, most: f64) -> impl Fn(&str) -> anyhow::Result<f64> + Clone {
    move |text| {
        let number = text.parse()?;
        ensure!((least..=most).contains(&number), "it must be from {least} to {most}");
        Ok(number)
    }
}

fn parse_soak_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!((1..=24 * 3600).contains(&duration.as_secs()), "it must be from 1s to 24h");
    Ok(duration)
}
