//! Where an MCP server is, which of its tools the model gets, and how to connect to it.

use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Client, Url};
use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RoleClient, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use runbus_adapters::config::secrets::is_option;
#[cfg(unix)]
use runbus_adapters::program::Program;
use runbus_adapters::secrets::Secrets;
use serde_json::json;
use tokio_util::sync::DropGuard;

use super::sessions::SessionClient;
use super::traffic::{Failure, Traffic};
use crate::error::SetupError;
use crate::headers;

/// Requests on one connection that await an HTTP answer. Further ones wait, within their timeout.
const MAX_OPEN_POSTS: usize = 256;

/// An MCP server, reached over a process's stdin and stdout or by Streamable HTTP.
#[derive(Clone)]
#[must_use]
pub struct McpServer {
    pub(super) name: String,
    pub(super) secrets: Secrets,
    transport: Transport,
    /// The tools that the model gets. `None` means all of them.
    offered: Option<Vec<String>>,
    /// The tools whose calls wait for a person. `None` means all of them.
    needing_approval: Option<Vec<String>>,
}

#[derive(Clone)]
enum Transport {
    #[cfg(unix)]
    Process(Program),
    Http {
        client: Client,
        url: Url,
        headers: HeaderMap,
    },
}

pub(super) struct Connection {
    pub service: RunningService<RoleClient, ClientConfig>,
    /// Ends the server's process, if it has one.
    _process: Option<DropGuard>,
}

impl McpServer {
    /// A server that is started as `program`. Its stderr goes to the log.
    #[cfg(unix)]
    pub fn stdio(name: impl Into<String>, program: Program) -> Self {
        Self::new(name.into(), program.secrets().clone(), Transport::Process(program))
    }

    /// A server at `url`. The values of its query and of `headers` are treated as secrets, unless
    /// they are plainly options, which the server's tools and results may well mention.
    pub fn http<'h>(
        name: impl Into<String>,
        url: &str,
        headers: impl IntoIterator<Item = (&'h str, &'h str)>,
    ) -> Result<Self, SetupError> {
        let mut secrets = Secrets::default();
        let mut all = HeaderMap::new();
        let url = headers::parse_url(url)?;
        // Errors quote the URL, and some services have their key in its path.
        secrets.add(url.as_str());
        secrets.add(url.password().unwrap_or_default());
        for (_, value) in url.query_pairs().filter(|(name, value)| !is_option(name, value)) {
            secrets.add(&value);
        }
        for (name, value) in headers {
            headers::insert(&mut all, name, value)?;
            if !is_option(name, value) {
                secrets.add(headers::credentials(name, value));
            }
        }
        let transport = Transport::Http { client: headers::client()?, url, headers: all };
        Ok(Self::new(name.into(), secrets, transport))
    }

    /// Gives the model these tools only.
    pub fn only(self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { offered: Some(tools.into_iter().map(Into::into).collect()), ..self }
    }

    /// Makes each call of these tools wait for a person.
    pub fn needs_approval_for(self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { needing_approval: Some(tools.into_iter().map(Into::into).collect()), ..self }
    }

    /// Makes each call of any of its tools wait for a person.
    pub fn needs_approval(self) -> Self {
        Self { needing_approval: None, ..self }
    }

    /// Masks `secret` in whatever the server says: in results, events and the log.
    pub fn secret(mut self, secret: &str) -> Self {
        self.secrets.add(secret);
        self
    }

    fn new(name: String, secrets: Secrets, transport: Transport) -> Self {
        Self { name, secrets, transport, offered: None, needing_approval: Some(Vec::new()) }
    }

    /// The tools that the settings name.
    pub(super) fn named(&self) -> impl Iterator<Item = &str> {
        self.offered.iter().chain(&self.needing_approval).flatten().map(String::as_str)
    }

    pub(super) fn offers(&self, tool: &str) -> bool {
        self.offered.as_ref().is_none_or(|names| names.iter().any(|name| name == tool))
    }

    pub(super) fn requires_approval(&self, tool: &str) -> bool {
        self.needing_approval.as_ref().is_none_or(|names| names.iter().any(|name| name == tool))
    }

    /// Begins with `initialize`, since older servers may ignore any other first request.
    pub(super) async fn connect(&self, traffic: &Traffic<'_>) -> Result<Connection, Failure> {
        let runbus = Implementation::new("runbus", env!("CARGO_PKG_VERSION"));
        let client = ClientConfig::new(ClientCapabilities::default(), runbus);
        let described = |connection: &Connection| json!(connection.service.peer_info());

        let older = client.clone().with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let opening = self.open(older.clone(), ClientLifecycleMode::Initialize);
        match traffic.exchange("initialize", json!(older), opening, described).await {
            Err(Failure::Refused(_)) => {}
            opened => return opened,
        }
        let preferred_versions = vec![ProtocolVersion::LATEST];
        let opening = self.open(client, ClientLifecycleMode::Discover { preferred_versions });
        traffic.exchange("server/discover", json!({}), opening, described).await
    }

    async fn open(
        &self,
        config: ClientConfig,
        mode: ClientLifecycleMode,
    ) -> Result<Connection, Failure> {
        match &self.transport {
            #[cfg(unix)]
            Transport::Process(program) => {
                let (pipes, process) = self.start(program)?;
                let service = config.serve_with_lifecycle(pipes, mode).await?;
                Ok(Connection { service, _process: Some(process) })
            }
            Transport::Http { client, url, headers } => {
                let headers = headers.iter().map(|(name, value)| (name.clone(), value.clone()));
                let settings = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(headers.collect())
                    .max_concurrent_requests(MAX_OPEN_POSTS);
                let transport = StreamableHttpClientTransport::with_client(
                    SessionClient(client.clone()),
                    settings,
                );
                Ok(Connection {
                    service: config.serve_with_lifecycle(transport, mode).await?,
                    _process: None,
                })
            }
        }
    }

    /// Starts the process. It ends, with its group, soon after the guard is dropped or with the
    /// runtime.
    #[cfg(unix)]
    fn start(
        &self,
        program: &Program,
    ) -> Result<((tokio::process::ChildStdout, tokio::process::ChildStdin), DropGuard), Failure>
    {
        use runbus_adapters::program::{LogSource, Pipe, Process};
        use tokio_util::sync::CancellationToken;

        /// How long a server has to exit by itself once its stdin has closed.
        const EXIT_WAIT: Duration = Duration::from_secs(2);

        let Process { group, stdin, stdout, stderr } = program.spawn().map_err(Failure::Lost)?;
        let log = program.log(LogSource::Mcp(self.name.clone()), &self.secrets);
        let closed = CancellationToken::new();
        let guard = closed.clone().drop_guard();
        tokio::spawn(async move {
            let _group = group;
            let logging = async {
                // The pipe is read to its end, since nothing here waits for the exit.
                Pipe::new(stderr, CancellationToken::new()).copy_to(log).await;
                closed.cancelled().await;
            };
            let exit_deadline = async {
                closed.cancelled().await;
                tokio::time::sleep(EXIT_WAIT).await;
            };
            tokio::select! { () = logging => {}, () = exit_deadline => {} }
        });
        Ok(((stdout, stdin), guard))
    }
}
