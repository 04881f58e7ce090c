//! runbus's own API refuses what it would not apply. Other people's protocols are left alone.

use runbus::client::HttpAgent;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::config::complaint;
use crate::support::events::*;
use crate::support::{HubProcess, JWT_SECRET, Reply, TOKEN, eventually, jwt};

const ACME: &str = "/v1/tenants/acme";
const AGENTS: &str = "[agents.a]\nkind = \"echo\"\n[agents.b]\nkind = \"echo\"\n";

#[track_caller]
fn assert_refused(reply: &Reply, name: &str) {
    assert!(reply.refusal() == (400, "invalid_input") && reply.text.contains(name), "{reply:?}");
}

#[tokio::test]
async fn every_route_of_the_api_refuses_an_unknown_parameter_and_an_unknown_field() {
    let hub = HubProcess::start("");
    hub.post("/v1/threads/x/runs/x/events", json!([])).await.ok();
    hub.send(TOKEN, "PUT", "/v1/tenants/x", json!({})).await.ok();
    // These take AG-UI's own events or input, or an export.
    let open_ended = ["/v1/threads/x/runs/x/events", "/v1/relay", "/v1/threads"];
    let described = hub.get("/openapi.json").await.ok();
    let paths = described["paths"].as_object().unwrap();
    let own: Vec<_> = paths.iter().filter(|(pattern, _)| pattern.starts_with("/v1/")).collect();
    assert!(own.len() > 20);
    for (pattern, operations) in own {
        let filled = pattern.split('/').map(|part| if part.starts_with('{') { "x" } else { part });
        let path = filled.collect::<Vec<_>>().join("/");
        for method in operations.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            let asking = format!("{path}?tpyo=1");
            assert_refused(&hub.send(TOKEN, &method, &asking, Value::Null).await, "tpyo");
            if method != "POST" || !open_ended.contains(&&*path) {
                for body in [json!({"tpyo": 1}), json!({"tpyo": null})] {
                    assert_refused(&hub.send(TOKEN, &method, &path, body).await, "tpyo");
                }
            }
        }
    }
    assert_eq!(hub.get("/v1/threads/x/runs/x").await.ok()["status"], "running");
    hub.post("/v1/threads/x/runs/x/cancel", json!({})).await.ok();
}

#[tokio::test]
async fn a_parameter_of_one_route_is_refused_by_another() {
    let hub = HubProcess::start("");
    hub.post("/", input("t", "r", "Hi")).await.ok();
    for (path, name) in [
        ("/v1/totals", "user"),
        ("/v1/threads", "threadId"),
        ("/v1/runs", "archived"),
        ("/v1/runs", "search"),
        ("/v1/runs", "ticket"),
        ("/v1/tokens", "tenant"),
        ("/v1/feed", "mergeMs"),
        ("/v1/threads/t/events", "after"),
    ] {
        assert_refused(&hub.get(&format!("{path}?{name}=1")).await, name);
    }
    hub.get("/v1/threads/t/runs/r/events?&%61fter=1&mergeMs=5&").await.ok();
}

#[tokio::test]
async fn the_routes_of_other_protocols_take_what_their_clients_add() {
    let hub = HubProcess::start("");
    let run = with(input("t", "r", "Hi"), json!({"theirs": 1}));
    for (method, path, body) in [
        ("POST", "/", run.clone()),
        ("POST", "/agents/default", run.clone()),
        ("POST", "/home-assistant/default", run.clone()),
        ("POST", "/copilotkit/agent/default/run", run),
        ("POST", "/copilotkit", json!({"method": "info", "theirs": 1})),
        ("PATCH", "/copilotkit/threads/t", json!({"name": "n", "agentId": "default"})),
        ("POST", "/copilotkit/threads/t/archive", json!({"agentId": "default"})),
        ("GET", "/copilotkit/threads", Value::Null),
        ("GET", "/agents/default/capabilities", Value::Null),
        ("GET", "/console/app/main.js", Value::Null),
        ("GET", "/health", Value::Null),
        ("GET", "/metrics", Value::Null),
    ] {
        hub.send(TOKEN, method, &format!("{path}?theirs=1"), body).await.ok();
    }
}

#[tokio::test]
async fn the_rust_client_keeps_an_agents_query_out_of_the_api() {
    let hub = HubProcess::start("");
    hub.post("/", input("t", "r", "Hi")).await.ok();
    let url = format!("{}/agents/default?project=p", hub.url);
    let agent = HttpAgent::new(&url).unwrap().with_token(TOKEN).unwrap();
    assert_eq!(agent.transcript("t").await.unwrap().unwrap().messages.len(), 2);
}

