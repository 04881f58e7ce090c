//! Starting, relaying, resuming, joining and cancelling runs.

use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{HubProcess, Reply, Seen, TOKEN, Upstream, Viewer, eventually, relay};

#[tokio::test]
async fn events_and_input_pass_through_with_their_own_bytes() {
    let (hub, mut upstream) = relay("").await;
    let body = r#"{"thread_id":"t","run_id":"r","protocolVersion":"1.0","messages":[],"forwardedProps":{"keep_me":null},"next":1}"#;
    let viewer = Viewer::of(hub.bare("POST", "/").bearer_auth(TOKEN).body(body)).await;
    let sent = [
        r#"{"runId": "r", "type":"RUN_STARTED", "threadId":"t", "future": [1.50, 123456789012345678901234567890]}"#,
        r#"{"type":"FROM_THE_FUTURE"}"#,
        r#"{"type":"TEXT_MESSAGE_START","messageId":"m"}"#,
        r#"{"type":"TEXT_MESSAGE_CONTENT","messageId":"m","delta":"\ud83d"}"#,
        r#"{"type":"TEXT_MESSAGE_CONTENT","messageId":"m","delta":"\ude00"}"#,
        r#"{"type":"TEXT_MESSAGE_END","messageId":"m"}"#,
        r#"{"type":"RUN_FINISHED","threadId":"t","runId":"r"}"#,
    ];
    let call = upstream.next().await;
    call.send_raw(&sent.map(|event| format!("event: message\r\ndata: {event}\r\n\r\n")).concat());
    assert_eq!(
        (&call.input["forwardedProps"], &call.input["next"], &call.input["tools"]),
        (&json!({"keep_me": null}), &json!(1), &json!([]))
    );
    drop(call);

    let seen = Seen::default().resumed_by(viewer.all().await);
    assert_eq!(seen.frames.iter().map(|(_, json)| json).collect::<Vec<_>>(), sent);
    assert_eq!(hub.get("/v1/threads/t").await.ok()["messages"][0]["content"], "😀");
    assert_eq!(hub.get("/v1/threads/t/runs/r").await.ok()["findings"], json!([]));
}

#[tokio::test]
async fn a_run_outlives_its_viewer_and_resumes_with_nothing_missing() {
    let (hub, mut upstream) = relay("").await;
    let mut viewer = hub.run("/", &input("a/b c+%", "r", "hi")).await;
    let call = upstream.next().await.begin("one ");
    let before = viewer.until_text("one ").await.clone();
    let events = format!("{}/events", viewer.location());
    drop(viewer);

    // The header is what a reconnecting EventSource sends, with the URL that it began with.
    let resumed = Viewer::of(
        hub.request(TOKEN, "GET", &format!("{events}?after=0"), &Value::Null)
            .header("last-event-id", "3"),
    )
    .await;
    call.finish("two");
    let whole = before.resumed_by(resumed.all().await);
    assert_eq!((whole.text(), whole.ending()), ("one two".into(), "success".into()));
    assert_eq!(hub.watch(&events).await.all().await, whole);
    assert_eq!(hub.get(&format!("{events}?after=6")).await.status, 204);
    assert_eq!(hub.get(&format!("{events}?after=7")).await.refusal(), (409, "past_end"));
}

#[tokio::test]
async fn the_same_request_joins_a_live_run_and_starts_a_new_one_later() {
    let (hub, mut upstream) = relay("").await;
    let request = input("t", "r", "hi");
    let first = hub.run("/", &request).await;
    let call = upstream.next().await.begin("one ");
    let again = hub.run("/", &request).await;
    let location = first.location();
    assert_eq!(again.location(), location);
    call.finish("two");
    assert_eq!(first.all().await, again.all().await);

    let resumed =
        Viewer::of(hub.request(TOKEN, "POST", "/", &request).header("last-event-id", "3")).await;
    assert_eq!(resumed.all().await.text(), "two");
    assert!(upstream.is_idle());

    let later = hub.run("/", &request).await;
    upstream.next().await.answer("anew");
    assert_ne!(later.location(), location);
    later.all().await;
    assert_eq!(hub.watch("/v1/threads/t/runs/r/events").await.all().await.text(), "anew");
    assert_eq!(hub.watch(&format!("{location}/events")).await.all().await.text(), "one two");
}

