//! The feed that carries several threads and runs at once.

use serde_json::{Value, json};

use crate::console::hub_with_users;
use crate::support::events::*;
use crate::support::{HubProcess, Seen, TOKEN, Viewer, eventually, jwt};
use crate::viewers::flood;

const EVENTS: &str = "/v1/threads/t/runs/r/events";

async fn watch(hub: &HubProcess, credential: &str, watches: Value) -> Viewer {
    Viewer::of(hub.request(credential, "POST", "/v1/feed", &json!({"watches": watches}))).await
}

/// The values of `field` in the messages about the watch `key`.
fn told(seen: &Seen, key: &str, field: &str) -> Vec<Value> {
    let messages = seen.events().into_iter().filter(|message| message["key"] == key);
    messages.map(|message| message[field].clone()).filter(|value| !value.is_null()).collect()
}

#[tokio::test]
async fn a_thread_goes_on_from_its_position_in_a_new_feed_until_it_is_deleted() {
    let hub = HubProcess::start("");
    hub.post(EVENTS, json!([started("t", "r"), open("m"), say("m", "One")])).await.ok();
    let mut first = watch(&hub, TOKEN, json!([{"key": "k", "threadId": "t"}])).await;
    let seen = first.until(|seen| seen.text() == "One").await;
    let after = told(seen, "k", "after").pop().unwrap();
    drop(first);

    hub.post(EVENTS, json!([say("m", " two"), close("m"), finished("t", "r")])).await.ok();
    hub.post("/v1/threads/t/runs/next/events", json!(whole_run("t", "next", " three"))).await.ok();
    let mut second =
        watch(&hub, TOKEN, json!([{"key": "k", "threadId": "t", "after": after}])).await;
    second.until(|seen| seen.text() == " two three").await;
    hub.send(TOKEN, "PATCH", "/v1/threads/t", json!({"name": "Counting"})).await.ok();
    second
        .until(|seen| told(seen, "k", "thread").iter().any(|thread| thread["name"] == "Counting"))
        .await;
    hub.send(TOKEN, "DELETE", "/v1/threads/t", Value::Null).await.ok();
    let seen = second.until(|seen| !told(seen, "k", "error").is_empty()).await;
    assert_eq!(told(seen, "k", "error")[0]["status"], 404);
}

#[tokio::test]
async fn a_run_comes_with_its_trace_and_its_findings() {
    let hub = HubProcess::start("");
    hub.post(EVENTS, json!([started("t", "r"), open("m")])).await.ok();
    let watches = json!([
        {"key": "run", "threadId": "t", "runId": "r", "after": "1"},
        {"key": "quiet", "threadId": "t", "runId": "r", "quiet": true},
    ]);
    let mut feed = watch(&hub, TOKEN, watches).await;
    feed.until(|seen| !told(seen, "run", "trace").is_empty()).await;
    hub.post(EVENTS, json!([say("m", "Hi"), finished("t", "r")])).await.ok();
    let seen = feed
        .until(|seen| ["run", "quiet"].iter().all(|key| told(seen, key, "ended") == [true]))
        .await;

    let seqs: Vec<_> =
        told(seen, "run", "events").iter().map(|events| column(events, "seq")).collect();
    assert_eq!(seqs, [json!([2]), json!([3, 4, 5])]);
    let whole = hub.get("/v1/threads/t/runs/r/trace").await.ok();
    let traces = told(seen, "run", "trace");
    assert_eq!(column(&traces[0]["spans"], "status"), json!(["running", "running"]));
    assert_eq!(traces[1]["spans"], whole["spans"]);
    let findings = told(seen, "run", "findings").pop().unwrap();
    assert_eq!((&findings[0]["code"], &findings[0]["added"]), (&json!("still_open"), &json!([4])));
    assert_eq!(told(seen, "quiet", "events"), [] as [Value; 0]);
}

#[tokio::test]
async fn a_feed_keeps_from_a_user_what_other_routes_do() {
    let hub = hub_with_users();
    let leaky = json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": "Hi", "rawEvent": "THE PROMPT"});
    let publish =
        hub.request("acme", "POST", EVENTS, &json!([started("t", "r"), leaky, finished("t", "r")]));
    assert!(publish.header("x-runbus-user", "ada").send().await.unwrap().status().is_success());
    let watches =
        json!([{"key": "run", "threadId": "t", "runId": "r"}, {"key": "thread", "threadId": "t"}]);

    for (credential, is_shown) in [("acme".to_owned(), true), (jwt(json!({})), false)] {
        let mut feed = watch(&hub, &credential, watches.clone()).await;
        let seen = feed.until(|seen| !told(seen, "run", "ended").is_empty()).await;
        assert_eq!(told(seen, "run", "findings")[0][0]["sent"].is_string(), is_shown);
        assert_eq!(format!("{seen:?}").contains("THE PROMPT"), is_shown);
    }
    let mut of_other = watch(&hub, &jwt(json!({"sub": "bo"})), watches).await;
    let seen = of_other
        .until(|seen| ["run", "thread"].iter().all(|key| !told(seen, key, "error").is_empty()))
        .await;
    assert!(!format!("{seen:?}").contains("Hi"));

    let too_many = json!({"watches": vec![json!({"key": "k", "threadId": "t"}); 101]});
    assert_eq!(hub.post("/v1/feed", too_many).await.refusal(), (413, "too_large"));
}

#[tokio::test]
async fn a_feed_that_accepts_nothing_is_evicted() {
    let hub = HubProcess::start("[limits]\nviewer_timeout = \"1s\"");
    hub.post(EVENTS, started("t", "r")).await.ok();
    let dead = watch(&hub, TOKEN, json!([{"key": "k", "threadId": "t", "runId": "r"}])).await;
    let viewers = async || hub.metric("runbus_viewers").await;
    eventually("the feed and its watch are viewers", async || viewers().await == 2.0).await;
    flood(&hub, 12).await;
    eventually("the feed is evicted", async || viewers().await == 0.0).await;
    assert_eq!(told(&dead.all().await, "k", "ended"), [] as [Value; 0]);
}
