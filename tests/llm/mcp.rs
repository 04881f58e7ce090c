//! Tools from a real MCP server, over stdio and HTTP.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use runbus::Program;
use runbus::llm::{LlmAgent, McpServer};
use serde_json::{Value, json};

use crate::peers::mcp_server::{self, TOKEN, Tools};
use crate::peers::{Model, Own, calls, input, of_each, says, watch, wire};
use crate::support::{HubProcess, Seen, eventually};

fn over_stdio(name: &str) -> McpServer {
    let command = mcp_server::command();
    McpServer::stdio(name, Program::new(&command[0], &command[1..]))
}

async fn over_http(tools: &Tools, token: &str) -> McpServer {
    let authorization = format!("Bearer {token}");
    McpServer::http("tools", &tools.over_http().await, [("Authorization", &*authorization)])
        .unwrap()
}

fn traffic(seen: &Seen) -> Vec<Value> {
    assert!(of_each(seen, "CUSTOM", "name").iter().all(|name| name == "runbus.mcp"));
    of_each(seen, "CUSTOM", "value")
}

fn requests(seen: &Seen) -> Vec<Value> {
    let requests = traffic(seen).into_iter().filter(|event| event["direction"] == "request");
    requests.map(|event| event["method"].clone()).collect()
}

fn is_alive(pid: &Value) -> bool {
    let pid = rustix::process::Pid::from_raw(pid.as_str().unwrap().parse().unwrap()).unwrap();
    rustix::process::test_kill_process(pid).is_ok()
}

