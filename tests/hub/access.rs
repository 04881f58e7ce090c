//! Every route, tried with credentials that must not reach one user's thread.
//!
//! The routes come from the hub's own description. One that has no line in [`RULES`] fails the
//! test.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{HubProcess, JWT_SECRET, Reply, Upstream, Viewer, in_seconds, jwt};

/// Each route with the scopes that open it, and the status for another tenant's token and for
/// another user's JWT. Where that is a success, they are shown or given something of their own.
#[rustfmt::skip]
const RULES: &[(&str, &str, u16, u16)] = &[
    ("GET /health",                                           "anyone",      200, 200),
    ("GET /ready",                                            "anyone",      200, 200),
    ("GET /openapi.json",                                     "run read",    200, 200),
    ("GET /metrics",                                          "operator",    403, 403),
    ("POST /",                                                "run",         200, 404),
    ("POST /agents/{agent}",                                  "run",         200, 404),
    ("GET /agents/{agent}/capabilities",                      "run read",    200, 200),
    ("GET /v1/agents",                                        "run read",    200, 200),
    ("POST /home-assistant/{agent}",                          "run",         200, 404),
    ("GET /v1/workers/{agent}",                               "worker",      404, 403),
    ("GET /v1/runs",                                          "read",        200, 200),
    ("GET /v1/threads",                                       "read",        200, 200),
    ("POST /v1/threads",                                      "publish",     201, 409),
    ("GET /v1/threads/{threadId}",                            "read",        404, 404),
    ("PATCH /v1/threads/{threadId}",                          "run admin",   404, 404),
    ("DELETE /v1/threads/{threadId}",                         "run admin",   404, 404),
    ("GET /v1/threads/{threadId}/events",                     "read",        404, 404),
    ("GET /v1/threads/{threadId}/messages",                   "read",        404, 404),
    ("GET /v1/threads/{threadId}/nodes",                      "read",        404, 404),
    ("GET /v1/values/{label}/{id}",                           "anyone",      404, 404),
    ("GET /v1/threads/{threadId}/export",                     "read",        404, 404),
    ("POST /v1/threads/{threadId}/ticket",                    "read",        200, 200),
    ("GET /v1/threads/{threadId}/runs/{runId}",               "read",        404, 404),
    ("GET /v1/threads/{threadId}/runs/{runId}/events",        "read",        404, 404),
    ("POST /v1/threads/{threadId}/runs/{runId}/events",       "publish",     200, 404),
    ("GET /v1/threads/{threadId}/runs/{runId}/log",           "read",        404, 404),
    ("GET /v1/threads/{threadId}/runs/{runId}/input",         "read",        404, 404),
    ("POST /v1/threads/{threadId}/runs/{runId}/cancel",       "run",         404, 404),
    ("POST /v1/threads/{threadId}/runs/{runId}/steer",        "run",         404, 404),
    ("GET /v1/projects",                                      "read",        200, 200),
    ("DELETE /v1/projects/{project}",                         "admin",       404, 403),
    ("GET /v1/totals",                                        "read",        200, 403),
    ("GET /v1/overview",                                      "read",        200, 200),
    ("GET /v1/feed",                                          "read",        200, 200),
    ("POST /v1/feed",                                         "read",        200, 200),
    ("GET /v1/approvals",                                     "read",        200, 200),
    ("POST /v1/relay",                                        "operator",    403, 403),
    ("GET /v1/threads/{threadId}/runs/{runId}/snapshot",      "read",        404, 404),
    ("GET /v1/threads/{threadId}/runs/{runId}/trace",         "read",        404, 404),
    ("GET /v1/threads/{threadId}/runs/{runId}/approvals",     "read",        404, 404),
    ("GET /v1/session",                                       "read",        200, 200),
    ("POST /v1/session",                                      "read",        200, 200),
    ("DELETE /v1/session",                                    "read",        204, 204),
    ("POST /v1/session/link",                                 "anyone",      400, 400),
    ("GET /",                                                 "anyone",      302, 302),
    ("GET /console",                                          "anyone",      200, 200),
    ("GET /console/",                                         "anyone",      308, 308),
    ("GET /console/{folder}/{file}",                          "anyone",      404, 404),
    ("GET /v1/usage",                                         "read admin",  200, 200),
    ("GET /v1/users",                                         "read admin",  200, 200),
    ("GET /v1/users/{user}",                                  "read admin",  200, 404),
    ("PUT /v1/users/{user}",                                  "admin",       200, 403),
    ("PATCH /v1/users/{user}",                                "admin",       200, 403),
    ("DELETE /v1/users/{user}",                               "admin",       200, 403),
    ("GET /v1/tokens",                                        "admin",       200, 403),
    ("POST /v1/tokens",                                       "admin",       403, 403),
    ("DELETE /v1/tokens/{id}",                                "admin",       404, 403),
    ("GET /v1/tenants",                                       "operator",    403, 403),
    ("GET /v1/tenants/{tenant}",                              "operator",    403, 403),
    ("PUT /v1/tenants/{tenant}",                              "operator",    403, 403),
    ("PATCH /v1/tenants/{tenant}",                            "operator",    403, 403),
    ("DELETE /v1/tenants/{tenant}",                           "operator",    403, 403),
    ("POST /copilotkit",                                      "run",         404, 404),
    ("GET /copilotkit/info",                                  "run read",    200, 200),
    ("POST /copilotkit/agent/{agent}/run",                    "run",         200, 404),
    ("POST /copilotkit/agent/{agent}/connect",                "read",        200, 200),
    ("POST /copilotkit/agent/{agent}/suggest",                "run",         200, 200),
    ("POST /copilotkit/agent/{agent}/stop/{threadId}",        "run",         200, 200),
    ("GET /copilotkit/threads",                               "read",        200, 200),
    ("PATCH /copilotkit/threads/{threadId}",                  "run",         404, 404),
    ("DELETE /copilotkit/threads/{threadId}",                 "run",         404, 404),
    ("POST /copilotkit/threads/{threadId}/archive",           "run",         404, 404),
    ("GET /copilotkit/threads/{threadId}/messages",           "read",        404, 404),
    ("GET /copilotkit/threads/{threadId}/events",             "read",        404, 404),
    ("GET /copilotkit/threads/{threadId}/state",              "read",        404, 404),
];

