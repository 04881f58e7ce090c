//! An exported thread, served as an agent.

use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{HubProcess, runbus};

const TABLE: &str = "[agents.default]\nkind = \"replay\"\nfile = \"recording.ndjson\"\n";

#[tokio::test]
async fn a_recording_answers_each_turn_under_the_new_ids_until_it_ends() {
    let mut hub = HubProcess::start("");
    let runs = [
        json!([{"hook": "text", "delta": "One"}, {"hook": "tool_call", "name": "f", "args": {}, "id": "c"}, {"hook": "done"}]),
        json!([{"hook": "interrupt", "reason": "approval", "id": "i", "expiresAt": "2020-01-01T00:00:00Z"}]),
        json!([{"hook": "text", "delta": "Two"}, {"type": "CUSTOM", "name": "runbus.dom", "value": {}}, {"hook": "done"}]),
        json!([{"hook": "error", "message": "No", "code": "recorded"}]),
        json!([{"hook": "text", "delta": "Three"}, {"hook": "done"}]),
    ];
    for (index, run) in runs.into_iter().enumerate() {
        hub.post(&format!("/v1/threads/old/runs/r{index}/events"), run).await.ok();
    }
    // As an editor on Windows may save it.
    let export = hub.get("/v1/threads/old/export").await.text.replace('\n', "\r\n\r\n");
    std::fs::write(hub.directory.path().join("recording.ndjson"), format!("\u{feff}{export}"))
        .unwrap();
    std::fs::write(
        hub.directory.path().join("runbus.toml"),
        format!("{TABLE}history = \"merge\"\nspeed = 2"),
    )
    .unwrap();
    hub.crash_and_restart();

    let turn = async |run: &str, more: Value| {
        hub.run("/", &with(input("new", run, "Hi"), more)).await.all().await
    };
    let first = turn("a", json!({})).await;
    assert_eq!(
        (first.text(), &first.last()["threadId"], &first.last()["runId"]),
        ("One".into(), &json!("new"), &json!("a"))
    );
    let asked =
        turn("b", json!({"messages": [{"role": "tool", "toolCallId": "c", "content": "ok"}]}))
            .await;
    assert_eq!(asked.last()["outcome"]["interrupts"], json!([{"id": "i", "reason": "approval"}]));
    let resumed =
        turn("c", json!({"messages": [], "resume": [{"interruptId": "i", "status": "resolved"}]}))
            .await;
    assert_eq!((resumed.text(), resumed.frames.len()), ("Two".into(), 5));
    assert_eq!(turn("d", json!({})).await.last()["code"], "recorded");
    assert_eq!(turn("e", json!({})).await.text(), "Three");
    assert_eq!(turn("f", json!({})).await.last()["code"], "recording_ended");
    assert_eq!(hub.run("/", &input("another", "a", "Hi")).await.all().await.text(), "One");
}

#[test]
fn a_file_that_is_no_whole_export_is_refused_with_the_cause() {
    for (recording, more, cause) in [
        (
            "\n{\"type\":\"RUN_STARTED\"}",
            "",
            "recording.ndjson: line 2 is not part of an exported thread",
        ),
        ("{\"run\":{}}", "", "cut off"),
        ("{\"end\":{}}", "", "has no run"),
        ("{\"run\":{}}\n{\"end\":{}}", "speed = -1", "speed must be"),
    ] {
        let directory = tempfile::TempDir::new().unwrap();
        std::fs::write(directory.path().join("recording.ndjson"), recording).unwrap();
        std::fs::write(directory.path().join("runbus.toml"), format!("{TABLE}{more}")).unwrap();
        let output = runbus()
            .args(["serve", "--config", "runbus.toml"])
            .current_dir(&directory)
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(cause), "{said}");
    }
}
