//! Photos and other large values: stored once, and served by link where no event could hold them.

use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{HubProcess, TOKEN, Tab, relay};

/// Small limits stand for the usual ones, so that three photos pass what an event may hold.
const LIMITS: &str = "[limits]\nmax_event_bytes = 200000\n";
const PHOTO_BYTES: usize = 60_000;

fn bytes_of(seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; PHOTO_BYTES];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn photo(seed: u64, media_type: &str) -> Value {
    let value = BASE64_STANDARD.encode(bytes_of(seed));
    json!([{"type": "image", "source": {"type": "data", "mimeType": media_type, "value": value}}])
}

/// What a page holds after it has joined the thread.
async fn joined(hub: &HubProcess) -> Vec<Value> {
    let seen = hub.watch("/v1/threads/t/events").await.all().await;
    seen.transcript()["messages"].as_array().unwrap().clone()
}

fn link_in(message: &Value) -> &str {
    assert_eq!(message["content"][0]["source"]["type"], "url");
    message["content"][0]["source"]["value"].as_str().unwrap()
}

#[tokio::test]
async fn a_link_needs_no_token_is_never_a_page_and_dies_with_its_thread() {
    let hub = HubProcess::start(LIMITS);
    let served = [
        ("image/jpeg", "image/jpeg", "inline"),
        ("image/svg+xml", "image/svg+xml", "attachment"),
        ("text/html", "application/octet-stream", "attachment"),
    ];
    let mut tab = Tab::default();
    for (seed, (claimed, ..)) in (0..).zip(served) {
        tab.send(&hub, &format!("photo-{seed}"), photo(seed, claimed)).await;
    }
    let messages = joined(&hub).await;
    let get = async |link: &str| hub.bare("GET", link.strip_prefix(&hub.url).unwrap()).send().await;
    for (seed, (_, media_type, disposition)) in (0..).zip(served) {
        let response = get(link_in(&messages[2 * seed])).await.unwrap();
        let headers = response.headers();
        assert_eq!(headers["content-type"], media_type);
        assert_eq!(headers["content-disposition"], disposition);
        assert_eq!(headers["content-security-policy"], "sandbox; default-src 'none'");
        assert_eq!(response.bytes().await.unwrap(), bytes_of(seed as u64));
    }
    let link = link_in(&messages[0]);
    hub.send(TOKEN, "DELETE", "/v1/threads/t", Value::Null).await.ok();
    assert_eq!(get(link).await.unwrap().status(), 404);
}

#[tokio::test]
async fn repeated_photos_are_stored_once_and_links_reach_the_agent_as_data() {
    let (hub, mut upstream) = relay(&format!("\n{LIMITS}max_thread_bytes = 500000\n")).await;
    let mut said = Vec::new();
    let mut held = Vec::new();
    for seed in 0..5 {
        let run = format!("r{seed}");
        let message = json!({"id": run, "role": "user", "content": photo(seed, "image/png")});
        said.push(message.clone());
        held.push(message);
        let request = with(input("t", &run, ""), json!({"messages": held}));
        let viewer = hub.run("/", &request).await;
        let call = upstream.next().await;
        assert_eq!(call.input["messages"], json!(said));
        call.send([
            call.started(),
            json!({"type": "RAW", "event": {"messages": said}}),
            json!({"type": "MESSAGES_SNAPSHOT", "messages": said}),
            call.finished(),
        ]);
        drop(call);
        let seen = viewer.all().await;
        assert!(seen.frames.iter().all(|(_, json)| json.len() <= 200_000));
        held = seen.transcript()["messages"].as_array().unwrap().clone();
    }
    link_in(&held[0]);
    let stored = hub.get("/v1/totals").await.ok()["storedBytes"].as_u64().unwrap() as usize;
    assert!(stored < json!(said).to_string().len() + 20_000, "{stored}");

    let elsewhere = with(input("other", "r", ""), json!({"messages": [held[0]]}));
    let _viewer = hub.run("/", &elsewhere).await;
    assert_eq!(upstream.next().await.input["messages"][0], held[0], "a link is its thread's alone");
}

#[tokio::test]
async fn a_large_photo_is_stored_in_many_small_commits_and_comes_back_whole() {
    let hub = HubProcess::start(LIMITS);
    let mut bytes = vec![0; 4 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    let mut photo = photo(0, "image/jpeg");
    photo[0]["source"]["value"] = BASE64_STANDARD.encode(&bytes).into();
    let commits = hub.metric("runbus_commit_seconds_count").await;
    Tab::default().send(&hub, "photo", photo.clone()).await;
    assert!(hub.metric("runbus_commit_seconds_count").await >= commits + 6.0);

    let messages = joined(&hub).await;
    let link = link_in(&messages[0]).strip_prefix(&hub.url).unwrap();
    assert!(hub.bare("GET", link).send().await.unwrap().bytes().await.unwrap() == bytes);
    assert!(hub.get("/v1/threads/t").await.ok()["messages"][0]["content"] == photo);
}
