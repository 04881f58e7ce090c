//! Sessions, tickets and links, which end with whatever they were traded for.

use reqwest::RequestBuilder;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::console::hub_with_users;
use crate::support::database::new_database;
use crate::support::events::*;
use crate::support::{HubProcess, JWT_SECRET, Reply, TOKEN, Viewer, eventually, jwt};

const EVENTS: &str = "/v1/threads/t/runs/r/events";
const TICKET: &str = "/v1/threads/t/ticket";
/// With this, a stream's credential is checked ten times a second.
const PROMPT: &str = "[limits]\nkeep_alive_interval = \"300ms\"\n";
const OTHER_SECRET: &str = "another-secret-of-thirty-two-bytes";

/// What a browser holds once it has signed in.
pub struct Session {
    cookie: String,
    key: String,
}

impl Session {
    fn of(reply: Reply) -> Self {
        let cookie =
            reply.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap().into();
        Self { cookie, key: reply.ok()["key"].as_str().unwrap().into() }
    }

    pub async fn with(hub: &HubProcess, credential: &str) -> Self {
        Self::of(hub.send(credential, "POST", "/v1/session", Value::Null).await)
    }

    pub fn request(&self, hub: &HubProcess, method: &str, path: &str) -> reqwest::RequestBuilder {
        let cookies = format!("other=1; runbus_session_1=stale; {}", self.cookie);
        hub.bare(method, path).header("cookie", cookies).header("x-runbus-session", &self.key)
    }

    pub async fn get(&self, hub: &HubProcess, path: &str) -> Reply {
        Reply::of(self.request(hub, "GET", path)).await
    }

    async fn sign_out(&self, hub: &HubProcess) {
        Reply::of(self.request(hub, "DELETE", "/v1/session")).await.ok();
    }
}

/// Sessions and tickets that go back to one credential.
struct Traded {
    sessions: Vec<Session>,
    tickets: Vec<String>,
}

impl Traded {
    /// A session for `credential`, a second one traded for that, and a ticket traded for each.
    async fn through_session(hub: &HubProcess, credential: &str) -> Self {
        let first = Session::with(hub, credential).await;
        let second = Session::of(Reply::of(first.request(hub, "POST", "/v1/session")).await);
        let tickets = vec![
            ticket(first.request(hub, "POST", TICKET)).await,
            ticket(second.request(hub, "POST", TICKET)).await,
        ];
        Self { sessions: vec![first, second], tickets }
    }

    /// The same, and a ticket traded for `credential` itself.
    async fn every_way(hub: &HubProcess, credential: &str) -> Self {
        let mut traded = Self::through_session(hub, credential).await;
        traded.tickets.push(ticket(hub.request(credential, "POST", TICKET, &Value::Null)).await);
        traded
    }

    fn requests(&self, hub: &HubProcess) -> Vec<RequestBuilder> {
        let by_ticket = |ticket| hub.bare("GET", &format!("{EVENTS}?ticket={ticket}"));
        let by_session = self.sessions.iter().map(|session| session.request(hub, "GET", EVENTS));
        by_session.chain(self.tickets.iter().map(by_ticket)).collect()
    }

    /// A stream for each, all of which must open.
    async fn watch(&self, hub: &HubProcess) -> Vec<Viewer> {
        futures::future::join_all(self.requests(hub).into_iter().map(Viewer::of)).await
    }

    async fn assert_ended(&self, hub: &HubProcess) {
        for (nth, request) in self.requests(hub).into_iter().enumerate() {
            assert_eq!(request.send().await.unwrap().status(), 401, "the one at {nth}");
        }
    }
}

async fn ticket(request: RequestBuilder) -> String {
    Reply::of(request).await.ok()["ticket"].as_str().unwrap().to_owned()
}

async fn assert_cut(viewers: Vec<Viewer>) {
    for viewer in viewers {
        assert!(viewer.all().await.is_cut);
    }
}

/// Makes the tenant `acme` with a live run of its user's, and gives that user's JWT.
async fn user_with_live_run(hub: &HubProcess) -> String {
    hub.send(TOKEN, "PUT", "/v1/tenants/acme", json!({"jwt": {"secret": JWT_SECRET}})).await.ok();
    let ada = jwt(json!({"scope": "read publish"}));
    hub.send(&ada, "POST", EVENTS, json!([])).await.ok();
    ada
}

