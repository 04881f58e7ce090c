//! `runbus serve`: starts a hub from flags, variables and the config file, and runs it until a
//! signal.

mod banner;
mod console;
mod jwks;
mod parent_watch;
mod signals;
pub mod store;
mod webhooks;

use std::collections::{BTreeMap, BTreeSet};
use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use clap::builder::BoolishValueParser;
use runbus::otlp::{self, Exporter};
use runbus::server::{Api, Directory, Server, ServerOptions, WebhookMaker};
use runbus::{AgentSpec, Hub, StdioAgent, Tracing, UpstreamAgent};
use runbus_adapters::config::secrets;
use rustix::process::{Resource, getrlimit, setrlimit};

use tracing_subscriber::EnvFilter;

use self::signals::{Request, Signals};
use crate::admin_token;
use crate::config::Config;
use crate::data_dir::DEFAULT_DATA_DIR;

const DEFAULT_ADDRESS: &str = "127.0.0.1:8401";

/// Run the hub
///
/// Flags beat RUNBUS_* variables, which beat the config file. The admin token is RUNBUS_TOKEN, or
/// is made at the first start and kept in the data directory. RUNBUS_LOG sets the log level. SIGHUP
/// reloads the file's agents and tenants; SIGTERM and SIGINT let runs finish first.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  runbus serve                                     an echo agent, to try things out
  runbus serve --upstream http://127.0.0.1:8000/   in front of an AG-UI endpoint
  runbus serve -- python3 agent.py                 a process for each run
  runbus serve --config runbus.toml                many agents and tenants")]
pub struct Args {
    /// The TOML file of agents, tenants and limits
    #[arg(long, env = "RUNBUS_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The address to listen on [default: 127.0.0.1:8401]
    #[arg(long, env = "RUNBUS_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
    /// Where the database and the admin token are kept [default: runbus-data]
    #[arg(long, env = "RUNBUS_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// "sqlite" in the data directory, a postgres:// URL that several nodes share, or "memory" to
    /// keep nothing [default: sqlite]
    #[arg(long, env = "RUNBUS_STORE", value_name = "URL", hide_env_values = true)]
    store: Option<String>,
    /// Ask for no token. For loopback only; a proxy, or a foreign Host or Origin, is refused
    #[arg(long, env = "RUNBUS_NO_AUTH", value_parser = BoolishValueParser::new())]
    no_auth: bool,
    /// Let pages of this origin call the hub, or of any with "*". May be repeated
    #[arg(
        long = "cors-origin",
        env = "RUNBUS_CORS_ORIGINS",
        value_name = "ORIGIN",
        value_delimiter = ','
    )]
    cors_origins: Vec<String>,
    /// An AG-UI endpoint to serve as the agent `default`
    #[arg(long, env = "RUNBUS_UPSTREAM", value_name = "URL", hide_env_values = true)]
    upstream: Option<String>,
    /// Also serve the demo agents, which need no model
    #[arg(long, env = "RUNBUS_DEMO", value_parser = BoolishValueParser::new())]
    demo: bool,
    /// Write the log as one JSON object a line
    #[arg(long, env = "RUNBUS_LOG_JSON", value_parser = BoolishValueParser::new())]
    log_json: bool,
    /// Stop at once when standard input ends, so that the hub dies with the program that started it
    #[arg(long)]
    until_stdin_closes: bool,
    /// A program to run for each run of the agent `default`
    #[arg(last = true)]
    command: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    start_logging(args.log_json)?;
    raise_file_limit();
    // The variables may be meant for other programs too, so they never keep the hub from starting.
    let exporter =
        Exporter::from_env().inspect_err(|error| tracing::error!("no spans are sent: {error}"));
    let exporter = exporter.ok().flatten();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(serve(args, exporter.as_ref().map(Exporter::tracing)));
    if let Some(exporter) = exporter {
        exporter.shutdown();
    }
    served
}

/// Raises the limit on open files as far as is allowed. Each viewer takes a file descriptor, and
/// the usual soft limit is 1,024.
pub fn raise_file_limit() {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    let _ = setrlimit(Resource::Nofile, files);
}

