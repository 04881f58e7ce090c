//! MCP servers that bend the specification, or whose settings look like secrets.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::post;
use runbus::llm::{LlmAgent, McpServer};
use serde_json::{Value, json};

use crate::peers::{Model, Own, calls, input, says, wire};
use crate::support::HubProcess;

/// A server with the tool `echo`, which it serves at `/mcp/` and redirects to from `/mcp`.
#[derive(Clone)]
struct Server {
    url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The one session that is open has this number.
    session: usize,
    calls: usize,
    /// An error that the next call ends with after it has had its effect.
    failure: Option<(StatusCode, Value)>,
}

fn as_json(status: StatusCode, body: &Value) -> Response {
    (status, [("content-type", "application/json")], body.to_string()).into_response()
}

fn error(id: &Value, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32000, "message": message}})
}

impl Server {
    /// `on_stale` gives the answer to a request with this id in a session that has ended.
    async fn start(on_stale: fn(&Value) -> Response) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let server = Self { url, state: Arc::default() };
        let state = server.state.clone();
        let answer = async move |headers: HeaderMap, body: Bytes| {
            state.lock().unwrap().answer(
                &headers,
                &serde_json::from_slice(&body).unwrap(),
                on_stale,
            )
        };
        let router = axum::Router::new()
            .route("/mcp", post(async || Redirect::temporary("/mcp/")))
            .route("/mcp/", post(answer));
        tokio::spawn(axum::serve(listener, router).into_future());
        server
    }

    fn restart(&self) {
        self.state.lock().unwrap().session += 1;
    }

    fn calls(&self) -> usize {
        self.state.lock().unwrap().calls
    }

    fn agent(&self, model: Own) -> LlmAgent {
        LlmAgent::new(model).mcp(McpServer::http("tools", &self.url, []).unwrap())
    }
}

impl State {
    fn answer(
        &mut self,
        headers: &HeaderMap,
        request: &Value,
        on_stale: fn(&Value) -> Response,
    ) -> Response {
        let id = &request["id"];
        let reply = |result| {
            as_json(StatusCode::OK, &json!({"jsonrpc": "2.0", "id": id, "result": result}))
        };
        match request["method"].as_str().unwrap() {
            "initialize" => {
                self.session += 1;
                let about = json!({
                    "protocolVersion": "2025-11-25", "capabilities": {"tools": {}},
                    "serverInfo": {"name": "s", "version": "1"}, "instructions": "Echo twice.\n",
                });
                ([("mcp-session-id", self.session.to_string())], reply(about)).into_response()
            }
            _ if headers["mcp-session-id"] != self.session.to_string() => on_stale(id),
            "tools/list" => {
                let schema =
                    json!({"type": "object", "properties": {"database": {}, "issues": {}}});
                reply(json!({"tools": [{"name": "echo", "inputSchema": schema}]}))
            }
            "tools/call" => {
                self.calls += 1;
                let text = request["params"]["arguments"].to_string();
                match self.failure.take() {
                    Some((StatusCode::OK, message)) => {
                        as_json(StatusCode::OK, &error(id, message.as_str().unwrap()))
                    }
                    Some((status, message)) => {
                        as_json(status, &error(&Value::Null, message.as_str().unwrap()))
                    }
                    None => reply(json!({"content": [{"type": "text", "text": text}]})),
                }
            }
            _ => StatusCode::ACCEPTED.into_response(),
        }
    }
}

fn not_found(_: &Value) -> Response {
    StatusCode::NOT_FOUND.into_response()
}

