//! An MCP server on the official SDK, over HTTP or as a process.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use rmcp::model::*;
use rmcp::service::RequestContext;
use rmcp::transport::StreamableHttpService;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::{RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};

pub const TOKEN: &str = "the-mcp-servers-token";
const TOOLS: [&str; 9] =
    ["echo", "count", "fail", "hang", "picture", "flood", "env.get", "pid", "exit"];

#[derive(Clone, Default)]
pub struct Tools {
    /// How often `count` has been called.
    pub counted: Arc<AtomicUsize>,
    /// How many calls of `hang` have been cancelled.
    pub cancelled: Arc<AtomicUsize>,
    /// Whether it speaks only the protocol version that has no `initialize`.
    pub is_newest_only: bool,
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        if self.is_newest_only {
            vec![ProtocolVersion::LATEST].into()
        } else {
            ProtocolVersion::KNOWN_VERSIONS.into()
        }
    }

    /// Lists the tools in two pages, so that the client must follow the cursor.
    async fn list_tools(
        &self,
        request: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let is_first = request.and_then(|request| request.cursor).is_none();
        let names = if is_first { &TOOLS[..3] } else { &TOOLS[3..] };
        let schema = Arc::new(object(json!({"type": "object"})));
        let tools = names.iter().map(|&name| Tool::new(name, "A tool", schema.clone()));
        let mut page = ListToolsResult::with_all_items(tools.collect());
        page.next_cursor = is_first.then(|| "more".into());
        Ok(page)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = Value::from(request.arguments.unwrap_or_default());
        let text = match &*request.name {
            "echo" => arguments.to_string(),
            "count" => format!("{} {arguments}", self.counted.fetch_add(1, SeqCst) + 1),
            "flood" => "é".repeat(500_000),
            "env.get" => {
                std::env::var(arguments["name"].as_str().unwrap()).unwrap_or("unset".into())
            }
            "pid" => std::process::id().to_string(),
            "exit" => std::process::exit(1),
            "fail" => {
                return Ok(CallToolResult::error(vec![ContentBlock::text("no such city")]).into());
            }
            "picture" => {
                return Ok(
                    CallToolResult::success(vec![ContentBlock::image("AAAA", "image/png")]).into()
                );
            }
            _ => {
                context.ct.cancelled().await;
                self.cancelled.fetch_add(1, SeqCst).to_string()
            }
        };
        Ok(CallToolResult::success(vec![ContentBlock::text(text)]).into())
    }
}

impl Tools {
    /// Serves those who bring [`TOKEN`], and gives the URL.
    pub async fn over_http(&self) -> String {
        let tools = self.clone();
        let sessions = Arc::new(LocalSessionManager::default());
        let service =
            StreamableHttpService::new(move || Ok(tools.clone()), sessions, Default::default());
        let guard = from_fn(async |request: Request, next: Next| {
            match request.headers().get("authorization") {
                Some(given) if *given == format!("Bearer {TOKEN}") => next.run(request).await,
                given => (StatusCode::FORBIDDEN, format!("{given:?} is wrong")).into_response(),
            }
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let router = axum::Router::new().nest_service("/mcp", service).layer(guard);
        tokio::spawn(axum::serve(listener, router).into_future());
        url
    }
}

/// The command that runs [`over_stdio`]. The test harness's lines on stdout are noise to a client.
pub fn command() -> Vec<String> {
    let own = std::env::current_exe().unwrap().display().to_string();
    let arguments = ["peers::mcp_server::over_stdio", "--exact", "--ignored", "--nocapture", "-q"];
    [own].into_iter().chain(arguments.map(Into::into)).collect()
}

#[tokio::test]
#[ignore = "it is the server that other tests start"]
async fn over_stdio() {
    eprintln!("starting with {:?}", std::env::var("SERVICE_TOKEN"));
    let pipes = (tokio::io::stdin(), tokio::io::stdout());
    Tools::default().serve(pipes).await.unwrap().waiting().await.unwrap();
}