/// The tenant `acme`, whose user `ada` has a live run on the thread `t`. All that is theirs says
/// "private".
struct Victim {
    hub: HubProcess,
    token_id: String,
    export: String,
}

impl Victim {
    /// Calls `route` on the victim's thread, run, project and token.
    async fn call(&self, route: &str, run_id: &str, credential: Option<&str>) -> Reply {
        let (method, pattern) = route.split_once(' ').unwrap();
        let values = [
            ("{threadId}", "t"),
            ("{runId}", run_id),
            ("{agent}", "default"),
            ("{project}", "private"),
            ("{tenant}", "acme"),
            ("{user}", "ada"),
            ("{id}", &self.token_id),
        ];
        let path = values
            .into_iter()
            .fold(pattern.to_owned(), |path, (name, value)| path.replace(name, value));
        let body = match route {
            "POST /v1/threads" => self.export.clone(),
            "POST /v1/threads/{threadId}/runs/{runId}/events" => json!(whole_run("t", "r", "intrusion")).to_string(),
            "POST /v1/tokens" => json!({"tenant": "acme"}).to_string(),
            "POST /copilotkit" => json!({"method": "resource/request", "params": {"path": "/threads/t", "httpMethod": "DELETE"}}).to_string(),
            "PATCH /v1/threads/{threadId}" => json!({"name": "intrusion"}).to_string(),
            "POST /v1/threads/{threadId}/runs/{runId}/steer" => json!({"content": "intrusion"}).to_string(),
            _ if method == "GET" || pattern.starts_with("/v1/") => String::new(),
            _ => with(input("t", &uuid::Uuid::new_v4().to_string(), "intrusion"), json!({"runId": "r", "name": "intrusion", "content": "intrusion"})).to_string(),
        };
        let request = credential
            .into_iter()
            .fold(self.hub.bare(method, &path), reqwest::RequestBuilder::bearer_auth)
            .body(body);
        if pattern == "/v1/feed" {
            Reply::start_of(request).await
        } else {
            Reply::of(request).await
        }
    }

