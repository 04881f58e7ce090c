//! Publishing to runs that have no agent.

use std::convert::Infallible;

use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{HubProcess, Reply, Seen, TOKEN, Upstream, eventually};

const EVENTS: &str = "/v1/threads/t/runs/r/events";

async fn publish_at(hub: &HubProcess, offset: usize, items: &[Value]) -> (u16, Value) {
    let reply = hub.post(&format!("{EVENTS}?offset={offset}"), json!(items)).await;
    (reply.status, reply.json["nextOffset"].clone())
}

async fn publish_text(
    hub: &HubProcess,
    path: &str,
    media_type: &str,
    body: impl Into<reqwest::Body>,
) -> Reply {
    Reply::of(
        hub.bare("POST", path).bearer_auth(TOKEN).header("content-type", media_type).body(body),
    )
    .await
}

#[tokio::test]
async fn offsets_make_retries_safe_and_refuse_gaps() {
    let hub = HubProcess::start("");
    let events = whole_run("t", "r", "once");
    assert_eq!(publish_at(&hub, 1, &events[1..]).await, (409, json!(0)));
    assert_eq!(hub.get("/v1/threads/t").await.status, 404);
    assert_eq!(publish_at(&hub, 0, &events[..2]).await, (200, json!(2)));
    assert_eq!(publish_at(&hub, 0, &events[..3]).await, (200, json!(3)));
    assert_eq!(publish_at(&hub, 4, &events[4..]).await, (409, json!(3)));
    assert_eq!(publish_at(&hub, 3, &events[3..]).await, (200, json!(5)));

    // Once it has ended, only its last request may be repeated.
    assert_eq!(publish_at(&hub, 3, &events[3..]).await, (200, json!(5)));
    assert_eq!(publish_at(&hub, 4, &events[4..]).await, (409, json!(5)));
    assert_eq!(publish_at(&hub, 3, &[close("other"), finished("t", "r")]).await, (409, json!(5)));
    assert_eq!(publish_at(&hub, 5, &[]).await, (409, json!(5)));
    assert_eq!(hub.watch(EVENTS).await.all().await.events(), events);
}

#[tokio::test]
async fn every_way_of_saving_a_body_gives_the_same_run() {
    let hub = HubProcess::start("");
    let events = whole_run("t", "r", "Grüß");
    let lines: Vec<String> = events.iter().map(Value::to_string).collect();
    let bodies = [
        ("application/x-ndjson", lines.join("\n")),
        (
            "Application/X-NDJSON; charset=utf-8",
            format!("\u{feff}\r\n{}\r\n\r\n", lines.join("\r\n\r\n")),
        ),
        ("application/json", format!("\u{feff}{:#}", json!(events)).replace('\n', "\r\n")),
        ("application/x-www-form-urlencoded", json!(events).to_string()),
    ];
    for (run, (media_type, body)) in bodies.into_iter().enumerate() {
        let path = format!("/v1/threads/t{run}/runs/r/events");
        publish_text(&hub, &path, media_type, body).await.ok();
        assert_eq!(hub.watch(&path).await.all().await.events(), events, "{media_type}");
    }
    let unlabelled = publish_text(&hub, EVENTS, "application/json", lines.join("\n")).await;
    assert!(
        unlabelled.status == 400 && unlabelled.text.contains("application/x-ndjson"),
        "{unlabelled:?}"
    );
}