#[tokio::test]
async fn the_loop_runs_a_servers_tools_and_records_the_traffic() {
    for server in [over_stdio("tools"), over_http(&Tools::default(), TOKEN).await] {
        let reply = calls(&[("echo", r#"{"a":1}"#), ("fail", ""), ("flood", ""), ("picture", "")]);
        let model = Own::replying([reply, says("Done")]);
        let agent = LlmAgent::new(model.clone()).mcp(server);
        let seen = watch(agent.ask("Hi")).await.seen;
        let heard = model.last_heard();
        assert_eq!(heard[2..4], [r#"Tool: {"a":1}"#, "Tool: Error: no such city"]);
        assert!(heard[4].len() < 263_000 && heard[4].ends_with("there were 1000000 bytes.]"));
        assert_eq!(json!(model.requests()[1].messages[6])["content"][1]["source"]["value"], "AAAA");
        assert_eq!(model.requests()[0].tools[6].name, "env_get");

        assert_eq!(requests(&seen)[..4], ["initialize", "tools/list", "tools/list", "tools/call"]);
        let traffic = traffic(&seen);
        let of_call = |id: &str| -> Vec<_> {
            traffic.iter().filter(|event| event["toolCallId"] == id).collect()
        };
        let [request, response] = of_call("c0")[..] else { panic!("{traffic:?}") };
        let expected = json!({
            "server": "tools", "direction": "request", "id": response["id"], "method": "tools/call",
            "toolCallId": "c0", "params": {"name": "echo", "arguments": {"a": 1}},
        });
        assert_eq!(*request, expected);
        assert_eq!(
            (&response["direction"], &response["result"]["content"][0]["text"]),
            (&json!("response"), &json!(r#"{"a":1}"#))
        );
        assert!(
            of_call("c2")[1]["truncated"] == true && of_call("c2")[1].to_string().len() < 17_000
        );
        assert_eq!(traffic.len(), 14);

        assert_eq!(requests(&watch(agent.ask("Again")).await.seen), ["tools/list", "tools/list"]);
    }
}

#[tokio::test]
async fn a_server_that_has_no_initialize_is_discovered() {
    let server = over_http(&Tools { is_newest_only: true, ..Tools::default() }, TOKEN).await;
    let model = Own::replying([calls(&[("echo", "{}")]), says("Done")]);
    let seen = watch(LlmAgent::new(model.clone()).mcp(server).ask("Hi")).await.seen;
    assert_eq!(requests(&seen)[..2], ["initialize", "server/discover"]);
    assert_eq!(model.last_heard()[2], "Tool: {}");
}

#[tokio::test]
async fn a_call_that_takes_too_long_is_cancelled_at_the_server() {
    let tools = Tools::default();
    let model = Own::replying([calls(&[("hang", "")]), says("Done")]);
    let agent = LlmAgent::new(model.clone()).mcp(over_http(&tools, TOKEN).await);
    let agent = agent.tool_timeout(Duration::from_secs(1));
    let seen = watch(agent.ask("Hi")).await.seen;
    assert_eq!(model.last_heard()[2], "Tool: Error: no answer came within 1s");
    assert_eq!(traffic(&seen).last().unwrap()["error"]["message"], "no answer came within 1s");
    eventually("the server cancels the call", async || tools.cancelled.load(SeqCst) == 1).await;
}

#[tokio::test]
async fn a_server_that_dies_is_started_again_and_ends_with_its_agent() {
    let model = Own::replying([
        calls(&[("exit", "")]),
        says("It died"),
        calls(&[("pid", "")]),
        says("Done"),
    ]);
    let agent = LlmAgent::new(model.clone()).mcp(over_stdio("tools"));
    agent.ask("Hi").await.unwrap();
    assert_eq!(model.last_heard()[2], "Tool: Error: the connection to the MCP server failed");
    let pid = of_each(&watch(agent.ask("Hi")).await.seen, "TOOL_CALL_RESULT", "content").remove(0);
    assert!(is_alive(&pid));
    drop(agent);
    eventually("the server exits", async || !is_alive(&pid)).await;
}

#[tokio::test]
async fn two_servers_may_have_tools_of_one_name() {
    let model = Own::replying([calls(&[("b_pid", ""), ("pid", ""), ("echo", "")]), says("Done")]);
    let servers = ["a", "b"].map(|name| over_stdio(name).only(["pid"]));
    servers.into_iter().fold(LlmAgent::new(model.clone()), LlmAgent::mcp).ask("Hi").await.unwrap();
    let heard = model.last_heard();
    assert!(heard[2] != heard[3] && !heard[2..4].concat().contains("Error"), "{heard:?}");
    assert_eq!(heard[4], "Tool: Error: there is no tool named \"echo\"");
}

#[tokio::test]
async fn a_server_that_cannot_be_used_fails_the_run_with_the_cause_for_the_operator() {
    for (server, cause) in [
        (McpServer::stdio("tools", Program::new("/no/such/server", [""; 0])), "/no/such/server"),
        (over_http(&Tools::default(), "a-wrong-token").await, "Bearer [secret]"),
        (over_stdio("tools").needs_approval_for(["ehco"]), "it has no tool \"ehco\""),
    ] {
        let watched =
            watch(LlmAgent::new(Own::replying([says("Hello")])).mcp(server).ask("Hi")).await;
        assert_eq!(watched.seen.last()["message"], "the MCP server tools is not available");
        assert!(!json!(watched.seen.events()).to_string().contains("127.0.0.1"));
        let told = std::error::Error::source(&watched.result.unwrap_err()).unwrap().to_string();
        assert!(told.contains(cause), "{told}");
    }
}

#[tokio::test]
async fn a_hubs_servers_are_kept_from_secrets_and_tenants_from_each_others_servers() {
    let model = Model::start().await;
    let settings = format!(
        "api_key_env = \"MODEL_KEY\"\nheaders = {{ X-Pass = \"a-headers-value\" }}\n\
         mcp.tools = {{ command = {}, env = {{ SERVICE_TOKEN = \"the-services-token\" }} }}\n\
         [tenants.acme]\ntoken = \"acmes-token-0123456789abcdef\"",
        json!(mcp_server::command())
    );
    let hub = HubProcess::start_with(&model.table(&settings), |command| {
        command.envs([
            ("MODEL_KEY", Model::KEY),
            ("SAME", "a-headers-value"),
            ("OTHER", "plain"),
            ("RUNBUS_LOG", "trace"),
        ]);
    });
    let names = ["MODEL_KEY", "SAME", "RUNBUS_TOKEN", "SERVICE_TOKEN", "OTHER"]
        .map(|name| json!({"name": name}).to_string());
    let mut asked: Vec<_> = names.iter().map(|name| ("env_get", &**name)).collect();
    asked.push(("pid", ""));
    let mut pids = Vec::new();
    for token in [crate::support::TOKEN, "acmes-token-0123456789abcdef", crate::support::TOKEN] {
        model.then(wire::calling(&asked)).then(wire::answer("Done"));
        assert!(hub.send(token, "POST", "/", input(json!({}))).await.text.contains("RUN_FINISHED"));
        let sent = model.last_body()["messages"].clone();
        let results: Vec<_> =
            sent.as_array().unwrap()[2..].iter().map(|result| result["content"].clone()).collect();
        assert_eq!(results[..5], ["unset", "unset", "unset", "[secret]", "plain"]);
        pids.push(results[5].clone());
    }
    assert!(pids[0] != pids[1] && pids[0] == pids[2]);
    eventually("the server's stderr is logged", async || {
        hub.log().contains("starting with Ok(\\\"[secret]")
    })
    .await;
    for secret in ["the-services-token", Model::KEY, "a-headers-value"] {
        assert!(!hub.log().contains(secret) && !hub.has_on_disk(secret), "{secret}");
    }
}