async fn serve(args: Args, tracing: Option<Tracing>) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let config = args.load_config()?;
    let cors_origins = config.cors_origins(&args.cors_origins)?;
    let proxies = config.trusted_proxies()?;
    let address = args.address(&config)?;
    let public_url = config
        .public_url
        .as_deref()
        .map(reqwest::Url::parse)
        .transpose()
        .context("public_url is not a URL")?;
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}; --listen picks another address"))?;
    let local_url = format!("http://{}", reachable(listener.local_addr()?));
    let hub_url = public_url.as_ref().map_or(&*local_url, reqwest::Url::as_str);
    let data_dir =
        args.data_dir.clone().or(config.data_dir.clone()).unwrap_or(DEFAULT_DATA_DIR.into());
    let mut secrets = args.secrets(&config, &data_dir)?;
    let agents = args.agents(&config, &secrets, hub_url)?;
    let listeners = config.listeners()?;
    let webhooks = webhooks::OverHttp(config.allowed_webhooks()?);

    let (mut builder, data) =
        store::open(args.store.as_deref().or(config.store.as_deref()), data_dir, !args.no_auth)?;
    let token = admin_token::find_or_create(data.directory().filter(|_| !args.no_auth))?;
    // Runs that are recovered need their agents, and those that are ended need their listeners.
    for (name, spec) in agents {
        builder = builder.agent(&name, spec);
    }
    for (tenant, settings) in Directory::stored_webhooks(&builder)? {
        if !config.tenants.contains_key(&tenant)
            && let Ok(listener) = webhooks.make(&settings, false)
        {
            builder = builder.listener(&tenant, listener);
        }
    }
    for (tenant, listener) in listeners {
        builder = builder.listener(&tenant, listener);
    }
    if let Some(tracing) = tracing {
        builder = builder.tracing(tracing);
    }
    if let Some(url) = &public_url {
        builder = builder.public_url(url.as_str());
    }
    let hub = builder
        .limits(config.limits.clone())
        .publish_validation(config.publish.validation)
        .start()
        .context("the hub could not start")?;
    let directory =
        Directory::open(hub.clone(), &token.value, Some(Box::new(jwks::OverHttp))).await?;
    directory.configure(config.tenants).await?;
    directory.make_webhooks_with(webhooks);

    let api = if args.no_auth {
        Api::without_auth(directory.clone(), cors_origins.clone())
    } else {
        Api::new(directory.clone())
    };
    let api = api
        .behind_proxies(proxies)
        .relaying(console::connect)
        .under_public_path(public_url.as_ref().map_or("", reqwest::Url::path));
    let mut options = ServerOptions::default();
    options.cors_origins = cors_origins;
    let server = Server::start(api, listener, options)?;
    let token = (!args.no_auth).then_some(&token);
    let is_local = server.address().ip().is_loopback() && public_url.is_none();
    let link = console::link(hub_url, is_local, &directory, token);
    banner::print(server.address(), &hub, &data, token, &link);

    let mut parent_ended = std::pin::pin!(parent_watch::stdin_closed());
    loop {
        tokio::select! {
        () = &mut parent_ended, if args.until_stdin_closes => break hub.drain_within(Duration::ZERO).await,
                    request = signals.next() => if request == Request::Stop { break },
        }
        match args.reload(&hub, &directory, &mut secrets, hub_url).await {
            Ok(()) => tracing::info!("reloaded agents and tenants"),
            Err(error) => {
                tracing::error!("the config was not reloaded, and the old one stays: {error:#}");
            }
        }
    }
    tracing::info!("shutting down once runs have finished; a second signal stops them now");
    let second_signal = async {
        while signals.next().await != Request::Stop {}
        hub.drain_within(Duration::ZERO).await;
        std::future::pending().await
    };
    tokio::select! { () = server.shutdown() => {}, () = second_signal => {} }
    Ok(if hub.health().has_store_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

impl Args {
    fn load_config(&self) -> anyhow::Result<Config> {
        self.config.as_deref().map_or_else(|| Ok(Config::default()), Config::load)
    }

    /// The secrets in the file, the flags and the variables. No agent's program may inherit them.
    fn secrets(&self, config: &Config, data_dir: &Path) -> anyhow::Result<BTreeSet<String>> {
        let mut all: BTreeSet<String> = config.secrets().map(str::to_owned).collect();
        let admin_token = admin_token::find((!self.no_auth).then_some(data_dir))?;
        all.extend(otlp::secrets());
        all.extend(admin_token.map(|token| token.value));
        all.extend(self.store.iter().chain(&self.upstream).flat_map(|url| secrets::of_url(url)));
        if self.store.as_deref().or(config.store.as_deref()).is_some_and(store::is_postgres) {
            all.extend(std::env::var("PGPASSWORD"));
        }
        Ok(all)
    }

    /// Reads the file's agents and tenants again. `secrets` only grows, since a secret that the
    /// file no longer names is still in the hub's environment.
    async fn reload(
        &self,
        hub: &Hub,
        directory: &Directory,
        secrets: &mut BTreeSet<String>,
        hub_url: &str,
    ) -> anyhow::Result<()> {
        let config = self.load_config()?;
        secrets.extend(config.secrets().map(str::to_owned));
        let agents = self.agents(&config, secrets, hub_url)?;
        // A wrong webhook must be found before anything is changed.
        config.listeners()?;
        let webhooks = webhooks::OverHttp(config.allowed_webhooks()?);
        directory.configure(config.tenants).await?;
        directory.make_webhooks_with(webhooks);
        hub.set_agents(agents);
        Ok(())
    }

    fn address(&self, config: &Config) -> anyhow::Result<SocketAddr> {
        let given = self.listen.as_deref().or(config.listen.as_deref()).unwrap_or(DEFAULT_ADDRESS);
        let found = given
            .to_socket_addrs()
            .ok()
            .and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
        let address = found.with_context(|| {
            format!(
                "cannot listen on {given:?}: give an address and a port, such as {DEFAULT_ADDRESS}"
            )
        })?;
        ensure!(
            address.ip().is_loopback() || !self.no_auth,
            "--no-auth is for loopback only, and {address} can be reached from elsewhere"
        );
        Ok(address)
    }

    fn agents(
        &self,
        config: &Config,
        secrets: &BTreeSet<String>,
        hub_url: &str,
    ) -> anyhow::Result<BTreeMap<String, AgentSpec>> {
        let secrets: Vec<&str> = secrets.iter().map(String::as_str).collect();
        let mut agents = BTreeMap::new();
        if self.demo {
            agents.extend(
                runbus::demo::all().into_iter().map(|(name, spec)| (name.to_owned(), spec)),
            );
        }
        let configured = config.agents(&secrets, hub_url)?;
        let default = match (self.command.split_first(), &self.upstream) {
            // A command beats an upstream that comes from the variable, as any flag would.
            (Some(_), Some(upstream))
                if std::env::var("RUNBUS_UPSTREAM").ok().as_ref() != Some(upstream) =>
            {
                bail!("--upstream and a command cannot both be the agent `default`")
            }
            (Some((program, arguments)), _) => {
                let agent = StdioAgent::new(program, arguments);
                Some(secrets.into_iter().fold(agent, StdioAgent::secret).into())
            }
            (None, Some(url)) => Some(UpstreamAgent::new(url).context("--upstream")?.into()),
            (None, None) => configured.is_empty().then(runbus::demo::echo),
        };
        agents.extend(configured);
        if let Some(spec) = default {
            agents.insert("default".to_owned(), spec);
        }
        for (name, tenant) in &config.tenants {
            let checked = tenant.check_agents(|agent| agents.contains_key(agent));
            checked.map_err(|problem| anyhow!("tenant {name}: {problem}"))?;
        }
        Ok(agents)
    }
}

/// An address that reaches the hub from its own machine.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    address
}

fn start_logging(as_json: bool) -> anyhow::Result<()> {
    let level = std::env::var("RUNBUS_LOG").unwrap_or_else(|_| "info".into());
    // actix logs every viewer who leaves early as an error, rmcp logs URLs and messages unmasked,
    // tokio-postgres logs the values of each statement, and OpenTelemetry's details are of no use.
    let libraries = "actix_server=warn,rusqlite_migration=warn,actix_http=off,rmcp=off,tokio_postgres=off,opentelemetry=warn";
    let filter = EnvFilter::try_new(format!("{libraries},{level}")).context("RUNBUS_LOG")?;
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        // A failed write would be reported to stderr too, and that panics in whatever was logging.
        .log_internal_errors(false)
        .with_target(false);
    if as_json {
        logger.json().flatten_event(true).init();
    } else {
        logger.with_ansi(std::io::stderr().is_terminal()).init();
    }
    Ok(())
}
