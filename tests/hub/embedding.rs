//! The library in a host's process.

use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use futures::TryStreamExt;
use runbus::protocol::types::Outcome;
use runbus::server::Api;
use runbus::{
    AgentError, Caller, EmitError, Emitter, Event, Hub, Limits, RunStatus, Sqlite, StartedRun,
    ThreadAgent, block_on,
};
use serde_json::json;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::support::events::*;
use crate::support::{Reply, TIMEOUT, Viewer};

fn hub_with(agent: ThreadAgent) -> Hub {
    Hub::builder(Sqlite::temporary().unwrap()).agent("a", agent).start().unwrap()
}

/// An agent that hands each run's emitter to the test.
fn by_hand() -> (ThreadAgent, impl Fn() -> Emitter) {
    let (sender, emitters) = sync_channel(8);
    (ThreadAgent::blocking(move |_, out| Ok(sender.send(out.clone())?)), move || {
        emitters.recv_timeout(TIMEOUT).unwrap()
    })
}

/// The run's text, and its terminal event's code or outcome.
fn read(run: StartedRun) -> (String, String) {
    let mut text = String::new();
    let mut ending = String::new();
    for event in run.subscription.events().blocking() {
        match event.unwrap() {
            Event::TextMessageContent(content) => text += &content.delta,
            Event::RunError(error) => {
                ending = format!("{}: {}", error.code.unwrap(), error.message)
            }
            Event::RunFinished(finished) => {
                ending = if finished.outcome == Some(Outcome::Cancelled) {
                    "cancelled"
                } else {
                    "finished"
                }
                .into()
            }
            _ => {}
        }
    }
    (text, ending)
}

#[test]
fn threads_emit_in_order_through_a_small_queue_with_no_runtime() {
    let agent = ThreadAgent::new(|_, out| async move {
        for name in ["a", "b", "c"] {
            let out = out.clone();
            std::thread::spawn(move || {
                (0..2000).for_each(|n| out.custom(name, n).blocking().unwrap())
            });
        }
        Ok(())
    });
    let mut limits = Limits::default();
    limits.max_queue_bytes = 4096;
    let hub = Hub::builder(Sqlite::temporary().unwrap())
        .limits(limits)
        .agent("a", agent)
        .start()
        .unwrap();
    let events: Vec<Event> = block_on(hub.start_run("a", "go"))
        .unwrap()
        .subscription
        .events()
        .blocking()
        .map(Result::unwrap)
        .collect();
    for name in ["a", "b", "c"] {
        let values = events.iter().filter_map(|event| match event {
            Event::Custom(custom) if custom.name == name => custom.value.as_u64(),
            _ => None,
        });
        assert!(values.eq(0..2000));
    }
    assert!(matches!(events.last(), Some(Event::RunFinished(_))));
}

#[tokio::test]
async fn a_tokio_host_streams_a_run_and_finds_it_again_after_a_shutdown() {
    let directory = tempfile::tempdir().unwrap();
    let open = || {
        Hub::builder(Sqlite::open(directory.path()).unwrap())
            .agent("echo", runbus::demo::echo())
            .start()
            .unwrap()
    };
    let hub = open();
    let run = hub.start_run("echo", "hi").await.unwrap();
    let events: Vec<Event> = run.subscription.events().try_collect().await.unwrap();
    hub.shutdown().await;
    assert_eq!(hub.start_run("echo", "late").await.unwrap_err().code(), "shutting_down");

    let replay = open().subscribe(&run.thread_id, &run.id.to_string(), 0).await.unwrap();
    assert_eq!(replay.events().try_collect::<Vec<_>>().await.unwrap(), events);
    assert_eq!(events.len(), 6);
}

#[test]
fn a_thread_sees_a_cancel_and_its_emits_then_fail() {
    let (agent, next_emitter) = by_hand();
    let hub = hub_with(agent);
    let run = block_on(hub.start_run("a", "go")).unwrap();
    let out = next_emitter();
    out.text("so far").now().unwrap();
    assert!(!out.is_cancelled());
    assert_eq!(
        block_on(hub.steer(&run.thread_id, &run.id.to_string(), "x")).unwrap_err().code(),
        "not_steerable"
    );
    assert_eq!(
        block_on(hub.cancel(&run.thread_id, &run.id.to_string())).unwrap().status,
        RunStatus::Cancelled
    );
    assert!(out.is_cancelled());
    assert_eq!(
        [out.text("x").now(), out.text("x").blocking(), block_on(out.text("x"))],
        [Err(EmitError::Ended); 3]
    );
    assert_eq!(read(run), ("so far".into(), "cancelled".into()));
}

#[test]
fn an_agent_that_fails_or_panics_ends_its_own_run_and_no_other() {
    let (bystander, next_emitter) = by_hand();
    let failing = ThreadAgent::new(|input, out| async move {
        out.text("a").await?;
        match &*input.last_user_text() {
            "panic" => panic!("on purpose"),
            "thread" => drop(std::thread::spawn(move || assert!(out.is_cancelled(), "on purpose"))),
            "own" => return Err(AgentError::new("no_credit", "Top up first.")),
            _ => drop(std::fs::read("/no/such/secret")?),
        }
        Ok(())
    });
    let hub = Hub::builder(Sqlite::temporary().unwrap())
        .agent("a", failing)
        .agent("bystander", bystander)
        .start()
        .unwrap();
    let other = block_on(hub.start_run("bystander", "go")).unwrap();
    let out = next_emitter();
    let crashed = "agent_panicked: the agent crashed";
    for (how, ending) in [
        ("panic", crashed),
        ("thread", crashed),
        ("own", "no_credit: Top up first."),
        ("io", "agent_failed: the agent failed"),
    ] {
        assert_eq!(read(block_on(hub.start_run("a", how)).unwrap()), ("a".into(), ending.into()));
    }
    out.text("fine").blocking().unwrap();
    drop(out);
    assert_eq!(read(other), ("fine".into(), "finished".into()));
}