#[tokio::test]
async fn cancel_closes_what_is_open_and_drops_the_agent() {
    let (hub, mut upstream) = relay("").await;
    let mut viewer = hub.run("/", &input("t", "r", "hi")).await;
    let call = upstream.next().await.begin("one ");
    viewer.until_text("one ").await;
    for _ in 0..2 {
        assert_eq!(
            hub.post("/v1/threads/t/runs/r/cancel", Value::Null).await.ok()["status"],
            "cancelled"
        );
    }
    assert_eq!(viewer.all().await.ending(), "cancelled");
    call.dropped().await;
}

#[tokio::test]
async fn a_run_that_is_cut_off_or_silent_or_slow_ends_as_an_error() {
    let mut upstream = Upstream::start().await;
    let hub = HubProcess::start(&format!(
        "[limits]\nproducer_timeout = \"2s\"\n{}{}",
        upstream.table("a", ""),
        upstream.table("b", "timeout = \"1s\"")
    ));
    let viewer = hub.run("/agents/a", &input("cut", "r", "hi")).await;
    drop(upstream.next().await.begin("one "));
    assert_eq!(viewer.all().await.ending(), "stream_truncated");
    for (agent, code) in [("a", "producer_timeout"), ("b", "run_timeout")] {
        let viewer = hub.run(&format!("/agents/{agent}"), &input(agent, "r", "hi")).await;
        let call = upstream.next().await;
        assert_eq!(viewer.all().await.ending(), code);
        assert_eq!(
            hub.get(&format!("/v1/threads/{agent}/runs/r")).await.ok()["error"]["code"],
            code
        );
        call.dropped().await;
    }
}

#[tokio::test]
async fn history_and_a_late_error_pass_and_a_stream_held_open_is_closed() {
    let (hub, mut upstream) = relay("").await;
    let mut viewer = hub.run("/", &input("t", "r", "hi")).await;
    let call = upstream.next().await;
    call.send(whole_run("t", "earlier", "old "));
    viewer.until(|seen| seen.frames.len() == 5).await;
    assert_eq!(hub.get("/v1/threads/t/runs/r").await.ok()["status"], "running");
    call.send(whole_run("t", "r", "new"))
        .send([json!({"type": "RUN_ERROR", "message": "flush failed"})]);
    let seen = viewer.all().await;
    assert_eq!((seen.text(), seen.ending()), ("old new".into(), "error".into()));
    assert_eq!(hub.get("/v1/threads/t/runs/r").await.ok()["status"], "failed");
}

#[tokio::test]
async fn a_fault_is_repaired_or_refused_and_recorded_either_way() {
    for (validation, ending, action) in
        [("repair", "success", "repaired"), ("strict", "protocol_violation", "refused")]
    {
        let (hub, mut upstream) = relay(&format!("validation = \"{validation}\"")).await;
        let viewer = hub.run("/", &input("t", "r", "hi")).await;
        upstream.next().await.send([
            started("t", "r"),
            say("m", "never opened"),
            close("m"),
            finished("t", "r"),
        ]);
        assert_eq!(viewer.all().await.ending(), ending);
        let finding = hub.get("/v1/threads/t/runs/r").await.ok()["findings"][0].clone();
        assert_eq!(
            (&finding["seq"], &finding["code"], &finding["action"]),
            (&json!(2), &json!("not_open"), &json!(action))
        );
        assert_eq!(hub.metric("runbus_findings_total{code=\"not_open\"}").await, 1.0);
        assert!(hub.log().contains("not_open"));
    }
}

#[tokio::test]
async fn limits_hold_exactly_under_a_burst_and_slots_come_back() {
    let mut upstream = Upstream::start().await;
    let hub = HubProcess::start(&format!(
        "[limits]\nmax_concurrent_runs = 7\n{}{}",
        upstream.table("narrow", "max_concurrent_runs = 3"),
        upstream.table("wide", "")
    ));
    for (agent, admitted) in [("narrow", 3), ("wide", 4)] {
        let post = |n| {
            hub.request(
                TOKEN,
                "POST",
                &format!("/agents/{agent}"),
                &input(&format!("{agent}{n}"), "r", "hi"),
            )
            .send()
        };
        let responses = futures::future::try_join_all((0..30).map(post)).await.unwrap();
        let (refused, running): (Vec<_>, Vec<_>) =
            responses.iter().partition(|response| response.status() == 429);
        assert_eq!(running.len(), admitted);
        assert!(refused.iter().all(|response| response.headers().contains_key("retry-after")));
    }
    for _ in 0..7 {
        upstream.next().await.answer("done");
    }
    eventually("no run is active", async || hub.metric("runbus_runs_active").await == 0.0).await;
    assert_eq!(hub.metric("runbus_refusals_total{code=\"too_many_runs\"}").await, 53.0);
    hub.run("/agents/narrow", &input("t", "r", "hi")).await;
}

