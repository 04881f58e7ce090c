//! What CopilotKit's client needs beyond plain AG-UI. `tests/interop` checks the real one.

use serde_json::json;

use crate::support::events::*;
use crate::support::{HubProcess, Upstream, eventually};

#[tokio::test]
async fn suggestions_are_not_listed_can_be_stopped_and_leave_no_thread() {
    let mut upstream = Upstream::start().await;
    let hub = HubProcess::start(&upstream.table("default", ""));
    let forced = json!({"toolChoice": {"function": {"name": "copilotkitSuggest"}}});
    let asking = with(input("t", "r", "suggest"), json!({"forwardedProps": forced}));
    let envelope = json!({"method": "agent/run", "params": {"agentId": "default"}, "body": asking});

    for (path, body) in [("/copilotkit/agent/default/suggest", asking), ("/copilotkit", envelope)] {
        let mut viewer = hub.run(path, &body).await;
        let call = upstream.next().await.begin("one ");
        viewer.until_text("one ").await;
        let listed = hub.get("/copilotkit/threads?includeArchived=true").await.ok();
        assert_eq!(listed["threads"], json!([]), "{path}");
        let stop = hub.post("/copilotkit/agent/default/stop/t", json!({"runId": "r"})).await;
        assert_eq!(stop.ok()["stopped"], true, "{path}");
        call.dropped().await;
        assert_eq!(viewer.all().await.last()["outcome"]["type"], "cancelled");
        eventually("the thread is deleted", async || {
            hub.get("/v1/threads?archived=all").await.ok()["threads"] == json!([])
        })
        .await;
    }
}

#[tokio::test]
async fn a_refusal_has_its_message_at_the_top_too() {
    let hub = HubProcess::start("");
    let refusal = hub.send("wrong", "GET", "/copilotkit/info", json!(null)).await;
    assert_eq!(refusal.refusal(), (401, "unauthorized"));
    assert!(refusal.json["message"].is_string());
    assert_eq!(refusal.json["message"], refusal.json["error"]["message"]);
}
