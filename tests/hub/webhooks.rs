//! Webhook agents, and word to a tenant of the runs that end.

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::Sha256;
use tokio::sync::{mpsc, oneshot};

use crate::support::database::new_database;
use crate::support::events::*;
use crate::support::{HubProcess, Reply, TIMEOUT, Viewer, eventually};

pub const SECRET: &str = "whsec_c2l4dGVlbiBieXRlcyBhbmQgc2l4dGVlbiBtb3JlLi4=";
const NEW_SECRET: &str = "whsec_YW5vdGhlciBzZWNyZXQsIG9mIDMyIGJ5dGVzIHRvby4=";

/// An endpoint whose every answer the test gives by hand.
pub struct Receiver {
    pub url: String,
    posts: mpsc::Receiver<Post>,
}

/// Dropping it answers 202.
struct Post {
    id: String,
    body: Value,
    /// The secret behind each of its signatures.
    signers: Vec<&'static str>,
    status: oneshot::Sender<u16>,
}

impl Receiver {
    pub async fn start() -> Self {
        let (sender, posts) = mpsc::channel(64);
        let take = async move |headers: HeaderMap, body: Bytes| {
            let id = headers["webhook-id"].to_str().unwrap().into();
            let (status, answer) = oneshot::channel();
            let signers = signers(&headers, &body);
            let body = serde_json::from_slice(&body).unwrap();
            sender.send(Post { id, body, signers, status }).await.ok();
            StatusCode::from_u16(answer.await.unwrap_or(202)).unwrap()
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        // Every post is redirected first, as FastAPI does for a slash too many.
        let url = format!("http://{}/hook/?key=private", listener.local_addr().unwrap());
        let routes = axum::Router::new()
            .route("/hook/", axum::routing::post(axum::response::Redirect::temporary("/hook")))
            .route("/moved", axum::routing::post(axum::response::Redirect::temporary("/hook")))
            .route("/hook", axum::routing::post(take));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { url, posts }
    }

    fn as_agent(&self, more: &str) -> String {
        format!(
            "[agents.default]\nkind = \"webhook\"\nurl = \"{}\"\nsecret = \"{SECRET}\"\n{more}\n",
            self.url
        )
    }

    fn as_tenant(&self) -> String {
        format!(
            "[tenants.acme]\ntoken = \"acme\"\nwebhook = {{ url = \"{}\", secret = \"{SECRET}\" }}\n",
            self.url
        )
    }

    async fn next(&mut self) -> Post {
        tokio::time::timeout(TIMEOUT, self.posts.recv()).await.expect("nothing was posted").unwrap()
    }

    /// Accepts the next post, and gives its body.
    pub async fn accept(&mut self) -> Value {
        self.next().await.body
    }

    /// Answers the next post with `status`, and gives its id.
    pub async fn refuse(&mut self, status: u16) -> String {
        let post = self.next().await;
        post.status.send(status).unwrap();
        post.id
    }
}

fn signers(headers: &HeaderMap, body: &[u8]) -> Vec<&'static str> {
    let header = |name: &str| headers[name].to_str().unwrap();
    let head = format!("{}.{}.", header("webhook-id"), header("webhook-timestamp"));
    let signature_of = |secret: &str| {
        let key = STANDARD.decode(secret.trim_start_matches("whsec_")).unwrap();
        let mac = Hmac::<Sha256>::new_from_slice(&key).unwrap().chain_update(&head);
        format!("v1,{}", STANDARD.encode(mac.chain_update(body).finalize().into_bytes()))
    };
    let signer = |signature: &str| {
        let known = [SECRET, NEW_SECRET].into_iter().find(|one| signature_of(one) == signature);
        known.unwrap_or("an unknown secret")
    };
    header("webhook-signature").split(' ').map(signer).collect()
}

/// The callback's path, since a restarted hub has another port.
fn path_of(start: &Value) -> &str {
    let url = start["callbackUrl"].as_str().unwrap();
    &url[url.find("/v1/").unwrap()..]
}

async fn call_back(hub: &HubProcess, start: &Value, items: Value) -> Reply {
    hub.send(start["callbackToken"].as_str().unwrap(), "POST", path_of(start), items).await
}

fn text(delta: &str) -> Value {
    json!({"hook": "text", "delta": delta})
}

