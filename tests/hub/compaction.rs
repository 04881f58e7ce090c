//! A closed run's log is compacted, and no reader can tell.

use serde_json::json;

use crate::support::{HubProcess, eventually};

const RUN: &str = "/v1/threads/t/runs/r";

#[tokio::test]
async fn a_run_that_came_word_by_word_shrinks_and_reads_as_before() {
    let mut hub = HubProcess::start("");
    let events = format!("{RUN}/events");
    let words: Vec<String> =
        (0..300).map(|nth| format!("\"Wört{}\" ", nth * 7919 % 1000)).collect();
    for word in &words {
        hub.post(&events, json!({"hook": "text", "delta": word})).await.ok();
    }
    let viewer = hub.watch(&format!("{events}?after=0")).await;
    let timed = hub.get(&format!("{RUN}/log?limit=300")).await.ok()["events"].take();
    hub.post(&events, json!({"hook": "done"})).await.ok();
    let live = viewer.all().await;
    assert_eq!(live.text(), words.concat());

    let is_compacted = async || hub.metric("runbus_runs_compacted_total").await == 1.0;
    eventually("the run is compacted", is_compacted).await;
    hub.crash_and_restart();
    assert_eq!(hub.watch(&format!("{events}?after=0")).await.all().await.frames, live.frames);
    let resumed = hub.watch(&format!("{events}?after=123")).await.all().await;
    assert_eq!(resumed.frames.last(), live.frames.last());
    assert_eq!(resumed.text(), words[121..].concat());
    assert_eq!(hub.get(&format!("{RUN}/log?limit=300")).await.ok()["events"], timed);

    let file = hub.directory.path().join("runbus-data/runbus.db");
    let database = rusqlite::Connection::open(file).unwrap();
    let number = |query| database.query_one(query, [], |row| row.get::<_, u32>(0)).unwrap();
    assert_eq!(number("SELECT count(*) FROM batches"), 0);
    let stored = number("SELECT sum(length(data)) FROM segments") as usize;
    assert!(stored < words.concat().len() / 3, "the events take {stored} bytes");
}