async fn change_acme(hub: &HubProcess, patch: Value) {
    hub.send(TOKEN, "PATCH", "/v1/tenants/acme", patch).await.ok();
}

async fn reload(hub: &HubProcess, config: &str) {
    let reloads = || hub.log().matches("reloaded agents").count();
    let before = reloads();
    std::fs::write(hub.directory.path().join("runbus.toml"), config).unwrap();
    hub.signal(Signal::HUP);
    eventually("the config is reloaded", async || reloads() > before).await;
}

#[tokio::test]
async fn a_session_needs_both_its_cookie_and_its_key_survives_a_restart_and_ends_with_its_token() {
    let mut hub = hub_with_users();
    let token = hub.token(json!({"tenant": "acme", "scopes": ["read"]})).await;
    let request = hub.request(&token, "POST", "/v1/session", &Value::Null);
    let reply = Reply::of(request.header("origin", "https://hub.example:8443")).await;
    let set_cookie = reply.headers["set-cookie"].to_str().unwrap();
    assert!(set_cookie.starts_with("runbus_session_8443=") && !set_cookie.contains(&token));
    assert!(set_cookie.ends_with("; Max-Age=28800; Path=/; HttpOnly; SameSite=Strict; Secure"));
    let session = Session::of(reply);

    hub.crash_and_restart();
    let identity = session.get(&hub, "/v1/session").await.ok();
    assert_eq!((&identity["tenant"], &identity["scopes"]), (&json!("acme"), &json!(["read"])));
    let another_key = Session::with(&hub, &token).await.key;
    for halves in [
        vec![("cookie", &session.cookie)],
        vec![("x-runbus-session", &session.key)],
        vec![("cookie", &session.cookie), ("x-runbus-session", &another_key)],
    ] {
        let bare = hub.bare("GET", "/v1/threads");
        let request =
            halves.iter().fold(bare, |request, (name, value)| request.header(*name, *value));
        assert_eq!(Reply::of(request).await.status, 401, "{halves:?}");
    }

    let mut feed = Viewer::of(session.request(&hub, "GET", "/v1/feed")).await;
    feed.until(|seen| !seen.frames.is_empty()).await;
    let id = hub.get("/v1/tokens").await.ok()["tokens"][0]["id"].as_str().unwrap().to_owned();
    hub.send(TOKEN, "DELETE", &format!("/v1/tokens/{id}"), Value::Null).await.ok();
    assert!(!feed.all().await.is_cut);
    assert_eq!(session.get(&hub, "/v1/threads").await.refusal(), (401, "expired"));
}

#[tokio::test]
async fn a_users_session_is_no_more_than_their_jwt() {
    let hub = hub_with_users();
    hub.send("acme", "POST", "/", input("not-hers", "r", "private")).await.ok();
    let expiry = crate::support::in_seconds(600);
    let session = Session::with(&hub, &jwt(json!({"agents": ["none"], "exp": expiry}))).await;
    let identity = session.get(&hub, "/v1/session").await.ok();
    let expires_at = jiff::Timestamp::from_second(expiry).unwrap();
    let expected = json!({"tenant": "acme", "user": "ada", "scopes": ["run", "read"], "operator": false, "expiresAt": expires_at});
    assert_eq!(identity, expected);
    assert_eq!(session.get(&hub, "/v1/agents").await.ok()["agents"], json!([]));
    assert_eq!(session.get(&hub, "/v1/threads?search=").await.ok()["threads"], json!([]));
    assert_eq!(session.get(&hub, "/v1/overview").await.ok()["agents"], json!([]));
}