#[tokio::test]
async fn a_run_is_offered_again_under_one_id_and_its_token_opens_nothing_else() {
    let mut agent = Receiver::start().await;
    let hub = HubProcess::start(&agent.as_agent(""));
    let viewer = hub.run("/", &input("a/b c", "r", "Hi")).await;
    let ids = [agent.refuse(503).await, agent.refuse(429).await];
    let Post { id, body: start, .. } = agent.next().await;
    assert_eq!(ids, [id.clone(), id]);
    assert_eq!(start["callbackUrl"], format!("{}{}/events", hub.url, viewer.location()));
    assert_eq!(start["input"]["messages"][0]["content"], "Hi");

    let token = start["callbackToken"].as_str().unwrap();
    let own = path_of(&start);
    let other_thread = own.replace("a%2Fb%20c", "t");
    let cancel = own.replace("events", "cancel");
    for (method, path) in [
        ("GET", own),
        ("POST", &other_thread),
        ("POST", &cancel),
        ("POST", "/"),
        ("GET", "/v1/runs"),
    ] {
        assert_eq!(
            hub.send(token, method, path, Value::Null).await.refusal(),
            (403, "forbidden"),
            "{path}"
        );
    }
    let forged = token.replacen("rbrun_", "rbrun_AAAA", 1);
    assert_eq!(hub.send(&forged, "POST", own, text("x")).await.status, 401);
    assert_eq!(hub.post(own, text("x")).await.refusal(), (409, "run_has_agent"));

    let last = json!([text("Hello"), {"hook": "done"}]);
    call_back(&hub, &start, last.clone()).await.ok();
    call_back(&hub, &start, last).await.ok();
    assert_eq!(call_back(&hub, &start, text("more")).await.refusal(), (409, "run_ended"));
    let seen = viewer.all().await;
    assert_eq!((&*seen.text(), &*seen.ending()), ("Hello", "success"));

    let rejoining = hub.request(crate::support::TOKEN, "POST", "/", &input("a/b c", "r", "Hi"));
    assert_eq!(
        Viewer::of(rejoining.header("last-event-id", "1")).await.all().await.text(),
        "Hello"
    );
    assert!(agent.posts.is_empty());
    assert!(
        [token, "private", SECRET].iter().all(|secret| !hub.log().contains(secret)),
        "{}",
        hub.log()
    );
}

