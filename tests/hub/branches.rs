//! A thread's tree over HTTP. The protocol's tests have the rules for reading an input.

use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{HubProcess, Reply, TOKEN, Tab, exchange, relay, texts};

/// The thread has the nodes 1 and 2 for "one", 3 and 4 for "two", and 5 and 6 for "other", which
/// took the place of "two".
async fn edited() -> HubProcess {
    let hub = HubProcess::start("");
    let mut tab = Tab::default();
    tab.say(&hub, "one").await;
    tab.say(&hub, "two").await;
    tab.cut_to(2).say(&hub, "other").await;
    hub
}

async fn page(hub: &HubProcess, query: &str) -> Value {
    hub.get(&format!("/v1/threads/t/messages?{query}")).await.ok()["messages"].take()
}

async fn patch(hub: &HubProcess, change: Value) -> Reply {
    hub.send(TOKEN, "PATCH", "/v1/threads/t", change).await
}

#[tokio::test]
async fn pages_show_any_path_and_the_head_moves_to_any_branch() {
    let mut hub = edited().await;
    let newest = page(&hub, "limit=2").await;
    assert_eq!(column(&newest, "siblings"), json!([[3, 5], [6]]));
    assert_eq!(column(&page(&hub, "before=5").await, "parent"), json!([null, 1]));
    assert_eq!(column(&page(&hub, "leaf=4").await, "node"), json!([1, 2, 3, 4]));
    assert_eq!(hub.get("/v1/threads/t/messages?leaf=7").await.refusal(), (404, "unknown_node"));
    let run = hub.get("/v1/threads/t/runs/other").await.ok();
    assert_eq!(column(&run["findings"], "code"), json!(["branched"]));

    patch(&hub, json!({"head": 3})).await.ok();
    hub.crash_and_restart();
    let thread = hub.get("/v1/threads/t").await.ok();
    assert_eq!(texts(&thread), json!(["one", "You said: one", "two", "You said: two"]));
    assert_eq!(patch(&hub, json!({"head": 7})).await.refusal(), (404, "unknown_node"));
}

#[tokio::test]
async fn an_export_has_every_branch_and_every_input() {
    let hub = edited().await;
    patch(&hub, json!({"head": 3, "metadata": {"folder": "work"}})).await.ok();
    let export = hub.get("/v1/threads/t/export").await.text;
    let other = HubProcess::start("");
    Reply::of(other.bare("POST", "/v1/threads").bearer_auth(TOKEN).body(export)).await.ok();
    for part in ["", "/nodes", "/messages", "/runs/two/input", "/runs/other/input"] {
        let path = format!("/v1/threads/t{part}");
        assert_eq!(other.get(&path).await.ok(), hub.get(&path).await.ok(), "{path}");
    }
}

#[tokio::test]
async fn a_turn_that_an_export_of_version_1_had_overwritten_comes_back_as_a_branch() {
    let hub = edited().await;
    let export = hub.get("/v1/threads/t/export").await.text;
    let mut lines = Vec::new();
    let mut run_id = Value::Null;
    for line in export.replace(r#""version":2"#, r#""version":1"#).lines() {
        let line: Value = serde_json::from_str(line).unwrap();
        match line.as_object().unwrap().keys().next().unwrap().as_str() {
            "repeats" | "node" | "path" | "head" => continue,
            "run" => run_id = line["run"]["runId"].clone(),
            "input" => {
                let path = format!("/v1/threads/t/runs/{}/input", run_id.as_str().unwrap());
                lines.push(json!({"input": hub.get(&path).await.ok()}).to_string());
                continue;
            }
            _ => {}
        }
        lines.push(line.to_string());
    }
    let other = HubProcess::start("");
    let import = other.bare("POST", "/v1/threads").bearer_auth(TOKEN).body(lines.join("\n"));
    Reply::of(import).await.ok();
    for path in ["/v1/threads/t/nodes", "/v1/threads/t/messages"] {
        assert_eq!(other.get(path).await.ok(), hub.get(path).await.ok(), "{path}");
    }
}

#[tokio::test]
async fn a_crash_in_the_middle_of_an_edit_loses_neither_branch() {
    let (mut hub, mut upstream) = relay("").await;
    let first = hub.run("/", &input("t", "r", "first")).await;
    upstream.next().await.answer("whole");
    first.all().await;
    let mut edit = hub.run("/", &with(input("t", "r", "edited"), json!({"runId": "r2"}))).await;
    let _call = upstream.next().await.begin("half");
    edit.until_text("half").await;
    assert_eq!(patch(&hub, json!({"head": 1})).await.refusal(), (409, "thread_busy"));

    hub.crash_and_restart();
    assert_eq!(texts(&hub.get("/v1/threads/t").await.ok()), json!(["edited", "half"]));
    patch(&hub, json!({"head": 1})).await.ok();
    assert_eq!(texts(&hub.get("/v1/threads/t").await.ok()), json!(["first", "whole"]));
}

#[tokio::test]
async fn an_answer_counts_only_while_the_head_is_on_the_branch_of_its_question() {
    let (hub, mut upstream) = relay("").await;
    for (run, words) in [("ann", "pay Ann"), ("bob", "pay Bob")] {
        let request = with(input("t", "r", words), json!({"runId": run}));
        let outcome = json!({"type": "interrupt", "interrupts": [{"id": run, "reason": "why"}]});
        let asking = with(finished("t", run), json!({"outcome": outcome}));
        let events = vec![open(run), say(run, "Sure?"), close(run), asking];
        exchange(&hub, &mut upstream, TOKEN, &request, events).await;
    }
    let messages = column(&page(&hub, "leaf=2").await, "message");
    let resume = json!([{"interruptId": "ann", "status": "resolved"}]);
    let approval = with(input("t", "yes", ""), json!({"messages": messages, "resume": resume}));
    assert_eq!(hub.post("/", approval.clone()).await.status, 409);
    patch(&hub, json!({"head": 1})).await.ok();
    let (heard, _) = exchange(&hub, &mut upstream, TOKEN, &approval, vec![]).await;
    assert_eq!(texts(&heard), json!(["pay Ann", "Sure?"]));
}

#[tokio::test]
async fn an_agent_can_have_a_thread_id_for_each_branch() {
    for (setting, ids) in [("", 1), ("thread_per_branch = true", 2)] {
        let (hub, mut upstream) = relay(setting).await;
        let mut known_as = Vec::new();
        let edit = with(input("t", "r1", "edited"), json!({"runId": "r2"}));
        for request in [input("t", "r1", "first"), edit, input("t", "r3", "next")] {
            let viewer = hub.run("/", &request).await;
            known_as.push(upstream.next().await.answer("text")["threadId"].take());
            assert_eq!(viewer.all().await.last()["threadId"], "t");
        }
        assert_eq!(known_as[1], known_as[2]);
        known_as.dedup();
        assert_eq!(known_as.len(), ids, "{known_as:?}");
    }
}

#[tokio::test]
async fn a_tab_cannot_bring_back_a_thread_that_was_deleted() {
    let mut hub = HubProcess::start("");
    let mut tab = Tab::default();
    tab.send(&hub, "id", "a secret".into()).await;
    hub.send(TOKEN, "DELETE", "/v1/threads/t", Value::Null).await.ok();
    hub.crash_and_restart();
    let stale = with(input("t", "r", ""), json!({"messages": tab.messages}));
    assert_eq!(hub.post("/", stale).await.refusal(), (409, "thread_deleted"));
    Tab::default().say(&hub, "anew").await;
    assert_eq!(texts(&hub.get("/v1/threads/t").await.ok()), json!(["anew", "You said: anew"]));
}