#[tokio::test]
async fn an_agent_that_cannot_be_reached_gives_an_error_without_its_address() {
    let upstream = Upstream::start().await;
    let closed_port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let hub = HubProcess::start(&format!(
        "[agents.gone]\nkind = \"upstream\"\nretry_for = \"200ms\"\nurl = \"http://{closed_port}/?key=s3cr3t-key\"\n[agents.wrong]\nkind = \"upstream\"\nurl = \"{}nowhere\"",
        upstream.url
    ));
    for agent in ["gone", "wrong"] {
        let seen = hub.run(&format!("/agents/{agent}"), &input(agent, "r", "hi")).await.all().await;
        assert_eq!(seen.ending(), "agent_unavailable");
        assert!(!format!("{seen:?}").contains("127.0.0.1"));
    }
    assert!(hub.log().contains("404") && !hub.log().contains("s3cr3t"));
}

#[tokio::test]
async fn an_upstream_gets_only_the_headers_that_the_config_names() {
    let (hub, mut upstream) =
        relay("headers = { x-key = \"ours\" }\nforward_headers = [\"X-Trace\", \"x-key\"]").await;
    let request = hub.request(TOKEN, "POST", "/", &input("t", "r", "hi"));
    Viewer::of(request.header("x-trace", "7").header("x-key", "theirs").header("cookie", "a=b"))
        .await;
    let headers = upstream.next().await.headers;
    let value = |name| {
        headers.get_all(name).iter().map(|value| value.to_str().unwrap()).collect::<String>()
    };
    assert_eq!(["x-trace", "x-key", "cookie", "authorization"].map(value), ["7", "ours", "", ""]);
}

