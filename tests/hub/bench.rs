//! `runbus bench` at a tiny scale: what it counts and what it leaves behind, never how fast it is.

use std::io::Read;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::support::{eventually, runbus};

fn bench(directory: &TempDir, arguments: &str) -> Command {
    let mut command = runbus();
    command.arg("bench").args(arguments.split(' ')).current_dir(directory);
    command
}

fn entries(directory: &TempDir) -> Vec<std::path::PathBuf> {
    directory.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn every_workload_checks_all_its_events_and_leaves_no_data() {
    let directory = TempDir::new().unwrap();
    // A setting that would stop a hub must not reach the bench's own.
    let mut command = bench(&directory, "--scale 0.002 --json");
    let output = command.env("RUNBUS_STORE", "none").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let rows: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    let count = |row: &Value| (row["name"].as_str().unwrap().to_owned(), row["checked"].clone());
    let mut checked: Map<String, Value> = rows.iter().map(count).collect();

    // Besides its tokens, a run has two events, and two for each message.
    let flooded = checked.remove("tenants/flood").unwrap().as_u64().unwrap();
    assert!(flooded >= 64 * (64 + 4) && flooded.is_multiple_of(64 + 4), "{flooded}");
    let expected = json!({
        "batches": 10 * 64 + 4,
        "bulk": 16 * (4 * 64 + 4),
        "posts": 64 * (2 + 4),
        "fanout": 1000 * (64 + 4),
        "chat": 200 * (1 + 4),
        "in-process": 4000 + 4,
        "idle/published": 10 * (2 + 4), "idle/upstream": 10 * (2 + 4),
        "join/live/short": 200 * (1 + 2) + 2, "join/live/long": 200 * (10 + 2) + 2,
        "join/ended/short": 200 * (1 + 2) + 2, "join/ended/long": 200 * (10 + 2) + 2,
        "list/plain/few": 20, "list/plain/many": 50,
        "list/project/few": 2, "list/project/many": 20,
        "list/status/few": 1, "list/status/many": 1,
        "list/both/few": 1, "list/both/many": 1,
        "list/deep/few": 2, "list/deep/many": 20,
        "tenants/alone": 20 * (1 + 4), "tenants/beside": 20 * (1 + 4),
    });
    assert_eq!(Value::Object(checked), expected);
    assert!(entries(&directory).is_empty());
}

#[test]
fn the_table_has_a_line_for_each_workload_however_many_rounds() {
    let directory = TempDir::new().unwrap();
    let output = bench(&directory, "Batches in-process --scale 0.001 --repeat 2").output().unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    let cells: Vec<Vec<&str>> =
        table.lines().map(|line| line.split_whitespace().take(2).collect()).collect();
    assert_eq!(cells, [["workload", "checked"], ["batches", "324"], ["in-process", "2004"]]);
}

#[test]
fn a_round_that_cannot_be_done_fails_with_its_cause_and_no_figures() {
    for (arguments, cause) in [
        ("chat --timeout 1ms", "chat took longer than --timeout allows"),
        ("chat --directory missing", "--directory picks another place"),
        ("chat --scale 0", "from 0.001 to 10"),
    ] {
        let directory = TempDir::new().unwrap();
        let output = bench(&directory, arguments).output().unwrap();
        assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
        assert!(entries(&directory).is_empty());
    }
}

/// Sends the signal to the bench alone, and returns once its hub has gone too.
async fn stop_in_mid_round(directory: &TempDir, signal: Signal) {
    let mut bench = bench(directory, "chat --scale 10").stderr(Stdio::piped()).spawn().unwrap();
    eventually("the hub has opened its store", async || {
        entries(directory).iter().any(|round| round.join("runbus-data/runbus.db").exists())
    })
    .await;
    kill_process(Pid::from_child(&bench), signal).unwrap();
    assert!(!bench.wait().unwrap().success());
    // The hub has the same stderr, so the pipe ends only when the hub does.
    let mut stderr = bench.stderr.take().unwrap();
    let reading = std::thread::spawn(move || stderr.read_to_end(&mut Vec::new()));
    eventually("the hub ends", async || reading.is_finished()).await;
}

#[tokio::test]
async fn an_interrupted_bench_ends_its_hub_and_removes_its_data() {
    let directory = TempDir::new().unwrap();
    stop_in_mid_round(&directory, Signal::INT).await;
    assert!(entries(&directory).is_empty());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_bench_that_is_killed_outright_takes_its_hub_along() {
    stop_in_mid_round(&TempDir::new().unwrap(), Signal::KILL).await;
}
