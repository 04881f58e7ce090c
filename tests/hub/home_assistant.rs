//! The route for Home Assistant. What it is shown of a stream is tested with the protocol.

use serde_json::{Value, json};

use crate::support::{HubProcess, relay};

fn request(messages: &[Value]) -> Value {
    let tools =
        json!([{"name": "HassTurnOn", "description": "Turn on", "parameters": {"type": "object"}}]);
    json!({"threadId": "conv", "runId": "R1", "state": {}, "forwardedProps": {}, "messages": messages, "tools": tools,
        "context": [{"description": "user_id", "value": "None"}]})
}

#[tokio::test]
async fn follow_ups_under_one_run_id_give_the_agent_a_whole_history() {
    let (hub, mut upstream) = relay("").await;
    let mut sent = vec![json!({"id": "U1", "role": "user", "content": "Light"})];
    let viewer = hub.run("/home-assistant/default", &request(&sent)).await;
    let call = upstream.next().await;
    call.send([call.started(), json!({"hook": "text", "delta": "One moment."})]);
    call.send([
        json!({"hook": "tool_call", "name": "HassTurnOn", "id": "c1"}),
        json!({"hook": "done"}),
    ]);
    drop(call);
    let seen = viewer.all().await;
    assert_eq!(
        (&*seen.text(), &seen.transcript()["messages"][1]["toolCalls"][0]["id"]),
        ("One moment. ", &json!("c1"))
    );

    let mut histories = Vec::new();
    for next in [
        json!({"id": "", "role": "tool", "toolCallId": "c1", "content": "{}"}),
        json!({"id": "U2", "role": "user", "content": "Thanks"}),
    ] {
        sent.push(next);
        let viewer = hub.run("/home-assistant/default", &request(&sent)).await;
        let messages = upstream.next().await.answer("Done.")["messages"].clone();
        histories.push(crate::support::events::column(&messages, "content"));
        assert!(viewer.all().await.text().ends_with("Done."));
    }
    assert_eq!(
        histories,
        [
            json!(["Light", "One moment.", "{}"]),
            json!(["Light", "One moment.", "{}", "Done.", "Thanks"])
        ]
    );
}

#[tokio::test]
async fn a_cancel_in_the_middle_of_a_call_executes_nothing() {
    let (hub, mut upstream) = relay("").await;
    let viewer = hub.run("/home-assistant/default", &request(&[])).await;
    let call = upstream.next().await;
    call.send([
        call.started(),
        json!({"type": "TOOL_CALL_CHUNK", "toolCallId": "c", "toolCallName": "HassTurnOn"}),
    ]);
    hub.watch(&format!("{}/events", viewer.location()))
        .await
        .until(|seen| seen.frames.len() >= 2)
        .await;
    hub.post(&format!("{}/cancel", viewer.location()), json!({})).await.ok();
    let seen = viewer.all().await;
    assert!(seen.frames.iter().all(|(_, json)| !json.contains("TOOL_CALL")));
    assert_eq!((&*seen.text(), &*seen.ending()), ("The request was cancelled.", "abort"));
}

#[tokio::test]
async fn a_refusal_is_spoken() {
    let hub = HubProcess::start("[agents.host]\nkind = \"worker\"");
    let seen = hub.run("/home-assistant/host", &request(&[])).await.all().await;
    assert_eq!(
        (&*seen.text(), &*seen.ending()),
        ("Sorry, the agent could not answer.", "no_worker")
    );
    assert_eq!(
        hub.post("/home-assistant/nobody", request(&[])).await.refusal(),
        (404, "unknown_agent")
    );
}

#[tokio::test]
async fn the_description_of_the_route_offers_no_protobuf() {
    let described = HubProcess::start("").get("/openapi.json").await.ok();
    let replies = &described["paths"]["/home-assistant/{agent}"]["post"]["responses"];
    let media_types: Vec<_> = replies["200"]["content"].as_object().unwrap().keys().collect();
    assert_eq!(media_types, ["text/event-stream"]);
}
