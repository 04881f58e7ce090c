//! Tenants and their tokens: keeping them apart, limiting them, and managing them with no restart.

use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{HubProcess, Reply, TOKEN, Upstream, Viewer, eventually, relay, runbus};

const EVENTS: &str = "/v1/threads/t/runs/r/events";

/// Creates a tenant through the API, and gives a token of it.
async fn tenant(hub: &HubProcess, name: &str, settings: Value) -> String {
    hub.send(TOKEN, "PUT", &format!("/v1/tenants/{name}"), settings).await.ok();
    hub.token(json!({"tenant": name})).await
}

async fn status(hub: &HubProcess, token: &str) -> u16 {
    hub.send(token, "GET", "/v1/threads", Value::Null).await.status
}

#[track_caller]
fn assert_limited(reply: &Reply, code: &str) {
    assert_eq!(reply.refusal(), (429, code));
    assert!(reply.headers["retry-after"].to_str().unwrap().parse::<u32>().unwrap() >= 1);
}

#[tokio::test]
async fn one_thread_id_is_a_different_and_lasting_thread_to_the_agent_for_each_tenant() {
    let (mut hub, mut upstream) = relay("forward_headers = [\"x-runbus-tenant\"]").await;
    let a = tenant(&hub, "a", json!({})).await;
    let b = tenant(&hub, "b", json!({})).await;
    let mut known_as = Vec::new();
    for (token, name) in [(&*a, "a"), (&b, "b"), (TOKEN, "default"), (&a, "a")] {
        let forged = with(
            input("same", "r", "hi"),
            json!({"runbus": {"tenant": "forged", "user": "forged"}}),
        );
        let viewer = Viewer::of(
            hub.request(token, "POST", "/", &forged).header("x-runbus-tenant", "forged"),
        )
        .await;
        let call = upstream.next().await;
        assert_eq!(
            (
                &call.input["runbus"],
                call.headers.get_all("x-runbus-tenant").iter().collect::<Vec<_>>()
            ),
            (&json!({"tenant": name}), vec![&name.parse().unwrap()])
        );
        known_as.push(call.input["threadId"].clone());
        call.send([with(call.started(), json!({"input": call.input})), call.finished()]);
        drop(call);
        let events = viewer.all().await.events();
        assert_eq!(
            [&events[0]["threadId"], &events[0]["input"]["threadId"], &events[1]["threadId"]],
            ["same"; 3]
        );
        assert_eq!(events[0]["input"].get("runbus"), None);
        hub.crash_and_restart();
    }
    assert!(
        known_as[0] != known_as[1]
            && known_as[0] != "same"
            && known_as[2] == "same"
            && known_as[3] == known_as[0],
        "{known_as:?}"
    );
}

#[tokio::test]
async fn each_of_a_tenants_limits_refuses_it_alone() {
    let hub = HubProcess::start("");
    let publish = async |token: &str, thread: &str, body: Value| {
        hub.send(token, "POST", &format!("/v1/threads/{thread}/runs/r/events"), body).await
    };

    let runs = tenant(&hub, "runs", json!({"maxConcurrentRuns": 1})).await;
    publish(&runs, "t", json!([])).await.ok();
    assert_limited(&publish(&runs, "u", json!([])).await, "too_many_runs");
    hub.send(TOKEN, "PATCH", "/v1/tenants/runs", json!({"maxConcurrentRuns": null})).await.ok();
    publish(&runs, "u", json!([])).await.ok();

    let viewers = tenant(&hub, "viewers", json!({"maxViewers": 1})).await;
    publish(&viewers, "t", json!([])).await.ok();
    let only = Viewer::of(hub.request(&viewers, "GET", EVENTS, &Value::Null)).await;
    assert_limited(&hub.send(&viewers, "GET", EVENTS, Value::Null).await, "too_many_viewers");
    assert_limited(
        &hub.send(&viewers, "POST", "/", input("u", "r", "hi")).await,
        "too_many_viewers",
    );
    drop(only);
    eventually("a viewer fits again", async || {
        hub.send(&viewers, "POST", "/", input("u", "r", "hi")).await.status == 200
    })
    .await;

    let bytes = tenant(&hub, "bytes", json!({"maxStoredBytes": 1000})).await;
    publish(&bytes, "t", json!({"hook": "text", "delta": "x".repeat(1000)})).await.ok();
    assert_limited(
        &publish(&bytes, "t", json!({"hook": "text", "delta": "x"})).await,
        "storage_full",
    );
    assert_limited(&hub.send(&bytes, "POST", "/", input("u", "r", "hi")).await, "storage_full");
    hub.send(&bytes, "DELETE", "/v1/threads/t", Value::Null).await.ok();
    publish(&bytes, "t", json!([])).await.ok();

    let requests = tenant(&hub, "requests", json!({"maxRequestsPerMinute": 2})).await;
    assert_eq!([status(&hub, &requests).await, status(&hub, &requests).await], [200, 200]);
    assert_limited(&hub.send(&requests, "GET", "/v1/runs", Value::Null).await, "rate_limited");

    let starts = tenant(&hub, "starts", json!({"maxRunStartsPerMinute": 1})).await;
    publish(&starts, "t", json!([])).await.ok();
    assert_limited(&publish(&starts, "u", json!([])).await, "rate_limited");

    assert_eq!(hub.run("/", &input("t", "r", "hi")).await.all().await.ending(), "success");
}