/// A run actor logs its findings, so a logger that panics makes that actor panic.
struct PanickingLogger;

impl<S: tracing::Subscriber> Layer<S> for PanickingLogger {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        assert!(!format!("{event:?}").contains("make-the-logger-panic"), "on purpose");
    }
}

#[test]
fn a_run_whose_actor_panics_ends_with_an_error_and_gives_its_slot_back() {
    tracing_subscriber::registry().with(PanickingLogger).init();
    let (agent, next_emitter) = by_hand();
    let mut limits = Limits::default();
    limits.max_concurrent_runs = 2;
    let hub = Hub::builder(Sqlite::temporary().unwrap())
        .limits(limits)
        .agent("a", agent)
        .start()
        .unwrap();
    let other = block_on(hub.start_run("a", "other")).unwrap();
    let other_out = next_emitter();
    let doomed = block_on(hub.start_run("a", "doomed")).unwrap();
    let out = next_emitter();

    out.text("shown").blocking().unwrap();
    let watching = block_on(hub.subscribe(&doomed.thread_id, &doomed.id.to_string(), 0)).unwrap();
    assert!(
        watching.events().blocking().any(|event| matches!(event, Ok(Event::TextMessageContent(_))))
    );
    out.text_message_end("make-the-logger-panic").blocking().unwrap();
    assert_eq!(
        read(doomed),
        ("shown".into(), "internal_error: the hub failed while handling this run".into())
    );
    assert!(out.is_cancelled());

    block_on(hub.start_run("a", "in the freed slot")).unwrap();
    other_out.text("fine").blocking().unwrap();
    drop(other_out);
    assert_eq!(read(other), ("fine".into(), "finished".into()));
}

#[test]
fn nothing_is_shown_before_it_is_committed_and_a_full_queue_makes_the_producer_wait() {
    let (store, gate) = crate::support::gated(Sqlite::temporary().unwrap());
    let (agent, next_emitter) = by_hand();
    let mut limits = Limits::default();
    limits.max_queue_bytes = 1000;
    let hub = Hub::builder(store).limits(limits).agent("a", agent).start().unwrap();
    let mut run = block_on(hub.start_run("a", "go")).unwrap();
    let out = next_emitter();

    let held = gate.hold();
    let accepted = (0..1000).take_while(|_| out.text("x").now().is_ok()).count();
    assert!((10..1000 / 40).contains(&accepted), "{accepted}");
    assert_eq!(out.text("x").now(), Err(EmitError::Full));
    let waiting = std::thread::spawn(move || out.text("!").blocking());
    held.until_a_commit_waits();
    assert!(
        futures::FutureExt::now_or_never(run.subscription.try_next()).is_none()
            && !waiting.is_finished()
    );

    drop(held);
    assert_eq!(waiting.join().unwrap(), Ok(()));
    assert_eq!(read(run), (format!("{}!", "x".repeat(accepted)), "finished".into()));
}

#[tokio::test]
async fn the_routes_mount_in_a_hosts_app_under_its_own_authentication() {
    let hub = Hub::builder(Sqlite::temporary().unwrap())
        .agent("default", runbus::demo::echo())
        .start()
        .unwrap();
    let api = Api::with_host_auth(hub, |request| {
        Some(Caller::default().with_user(Arc::from(request.headers().get("x-who")?.to_str().ok()?)))
    });
    let app = move || {
        actix_web::App::new()
            .service(actix_web::web::scope("/ai").configure(|config| api.mount(config)))
    };
    let server =
        actix_web::HttpServer::new(app).workers(1).disable_signals().bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", server.addrs()[0]);
    let client = runbus::client::http_client().build().unwrap();
    tokio::spawn(server.run());

    for (thread, path) in [("a", "/ai"), ("b", "/ai/"), ("c", "/ai/agents/default")] {
        let viewer = Viewer::of(
            client
                .post(format!("{url}{path}"))
                .header("x-who", "ada")
                .body(input(thread, "r", "hi").to_string()),
        )
        .await;
        let location = format!("{url}{}", viewer.location());
        assert_eq!(viewer.all().await.text(), "You said: hi");
        assert_eq!(
            Reply::of(client.get(&location).header("x-who", "ada")).await.ok()["user"],
            json!("ada")
        );
        assert_eq!(Reply::of(client.get(&location).header("x-who", "bob")).await.status, 404);
        assert_eq!(Reply::of(client.get(&location)).await.status, 401);
    }
    assert_eq!(
        Reply::of(client.get(format!("{url}/ai/copilotkit/info")).header("x-who", "ada"))
            .await
            .ok()["mode"],
        "sse"
    );
    assert_eq!(
        Reply::of(client.get(format!("{url}/ai/metrics")).header("x-who", "ada")).await.status,
        403
    );
}

#[test]
fn an_agent_that_stops_because_of_a_cancel_does_not_change_the_ending() {
    let hub = hub_with(ThreadAgent::blocking(|_, out| {
        while out.text("x").blocking().is_ok() {}
        Ok(())
    }));
    for _ in 0..10 {
        let mut run = block_on(hub.start_run("a", "go")).unwrap();
        block_on(run.subscription.try_next()).unwrap();
        let cancelled = block_on(hub.cancel(&run.thread_id, &run.id.to_string())).unwrap();
        assert_eq!(cancelled.status, RunStatus::Cancelled);
    }
}
