//! What survives a crash and a shutdown.

use rustix::process::Signal;
use serde_json::json;

use crate::support::events::*;
use crate::support::{HubProcess, Seen, TOKEN, Upstream, eventually, runbus};

const EVENTS: &str = "/v1/threads/t/runs/r/events";

#[tokio::test]
async fn nothing_acknowledged_is_lost_to_kill_9_and_publishers_carry_on() {
    let mut hub = HubProcess::start("");
    let mut acknowledged = [0_usize; 6];
    let next = |hub: &HubProcess, run: usize, n: usize| {
        hub.request(
            TOKEN,
            "POST",
            &format!("/v1/threads/t{run}/runs/r/events?offset={n}"),
            &json!({"hook": "text", "delta": format!("{n} ")}),
        )
    };
    for round in 1..=3 {
        let publishing = acknowledged.iter_mut().enumerate().map(async |(run, count)| {
            while *count < 50_000
                && next(&hub, run, *count).send().await.is_ok_and(|reply| reply.status() == 200)
            {
                *count += 1;
                // The first publisher pulls the plug while the others are in mid-request.
                if run == 0 && *count == 40 * round {
                    hub.signal(Signal::KILL);
                }
            }
        });
        futures::future::join_all(publishing).await;
        hub.crash_and_restart();
    }
    for (run, count) in acknowledged.into_iter().enumerate() {
        let path = format!("/v1/threads/t{run}/runs/r");
        assert!(hub.get(&path).await.ok()["nextOffset"].as_u64().unwrap() >= count as u64);
        next(&hub, run, count).send().await.unwrap().error_for_status().unwrap();
        hub.post(&format!("{path}/events"), json!({"hook": "done"})).await.ok();
        let seen =
            Seen::default().resumed_by(hub.watch(&format!("{path}/events")).await.all().await);
        assert_eq!(
            column(&seen.transcript()["messages"], "content"),
            json!([(0..=count).map(|n| format!("{n} ")).collect::<String>()])
        );
    }
}

#[tokio::test]
async fn a_long_published_run_carries_on_from_its_checkpoint_with_its_chunks_open() {
    let mut hub = HubProcess::start("");
    let chunk = |delta: &str| json!({"type": "TEXT_MESSAGE_CHUNK", "delta": delta});
    hub.post(EVENTS, json!([started("t", "r"), with(chunk(""), json!({"messageId": "m"}))]))
        .await
        .ok();
    for _ in 0..3 {
        hub.post(
            EVENTS,
            json!(vec![with(chunk("a"), json!({"rawEvent": "x".repeat(10_000)})); 50]),
        )
        .await
        .ok();
    }
    hub.crash_and_restart();
    hub.post(EVENTS, json!([chunk("z"), finished("t", "r")])).await.ok();
    let want = json!([format!("{}z", "a".repeat(150))]);
    assert_eq!(
        column(&hub.watch(EVENTS).await.all().await.transcript()["messages"], "content"),
        want
    );
    assert_eq!(column(&hub.get("/v1/threads/t").await.ok()["messages"], "content"), want);
    assert_eq!(hub.get("/v1/threads/t/runs/r").await.ok()["findings"], json!([]));
}

#[tokio::test]
async fn after_a_crash_each_orphan_gets_one_error_and_a_finished_run_none() {
    let mut upstream = Upstream::start().await;
    let mut hub = HubProcess::start(&upstream.table("default", "on_busy_thread = \"enqueue\""));
    let mut orphan = hub.run("/", &input("t", "r", "hi")).await;
    let _talking = upstream.next().await.begin("one ");
    let before = orphan.until_text("one ").await.clone();
    let _queued = hub.run("/", &input("t", "queued", "next")).await;
    let mut lingering = hub.run("/", &input("done", "r", "hi")).await;
    let held_open = upstream.next().await;
    held_open.send(whole_run("done", "r", "all"));
    lingering.until(|seen| seen.frames.len() == 5).await;

    hub.crash_and_restart();
    assert_eq!(hub.metric(r#"runbus_runs_ended_total{status="failed"}"#).await, 2.0);
    hub.crash_and_restart();
    let whole = before.resumed_by(hub.watch(&format!("{EVENTS}?after=3")).await.all().await);
    assert_eq!((whole.frames.len(), whole.ending()), (4, "hub_restarted".into()));
    assert_eq!(
        hub.watch("/v1/threads/t/runs/queued/events").await.all().await.ending(),
        "hub_restarted"
    );
    assert_eq!(hub.watch("/v1/threads/done/runs/r/events").await.all().await.ending(), "success");
    assert_eq!(
        column(&hub.get("/v1/threads/t").await.ok()["messages"], "content"),
        json!(["hi", "one "])
    );
    assert_eq!(hub.metric("runbus_runs_active").await, 0.0);
}

#[tokio::test]
async fn a_signal_lets_runs_finish_and_leaves_published_ones_open() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut upstream = Upstream::start().await;
        let mut hub = HubProcess::start(&upstream.table("default", ""));
        hub.post(EVENTS, started("t", "r")).await.ok();
        let published = hub.watch(EVENTS).await;
        let attached = hub.run("/", &input("a", "r", "hi")).await;
        let call = upstream.next().await.begin("one ");

        hub.signal(signal);
        eventually("the hub is draining", async || hub.get("/ready").await.status == 503).await;
        assert_eq!(hub.get("/health").await.ok()["status"], "draining");
        assert_eq!(hub.post("/", input("b", "r", "hi")).await.refusal(), (503, "shutting_down"));
        call.finish("two");
        assert_eq!(attached.all().await.ending(), "success");
        assert!(published.all().await.is_cut);
        assert!(hub.exit_status().await.success());

        hub.boot();
        assert_eq!(hub.post(EVENTS, finished("t", "r")).await.ok()["nextOffset"], 2);
    }
}