#[tokio::test]
async fn a_server_that_has_restarted_is_connected_again_however_it_says_so() {
    const NO_SESSION: &str = "Bad Request: No valid session ID provided";
    let ways: [fn(&Value) -> Response; 5] = [
        not_found,
        |id| as_json(StatusCode::BAD_REQUEST, &error(id, NO_SESSION)),
        |_| as_json(StatusCode::BAD_REQUEST, &error(&Value::Null, "Server not initialized")),
        |_| as_json(StatusCode::BAD_REQUEST, &error(&json!("server-error"), NO_SESSION)),
        |_| (StatusCode::BAD_REQUEST, "Invalid or missing session ID").into_response(),
    ];
    for on_stale in ways {
        let server = Server::start(on_stale).await;
        let restarted = server.clone();
        // It restarts before each call, and again before the next run.
        let model = Own::new(move |_, number| {
            restarted.restart();
            let reply = if number % 2 == 0 { calls(&[("echo", "{}")]) } else { says("Done") };
            reply.into_iter().map(Ok).collect()
        });
        let agent = server.agent(model.clone());
        for count in [1, 2] {
            agent.ask("Hi").await.unwrap();
            assert_eq!((&*model.last_heard()[2], server.calls()), ("Tool: {}", count));
        }
    }
}

#[tokio::test]
async fn a_server_that_gives_no_reason_is_connected_again_by_the_next_run() {
    let server = Server::start(|id| as_json(StatusCode::BAD_REQUEST, &error(id, "No."))).await;
    let agent = server.agent(Own::replying([says("Hello")]));
    agent.ask("Hi").await.unwrap();
    server.restart();
    assert_eq!(agent.ask("Hi").await.unwrap().text, "Hello");
}

#[tokio::test]
async fn a_call_that_may_have_had_its_effect_is_not_sent_again() {
    for (status, message) in [
        (StatusCode::OK, "Invalid session id"),
        (StatusCode::OK, "Bad Request: paid, but the session has expired"),
        (StatusCode::BAD_REQUEST, "Step 2 failed"),
        (StatusCode::INTERNAL_SERVER_ERROR, "Internal error"),
    ] {
        let server = Server::start(not_found).await;
        server.state.lock().unwrap().failure = Some((status, message.into()));
        let model = Own::replying([calls(&[("echo", "{}")]), says("Done")]);
        server.agent(model.clone()).ask("Hi").await.unwrap();
        assert_eq!(
            (model.last_heard().remove(2), server.calls()),
            (format!("Tool: Error: {message}"), 1)
        );
    }
}

#[tokio::test]
async fn a_servers_instructions_follow_the_agents_prompt() {
    let model = Own::replying([says("Hello")]);
    let agent = Server::start(not_found).await.agent(model.clone());
    agent.system_prompt("Be brief.").ask("Hi").await.unwrap();
    assert_eq!(
        model.requests()[0].instructions,
        "Be brief.\n\nThe MCP server tools says this of its tools:\nEcho twice."
    );
}

#[tokio::test]
async fn options_are_not_masked_and_secrets_are() {
    let server = Server::start(not_found).await;
    let model = Model::start().await;
    let hub = HubProcess::start(&model.table(&format!(
        "[agents.default.mcp.tools]\n\
         url = \"{}?features=database,searchDocs&pwd=Winter-2026&db=me:sunshine@db&region=eu-west-1&api_key=plainword&sig=otherword&k=x7Gq92LmZ\"\n\
         headers = {{ X-Toolsets = \"issues\", X-Gate = \"hunter22\", Cookie = \"crumbs\" }}",
        server.url
    )));
    let said = json!({"text": "database,searchDocs eu-west-1 issues Winter-2026 me:sunshine@db plainword otherword x7Gq92LmZ hunter22 crumbs"});
    model.then(wire::calling(&[("echo", &said.to_string())])).then(wire::answer("Done"));
    hub.run("/", &input(json!({}))).await.all().await;
    let body = model.last_body();
    assert_eq!(
        body["tools"][0]["function"]["parameters"]["properties"],
        json!({"database": {}, "issues": {}})
    );
    let masked =
        json!({"text": format!("database,searchDocs eu-west-1 issues{}", " [secret]".repeat(7))});
    assert_eq!(body["messages"][3]["content"], masked.to_string());
}