#[tokio::test]
async fn the_printed_link_signs_in_once_and_a_public_hub_logs_none() {
    let mut hub = HubProcess::start("");
    let code =
        hub.banner.split("/console#code=").nth(1).unwrap().lines().next().unwrap().to_owned();
    let redeem = async |hub: &HubProcess, code: &str| {
        Reply::of(hub.bare("POST", "/v1/session/link").body(json!({"code": code}).to_string()))
            .await
    };
    let prolonged = code.replacen('-', "-f", 1);
    assert_eq!(redeem(&hub, &prolonged).await.refusal(), (401, "unauthorized"));
    let session = Session::of(redeem(&hub, &code).await);
    assert_eq!(session.get(&hub, "/v1/session").await.ok()["operator"], true);
    hub.crash_and_restart();
    assert_eq!(redeem(&hub, &code).await.refusal(), (401, "expired"));

    let public = HubProcess::start("public_url = \"https://hub.example/ai/\"");
    assert!(public.banner.contains("  https://hub.example/ai/console\n"), "{}", public.banner);
}

#[tokio::test]
async fn signing_out_ends_a_session_with_all_that_came_of_it_and_no_other() {
    let mut hub = HubProcess::start(PROMPT);
    let ada = user_with_live_run(&hub).await;
    let token = hub.token(json!({"tenant": "acme"})).await;
    for (credential, leaving) in [(&ada, 0), (&token, 1)] {
        let traded = Traded::through_session(&hub, credential).await;
        let bystander = Traded::every_way(&hub, credential).await;
        let viewers = traded.watch(&hub).await;
        traded.sessions[leaving].sign_out(&hub).await;
        traded.assert_ended(&hub).await;
        assert_cut(viewers).await;
        hub.crash_and_restart();
        traded.assert_ended(&hub).await;
        bystander.watch(&hub).await;
    }
}

#[tokio::test]
async fn what_a_jwt_opened_ends_with_its_key_and_does_not_come_back_with_it() {
    let mut hub = HubProcess::start(PROMPT);
    for changed in [json!(null), json!({"secret": OTHER_SECRET}), json!({"issuer": "id"})] {
        let ada = user_with_live_run(&hub).await;
        let traded = Traded::every_way(&hub, &ada).await;
        change_acme(&hub, json!({"maxViewers": 99})).await;
        hub.crash_and_restart();
        let mut viewers = traded.watch(&hub).await;
        viewers.push(Viewer::of(hub.request(&ada, "GET", EVENTS, &Value::Null)).await);

        change_acme(&hub, json!({"jwt": changed})).await;
        traded.assert_ended(&hub).await;
        assert_cut(viewers).await;
        user_with_live_run(&hub).await;
        hub.crash_and_restart();
        traded.assert_ended(&hub).await;
    }
}

#[tokio::test]
async fn a_key_that_is_replaced_in_the_config_file_ends_what_it_opened() {
    let config = |secret: &str| format!("{PROMPT}[tenants.acme.jwt]\nsecret = \"{secret}\"");
    let hub = HubProcess::start(&config(JWT_SECRET));
    let ada = jwt(json!({"scope": "read publish"}));
    hub.send(&ada, "POST", EVENTS, json!([])).await.ok();
    let traded = Traded::every_way(&hub, &ada).await;
    reload(&hub, &config(JWT_SECRET)).await;
    let viewers = traded.watch(&hub).await;
    reload(&hub, &config(OTHER_SECRET)).await;
    traded.assert_ended(&hub).await;
    assert_cut(viewers).await;
}

#[tokio::test]
async fn nothing_of_an_erased_tenant_works_in_a_new_one_with_its_name_and_key() {
    let mut hub = HubProcess::start("");
    let ada = user_with_live_run(&hub).await;
    let token = hub.token(json!({"tenant": "acme"})).await;
    let traded = [Traded::every_way(&hub, &ada).await, Traded::every_way(&hub, &token).await];
    hub.send(TOKEN, "DELETE", "/v1/tenants/acme", Value::Null).await.ok();
    user_with_live_run(&hub).await;
    for _ in 0..2 {
        for traded in &traded {
            traded.assert_ended(&hub).await;
        }
        hub.crash_and_restart();
    }
}

#[tokio::test]
async fn a_tenant_that_has_left_the_config_with_only_tokens_can_be_erased() {
    let config = "[tenants.acme]\ntoken = \"acme\"";
    let hub = HubProcess::start(config);
    let token = hub.token(json!({"tenant": "acme"})).await;
    let session = Session::with(&hub, "acme").await;
    reload(&hub, "").await;
    hub.send(TOKEN, "DELETE", "/v1/tenants/acme", Value::Null).await.ok();
    reload(&hub, config).await;
    assert_eq!(hub.send(&token, "GET", "/v1/runs", Value::Null).await.status, 401);
    assert_eq!(session.get(&hub, "/v1/runs").await.status, 401);
}