#[tokio::test]
async fn a_patch_refuses_a_misspelt_removal_and_applies_a_right_one() {
    let hub = HubProcess::start("");
    let settings =
        json!({"suspended": true, "maxViewers": 1, "jwt": {"secret": JWT_SECRET, "issuer": "id"}});
    let before = hub.send(TOKEN, "PUT", ACME, settings).await.ok();
    for (patch, name) in [
        (json!({"maxViewer": null}), "maxViewer"),
        (json!({"jwt": {"isuer": null}}), "isuer"),
        (json!([]), "expected a map"),
    ] {
        assert_refused(&hub.send(TOKEN, "PATCH", ACME, patch).await, name);
    }
    assert_eq!(hub.get(ACME).await.ok(), before);
    let removals = json!({"suspended": null, "max_viewers": null, "jwt": {"issuer": null}});
    let after = hub.send(TOKEN, "PATCH", ACME, removals).await.ok();
    assert_eq!(
        json!([after["suspended"], after["maxViewers"], after["jwt"]["issuer"]]),
        json!([false, null, null])
    );
}

#[tokio::test]
async fn an_unknown_agent_or_tenant_in_a_list_is_refused() {
    let hub = HubProcess::start(AGENTS);
    hub.send(TOKEN, "PUT", ACME, json!({"agents": ["a"]})).await.ok();
    for (method, path, body) in [
        ("PUT", ACME, json!({"agents": ["a", "tpyo"]})),
        ("PATCH", ACME, json!({"agents": ["tpyo"]})),
        ("POST", "/v1/tokens", json!({"agents": ["tpyo"]})),
        ("POST", "/v1/tokens", json!({"scopes": ["worker"], "serves": ["acme", "tpyo"]})),
    ] {
        assert_refused(&hub.send(TOKEN, method, path, body).await, "tpyo");
    }
    let kept_from_it = hub.post("/v1/tokens", json!({"tenant": "acme", "agents": ["b"]})).await;
    assert_refused(&kept_from_it, "there is no agent");

    let config = format!("{AGENTS}[tenants.other]\nagents = [\"tpyo\"]");
    assert!(complaint(&config, &[]).contains("tenant other: agents: there is no agent \"tpyo\""));
    std::fs::write(hub.directory.path().join("runbus.toml"), config).unwrap();
    hub.signal(Signal::HUP);
    eventually("the reload is refused", async || hub.log().contains("no agent \"tpyo\"")).await;
    assert_eq!(hub.get("/v1/tenants/other").await.status, 404);
}

#[tokio::test]
async fn a_stored_tenant_outlives_an_agent_that_it_names() {
    let mut hub = HubProcess::start(AGENTS);
    hub.send(TOKEN, "PUT", ACME, json!({"agents": ["a", "b"]})).await.ok();
    let token = hub.token(json!({"tenant": "acme", "agents": ["a", "b"]})).await;
    std::fs::write(hub.directory.path().join("runbus.toml"), "[agents.a]\nkind = \"echo\"")
        .unwrap();
    hub.crash_and_restart();
    hub.send(&token, "POST", "/agents/a", input("t", "r", "Hi")).await.ok();
    hub.send(TOKEN, "PATCH", ACME, json!({"suspended": true})).await.ok();
    hub.send(TOKEN, "DELETE", ACME, Value::Null).await.ok();
}

#[tokio::test]
async fn a_value_in_another_letter_case_means_the_same() {
    let hub = HubProcess::start(&format!("[tenants.acme.jwt]\nsecret = \"{JWT_SECRET}\""));
    hub.post("/v1/threads/live/runs/r/events", json!([])).await.ok();
    hub.post("/", input("done", "r", "Hi")).await.ok();
    for (list, query) in [("runs", "status=Running"), ("threads", "status=RUNNING&archived=All")] {
        let page = hub.get(&format!("/v1/{list}?{query}")).await.ok();
        assert_eq!(column(&page[list], "threadId"), json!(["live"]));
    }
    let made = hub.post("/v1/tokens", json!({"scopes": ["Read", "PUBLISH"]})).await.ok();
    assert_eq!(made["scopes"], json!(["read", "publish"]));
    assert_refused(&hub.post("/v1/tokens", json!({"scopes": ["raed"]})).await, "raed");
    let reader = hub.request(&jwt(json!({"scope": "Read"})), "GET", "/v1/session", &Value::Null);
    assert_eq!(Reply::of(reader).await.ok()["scopes"], json!(["read"]));
}