#[tokio::test]
async fn a_run_that_outlasts_the_shutdown_timeout_ends_as_an_error() {
    let mut upstream = Upstream::start().await;
    let mut hub = HubProcess::start(&format!(
        "[limits]\nshutdown_timeout = \"200ms\"\n{}",
        upstream.table("default", "")
    ));
    let viewer = hub.run("/", &input("t", "r", "hi")).await;
    let _call = upstream.next().await.begin("one ");
    hub.signal(Signal::TERM);
    assert_eq!(viewer.all().await.ending(), "hub_shutdown");
    assert!(hub.exit_status().await.success());
}

#[test]
fn a_second_hub_on_the_same_data_is_refused() {
    let hub = HubProcess::start("");
    let second = runbus()
        .args(["serve", "--listen", "127.0.0.1:0"])
        .current_dir(&hub.directory)
        .output()
        .unwrap();
    assert!(!second.status.success());
    assert!(
        String::from_utf8_lossy(&second.stderr).contains("another hub is using the data directory")
    );
}

#[tokio::test]
async fn a_merged_run_on_a_thread_with_a_mangled_activity_is_recovered() {
    let (mut hub, mut upstream) = crate::support::relay("history = \"merge\"").await;
    let activity = |fields| with(json!({"messageId": "p", "activityType": "plan"}), fields);
    let snapshot = activity(json!({"type": "ACTIVITY_SNAPSHOT", "content": {}}));
    let delta = activity(
        json!({"type": "ACTIVITY_DELTA", "patch": [{"op": "replace", "path": "", "value": [1]}]}),
    );
    hub.post(EVENTS, json!([started("t", "r"), snapshot, delta, finished("t", "r")])).await.ok();
    hub.run("/", &input("t", "r2", "hi")).await;
    let _call = upstream.next().await;
    hub.crash_and_restart();
    assert_eq!(
        hub.watch("/v1/threads/t/runs/r2/events").await.all().await.ending(),
        "hub_restarted"
    );
}

#[tokio::test]
async fn an_import_holds_up_no_shutdown_and_what_it_left_is_gone_after_it() {
    use futures::StreamExt;
    let mut hub = HubProcess::start("");
    hub.post(EVENTS, json!(whole_run("t", "r", "text"))).await.ok();
    let export = hub.get("/v1/threads/t/export").await.text;
    for signal in [Signal::KILL, Signal::TERM] {
        let half: String = export.split_inclusive('\n').take(4).collect();
        let body = futures::stream::iter([Ok::<_, std::io::Error>(half)])
            .chain(futures::stream::pending());
        let import = hub.bare("POST", "/v1/threads?threadId=copy").bearer_auth(TOKEN);
        tokio::spawn(import.body(reqwest::Body::wrap_stream(body)).send());
        eventually("half of it is stored", async || {
            hub.get("/v1/totals").await.ok()["threads"] == 2
        })
        .await;
        tokio::spawn(hub.request(TOKEN, "POST", "/", &input("copy", "r", "hi")).send());
        eventually("a start waits for it", async || hub.metric("runbus_viewers").await == 1.0)
            .await;
        hub.signal(signal);
        hub.exit_status().await;
        hub.boot();
        assert_eq!(hub.get("/v1/totals").await.ok()["threads"], 1);
    }
}

#[tokio::test]
async fn a_hub_whose_log_has_lost_its_reader_serves_and_shuts_down() {
    let mut hub = HubProcess::start_with("", |command| {
        let (_, unread) = std::io::pipe().unwrap();
        command.env("RUNBUS_LOG", "info").stderr(unread);
    });
    assert_eq!(hub.run("/", &input("t", "r", "hi")).await.all().await.text(), "You said: hi");
    hub.signal(Signal::TERM);
    assert!(hub.exit_status().await.success());
}

#[tokio::test]
async fn a_backup_of_a_running_hub_can_be_served_from() {
    let hub = HubProcess::start("");
    hub.post("/", input("t", "r", "Kept")).await.ok();
    let backup = || {
        crate::support::runbus()
            .args(["backup", "backups/monday"])
            .current_dir(&hub.directory)
            .output()
            .unwrap()
    };
    assert!(backup().status.success());
    assert!(String::from_utf8_lossy(&backup().stderr).contains("exists already"));
    let restored =
        HubProcess::start(&format!("data_dir = {:?}", hub.directory.path().join("backups/monday")));
    assert_eq!(
        restored.get("/v1/threads/t/export").await.text,
        hub.get("/v1/threads/t/export").await.text
    );
}
