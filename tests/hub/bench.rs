//! `runbus bench` at a tiny scale: what it counts and what it leaves behind, never how fast it is.

use std::io::Read;
use std::process::{Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::support::{Collector, HubProcess, TOKEN, Upstream, events, eventually, runbus};

fn bench(directory: &TempDir, arguments: &str) -> Command {
    let mut command = runbus();
    command.arg("bench").args(arguments.split(' ')).current_dir(directory);
    command
}

fn entries(directory: &TempDir) -> Vec<std::path::PathBuf> {
    directory.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

async fn output_of(arguments: String) -> Output {
    let run = move || bench(&TempDir::new().unwrap(), &arguments).output().unwrap();
    tokio::task::spawn_blocking(run).await.unwrap()
}

fn rows_of(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

#[test]
fn every_workload_checks_all_its_events_and_leaves_no_data() {
    let directory = TempDir::new().unwrap();
    // A setting that would stop a hub must not reach the bench's own.
    let rows = ["--scale 0.002 --json", "conversation --scale 0.002 --json"].map(|arguments| {
        let output = bench(&directory, arguments).env("RUNBUS_STORE", "none").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice::<Vec<Value>>(&output.stdout).unwrap()
    });
    let rows = rows.concat();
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
        "runs": 20 * (20 + 4),
        "replay": 8 * (1000 + 4),
        "slow/alone": 4 * (8 * 64 + 4), "slow/beside": 20 * (8 * 64 + 4),
        "viewers": (10 + 18) * (2 + 4),
        "in-process": 4000 + 4,
        "thread": 2000 + 4, "stdio": 2000 + 4, "upstream": 2000 + 4,
        "idle/published": 10 * (2 + 4), "idle/upstream": 10 * (2 + 4),
        "join/live/short": 200 * (1 + 2) + 2, "join/live/long": 200 * (10 + 2) + 2,
        "join/ended/short": 200 * (1 + 2) + 2, "join/ended/long": 200 * (10 + 2) + 2,
        "list/plain/few": 20, "list/plain/many": 50,
        "list/project/few": 2, "list/project/many": 20,
        "list/status/few": 1, "list/status/many": 1,
        "list/both/few": 1, "list/both/many": 1,
        "list/deep/few": 2, "list/deep/many": 20,
        "tenants/alone": 20 * (1 + 4), "tenants/beside": 20 * (1 + 4),
        "growth/runs/1x": 1600 + 4, "growth/runs/10x": 10 * (1600 + 4),
        "growth/viewers/1x": 16_000 + 4, "growth/viewers/10x": 10 * (16_000 + 4),
        "growth/length/1x": 4 * (2 * 64 + 4), "growth/length/10x": 4 * (20 * 64 + 4),
        "growth/history/1x": 4 * (200 + 4), "growth/history/10x": 4 * (200 + 4),
    });
    let of_history = json!({
        "turns/short": 16 * 2 * 100, "turns/long": 16 * 2 * 100,
        "search/common/few": 1, "search/common/many": 1,
        "search/pair/few": 1, "search/pair/many": 1,
        "search/oldest/few": 1, "search/oldest/many": 1,
        "search/absent/few": 1, "search/absent/many": 1,
        "conversation/page/short": 1, "conversation/page/long": 1,
        "conversation/whole/short": 1, "conversation/whole/long": 10,
        "conversation/words/short": 1, "conversation/words/long": 10,
        "conversation/snapshots/short": 1, "conversation/snapshots/long": 10,
        "readers/viewers": (10 + 18) * (2 + 4), "readers/followers": 10 + 18, "readers/stalled": 40,
    });
    assert_eq!(Value::Object(checked), events::with(expected, of_history));
    assert!(entries(&directory).is_empty());
}

#[test]
fn the_users_of_a_service_get_every_delta_through_tool_calls_reloads_and_second_tabs() {
    let directory = TempDir::new().unwrap();
    let rows = rows_of(&bench(&directory, "service --scale 0.005 --json").output().unwrap());
    assert_eq!(events::column(&rows, "name"), json!(["service/deltas", "service/starts"]));
    assert!(
        rows[0]["checked"].as_u64() > Some(0) && rows[0]["users"].as_f64() >= Some(5.0),
        "{rows}"
    );
}

#[test]
fn the_quiet_tenant_is_served_beside_every_heavy_load() {
    let directory = TempDir::new().unwrap();
    let rows = rows_of(&bench(&directory, "overload --scale 0.01 --json").output().unwrap());
    let is_quiet = |row: &&Value| !row["name"].as_str().unwrap().starts_with("overload/load/");
    let quiet = rows.as_array().unwrap().iter().filter(is_quiet);
    assert_eq!(Vec::from_iter(quiet.map(|row| &row["checked"])), [10; 2 * 9]);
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
        ("chat --timeout 1ms", "chat on runbus failed: it took longer than --timeout allows"),
        ("chat --directory missing", "--directory picks another place"),
        ("chat --scale 0", "from 0.001 to 10"),
        ("chat --html .", "--html takes the name of a file"),
        ("cluster", "give its URL with --postgres"),
        ("idle --hub http://127.0.0.1:1", "cannot go with --hub"),
    ] {
        let directory = TempDir::new().unwrap();
        let output = bench(&directory, arguments).output().unwrap();
        assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
        assert!(entries(&directory).is_empty());
    }
}