    async fn victims_data(&self) -> [Value; 3] {
        let read = async |path| self.hub.send("acme", "GET", path, Value::Null).await.ok();
        [read("/v1/threads/t").await, read("/v1/runs?threadId=t").await, read("/v1/tokens").await]
    }
}

#[tokio::test]
async fn no_route_lets_a_stranger_an_expired_credential_or_a_wrong_scope_through() {
    let mut upstream = Upstream::start().await;
    let hub = HubProcess::start(&format!(
        "[limits]\nmax_failed_logins_per_minute = 1000\n[agents.default]\nkind = \"echo\"\n{}\
         [tenants.acme]\ntoken = \"acme\"\njwt = {{ secret = \"{JWT_SECRET}\" }}\n[tenants.other]\ntoken = \"other\"",
        upstream.table("slow", "")
    ));
    let described = hub.get("/openapi.json").await.ok();
    let methods = |(path, methods): (&String, &Value)| {
        methods
            .as_object()
            .unwrap()
            .keys()
            .map(|method| format!("{} {path}", method.to_uppercase()))
            .collect::<Vec<_>>()
    };
    let served: BTreeSet<String> =
        described["paths"].as_object().unwrap().iter().flat_map(methods).collect();
    assert_eq!(served, RULES.iter().map(|(route, ..)| (*route).to_owned()).collect());

    let mut viewer = Viewer::of(hub.request(
        &jwt(json!({"sub": "ada"})),
        "POST",
        "/agents/slow?project=private",
        &input("t", "r", "private"),
    ))
    .await;
    let call = upstream.next().await.begin("private");
    viewer.until_text("private").await;
    let mut scoped = HashMap::new();
    for scope in ["run", "read", "publish", "worker", "admin"] {
        scoped.insert(
            scope,
            hub.token(json!({"tenant": "acme", "name": "private", "scopes": [scope]})).await,
        );
    }
    let token_id = hub.get("/v1/tokens").await.ok()["tokens"][0]["id"].as_str().unwrap().to_owned();
    hub.post("/", input("t", "r", "the operator's")).await.ok();
    let victim = Victim { export: hub.get("/v1/threads/t/export").await.text, token_id, hub };
    let before = victim.victims_data().await;

    let bob = jwt(json!({"sub": "bob", "scope": "run read publish admin"}));
    let expired = jwt(json!({"sub": "ada", "exp": in_seconds(-1)}));
    let hubs_id = viewer.location().rsplit('/').next().unwrap().to_owned();
    for &(route, opened_by, for_other_tenant, for_other_user) in RULES {
        for run_id in ["r", &hubs_id] {
            for (stranger, status) in [("other", for_other_tenant), (&bob, for_other_user)] {
                let reply = victim.call(route, run_id, Some(stranger)).await;
                assert!(
                    reply.status == status && !reply.text.contains("private"),
                    "{route} by {stranger}: {reply:?}"
                );
            }
            victim.hub.send("other", "DELETE", "/v1/threads/t", Value::Null).await;
        }
        if opened_by != "anyone" {
            for credential in [None, Some("wrong"), Some(&*expired)] {
                assert_eq!(
                    victim.call(route, "r", credential).await.status,
                    401,
                    "{route} with {credential:?}"
                );
            }
            for (scope, token) in scoped.iter().filter(|(scope, _)| !opened_by.contains(**scope)) {
                assert_eq!(
                    victim.call(route, "r", Some(token)).await.status,
                    403,
                    "{route} with the scope {scope}"
                );
            }
        }
        assert_eq!(victim.victims_data().await, before, "{route}");
    }
    call.finish(" to the end");
    assert_eq!(viewer.all().await.text(), "private to the end");
}
