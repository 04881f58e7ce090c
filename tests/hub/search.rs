//! Finding threads: by their words, their titles and their metadata.

use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{HubProcess, TOKEN, Tab, eventually};

async fn found(hub: &HubProcess, query: &str) -> Value {
    column(&hub.get(&format!("/v1/threads?{query}")).await.ok()["threads"], "threadId")
}

#[tokio::test]
async fn words_are_found_in_any_order_on_any_branch_until_their_thread_is_deleted() {
    let mut hub = HubProcess::start("");
    let mut tab = Tab::default();
    tab.say(&hub, "hello").await;
    tab.send(&hub, "left", "the zebrafish of Malawi".into()).await;
    tab.cut_to(2).send(&hub, "kept", "the trout of Norway".into()).await;
    hub.crash_and_restart();
    hub.post("/", input("other", "r", "Norway in winter")).await.ok();

    for (words, threads) in [
        ("malawi+ZEBRAFISH", json!(["t"])),
        ("norway", json!(["other", "t"])),
        ("norw", json!(["other", "t"])),
        ("winter+trout", json!([])),
        ("%22trout%22+OR+NEAR(*", json!([])),
        ("trout%22*", json!(["t"])),
    ] {
        assert_eq!(found(&hub, &format!("search={words}")).await, threads, "{words}");
    }
    hub.send(TOKEN, "DELETE", "/v1/threads/t", Value::Null).await.ok();
    assert_eq!(found(&hub, "search=norway").await, json!(["other"]));
    eventually("the words have left the disk", async || !hub.has_on_disk("zebrafish")).await;
}

#[tokio::test]
async fn every_word_of_a_long_table_is_found() {
    let hub = HubProcess::start("");
    let table: String = (0..20_000).map(|row| format!("cell{row}x,")).collect();
    hub.post("/v1/threads/t/runs/r/events", whole_run("t", "r", &table).into()).await.ok();
    assert_eq!(found(&hub, "search=cell0x+cell9000x+cell19999x").await, json!(["t"]));
}

#[tokio::test]
async fn a_thread_is_titled_by_its_first_words_until_it_is_named() {
    let hub = HubProcess::start("");
    let name = async || hub.get("/v1/threads").await.ok()["threads"][0]["name"].take();
    let mut tab = Tab::default();
    tab.send(&hub, "first", "  Plan a\r\n trip ".into()).await;
    tab.say(&hub, "more").await;
    assert_eq!(name().await, "Plan a trip");
    hub.send(TOKEN, "PATCH", "/v1/threads/t", json!({"name": "Oslo"})).await.ok();
    tab.say(&hub, "again").await;
    assert_eq!(name().await, "Oslo");
}

#[tokio::test]
async fn metadata_is_merged_limited_and_filtered_by() {
    let mut hub = HubProcess::start("");
    let patch = async |hub: &HubProcess, thread: &str, metadata: Value| {
        let path = format!("/v1/threads/{thread}");
        hub.send(TOKEN, "PATCH", &path, json!({"metadata": metadata})).await
    };
    for thread in ["a", "b"] {
        hub.post("/", input(thread, "r", "hi")).await.ok();
        patch(&hub, thread, json!({"folder": "work", "pinned": "yes"})).await.ok();
    }
    let changed = patch(&hub, "a", json!({"pinned": null, "topic": "tax & fees"})).await.ok();
    assert_eq!(changed["metadata"], json!({"folder": "work", "topic": "tax & fees"}));
    assert_eq!(patch(&hub, "a", json!({"long": "x".repeat(1025)})).await.status, 400);
    hub.crash_and_restart();

    assert_eq!(found(&hub, "metadata.folder=work&metadata.pinned=yes").await, json!(["b"]));
    assert_eq!(found(&hub, "metadata.topic=tax+%26+fees&search=hi").await, json!(["a"]));
    assert_eq!(found(&hub, "metadata.folder=home").await, json!([]));
}