#[tokio::test]
async fn a_queued_run_that_is_named_after_the_live_one_takes_none_of_its_callbacks() {
    let mut agent = Receiver::start().await;
    let hub = HubProcess::start(&agent.as_agent("on_busy_thread = \"enqueue\""));
    let first = hub.run("/", &input("t", "r", "Hi")).await;
    let start = agent.accept().await;
    let location = first.location().to_owned();
    let _queued = hub.run("/", &input("t", location.rsplit('/').next().unwrap(), "More")).await;
    call_back(&hub, &start, json!([text("Mine"), {"hook": "done"}])).await.ok();
    assert_eq!(first.all().await.text(), "Mine");

    agent.accept().await;
    assert_eq!(call_back(&hub, &start, text("Late")).await.refusal(), (409, "run_ended"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_viewer_still_counts_once_its_node_has_taken_the_run_over() {
    let mut agent = Receiver::start().await;
    let table = agent.as_agent("on_disconnect = \"cancel\"\ndisconnect_grace = \"3s\"");
    let config = format!("store = \"{}\"\n{table}", new_database());
    let a = HubProcess::start(&config);
    let b = HubProcess::start(&config);
    let _starter = a.run("/", &input("t", "r", "Hi")).await;
    let start = agent.accept().await;
    call_back(&a, &start, text("One")).await.ok();
    let viewer = b.watch("/v1/threads/t/runs/r/events").await;
    a.signal(Signal::TERM);
    eventually("the other node has the run", async || b.metric("runbus_runs_active").await == 1.0)
        .await;

    // These take their grace twice over, and the watched run's would have ended before.
    for unwatched in ["u", "v"] {
        drop(b.run("/", &input(unwatched, "r", "Hi")).await);
        let run = format!("/v1/threads/{unwatched}/runs/r");
        eventually("it is cancelled", async || b.get(&run).await.ok()["status"] == "cancelled")
            .await;
    }
    call_back(&b, &start, json!({"hook": "done"})).await.ok();
    assert_eq!(viewer.all().await.ending(), "success");
}

#[tokio::test]
async fn a_refusal_fails_the_run_at_once_and_an_outage_in_time() {
    for (status, settings) in [(400, ""), (410, ""), (307, ""), (500, "retry_for = \"0s\"")] {
        let mut agent = Receiver::start().await;
        let hub = HubProcess::start(&agent.as_agent(settings));
        let viewer = hub.run("/", &input("t", "r", "Hi")).await;
        agent.refuse(status).await;
        let seen = viewer.all().await;
        assert_eq!(seen.ending(), "agent_unavailable");
        assert!(seen.last()["message"].as_str().unwrap().contains(&status.to_string()));
    }
}

#[tokio::test]
async fn an_agent_that_has_called_back_has_the_run_whatever_it_answers() {
    let mut agent = Receiver::start().await;
    let hub = HubProcess::start(&agent.as_agent(""));
    let viewer = hub.run("/", &input("t", "r", "Hi")).await;
    let Post { body: start, status, .. } = agent.next().await;
    call_back(&hub, &start, text("Early")).await.ok();
    status.send(400).unwrap();
    eventually("the hand-over is stored", async || hub.has_on_disk("handovertrue")).await;
    call_back(&hub, &start, json!({"hook": "done"})).await.ok();
    assert_eq!(viewer.all().await.ending(), "success");
}

#[tokio::test]
async fn a_run_and_its_token_outlast_a_restart_and_an_unanswered_offer_is_made_again() {
    let mut agent = Receiver::start().await;
    let mut hub = HubProcess::start(&agent.as_agent("[tenants.acme]\ntoken = \"acme\""));
    let location =
        Viewer::of(hub.request("acme", "POST", "/", &input("t", "r", "Hi"))).await.location();
    let unanswered = agent.next().await;
    hub.crash_and_restart();
    let Post { id, body: start, status, .. } = agent.next().await;
    assert_eq!((id, &start["input"]), (unanswered.id, &unanswered.body["input"]));
    drop(status);
    eventually("the hand-over is stored", async || hub.has_on_disk("handovertrue")).await;

    hub.crash_and_restart();
    let alias = start["input"]["threadId"].as_str().unwrap();
    call_back(&hub, &unanswered.body, json!([started(alias, "r"), text("One ")])).await.ok();
    hub.signal(Signal::TERM);
    hub.exit_status().await;
    hub.boot();
    call_back(&hub, &start, json!([text("two"), {"hook": "done"}])).await.ok();
    let seen = Viewer::of(hub.request("acme", "GET", &format!("{location}/events"), &Value::Null))
        .await
        .all()
        .await;
    assert_eq!(
        (&*seen.text(), &*seen.ending(), &seen.last()["threadId"]),
        ("One two", "success", &json!("t"))
    );
    assert!(agent.posts.is_empty());
}

#[tokio::test]
async fn an_agent_is_told_of_a_cancel_and_of_its_deadline() {
    let mut agent = Receiver::start().await;
    let mut hub = HubProcess::start(&agent.as_agent(""));
    let viewer = hub.run("/", &input("t", "r", "Hi")).await;
    let start = agent.accept().await;
    hub.post(&format!("{}/cancel", viewer.location()), json!({})).await.ok();
    let notice = agent.accept().await;
    assert_eq!((&notice["type"], &notice["data"]["id"]), (&json!("run.cancelled"), &start["id"]));
    assert_eq!(call_back(&hub, &start, text("late")).await.refusal(), (409, "run_ended"));

    // The time before a restart counts.
    let _viewer = hub.run("/", &input("t", "slow", "Hi")).await;
    let start = agent.accept().await;
    let deadline: jiff::Timestamp = start["deadline"].as_str().unwrap().parse().unwrap();
    assert!((55..=60).contains(&deadline.duration_since(jiff::Timestamp::now()).as_mins()));
    call_back(&hub, &start, text("Working")).await.ok();
    std::fs::write(hub.directory.path().join("runbus.toml"), agent.as_agent("timeout = \"1ms\""))
        .unwrap();
    hub.crash_and_restart();
    let notice = loop {
        let notice = agent.accept().await;
        if notice["data"]["id"] == start["id"] {
            break notice;
        }
    };
    assert_eq!(
        (&notice["type"], &notice["data"]["error"]["code"]),
        (&json!("run.failed"), &json!("run_timeout"))
    );
}

#[tokio::test]
async fn a_tenant_hears_of_its_own_runs_that_end_or_wait_for_approval() {
    let mut tenant = Receiver::start().await;
    let hub = HubProcess::start(&tenant.as_tenant());
    hub.post("/", input("the operator's", "r", "Hi")).await.ok();
    hub.send("acme", "POST", "/?project=shop", input("t", "r", "Hi")).await.ok();
    let first = tenant.refuse(500).await;
    let Post { id, body, .. } = tenant.next().await;
    assert_eq!((id, &body["type"]), (first, &json!("run.finished")));
    let expected = json!({"tenant": "acme", "threadId": "t", "runId": "r", "agent": "default", "project": "shop"});
    assert_eq!(with(body["data"].clone(), expected), body["data"]);

    let asks = json!({"hook": "interrupt", "reason": "approval", "id": "i", "message": "May I?"});
    hub.send("acme", "POST", "/v1/threads/u/runs/r/events", asks).await.ok();
    let body = tenant.accept().await;
    assert_eq!(
        (&body["type"], &body["data"]["interrupts"][0]["message"]),
        (&json!("run.interrupted"), &json!("May I?"))
    );

    let chosen = json!({"webhook": {"url": tenant.url, "secret": SECRET}});
    assert_eq!(
        hub.send(crate::support::TOKEN, "PUT", "/v1/tenants/new", chosen).await.refusal(),
        (400, "invalid_input")
    );
    assert!(!hub.get("/v1/tenants").await.text.contains("private"));
}

#[tokio::test]
async fn word_of_an_ending_outlasts_a_crash_until_it_has_arrived() {
    let mut tenant = Receiver::start().await;
    let slow = "[agents.slow]\nkind = \"stdio\"\ncommand = [\"sh\", \"-c\", \"cat >/dev/null\"]\n";
    let mut hub = HubProcess::start(&format!("{}{slow}", tenant.as_tenant()));
    hub.send("acme", "POST", "/v1/threads/t/runs/r/events", json!({"hook": "done"})).await.ok();
    let unanswered = tenant.next().await;
    hub.send("acme", "DELETE", "/v1/threads/t", Value::Null).await.ok();
    let _viewer =
        Viewer::of(hub.request("acme", "POST", "/agents/slow", &input("u", "r", "Hi"))).await;

    hub.crash_and_restart();
    let mut bodies = [tenant.accept().await, tenant.accept().await];
    bodies.sort_by_key(|body| body["data"]["threadId"].to_string());
    assert_eq!(
        (&bodies[0], &bodies[1]["data"]["error"]["code"]),
        (&unanswered.body, &json!("hub_restarted"))
    );
    eventually("both count as delivered", async || {
        hub.metric("runbus_notices_total{result=\"delivered\"}").await == 2.0
    })
    .await;

    // This is committed behind their removal.
    hub.post("/v1/threads/v/runs/r/events", json!({"hook": "done"})).await.ok();
    hub.crash_and_restart();
    hub.send("acme", "POST", "/v1/threads/w/runs/r/events", json!({"hook": "done"})).await.ok();
    assert_eq!(tenant.accept().await["data"]["threadId"], "w");
}

#[tokio::test]
async fn posts_to_an_agent_and_to_a_tenant_are_signed_with_each_secret_of_a_rotation() {
    let mut agent = Receiver::start().await;
    let mut tenant = Receiver::start().await;
    let config = agent.as_agent("") + &tenant.as_tenant();
    let hub = HubProcess::start(&config);
    let stages = [json!(SECRET), json!([NEW_SECRET, SECRET]), json!([NEW_SECRET])];
    let expected = [&[SECRET][..], &[NEW_SECRET, SECRET], &[NEW_SECRET]];
    for (stage, (secret, signers)) in stages.iter().zip(expected).enumerate() {
        let rotated = config.replace(&json!(SECRET).to_string(), &secret.to_string());
        std::fs::write(hub.directory.path().join("runbus.toml"), rotated).unwrap();
        hub.signal(Signal::HUP);
        let is_reloaded = async || hub.log().matches("reloaded agents").count() > stage;
        eventually("the config is reloaded", is_reloaded).await;

        let request = hub.request("acme", "POST", "/", &input(&stage.to_string(), "r", "Hi"));
        let _viewer = Viewer::of(request).await;
        let start = agent.next().await;
        assert_eq!(start.signers, signers);
        call_back(&hub, &start.body, json!({"hook": "done"})).await.ok();
        assert_eq!(tenant.next().await.signers, signers);
    }
}

#[tokio::test]
async fn a_notice_that_gets_410_is_not_sent_again_even_after_a_crash() {
    let mut agent = Receiver::start().await;
    let mut tenant = Receiver::start().await;
    let mut hub = HubProcess::start(&(agent.as_agent("") + &tenant.as_tenant()));
    let viewer = Viewer::of(hub.request("acme", "POST", "/", &input("t", "r", "Hi"))).await;
    agent.accept().await;
    hub.send("acme", "POST", &format!("{}/cancel", viewer.location()), json!({})).await.ok();
    agent.refuse(410).await;
    tenant.refuse(410).await;
    eventually("both are given up", async || {
        hub.metric("runbus_notices_total{result=\"lost\"}").await == 2.0
    })
    .await;

    // This is committed behind their removal.
    hub.post("/v1/threads/u/runs/r/events", json!({"hook": "done"})).await.ok();
    hub.crash_and_restart();
    let _viewer = Viewer::of(hub.request("acme", "POST", "/", &input("v", "r", "Hi"))).await;
    let start = agent.accept().await;
    assert_eq!(start["type"], "run.start");
    call_back(&hub, &start, json!({"hook": "done"})).await.ok();
    assert_eq!(tenant.accept().await["data"]["threadId"], "v");
}