#[tokio::test]
async fn a_tenant_and_a_token_each_narrow_the_agents() {
    let hub = HubProcess::start(
        "[agents.a]\nkind = \"echo\"\n[agents.b]\nkind = \"echo\"\n[agents.c]\nkind = \"echo\"\n[tenants.acme]\ntoken = \"acme\"\nagents = [\"a\", \"b\"]",
    );
    let narrow =
        hub.token(json!({"tenant": "acme", "agents": ["a"], "scopes": ["run", "admin"]})).await;
    for (token, want) in [("acme", [200, 200, 404]), (&narrow, [200, 403, 404])] {
        for (agent, want) in ["a", "b", "c"].into_iter().zip(want) {
            assert_eq!(
                hub.send(token, "POST", &format!("/agents/{agent}"), input("t", "r", "hi"))
                    .await
                    .status,
                want
            );
        }
    }
    assert_eq!(
        column(&hub.send(&narrow, "GET", "/v1/agents", Value::Null).await.ok()["agents"], "name"),
        json!(["a"])
    );
    assert_eq!(
        hub.send(&narrow, "POST", "/v1/tokens", json!({})).await.ok()["agents"],
        json!(["a"])
    );
    for wider in [json!({"agents": ["b"]}), json!({"tenant": "default"})] {
        assert_eq!(hub.send(&narrow, "POST", "/v1/tokens", wider).await.status, 403);
    }
    assert_eq!(
        hub.send(TOKEN, "PATCH", "/v1/tenants/acme", json!({})).await.refusal(),
        (409, "tenant_in_config")
    );
}

#[tokio::test]
async fn suspending_stops_a_tenant_and_erasing_leaves_nothing_of_it() {
    let mut upstream = Upstream::start().await;
    let mut hub = HubProcess::start(&upstream.table("default", ""));
    let token = tenant(&hub, "acme", json!({"maxViewers": 9})).await;
    let _viewer =
        Viewer::of(hub.request(&token, "POST", "/", &input("t", "r", "acme's words"))).await;
    let call = upstream.next().await.begin("one");
    hub.post(EVENTS, started("t", "r")).await.ok();

    assert_eq!(
        hub.send(TOKEN, "PATCH", "/v1/tenants/acme", json!({"suspended": true})).await.ok()["maxViewers"],
        9
    );
    call.dropped().await;
    hub.crash_and_restart();
    assert_eq!(
        hub.send(&token, "GET", "/v1/runs", Value::Null).await.refusal(),
        (403, "tenant_suspended")
    );
    hub.send(TOKEN, "PATCH", "/v1/tenants/acme", json!({"suspended": false})).await.ok();
    assert_eq!(
        hub.send(&token, "GET", "/v1/threads/t/runs/r", Value::Null).await.ok()["status"],
        "cancelled"
    );

    assert_eq!(hub.send(TOKEN, "DELETE", "/v1/tenants/acme", Value::Null).await.status, 204);
    assert_eq!(column(&hub.get("/v1/tenants").await.ok()["tenants"], "name"), json!(["default"]));
    eventually("its words are off the disk", async || !hub.has_on_disk("acme's words")).await;
    let successor = tenant(&hub, "acme", json!({})).await;
    assert_eq!(status(&hub, &token).await, 401);
    assert_eq!(hub.send(&successor, "GET", "/v1/totals", Value::Null).await.ok()["runs"], 0);
    assert_eq!(hub.get("/v1/threads/t/runs/r").await.ok()["status"], "running");
}

