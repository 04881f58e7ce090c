//! Agents that are processes. The agents here are shell scripts.

use rustix::process::{Pid, test_kill_process};
use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{HubProcess, Seen, TOKEN, eventually};

/// The config of an agent `default` that runs `script`, in which `say X` prints a text hook.
fn shell(script: &str) -> String {
    let script =
        format!(r#"say() {{ printf '{{"hook":"text","delta":"%s"}}\n' "$1"; }}; {script}"#);
    format!("[agents.default]\nkind = \"stdio\"\ncommand = {}\n", json!(["sh", "-c", script]))
}

async fn run_of(script: &str) -> (Seen, HubProcess) {
    let hub = HubProcess::start(&shell(script));
    (hub.run("/", &input("t", "r", "hi")).await.all().await, hub)
}

/// A process whose parent has gone may stay a zombie, which still takes signals.
fn is_alive(pid: &str) -> bool {
    let is_zombie = std::fs::read_to_string(format!("/proc/{pid}/stat"))
        .is_ok_and(|stat| stat.contains(") Z "));
    test_kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap()).is_ok() && !is_zombie
}

#[tokio::test]
async fn exit_zero_finishes_the_run_and_other_output_goes_to_the_log() {
    let (seen, hub) = run_of(r#"echo loading model; echo '{"type":"log"}'; echo warning >&2; say a; printf '{"hook":"text","delta":"b"}\r'"#).await;
    assert_eq!((seen.text(), seen.ending()), ("ab".into(), "success".into()));
    assert!(
        ["loading model", "warning"].iter().all(|line| hub.log().contains(line)),
        "{}",
        hub.log()
    );
    assert_eq!(hub.get("/v1/threads/t/runs/r").await.ok()["findings"], json!([]));
}

#[tokio::test]
async fn a_process_that_fails_or_stops_short_never_succeeds() {
    let own_start = format!("echo '{}'; say a", started("t", "r"));
    for (script, code) in [
        ("say a; echo Traceback >&2; exit 3", "agent_exited"),
        ("say a; kill -9 $$", "agent_exited"),
        (&own_start, "stream_truncated"),
    ] {
        let (seen, _) = run_of(script).await;
        assert_eq!((seen.text(), seen.ending()), ("a".into(), code.into()));
        assert!(!format!("{seen:?}").contains("Traceback"));
    }
    let hub =
        HubProcess::start("[agents.default]\nkind = \"stdio\"\ncommand = [\"./no-such-program\"]");
    assert_eq!(
        hub.run("/", &input("t", "r", "hi")).await.all().await.ending(),
        "agent_unavailable"
    );
    assert!(hub.log().contains("no-such-program"));
}

#[tokio::test]
async fn cancel_ends_the_whole_process_group_even_if_it_ignores_sigterm() {
    let hub = HubProcess::start(&shell(r#"trap '' TERM; sleep 120 & say "$$ $! ."; wait"#));
    let mut viewer = hub.run("/", &input("t", "r", "hi")).await;
    let text = viewer.until_text(".").await.text();
    let pids: Vec<&str> = text.split(' ').take(2).collect();
    assert!(pids.iter().all(|pid| is_alive(pid)));
    hub.post("/v1/threads/t/runs/r/cancel", Value::Null).await.ok();
    assert_eq!(viewer.all().await.ending(), "cancelled");
    eventually("both processes are gone", async || !pids.iter().any(|pid| is_alive(pid))).await;
}

#[tokio::test]
async fn a_child_left_behind_does_not_hold_the_run_open() {
    let (seen, _hub) = run_of("sleep 120 & say $!").await;
    assert_eq!(seen.ending(), "success");
    eventually("the child is gone", async || !is_alive(&seen.text())).await;
}

#[tokio::test]
async fn the_input_and_then_steering_arrive_as_lines() {
    let hub = HubProcess::start(&shell(
        r#"read -r input; say waiting; read -r more; echo "{\"hook\":\"state\",\"state\":[$input,$more]}"; say done"#,
    ));
    let pretty =
        format!("{:#}", with(input("t", "r", "hi"), json!({"runbus": {"tenant": "forged"}})));
    let mut viewer = crate::support::Viewer::of(
        hub.bare("POST", "/").bearer_auth(TOKEN).header("x-runbus-user", "ada").body(pretty),
    )
    .await;
    viewer.until_text("waiting").await;
    let steering = hub.post("/v1/threads/t/runs/r/steer", json!({"content": "left"})).await.ok();

    let held = viewer.all().await.transcript();
    assert_eq!(held["state"][0]["runbus"], json!({"tenant": "default", "user": "ada"}));
    assert_eq!(held["state"][1], json!({"id": steering["id"], "role": "user", "content": "left"}));
    assert_eq!(
        column(&hub.get("/v1/threads/t").await.ok()["messages"], "content"),
        json!(["hi", "waiting", "left", "done"])
    );
    assert_eq!(
        hub.post("/v1/threads/t/runs/r/steer", json!({"content": "late"})).await.refusal(),
        (409, "run_ended")
    );
}

#[tokio::test]
async fn a_process_gets_no_secret_but_its_own_and_that_stays_out_of_the_log() {
    let agent = shell(
        r#"say "$RUNBUS_TOKEN|$ACME_TOKEN|$ALIAS|$PLAIN|$KEY|$USER"; echo "bad key $KEY" >&2"#,
    );
    let config = format!(
        "{agent}env = {{ KEY = \"${{MODEL_KEY}}\", WHO = \"${{USER}}\" }}\n[tenants.acme]\ntoken = \"${{ACME_TOKEN}}\""
    );
    let environment = [
        ("ACME_TOKEN", "acme-secret"),
        ("ALIAS", TOKEN),
        ("PLAIN", "plain"),
        ("USER", "ada"),
        ("MODEL_KEY", "model-secret"),
    ];
    let hub = HubProcess::start_with(&config, move |command| _ = command.envs(environment));
    assert_eq!(
        hub.run("/", &input("t", "r", "hi")).await.all().await.text(),
        "|||plain|model-secret|ada"
    );
    assert!(hub.log().contains("bad key [secret]"), "{}", hub.log());
}