#[tokio::test]
async fn a_token_that_moves_to_another_tenant_leaves_nothing_open_in_the_first() {
    let hub = HubProcess::start("[tenants.acme]\ntoken = \"moving\"");
    let traded = Traded::every_way(&hub, "moving").await;
    reload(&hub, "[tenants.acme]\n[tenants.other]\ntoken = \"moving\"").await;
    traded.assert_ended(&hub).await;
}

#[tokio::test]
async fn what_a_hub_gave_without_auth_opens_nothing_once_it_asks() {
    let mut hub = HubProcess::start_with("", |command| _ = command.arg("--no-auth"));
    let traded = Traded::every_way(&hub, "none").await;
    hub.kill();
    let data_dir = hub.directory.path().join("runbus-data");
    let asking =
        HubProcess::start_with("", move |command| _ = command.arg("--data-dir").arg(&data_dir));
    traded.assert_ended(&asking).await;
}

#[tokio::test]
async fn a_link_ends_with_the_token_that_it_was_made_for() {
    let mut hub = HubProcess::start("");
    let code = hub.banner.split("#code=").nth(1).unwrap().lines().next().unwrap().to_owned();
    hub.kill();
    let data_dir = hub.directory.path().join("runbus-data");
    let rotated = HubProcess::start_with("", move |command| {
        command.arg("--data-dir").arg(&data_dir).env("RUNBUS_TOKEN", OTHER_SECRET);
    });
    let redeeming =
        rotated.bare("POST", "/v1/session/link").body(json!({"code": code}).to_string());
    assert_eq!(Reply::of(redeeming).await.status, 401);
}

#[tokio::test]
async fn a_callback_token_opens_nothing_in_a_new_tenant_of_the_same_name() {
    let mut agent = crate::support::Upstream::start().await;
    let hub = HubProcess::start(&format!(
        "[agents.default]\nkind = \"webhook\"\nurl = \"{}\"\nsecret = \"whsec_{}\"",
        agent.url,
        "A".repeat(32)
    ));
    user_with_live_run(&hub).await;
    let _viewer =
        Viewer::of(hub.request(&jwt(json!({})), "POST", "/", &input("u", "r", "Hi"))).await;
    let start = agent.next().await.input.clone();
    let path = start["callbackUrl"].as_str().unwrap().strip_prefix(&hub.url).unwrap();
    let token = start["callbackToken"].as_str().unwrap();
    let call_back =
        async || hub.send(token, "POST", path, json!({"hook": "text", "delta": "x"})).await;
    call_back().await.ok();

    hub.send(TOKEN, "DELETE", "/v1/tenants/acme", Value::Null).await.ok();
    assert_eq!(call_back().await.refusal(), (401, "revoked"));
    let ada = user_with_live_run(&hub).await;
    assert_eq!(call_back().await.refusal(), (404, "unknown_run"));
    // Even a run that is given the old one's id is another run.
    hub.send(&ada, "POST", path, json!([])).await.ok();
    assert_eq!(call_back().await.refusal(), (409, "run_ended"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn what_ends_on_one_node_ends_on_every_node() {
    let config = format!("store = \"{}\"\n{PROMPT}", new_database());
    let a = HubProcess::start(&config);
    let b = HubProcess::start(&config);
    let ada = user_with_live_run(&b).await;
    let leaving = Traded::through_session(&b, &ada).await;
    let staying = Traded::every_way(&b, &ada).await;

    let viewers = leaving.watch(&a).await;
    leaving.sessions[0].sign_out(&b).await;
    leaving.assert_ended(&a).await;
    assert_cut(viewers).await;

    let viewers = staying.watch(&a).await;
    change_acme(&b, json!({"jwt": null})).await;
    assert_cut(viewers).await;
    user_with_live_run(&b).await;
    staying.assert_ended(&a).await;
}
