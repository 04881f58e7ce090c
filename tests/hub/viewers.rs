//! Slow, dead and many viewers.

use runbus::protocol::protobuf;
use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{HubProcess, Seen, TOKEN, eventually};

const EVENTS: &str = "/v1/threads/t/runs/r/events";

/// Publishes about `megabytes` of events that no thread keeps, and gives their number.
pub async fn flood(hub: &HubProcess, megabytes: usize) -> usize {
    let batch = json!(vec![
        json!({"type": "CUSTOM", "name": "test.fill", "value": "x".repeat(50_000)});
        20
    ]);
    for _ in 0..megabytes {
        hub.post(EVENTS, batch.clone()).await.ok();
    }
    megabytes * 20
}

#[tokio::test]
async fn a_stalled_viewer_holds_nobody_up_takes_no_memory_and_loses_nothing() {
    let hub = HubProcess::start("");
    hub.post(EVENTS, started("t", "r")).await.ok();
    let stalled = hub.watch(EVENTS).await;
    let keeping_up = tokio::spawn(hub.watch(EVENTS).await.all());
    let memory = async || hub.get("/health").await.ok()["memoryBytes"].as_i64().unwrap();
    let mut count = flood(&hub, 10).await;
    let before = memory().await;
    count += flood(&hub, 60).await;
    let grown = memory().await - before;
    assert!(grown < 30 << 20, "60 MB of events grew the hub by {grown} bytes");
    assert!(hub.metric("runbus_viewer_lag_events").await > 1000.0);

    hub.post(EVENTS, finished("t", "r")).await.ok();
    let seen = Seen::default().resumed_by(keeping_up.await.unwrap());
    assert_eq!(seen.frames.len(), count + 2);
    assert!(stalled.all().await.frames == seen.frames);
}

#[tokio::test]
async fn a_viewer_that_accepts_nothing_is_evicted_and_can_resume() {
    let hub = HubProcess::start("[limits]\nviewer_timeout = \"1s\"");
    hub.post(EVENTS, started("t", "r")).await.ok();
    let dead = hub.watch(EVENTS).await;
    let count = flood(&hub, 12).await;
    eventually("the viewer is evicted", async || hub.metric("runbus_viewers").await == 0.0).await;
    hub.post(EVENTS, finished("t", "r")).await.ok();

    let before = dead.all().await;
    assert!(before.is_cut, "a clean end would pass for success");
    let rest = hub.watch(&format!("{EVENTS}?after={}", before.frames.len())).await.all().await;
    assert_eq!(before.resumed_by(rest).frames.len(), count + 2);
}

#[tokio::test]
async fn a_quiet_viewer_is_kept_alive_and_one_that_leaves_is_forgotten() {
    let hub =
        HubProcess::start("[limits]\nkeep_alive_interval = \"100ms\"\nviewer_timeout = \"1s\"");
    hub.post(EVENTS, json!([])).await.ok();
    let mut viewer = hub.watch(EVENTS).await;
    assert_eq!(viewer.until(|seen| seen.comments >= 15).await.frames, []);
    assert_eq!(hub.metric("runbus_viewers").await, 1.0);
    drop(viewer);
    eventually("the viewer is gone", async || hub.metric("runbus_viewers").await == 0.0).await;
}

#[tokio::test]
async fn viewers_who_come_at_any_moment_all_see_the_same() {
    let hub = HubProcess::start("");
    hub.post(EVENTS, json!([started("t", "r"), open("m")])).await.ok();
    let mut viewers = Vec::new();
    // Enough batches that the store has some in extents and some not.
    for n in 0..300 {
        hub.post(EVENTS, Value::from_iter((0..3).map(|_| say("m", &format!("{n} "))))).await.ok();
        if n % 20 == 0 {
            viewers.push((
                2 * n,
                tokio::spawn(hub.watch(&format!("{EVENTS}?after={}", 2 * n)).await.all()),
            ));
        }
    }
    hub.post(EVENTS, json!([close("m"), finished("t", "r")])).await.ok();
    let whole = Seen::default().resumed_by(hub.watch(EVENTS).await.all().await);
    assert_eq!(whole.frames.len(), 904);
    for (after, viewer) in viewers {
        assert_eq!(viewer.await.unwrap().frames, whole.frames[after..]);
    }
}

#[tokio::test]
async fn a_viewer_with_a_merge_window_gets_fewer_deltas_and_the_same_thread() {
    let hub = HubProcess::start("");
    hub.post(EVENTS, json!([started("t", "r"), open("m")])).await.ok();
    let plain = hub.watch(EVENTS).await;
    let mut merging = hub.watch(&format!("{EVENTS}?mergeMs=1000")).await;
    merging.until(|seen| seen.frames.len() == 2).await;
    for n in 0..40 {
        hub.post(EVENTS, say("m", &format!("{n} "))).await.ok();
    }
    let before = merging.until_text("39 ").await.clone();
    hub.post(EVENTS, json!([close("m"), finished("t", "r")])).await.ok();

    let plain = plain.all().await;
    let merged = merging.all().await;
    assert_eq!((plain.frames.len(), before.frames.last().unwrap().0), (44, Some(42)));
    assert!(merged.frames.len() < 44, "{merged:?}");
    assert_eq!(merged.transcript(), plain.transcript());
    let replayed = hub.watch(&format!("{EVENTS}?mergeMs=5000")).await.all().await;
    assert_eq!((replayed.frames.len(), replayed.transcript()), (5, plain.transcript()));
}

#[tokio::test]
async fn protobuf_has_no_placeholders_for_the_deltas_that_were_merged() {
    let hub = HubProcess::start("");
    let message = [open("m"), say("m", "a"), say("m", "b"), say("m", "c"), close("m")];
    hub.post(EVENTS, started("t", "r")).await.ok();
    hub.post(EVENTS, json!(message)).await.ok();
    hub.post(EVENTS, finished("t", "r")).await.ok();

    let request = hub.request(TOKEN, "GET", &format!("{EVENTS}?mergeMs=50"), &Value::Null);
    let reply = request.header("accept", protobuf::MEDIA_TYPE).send().await.unwrap();
    let mut events = Vec::new();
    protobuf::Decoder::new(1 << 20).push(&reply.bytes().await.unwrap(), &mut events).unwrap();
    let seen =
        Seen { frames: events.into_iter().map(|json| (None, json)).collect(), ..Seen::default() };
    assert_eq!((seen.frames.len(), seen.text()), (5, "abc".into()));
}

#[tokio::test]
async fn a_merge_window_that_is_no_number_or_too_long_is_refused_before_a_run_starts() {
    let hub = HubProcess::start("");
    for window in ["5001", "50ms", "-1"] {
        let refused = hub.post(&format!("/?mergeMs={window}"), json!({"messages": []})).await;
        assert_eq!(refused.refusal(), (400, "invalid_input"));
    }
    assert_eq!(hub.get("/v1/runs").await.ok()["runs"], json!([]));
}