#[tokio::test]
async fn the_token_command_makes_tokens_that_are_stored_hashed_and_revoked_in_mid_stream() {
    let mut hub = HubProcess::start("[limits]\nkeep_alive_interval = \"300ms\"");
    let token_command = |hub: &HubProcess, arguments: &[&str]| {
        let output = runbus()
            .arg("token")
            .args(arguments)
            .env("RUNBUS_URL", &hub.url)
            .env("RUNBUS_TOKEN", TOKEN)
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    };
    let token = token_command(
        &hub,
        &["create", "--tenant", "acme", "--name", "backend", "--scope", "Read,publish"],
    );
    let expired = token_command(&hub, &["create", "--expires-in", "0s"]);
    hub.crash_and_restart();
    assert_eq!(
        hub.send(&expired, "GET", "/v1/runs", Value::Null).await.refusal(),
        (401, "expired")
    );
    hub.send(&token, "POST", EVENTS, json!([])).await.ok();
    let viewer = Viewer::of(hub.request(&token, "GET", EVENTS, &Value::Null)).await;

    let listed = token_command(&hub, &["list"]);
    assert!(
        hub.has_on_disk("backend")
            && !hub.has_on_disk(&token)
            && !listed.contains(&token)
            && !hub.log().contains(&token)
    );
    let info: Value = serde_json::from_str(listed.lines().next().unwrap()).unwrap();
    assert_eq!((&info["tenant"], &info["scopes"]), (&json!("acme"), &json!(["read", "publish"])));
    token_command(&hub, &["revoke", info["id"].as_str().unwrap()]);
    assert!(viewer.all().await.is_cut);
    hub.crash_and_restart();
    assert_eq!(status(&hub, &token).await, 401);
}

#[tokio::test]
async fn failed_logins_are_limited_by_the_address_that_a_trusted_proxy_reports() {
    let from = async |hub: &HubProcess, address: &str, token: &str| {
        Reply::of(
            hub.request(token, "GET", "/v1/runs", &Value::Null).header("x-forwarded-for", address),
        )
        .await
    };
    let config = "[limits]\nmax_failed_logins_per_minute = 2\n[tenants.weak]\ntoken = \"short\"";
    for (proxies, for_another_address) in [("trusted_proxies = [\"127.0.0.1\"]", 401), ("", 429)] {
        let hub = HubProcess::start(&format!("{proxies}\n{config}"));
        assert_eq!(
            [from(&hub, "127.0.0.7", "a").await.status, from(&hub, "127.0.0.7", "b").await.status],
            [401, 401]
        );
        assert_limited(&from(&hub, "127.0.0.7", "c").await, "rate_limited");
        assert_limited(&from(&hub, "127.0.0.7", "short").await, "rate_limited");
        assert_eq!(from(&hub, "127.0.0.7", TOKEN).await.status, 200);
        assert_eq!(from(&hub, "127.0.0.8", "d").await.status, for_another_address);
    }
    let hub = HubProcess::start("[limits]\nmax_requests_per_address_per_minute = 1");
    assert_eq!(
        [status(&hub, TOKEN).await, status(&hub, TOKEN).await, hub.get("/health").await.status],
        [200, 429, 200]
    );
}

#[tokio::test]
async fn a_thread_that_is_deleted_and_begun_again_is_a_new_one_to_the_agent() {
    let (hub, mut upstream) = relay("").await;
    let token = tenant(&hub, "acme", json!({})).await;
    let mut known_as = Vec::new();
    for run in ["r1", "r2"] {
        Viewer::of(hub.request(&token, "POST", "/", &input("t", run, "hi"))).await;
        known_as.push(upstream.next().await.answer("text")["threadId"].clone());
        hub.send(&token, "DELETE", "/v1/threads/t", Value::Null).await.ok();
    }
    assert_ne!(known_as[0], known_as[1]);
}