#[tokio::test]
async fn bad_requests_get_their_status_and_a_message_that_names_the_cause() {
    let hub = HubProcess::start("[limits]\nmax_body_bytes = 4096");
    let deep = format!(r#"{{"messages":[],"state":{}{}}}"#, "[".repeat(200), "]".repeat(200));
    for (method, path, body, status, cause) in [
        ("POST", "/", "{not json".into(), 400, "not a JSON object"),
        ("POST", "/", r#"{"messages":7}"#.into(), 400, "messages must be a list"),
        (
            "POST",
            "/",
            r#"{"messages":[{"role":"tool","content":""}]}"#.into(),
            400,
            "messages/0/toolCallId is missing",
        ),
        ("POST", "/", input(&"t".repeat(257), "r", "").to_string(), 400, "256 bytes"),
        ("POST", "/", input("..", "r", "").to_string(), 400, "URL"),
        (
            "POST",
            "/",
            input("a\tb", "r", "").to_string(),
            400,
            "a thread id must not have a control",
        ),
        ("POST", "/", input("t", "r\n", "").to_string(), 400, "a run id must not have a control"),
        ("POST", "/v1/threads/a%00/runs/r/events", "[]".into(), 400, "control character"),
        ("POST", "/", deep, 400, "128"),
        ("POST", "/", input("t", "r", &"x".repeat(3_000_000)).to_string(), 413, "4096 bytes"),
        ("POST", "/agents/nobody", input("t", "r", "").to_string(), 404, "nobody"),
        ("GET", "/v1/threads/t/runs/r", String::new(), 404, "no such run"),
        ("GET", "/v1/threads?limit=many", String::new(), 400, "query"),
        ("GET", "/agents/default", String::new(), 405, "POST"),
        ("GET", "/nowhere", String::new(), 404, "no such route"),
    ] {
        let reply = Reply::of(hub.bare(method, path).bearer_auth(TOKEN).body::<String>(body)).await;
        assert_eq!(reply.status, status, "{}", reply.text);
        assert!(reply.json["error"]["message"].as_str().unwrap().contains(cause), "{}", reply.text);
    }
    assert_eq!(hub.get("/v1/threads").await.ok()["threads"], json!([]));
}

#[tokio::test]
async fn protobuf_is_served_only_when_it_is_named_and_an_old_client_gets_its_own_cancel() {
    let (hub, mut upstream) = relay("").await;
    let mut request = input("t", "r", "hi");
    request.as_object_mut().unwrap().remove("protocolVersion");
    let mut old =
        Viewer::of(hub.request(TOKEN, "POST", "/", &request).header("accept", "*/*")).await;
    let call = upstream.next().await.begin("one");
    old.until_text("one").await;
    hub.post("/v1/threads/t/runs/r/cancel", Value::Null).await.ok();
    assert_eq!(
        (old.all().await.ending(), &call.input["protocolVersion"]),
        ("abort".into(), &json!("1.0"))
    );

    let media_type = runbus::protocol::protobuf::MEDIA_TYPE;
    let binary = hub
        .request(TOKEN, "GET", "/v1/threads/t/runs/r/events", &Value::Null)
        .header("accept", media_type)
        .send()
        .await
        .unwrap();
    assert_eq!(binary.headers()["content-type"], media_type);
    let mut events = Vec::new();
    runbus::protocol::protobuf::Decoder::new(1 << 20)
        .push(&binary.bytes().await.unwrap(), &mut events)
        .unwrap();
    let decoded =
        Seen { frames: events.into_iter().map(|json| (None, json)).collect(), ..Seen::default() };
    assert_eq!((decoded.text(), decoded.ending()), ("one".into(), "cancelled".into()));
}

#[tokio::test]
async fn ids_made_up_for_a_minimal_request_and_for_its_answer_differ() {
    let hub = HubProcess::start("");
    let request = json!({"threadId": "t", "messages": [{"role": "user", "content": "hi"}]});
    hub.run("/", &request).await.all().await;
    let messages = &hub.get("/v1/threads/t").await.ok()["messages"];
    assert_eq!(column(messages, "content"), json!(["hi", "You said: hi"]));
}

#[tokio::test]
async fn an_http_1_0_client_gets_a_stream_with_no_chunks() {
    use std::io::{Read, Write};
    let hub = HubProcess::start("");
    hub.run("/", &input("t", "r", "hi")).await.all().await;
    let mut socket = std::net::TcpStream::connect(hub.url.trim_start_matches("http://")).unwrap();
    write!(
        socket,
        "GET /v1/threads/t/runs/r/events HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
    )
    .unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).unwrap();
    assert_eq!(
        reply.split_once("\r\n\r\n").unwrap().1,
        hub.get("/v1/threads/t/runs/r/events").await.text
    );
}

#[tokio::test]
async fn superseding_another_agents_run_makes_no_room_under_an_agents_own_limit() {
    let upstream = Upstream::start().await;
    let hub = HubProcess::start(
        &(upstream.table("one", "max_concurrent_runs = 1") + &upstream.table("other", "")),
    );
    hub.run("/agents/one", &input("a", "r", "hi")).await;
    hub.run("/agents/other", &input("b", "r", "hi")).await;
    assert_eq!(
        hub.post("/agents/one", input("b", "r2", "hi")).await.refusal(),
        (429, "too_many_runs")
    );
    assert_eq!(hub.get("/v1/threads/b/runs/r").await.ok()["status"], "running");
}

#[tokio::test]
async fn a_start_that_is_too_large_leaves_the_live_run_alone() {
    let (hub, mut upstream) =
        relay("history = \"sparse\"\n[limits]\nmax_thread_bytes = 10000").await;
    let mut live = hub.run("/", &input("t", "first", &"a".repeat(4000))).await;
    let call = upstream.next().await.begin(&"b".repeat(4000));
    live.until_text(&"b".repeat(4000)).await;

    // The first input is too large by itself, and the second only with what the live run holds.
    for bytes in [11_000, 4000] {
        let refused = hub.post("/", input("t", "second", &"c".repeat(bytes))).await;
        assert_eq!(refused.refusal(), (413, "too_large"));
    }
    call.finish(".");
    assert_eq!(live.all().await.ending(), "success");
}
