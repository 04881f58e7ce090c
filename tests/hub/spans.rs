//! Runs as OpenTelemetry spans, and handing a caller's trace on.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::text;
use crate::support::events::*;
use crate::support::{Collector, HubProcess, Reply, TOKEN, Upstream, Viewer, eventually};
use crate::usage::tokens;
use crate::user_limits::{acme, user};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";
const CONTENT: &[(&str, &str)] = &[("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")];

async fn run_in_trace(hub: &HubProcess, credential: &str, thread: &str, flags: &str) -> Viewer {
    let request = hub.request(credential, "POST", "/", &input(thread, "r", "a private question"));
    let traceparent = format!("00-{TRACE}-{CALLER}-{flags}");
    Viewer::of(request.header("traceparent", traceparent).header("tracestate", "a=b")).await
}

fn hooks_with_a_subagent() -> Vec<Value> {
    vec![
        json!({"hook": "subagent", "name": "researcher"}),
        json!({"hook": "tool_call", "id": "c", "name": "weather", "args": {"city": "private"}}),
        json!({"hook": "tool_result", "content": "a private result"}),
        json!({"hook": "subagent_end"}),
        text("a private answer"),
        json!({"hook": "tool_call", "name": "confirm", "args": {}}),
        json!({"hook": "done", "usage": tokens("m", 7, 3)}),
    ]
}

fn fields(span: &Value, names: &[&str]) -> Value {
    names.iter().map(|name| span[name].clone()).collect()
}

#[tokio::test]
async fn a_run_is_a_tree_of_spans_in_its_callers_trace_with_no_content() {
    let collector = Collector::start().await;
    let mut upstream = Upstream::start().await;
    let hub = collector.hub(&acme(&upstream, ""), &[]);
    let viewer = run_in_trace(&hub, &user("ada"), "t", "01").await;
    let call = upstream.next().await;
    call.send([with(call.started(), json!({"metadata": {"own": 1}}))])
        .send(hooks_with_a_subagent());
    let headers = call.headers.clone();
    let told = call.input["runbus"].clone();
    drop(call);
    assert_eq!(viewer.all().await.events()[0]["metadata"], json!({"own": 1, "traceId": TRACE}));

    let spans = collector.next_run().await;
    let [confirm, weather, run, researcher] = Vec::from_iter(spans.values())[..] else {
        panic!("{spans:?}")
    };
    let traceparent = format!("00-{TRACE}-{}-01", run["id"].as_str().unwrap());
    assert_eq!([&headers["traceparent"], &headers["tracestate"]], [&traceparent, "a=b"]);
    assert_eq!(
        told,
        json!({"tenant": "acme", "user": "ada", "traceparent": traceparent, "tracestate": "a=b"})
    );
    assert_eq!(
        fields(
            run,
            &[
                "name",
                "parent",
                "kind",
                "status",
                "server.address",
                "gen_ai.conversation.id",
                "gen_ai.usage.input_tokens"
            ]
        ),
        json!([
            "invoke_agent default",
            CALLER,
            "SPAN_KIND_CLIENT",
            "STATUS_CODE_UNSET",
            "127.0.0.1",
            "t",
            7
        ])
    );
    for (span, name, parent, status) in [
        (researcher, "invoke_agent researcher", run, "finished"),
        (weather, "execute_tool weather", researcher, "finished"),
        (confirm, "execute_tool confirm", run, "unanswered"),
    ] {
        let own = [
            "name",
            "parent",
            "runbus.status",
            "trace",
            "state",
            "user.id",
            "runbus.tenant",
            "session.id",
        ];
        assert_eq!(
            fields(span, &own),
            json!([name, parent["id"], status, TRACE, "a=b", "ada", "acme", "t"])
        );
        assert!(
            [&run["start"], &span["start"], &span["end"], &run["end"]]
                .map(Value::as_u64)
                .is_sorted()
        );
    }
    assert!(!json!(spans).to_string().contains("private"));
}