#[tokio::test]
async fn a_bad_line_is_handed_back_and_the_run_goes_on() {
    let hub = HubProcess::start("[limits]\nmax_event_bytes = 1000");
    assert_eq!(publish_text(&hub, EVENTS, "application/x-ndjson", "oops").await.status, 400);
    assert_eq!(hub.get("/v1/threads/t").await.status, 404);

    let body =
        format!("{}\n{}\n{{\"type\":\n{}\n", started("t", "r"), open("m"), say("m", "not taken"));
    let reply = publish_text(&hub, EVENTS, "application/x-ndjson", body).await;
    assert_eq!((reply.refusal(), &reply.json["nextOffset"]), ((400, "invalid_input"), &json!(2)));
    let body = format!("{}\n{}\n", say("m", "kept"), say("m", &"x".repeat(1000)));
    let reply = publish_text(&hub, EVENTS, "application/x-ndjson", body).await;
    assert_eq!((reply.refusal(), &reply.json["nextOffset"]), ((413, "too_large"), &json!(3)));

    assert_eq!(publish_at(&hub, 3, &[close("m"), finished("t", "r")]).await, (200, json!(5)));
    assert_eq!(hub.watch(EVENTS).await.all().await.text(), "kept");
}

#[tokio::test]
async fn one_long_request_is_shown_as_it_comes_and_is_limited_only_by_the_line() {
    let hub = HubProcess::start("[limits]\nmax_body_bytes = 1000");
    let (lines, mut body) = tokio::sync::mpsc::channel::<String>(8);
    let body = futures::stream::poll_fn(move |context| {
        body.poll_recv(context).map(|line| line.map(Ok::<_, Infallible>))
    });
    let producing = async {
        lines
            .send(format!(
                "{}\n{}\n{}\n{{\"type\":\"TEXT_MES",
                started("t", "r"),
                open("m"),
                say("m", "first ")
            ))
            .await
            .unwrap();
        eventually("the run exists", async || hub.get("/v1/threads/t/runs/r").await.status == 200)
            .await;
        let mut viewer = hub.watch(EVENTS).await;
        viewer.until_text("first ").await;
        lines
            .send("SAGE_CONTENT\",\"messageId\":\"m\",\"delta\":\"second \"}\n".into())
            .await
            .unwrap();
        lines.send(format!("{}\n", say("m", "more ")).repeat(500)).await.unwrap();
        lines.send(format!("{}\n{}\n", close("m"), finished("t", "r"))).await.unwrap();
        // The run ends with its terminal event, while the request is still open.
        let seen = viewer.all().await;
        drop(lines);
        seen
    };
    let (reply, seen) = tokio::join!(
        publish_text(&hub, EVENTS, "application/x-ndjson", reqwest::Body::wrap_stream(body)),
        producing
    );
    assert_eq!(reply.ok()["nextOffset"], 506);
    assert_eq!(
        Seen::default().resumed_by(seen).text(),
        format!("first second {}", "more ".repeat(500))
    );
}

#[tokio::test]
async fn published_faults_are_repaired_unless_the_config_says_strict() {
    for (config, status, ending) in
        [("", 200, "success"), ("[publish]\nvalidation = \"strict\"", 400, "protocol_violation")]
    {
        let hub = HubProcess::start(config);
        assert_eq!(
            publish_at(&hub, 0, &[started("t", "r"), say("m", "a"), finished("t", "r")]).await.0,
            status
        );
        assert_eq!(hub.watch(EVENTS).await.all().await.ending(), ending);
        assert_eq!(hub.get("/v1/threads/t/runs/r").await.ok()["findings"][0]["code"], "not_open");
    }
}

#[tokio::test]
async fn findings_past_their_limit_are_only_counted_unless_they_end_the_run() {
    let hub = HubProcess::start("[limits]\nmax_findings = 3");
    publish_at(&hub, 0, &[started("t", "r"), close("a"), close("b")]).await;
    publish_at(&hub, 3, &[close("c"), close("d"), close("e")]).await;
    let run = hub.get("/v1/threads/t/runs/r").await.ok();
    assert_eq!(
        (column(&run["findings"], "item"), &run["findingCount"], &run["nextOffset"]),
        (json!([2, 3, 4]), &json!(5), &json!(6))
    );

    let nameless_call = json!({"type": "TOOL_CALL_ARGS", "toolCallId": "c", "delta": "{"});
    assert_eq!(hub.post(EVENTS, json!([nameless_call])).await.status, 400);
    let findings = &hub.get("/v1/threads/t/runs/r").await.ok()["findings"];
    assert_eq!(column(findings, "action"), json!(["repaired", "repaired", "repaired", "refused"]));
}

