//! Tools from MCP servers.
//!
//! Each tenant has a connection of its own to each server, which its runs share. A request that may
//! have had an effect is never sent twice.
//!
//! | File | Job |
//! | --- | --- |
//! | `server` | [`McpServer`]: where a server is, and how to connect to it |
//! | `traffic` | Requests and replies, as events of the run |

mod server;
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
use crate::run::Host;
use crate::tool::{Call, Output};

/// Of one server. Past this, the one that was used longest ago closes once its runs have ended.
const MAX_CONNECTIONS: usize = 32;
const MAX_PAGES: usize = 100;
/// For a server to start, which may mean that a package is installed, and for it to list its tools.
const SETUP_TIMEOUT: Duration = Duration::from_secs(60);
/// Of one result, in base64. Anthropic takes no larger image.
const MAX_IMAGE_BYTES: usize = 5 << 20;

/// Locked while it is being connected, so that runs which start together start one process.
type Slot = Arc<tokio::sync::Mutex<Option<Arc<Connection>>>>;

/// A server, and each tenant's connection to it.
pub(crate) struct Connections {
    server: McpServer,
    by_tenant: Mutex<IndexMap<Arc<str>, Slot>>,
}

/// One of a server's tools, for one run.
pub(crate) struct McpTool<'a> {
    connections: &'a Connections,
    slot: Slot,
    /// As the server has it.
    name: String,
    pub needs_approval: bool,
}

impl Connections {
    pub fn new(server: McpServer) -> Self {
        Self { server, by_tenant: Mutex::default() }
    }

    /// The tools that the server has now. A failure leaves the run's approvals to be answered again.
    pub async fn tools(&self, host: &Host<'_>) -> Result<Vec<(types::Tool, McpTool<'_>)>, Error> {
        let (server, slot) = (&self.server, self.slot(&host.caller.tenant));
        let unavailable = |cause: String| {
            Error::new(
                "agent_unavailable",
                format!("the MCP server {} is not available", server.name),
            )
            .caused_by(server.secrets.loggable(cause.as_bytes()))
        };
        let traffic = Traffic::new(server, host, SETUP_TIMEOUT);
        let listing = async {
            let connection = self.connected(&slot, &traffic).await?;
            let failure = match list(&connection, &traffic).await {
                Err(failure @ (Failure::Lost(_) | Failure::TimedOut(_))) => failure,
                answered => return answered,
            };
            slot.lock().await.take_if(|held| Arc::ptr_eq(held, &connection));
            match failure {
                // The server may have gone and come back since the last run.
                Failure::Lost(_) => list(&*self.connected(&slot, &traffic).await?, &traffic).await,
                _ => Err(failure),
            }
        };
        let listed = listing.await.map_err(|failure| unavailable(failure.cause()))?;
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
            let needs_approval = server.asks_about(&tool.name);
            let name = tool.name.into_owned();
            (declaration, McpTool { connections: self, slot: slot.clone(), name, needs_approval })
        });
        Ok(offered.collect())
    }

    fn slot(&self, tenant: &Arc<str>) -> Slot {
        let mut by_tenant = self.by_tenant.lock();
        let slot = by_tenant.shift_remove(tenant).unwrap_or_default();
        by_tenant.insert(tenant.clone(), slot.clone());
        if by_tenant.len() > MAX_CONNECTIONS {
            by_tenant.shift_remove_index(0);
        }
        slot
    }

    async fn connected(
        &self,
        slot: &Slot,
        traffic: &Traffic<'_>,
    ) -> Result<Arc<Connection>, Failure> {
        let locking = tokio::time::timeout(SETUP_TIMEOUT, slot.lock());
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
    let (mut tools, mut cursor) = (Vec::new(), None);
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
        let params = CallToolRequestParams::new(self.name.clone()).with_arguments(call.arguments);
        let calling = async {
            let setup = Traffic::new(server, host, SETUP_TIMEOUT);
            let connection = self.connections.connected(&self.slot, &setup).await?;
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
    let (mut texts, mut images, mut image_bytes) = (Vec::new(), Vec::new(), 0);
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
    Ok(Content::Parts(
        (!text.is_empty()).then(|| text_part(text)).into_iter().chain(images).collect(),
    ))
}