#[tokio::test]
async fn a_published_run_begins_a_trace_and_has_content_if_that_is_asked_for() {
    let collector = Collector::start().await;
    let hub = collector.hub("", CONTENT);
    hub.post("/v1/threads/t/runs/r/events", hooks_with_a_subagent().into()).await.ok();
    let spans = collector.next_run().await;
    let run = &spans["invoke_agent"];
    assert_eq!(
        (&run["trace"], &run["parent"]),
        (&hub.get("/v1/threads/t/runs/r").await.ok()["traceId"], &json!(""))
    );
    let answer = json!([{"role": "assistant", "parts": [{"type": "text", "content": "a private answer"}], "finish_reason": "stop"}]);
    assert_eq!(run["gen_ai.output.messages"], answer.to_string());
    assert_eq!(
        fields(
            &spans["execute_tool weather"],
            &["gen_ai.tool.call.arguments", "gen_ai.tool.call.result"]
        ),
        json!([r#"{"city":"private"}"#, "a private result"])
    );
}

#[tokio::test]
async fn an_answer_links_to_its_question_and_a_run_that_a_crash_cut_off_fails() {
    let collector = Collector::start().await;
    let mut upstream = Upstream::start().await;
    let mut hub = collector.hub(&upstream.table("default", "traces_itself = true"), &[]);
    let asking = hub.run("/", &input("t", "r", "Hi")).await;
    let call = upstream.next().await;
    let tool = json!({"hook": "tool_call", "name": "deploy", "args": {}});
    call.send([call.started(), tool, json!({"hook": "interrupt", "reason": "approve"})]);
    drop(call);
    let question = asking.all().await.last()["outcome"]["interrupts"][0]["id"].clone();
    let first = collector.next_run().await;
    assert_eq!(Vec::from_iter(first.keys()), ["invoke_agent default"]);

    let resume = json!({"resume": [{"interruptId": question, "status": "resolved"}]});
    let mut answering = hub.run("/", &with(input("t", "r2", "Yes"), resume)).await;
    let _call = upstream.next().await.begin("Half");
    answering.until_text("Half").await;
    hub.crash_and_restart();
    assert_eq!(
        fields(
            &collector.next_run().await["invoke_agent default"],
            &["links", "status", "error.type"]
        ),
        json!([[first["invoke_agent default"]["id"]], "STATUS_CODE_ERROR", "hub_restarted"])
    );
}

#[tokio::test]
async fn a_backend_decides_on_sampling_and_a_browser_does_not() {
    let collector = Collector::start().await;
    let mut upstream = Upstream::start().await;
    let hub = collector.hub(&acme(&upstream, ""), &[]);
    for (credential, thread, handed_on) in
        [("acme", "unsampled", "-00"), (&user("ada"), "sampled", "-01")]
    {
        let viewer = run_in_trace(&hub, credential, thread, "00").await;
        let call = upstream.next().await;
        assert!(call.headers["traceparent"].to_str().unwrap().ends_with(handed_on));
        call.answer("Hi");
        viewer.all().await;
    }
    assert_eq!(collector.next_run().await["invoke_agent default"]["session.id"], "sampled");
}

#[tokio::test]
async fn a_hub_that_is_not_tracing_hands_a_trace_on_and_otherwise_adds_nothing() {
    let mut upstream = Upstream::start().await;
    let hub = HubProcess::start_with(&upstream.table("default", ""), |command| {
        command
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:9")
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    });
    assert!(hub.log().contains("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf"));
    let mut traced = run_in_trace(&hub, TOKEN, "traced", "01").await;
    let call = upstream.next().await;
    assert_eq!(call.headers["traceparent"], format!("00-{TRACE}-{CALLER}-01"));
    let call = call.begin("Hi");
    traced.until_text("Hi").await;
    let joined = hub.watch("/v1/threads/traced/events").await;
    call.finish("!");
    assert_eq!(joined.all().await.events()[0]["metadata"]["traceId"], TRACE);
    assert_eq!(traced.all().await.events()[0]["metadata"]["traceId"], TRACE);

    let malformed = run_in_trace(&hub, TOKEN, "plain", "xx").await;
    let call = upstream.next().await;
    assert!(!call.headers.contains_key("traceparent"));
    call.answer("Hi");
    assert_eq!(malformed.all().await.events()[0], started("plain", "r"));
}

#[tokio::test]
async fn a_program_gets_the_trace_and_not_the_collectors_key_and_shutdown_sends_its_span() {
    let collector = Collector::start().await;
    let program = r#"[agents.default]
        kind = "stdio"
        command = ["sh", "-c", 'printf "{\"hook\":\"text\",\"delta\":\"%s\"}\n" "$TRACEPARENT$OTEL_EXPORTER_OTLP_HEADERS"']"#;
    let variables =
        &[("OTEL_EXPORTER_OTLP_HEADERS", "x-key=private"), ("OTEL_BSP_SCHEDULE_DELAY", "600000")];
    let mut hub = collector.hub(program, variables);
    let said = run_in_trace(&hub, TOKEN, "t", "01").await.all().await.text();
    hub.signal(Signal::TERM);
    assert!(hub.exit_status().await.success());
    let run = &collector.next_run().await["invoke_agent default"];
    assert_eq!(said, format!("00-{TRACE}-{}-01", run["id"].as_str().unwrap()));
    assert_eq!(run["kind"], "SPAN_KIND_INTERNAL");
}

#[tokio::test]
async fn runs_go_on_while_the_collector_hangs_and_the_queue_overflows() {
    let hanging = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", hanging.local_addr().unwrap());
    let hub = HubProcess::start_with("", move |command| {
        command
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &url)
            .env("OTEL_EXPORTER_OTLP_TIMEOUT", "600000");
        command.env("OTEL_BSP_MAX_QUEUE_SIZE", "2").env("OTEL_BSP_SCHEDULE_DELAY", "1");
    });
    for run in 0..10 {
        let path = format!("/v1/threads/t/runs/{run}/events");
        Reply::of(hub.request(TOKEN, "POST", &path, &hooks_with_a_subagent().into())).await.ok();
    }
    assert_eq!(hub.log().matches("the queue is full").count(), 1, "{}", hub.log());
}

#[tokio::test]
async fn a_collector_that_refuses_spans_is_named_in_the_log_without_its_key() {
    let url = format!("{}/wrong/private", Collector::start().await.url);
    let endpoint = url.clone();
    let hub = HubProcess::start_with("", move |command| {
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint).env("OTEL_BSP_SCHEDULE_DELAY", "1");
        command.env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=private-key");
    });
    let events = hooks_with_a_subagent().into();
    Reply::of(hub.request(TOKEN, "POST", "/v1/threads/t/runs/r/events", &events)).await.ok();
    eventually("the loss is logged", async || hub.log().contains("spans were lost")).await;
    let log = hub.log();
    assert!(log.contains(url.trim_end_matches("/wrong/private")) && log.contains("404"), "{log}");
    assert!(!log.contains("private"), "{log}");
}
