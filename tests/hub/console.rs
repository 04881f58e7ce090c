//! The routes that the console is built on. The console itself is driven by `tests/console`.

use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{HubProcess, JWT_SECRET, Reply, TOKEN, Upstream, Viewer, jwt};

pub fn hub_with_users() -> HubProcess {
    HubProcess::start(&format!(
        "[tenants.acme]\ntoken = \"acme\"\nmax_concurrent_runs = 7\njwt = {{ secret = \"{JWT_SECRET}\" }}"
    ))
}

#[tokio::test]
async fn a_snapshot_is_the_thread_at_any_event_in_any_order() {
    let hub = HubProcess::start("");
    hub.post("/", with(input("t", "asked", "Hi"), json!({"state": {"n": -1}}))).await.ok();
    hub.post("/v1/threads/t/runs/first/events", json!(whole_run("t", "first", "One"))).await.ok();
    // The run is long enough for several rewind snapshots. Event 2n + 3 adds a letter, and 2n + 4
    // sets the state to n.
    let pairs = (0..5000).flat_map(|n| {
        [
            say("m", "x"),
            json!({"type": "STATE_DELTA", "delta": [{"op": "replace", "path": "/n", "value": n}]}),
        ]
    });
    let events: Vec<Value> = [started("t", "r"), open("m")].into_iter().chain(pairs).collect();
    hub.post("/v1/threads/t/runs/r/events", json!(events)).await.ok();

    let at = async |query: String| hub.get(&format!("/v1/threads/t/runs/r/snapshot?{query}")).await;
    for n in [4000, 0, 4999, 1234, 2500] {
        let snapshot = at(format!("seq={}", 2 * n + 4)).await.ok();
        let said = json!(["Hi", "You said: Hi", "One", "x".repeat(n + 1)]);
        assert_eq!(
            (column(&snapshot["messages"], "content"), &snapshot["state"]),
            (said, &json!({"n": n}))
        );
    }
    let before = at("seq=0&last=1".into()).await.ok();
    assert_eq!(
        (column(&before["messages"], "content"), &before["messageCount"]),
        (json!(["One"]), &json!(3))
    );
    assert_eq!(before["state"], json!({"n": -1}));
    assert_eq!(
        column(&at("seq=3&messageId=m".into()).await.ok()["messages"], "content"),
        json!(["x"])
    );
    assert_eq!(
        at(String::new()).await.ok()["messages"],
        hub.get("/v1/threads/t").await.ok()["messages"]
    );
    assert_eq!(at("seq=10003".into()).await.refusal(), (409, "past_end"));
}

#[tokio::test]
async fn a_search_finds_ids_names_words_and_calls_in_any_case() {
    let hub = HubProcess::start("");
    let long = format!("{} the KÖLN office", "İ".repeat(100));
    for (thread, text) in
        [("words", &*long), ("named", "Hello"), ("köln-1", "Bonjour"), ("none", "Hi")]
    {
        hub.post("/", input(thread, "r", text)).await.ok();
    }
    hub.send(TOKEN, "PATCH", "/v1/threads/named", json!({"name": "Trip to Köln"})).await.ok();
    let call =
        json!([{"hook": "tool_call", "name": "map", "args": {"city": "Köln"}}, {"hook": "done"}]);
    hub.post("/v1/threads/called/runs/r/events", call).await.ok();

    let found = hub.get("/v1/threads?search=%20k%C3%B6LN").await.ok();
    assert_eq!(
        column(&found["threads"], "threadId"),
        json!(["called", "köln-1", "named", "words"])
    );
    let around = format!("…{} the KÖLN office", "İ".repeat(18));
    assert_eq!(
        column(&found["threads"], "excerpt"),
        json!([r#"map {"city":"Köln"}"#, "Bonjour", "Hello", around])
    );
    let first = hub.get("/v1/threads?search=k%C3%B6ln&limit=3").await.ok();
    let rest =
        format!("/v1/threads?search=k%C3%B6ln&cursor={}", first["nextCursor"].as_str().unwrap());
    assert_eq!(column(&hub.get(&rest).await.ok()["threads"], "threadId"), json!(["words"]));
    assert_eq!(hub.get("/v1/runs?search=x").await.refusal(), (400, "invalid_input"));
}

#[tokio::test]
async fn the_overview_and_the_feed_count_the_callers_own() {
    let hub = hub_with_users();
    let publish = async |credential, thread, items| {
        hub.send(credential, "POST", &format!("/v1/threads/{thread}/runs/r/events"), items)
            .await
            .ok()
    };
    let figures = async |credential: &str| {
        Reply::start_of(hub.request(credential, "GET", "/v1/feed", &Value::Null)).await.ok()
    };
    let before = figures("acme").await;
    publish(TOKEN, "others", json!([{"hook": "text", "delta": "Hi"}])).await;
    assert_eq!(figures("acme").await["revision"], before["revision"]);
    publish("acme", "live", json!([{"hook": "text", "delta": "Hi"}])).await;
    publish("acme", "failed", json!([{"hook": "error", "message": "No"}])).await;
    publish(
        "acme",
        "done",
        json!([{"hook": "done", "usage": [{"inputTokens": 5, "outputTokens": 2}]}]),
    )
    .await;

    let now = figures("acme").await;
    assert_eq!([&now["activeRuns"], &now["maxConcurrentRuns"], &now["totals"]["runs"]], [1, 7, 3]);
    assert_ne!(now["revision"], before["revision"]);
    let of_user = figures(&jwt(json!({}))).await;
    assert_eq!(
        json!([of_user["activeRuns"], of_user["totals"], of_user["viewers"]]),
        json!([0, null, null])
    );

    let overview = hub.send("acme", "GET", "/v1/overview?minutes=15", Value::Null).await.ok();
    let sum = |field: &str| {
        let points = overview["points"].as_array().unwrap().iter();
        points.map(|point| point[field].as_f64().unwrap()).sum::<f64>().round()
    };
    assert_eq!(
        ["runs", "errors", "events", "inputTokens", "outputTokens"].map(sum),
        [3.0, 1.0, 7.0, 5.0, 2.0]
    );
    assert_eq!(hub.get("/v1/overview?minutes=0").await.refusal(), (400, "invalid_input"));
}

#[tokio::test]
async fn the_operator_runs_any_url_and_neither_it_nor_its_key_is_kept() {
    let hub = HubProcess::start("");
    let mut upstream = Upstream::start().await;
    let url = upstream.url.clone();
    let relay = |credential: &str, url: &str| {
        let request = hub.request(credential, "POST", "/v1/relay", &input("t", "r", "Hi"));
        request.header("x-runbus-upstream", url).header("x-runbus-upstream-key", "the-agents-key")
    };
    let viewer = Viewer::of(relay(TOKEN, &url)).await;
    let call = upstream.next().await;
    assert_eq!(call.headers["authorization"], "Bearer the-agents-key");
    call.answer("Hello");
    assert_eq!(viewer.all().await.text(), "Hello");
    assert_eq!(hub.get("/v1/threads/t").await.ok()["agent"], "(url)");
    assert!(!hub.has_on_disk("the-agents-key") && !hub.has_on_disk(&url));

    assert_eq!(Reply::of(relay(TOKEN, "localhost")).await.refusal(), (400, "invalid_input"));
    for narrower in [
        json!({}),
        json!({"scopes": ["admin"]}),
        json!({"scopes": ["admin", "run"], "agents": ["default"]}),
    ] {
        assert_eq!(Reply::of(relay(&hub.token(narrower).await, &url)).await.status, 403);
    }
    assert!(upstream.is_idle());
}