#[tokio::test]
async fn a_run_with_an_agent_takes_nothing_from_publishers() {
    let mut upstream = Upstream::start().await;
    let hub = HubProcess::start(&upstream.table("default", ""));
    let viewer = hub.run("/", &input("t", "r", "hi")).await;
    let call = upstream.next().await.begin("own");
    assert_eq!(hub.post(EVENTS, say("m", "foreign")).await.refusal(), (409, "run_has_agent"));
    call.finish("");
    assert_eq!(viewer.all().await.text(), "own");
    assert_eq!(hub.post(EVENTS, say("m", "foreign")).await.refusal(), (409, "run_has_agent"));
}

#[tokio::test]
async fn a_new_published_run_supersedes_a_published_one_but_not_an_agents() {
    let (hub, _upstream) = crate::support::relay("").await;
    hub.post(EVENTS, started("t", "r")).await.ok();
    hub.post("/v1/threads/t/runs/next/events", started("t", "next")).await.ok();
    assert_eq!(hub.watch(EVENTS).await.all().await.ending(), "cancelled");
    hub.run("/", &input("t", "agents", "hi")).await;
    assert_eq!(
        hub.post("/v1/threads/t/runs/late/events", json!([])).await.refusal(),
        (409, "thread_busy")
    );
}

#[test]
fn replayed_history_does_not_end_a_run_however_the_request_is_cut() {
    use runbus::{RunStatus, block_on};
    let hub = runbus::Hub::builder(runbus::Sqlite::temporary().unwrap()).start().unwrap();
    let part =
        |run| whole_run("t", run, "text").iter().map(|event| event.to_string().into()).collect();
    for (url_id, parts) in [("r", vec!["old", "r"]), ("r2", vec!["its own id"])] {
        let mut publisher = hub.publisher("t", url_id, Some(0));
        for run in &parts {
            block_on(publisher.send(part(run))).unwrap();
        }
        block_on(publisher.finish()).unwrap();
        let run = block_on(hub.run("t", url_id)).unwrap();
        assert_eq!(
            (run.status, run.last_seq, run.ended_at.is_some()),
            (RunStatus::Finished, 5 * parts.len() as u64, true)
        );
    }
}

#[tokio::test]
async fn small_items_cannot_make_the_hub_repeat_a_large_one_without_end() {
    let hub = HubProcess::start("");
    let call = |kind: &str, delta: &str| json!({"type": kind, "toolCallId": "c", "toolCallName": "f", "delta": delta});
    let mut items = vec![
        started("t", "r"),
        call("TOOL_CALL_START", ""),
        call("TOOL_CALL_ARGS", &"x".repeat(2_000_000)),
    ];
    items.extend((0..5000).flat_map(|_| [call("TOOL_CALL_END", ""), call("TOOL_CALL_ARGS", "x")]));
    let reply = hub.post(EVENTS, json!(items)).await;
    assert!(reply.status == 400 && reply.text.contains("32 times"), "{reply:?}");
}

#[tokio::test]
async fn no_state_key_or_error_text_spoils_a_threads_record() {
    let hub = HubProcess::start("");
    let patch = json!({"type": "STATE_DELTA", "delta": [{"op": "add", "path": "/$serde_json::private::RawValue", "value": 1}]});
    hub.post(
        EVENTS,
        json!([started("t", "r"), patch, {"type": "RUN_ERROR", "message": "é".repeat(100_000)}]),
    )
    .await
    .ok();
    assert_eq!(hub.get("/v1/threads/t").await.ok()["state"].as_object().unwrap().len(), 1);
    assert_eq!(hub.get("/v1/runs").await.ok()["runs"][0]["error"]["message"], "é".repeat(1024));
}
