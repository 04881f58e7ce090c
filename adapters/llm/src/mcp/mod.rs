//! Tools from MCP servers.
//!
//! Each tenant has a connection of its own to each server, which its runs share. A request that may
//! have had an effect is never sent twice.
//!
//! | File | Job |
//! | --- | --- |
//! | `traffic` | Recording requests and replies as events of the run |
//! | `sessions` | Telling when an HTTP server has lost our session |
//! | `server` | [`McpServer`]: where a server is, and how to connect to it |

mod server;
mod sessions;
mod traffic;

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use parking_lot::Mutex;
use rmcp::model::{CallToolRequestParams, PaginatedRequestParams};
use runbus_protocol::types::{self, Content, ContentPart, DataSource, MediaPart, Source, Value};
use serde_json::json;

use server::Connection;
pub use server::McpServer;
use traffic::{Failure, Traffic};

use crate::error::Error;
use crate::history::text_part;
use crate::host::Host;
use crate::text::start_of;
use crate::tool::{Call, Output};

/// The most connections to one server. Past this, the one that was used longest ago closes once its
/// runs have ended.
const MAX_CONNECTIONS: usize = 32;
const MAX_PAGES: usize = 100;
/// How long a server may take to start, which may include installing a package, and to list its
/// tools.
const SETUP_TIMEOUT: Duration = Duration::from_secs(60);
/// The limit on one result's images, in base64. Anthropic takes no larger image.
const MAX_IMAGE_BYTES: usize = 5 << 20;

/// The model gets at most this much of a server's instructions, which is some 10,000 tokens.
const MAX_INSTRUCTIONS_BYTES: usize = 32 << 10;

/// One tenant's connection. It is locked while it connects, so that runs which start together start
/// one process.
type SharedConnection = Arc<tokio::sync::Mutex<Option<Arc<Connection>>>>;

/// A server, and each tenant's connection to it.
pub(crate) struct Connections {
    server: McpServer,
    by_tenant: Mutex<IndexMap<Arc<str>, SharedConnection>>,
}

/// What a server offers one run.
pub(crate) struct Offer<'a> {
    pub tools: Vec<(types::Tool, McpTool<'a>)>,
    /// What the server has to tell the model, under a heading, or nothing.
    pub instructions: String,
}

/// One of a server's tools, for one run.
pub(crate) struct McpTool<'a> {
    connections: &'a Connections,
    shared: SharedConnection,
    /// The name by which the server knows the tool.
    name: String,
    pub needs_approval: bool,
}

impl Connections {
    pub fn new(server: McpServer) -> Self {
        Self { server, by_tenant: Mutex::default() }
    }