#[test]
fn the_report_is_one_file_with_the_table_and_the_plots() {
    let directory = TempDir::new().unwrap();
    let arguments = "batches --scale 0.001 --html out/report.html --svg plots";
    assert!(bench(&directory, arguments).output().unwrap().status.success());
    let read = |file| std::fs::read_to_string(directory.path().join(file)).unwrap();
    let page = read("out/report.html");
    assert!(page.contains("<td>batches</td><td>324</td>"), "{page}");
    assert!(
        page.contains(&read("plots/throughput.svg")) && page.contains(&read("plots/delay.svg"))
    );
}

#[tokio::test]
async fn a_named_hub_that_is_tracing_is_loaded_and_keeps_only_its_own_threads() {
    let hub = Collector::start().await.hub("", &[]);
    let own = events::whole_run("batches-0", "run", "Mine.");
    hub.post("/v1/threads/batches-0/runs/run/events", own.into()).await.ok();

    let load =
        |token| format!("batches runs --scale 0.001 --json --hub {} --token {token}", hub.url);
    let rows = rows_of(&output_of(load(TOKEN)).await);
    assert_eq!(events::column(&rows, "checked"), json!([324, 10 * (20 + 4)]));
    let threads = hub.get("/v1/threads").await.ok();
    assert_eq!(events::column(&threads["threads"], "threadId"), json!(["batches-0"]));

    let refused = output_of(load("not-the-token")).await;
    let said = String::from_utf8_lossy(&refused.stderr);
    assert!(!refused.status.success() && said.contains("401"), "{said}");
    assert!(!said.contains("not-the-token"), "{said}");
}

#[tokio::test]
async fn the_load_connects_again_when_an_answer_closes_its_connection() {
    let hub = HubProcess::start("");
    let load = "batches --scale 0.001 --json --header Connection:close";
    let output = output_of(format!("{load} --hub {} --token {TOKEN}", hub.url)).await;
    assert_eq!(events::column(&rows_of(&output), "checked"), json!([324]));
}

#[tokio::test]
async fn an_endpoints_failed_runs_are_counted_by_their_cause() {
    let mut agent = Upstream::start().await;
    let load = format!("--endpoint {} --runs 4 --concurrency 1 --json", agent.url);
    let output = tokio::spawn(output_of(load));
    for _ in 0..3 {
        agent.next().await.answer("Hello.");
    }
    drop(agent.next().await.begin("Cut"));
    let call = agent.next().await;
    call.send([call.started(), json!({"type": "RUN_ERROR", "message": "no"})]);
    drop(call);

    let output = output.await.unwrap();
    let rows = rows_of(&output);
    assert_eq!(events::column(&rows, "checked"), json!([2, 2, 2 * 5]));
    let failures =
        ["1 of 4 runs failed: RUN_ERROR", "1 of 4 runs failed: a stream that stopped early"];
    assert_eq!((&rows[2]["failures"], output.status.code()), (&json!(failures), Some(1)));
}

#[tokio::test]
async fn a_peer_gets_the_same_work_and_its_row_says_what_it_guarantees() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("peers.json");
    let peer = json!({
        "name": "twin", "guarantee": "Keeps nothing", "dialect": "runbus", "workloads": ["batches"],
        "command": [env!("CARGO_BIN_EXE_runbus"), "serve", "--store", "memory", "--listen", "127.0.0.1:$PORT"],
    });
    std::fs::write(&file, json!([peer]).to_string()).unwrap();
    let race = format!("batches --scale 0.001 --json --peers {}", file.display());
    let rows = rows_of(&output_of(race).await);
    assert_eq!(events::column(&rows, "server"), json!(["runbus", "twin"]));
    assert_eq!(events::column(&rows, "checked"), json!([324, 324]));
    assert_eq!(rows[1]["guarantee"], "Keeps nothing");
    let figure = |row: usize, name: &str| rows[row][name].as_f64().unwrap();
    let lead = figure(0, "deliveriesPerSecond") / figure(1, "deliveriesPerSecond");
    assert_eq!(figure(1, "lead"), lead);
}

#[test]
fn the_race_script_gives_a_second_runbus_the_same_work() {
    let binary = env!("CARGO_BIN_EXE_runbus");
    let directory = TempDir::new().unwrap();
    let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/race"))
        .args(["--against", binary, "batches", "thread", "--scale", "0.001", "--json"])
        .env("RUNBUS", binary)
        .current_dir(&directory)
        .output()
        .unwrap();
    let rows = rows_of(&output);
    let servers = json!(["runbus", "other runbus", "runbus", "other runbus"]);
    assert_eq!(events::column(&rows, "server"), servers);
    assert_eq!(events::column(&rows, "checked"), json!([324, 324, 1004, 1004]));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_short_soak_ends_with_no_children() {
    let rows = rows_of(&output_of("soak --duration 2s --json".into()).await);
    assert_eq!(events::column(&rows, "name"), json!(["soak/start", "soak/end"]));
    assert_eq!(events::column(&rows, "children"), json!([0.0, 0.0]));
    let samples = rows[1]["timeline"].as_array().unwrap();
    assert!(samples.iter().any(|sample| sample["children"].as_f64() > Some(0.0)), "{rows}");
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