    /// What the server offers now. A failure leaves the run's approvals to be answered again.
    pub async fn offer(&self, host: &Host<'_>) -> Result<Offer<'_>, Error> {
        let server = &self.server;
        let shared = self.shared(&host.caller.tenant);
        let unavailable = |cause: String| {
            Error::new(
                "agent_unavailable",
                format!("the MCP server {} is not available", server.name),
            )
            .caused_by(server.secrets.loggable(cause.as_bytes()))
        };
        let traffic = Traffic::new(server, host, SETUP_TIMEOUT);
        let listing = async {
            let connection = self.connected(&shared, &traffic).await?;
            let failure = match list(&connection, &traffic).await {
                Ok(listed) => return Ok((listed, connection)),
                Err(failure) => failure,
            };
            shared.lock().await.take_if(|held| Arc::ptr_eq(held, &connection));
            if matches!(failure, Failure::TimedOut(_)) {
                return Err(failure);
            }
            // The server may have gone and come back since the last run.
            let connection = self.connected(&shared, &traffic).await?;
            Ok((list(&connection, &traffic).await?, connection))
        };
        let (listed, connection) = listing.await.map_err(|failure| unavailable(failure.cause()))?;
        // A misspelt name must not leave a tool without its approval.
        if let Some(name) =
            server.named().find(|name| !listed.iter().any(|tool| tool.name == *name))
        {
            let names: Vec<_> = listed.iter().map(|tool| &tool.name).collect();
            return Err(unavailable(format!("it has no tool {name:?}, but has {names:?}")));
        }
        let offered = listed.into_iter().filter(|tool| server.offers(&tool.name)).map(|tool| {
            let description = server.secrets.mask(&tool.description.unwrap_or_default());
            let declaration = types::Tool::new(&*tool.name, description)
                .with_parameters(traffic::masked(json!(tool.input_schema), &server.secrets));
            let needs_approval = server.requires_approval(&tool.name);
            let name = tool.name.into_owned();
            (
                declaration,
                McpTool { connections: self, shared: shared.clone(), name, needs_approval },
            )
        });
        Ok(Offer { tools: offered.collect(), instructions: self.instructions(&connection) })
    }

    fn instructions(&self, connection: &Connection) -> String {
        let about = connection.service.peer_info();
        let given = about.as_ref().and_then(|about| about.instructions.as_deref());
        match self.server.secrets.mask(given.unwrap_or_default()).trim() {
            "" => String::new(),
            given => {
                let given = start_of(given, MAX_INSTRUCTIONS_BYTES);
                format!("The MCP server {} says this of its tools:\n{given}", self.server.name)
            }
        }
    }

    fn shared(&self, tenant: &Arc<str>) -> SharedConnection {
        let mut by_tenant = self.by_tenant.lock();
        let shared = by_tenant.shift_remove(tenant).unwrap_or_default();
        by_tenant.insert(tenant.clone(), shared.clone());
        if by_tenant.len() > MAX_CONNECTIONS {
            by_tenant.shift_remove_index(0);
        }
        shared
    }

    async fn connected(
        &self,
        shared: &SharedConnection,
        traffic: &Traffic<'_>,
    ) -> Result<Arc<Connection>, Failure> {
        let locking = tokio::time::timeout(SETUP_TIMEOUT, shared.lock());
        let mut held = locking.await.map_err(|_| Failure::TimedOut(SETUP_TIMEOUT))?;
        match held.as_ref().filter(|held| !held.service.is_transport_closed()) {
            Some(open) => Ok(open.clone()),
            None => Ok(held.insert(Arc::new(self.server.connect(traffic).await?)).clone()),
        }
    }
}

async fn list(
    connection: &Connection,
    traffic: &Traffic<'_>,
) -> Result<Vec<rmcp::model::Tool>, Failure> {
    let mut tools = Vec::new();
    let mut cursor = None;
    for _ in 0..MAX_PAGES {
        let params = PaginatedRequestParams::default().with_cursor(cursor);
        let listing = connection.service.list_tools(Some(params.clone()));
        let page =
            traffic.exchange("tools/list", json!(params), listing, |page| json!(page)).await?;
        tools.extend(page.tools);
        cursor = page.next_cursor.filter(|cursor| !cursor.is_empty());
        if cursor.is_none() {
            return Ok(tools);
        }
    }
    Err(Failure::Lost(format!("its list of tools has more than {MAX_PAGES} pages")))
}

impl McpTool<'_> {
    pub fn server_name(&self) -> &str {
        &self.connections.server.name
    }

    pub async fn run(&self, call: Call, timeout: Duration, host: &Host<'_>) -> Output {
        let server = &self.connections.server;
        let mut params =
            CallToolRequestParams::new(self.name.clone()).with_arguments(call.arguments);
        for (name, value) in
            host.trace().map(|trace| trace.headers_for_call(&call.id)).unwrap_or_default()
        {
            params.meta.get_or_insert_default().insert(name.into(), value.into());
        }
        let calling = async {
            let setup = Traffic::new(server, host, SETUP_TIMEOUT);
            let connection = self.connections.connected(&self.shared, &setup).await?;
            let calling = connection.service.call_tool(params.clone());
            let traffic = Traffic::new(server, host, timeout).for_call(&call.id);
            traffic.exchange("tools/call", json!(params), calling, |result| json!(result)).await
        };
        match calling.await {
            Ok(result) => output(traffic::masked(json!(result), &server.secrets)),
            Err(failure) => Err(server.secrets.mask(&failure.message())),
        }
    }
}

/// A `CallToolResult`, as the model is given it.
fn output(result: Value) -> Output {
    let mut texts = Vec::new();
    let mut images = Vec::new();
    let mut image_bytes = 0;
    for block in result["content"].as_array().into_iter().flatten() {
        let field = |name: &str| block[name].as_str().unwrap_or_default();
        if let Some(text) = block["text"].as_str().or(block["resource"]["text"].as_str()) {
            texts.push(text.to_owned());
        } else if field("type") == "resource_link" {
            texts.push(block.to_string());
        } else if field("type") == "image" && image_bytes + field("data").len() <= MAX_IMAGE_BYTES {
            image_bytes += field("data").len();
            let source = Source::Data(DataSource::new(field("data"), field("mimeType")));
            images.push(ContentPart::Image(MediaPart::new(source)));
        } else {
            texts.push(format!("[{} content that you cannot be given]", field("type")));
        }
    }
    let structured = result.get("structuredContent").filter(|_| texts.is_empty());
    let text = structured.map_or_else(|| texts.join("\n"), Value::to_string);
    if result["isError"] == true {
        return Err(text);
    }
    if images.is_empty() {
        return Ok(Content::Text(text));
    }
    if !text.is_empty() {
        images.insert(0, text_part(text));
    }
    Ok(Content::Parts(images))
}
