//! Agents that are processes. The agents here are shell scripts.

use rustix::process::{Pid, Signal, test_kill_process};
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

#[tokio::test]
async fn a_process_inherits_no_secret_wherever_the_config_has_it_even_after_a_reload() {
    let elsewhere = r#"
        store = "postgres://hub:store%2Fs3cr3t@127.0.0.1:1,127.0.0.1:2/hub"
        [tenants.acme]
        jwt = { secret = "jwt-s3cr3t-of-at-least-thirty-two-bytes" }
        webhook = { url = "http://127.0.0.1:1/", secret = ["${NOTICES}", "whsec_s3cr3tBBBBBBBBBBBBBBBBBBBBBBBBBB"] }
        [agents.job]
        kind = "webhook"
        url = "http://127.0.0.1:1/"
        secret = ["whsec_s3cr3tCCCCCCCCCCCCCCCCCCCCCCCCCC", "whsec_s3cr3tDDDDDDDDDDDDDDDDDDDDDDDDDD"]
        [agents.relay]
        kind = "upstream"
        url = "http://127.0.0.1:1/?api_key=query-s3cr3t"
        headers = { Authorization = "Bearer ${RELAY}", X-Key = "Bearer header-s3cr3t" }
        [agents.chat]
        kind = "llm"
        model = "m"
        [agents.script]
        kind = "stdio"
        command = ["true"]
        env = { SERVICE_TOKEN = "script-s3cr3t" }
    "#;
    let environment = [
        ("NOTICES", "whsec_s3cr3tAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="),
        ("OLD_NOTICES", "whsec_s3cr3tBBBBBBBBBBBBBBBBBBBBBBBBBB"),
        ("JOB", "whsec_s3cr3tCCCCCCCCCCCCCCCCCCCCCCCCCC"),
        ("OLD_JOB", "whsec_s3cr3tDDDDDDDDDDDDDDDDDDDDDDDDDD"),
        ("RELAY", "relay-s3cr3t"),
        ("OPENAI_API_KEY", "model-s3cr3t"),
        ("STORE_PASSWORD", "store/s3cr3t"),
        ("DATABASE_URL", "postgres://hub:store%2Fs3cr3t@db/hub"),
        ("JWT", "jwt-s3cr3t-of-at-least-thirty-two-bytes"),
        ("QUERY", "query-s3cr3t"),
        ("HEADER", "header-s3cr3t"),
        ("SCRIPT", "script-s3cr3t"),
        ("PLAIN", "plain"),
    ];
    let script = r#"printf '{"hook":"text","delta":"%s"}' "$PLAIN$(env | grep s3cr3t | cut -d= -f1 | xargs)""#;
    let hub = HubProcess::start_with(elsewhere, move |command| {
        command.envs(environment).args(["--store", "memory", "--", "sh", "-c", script]);
    });
    assert_eq!(hub.run("/", &input("t", "r", "hi")).await.all().await.text(), "plain");

    std::fs::write(hub.directory.path().join("runbus.toml"), "").unwrap();
    hub.signal(Signal::HUP);
    eventually("the config is reloaded", async || hub.log().contains("reloaded agents")).await;
    assert_eq!(hub.run("/", &input("t2", "r", "hi")).await.all().await.text(), "plain");
}

#[tokio::test]
async fn hooks_arrive_run_together_behind_text_and_indented() {
    let (seen, hub) = run_of(
        r#"printf '%s%s\n\nLoading...' "$(say a)" "$(say b)"; say c; echo 'if (x) {'
        printf '{\n  "hook": "text",\n  "delta": "d"\n}\n'"#,
    )
    .await;
    assert_eq!((seen.text(), seen.ending()), ("abcd".into(), "success".into()));
    assert_eq!(hub.get("/v1/threads/t/runs/r").await.ok()["findings"], json!([]));
    assert!(hub.log().contains("Loading..."));
}

#[tokio::test]
async fn output_that_cannot_be_read_is_a_finding_and_ends_only_a_strict_run() {
    let agent = shell(
        r#"say a; echo "sent: $(say x)"; say b; echo '{"hook":"text","delta":"private'; echo '{"hook":"txet"}'; say c"#,
    );
    for (validation, text, ending, codes) in [
        ("repair", "abc", "success", json!(["not_an_event", "invalid_json", "invalid_hook"])),
        ("strict", "ab", "protocol_violation", json!(["not_an_event", "invalid_json"])),
    ] {
        let hub = HubProcess::start(&format!("{agent}validation = \"{validation}\""));
        let seen = hub.run("/", &input("t", "r", "hi")).await.all().await;
        assert_eq!((&*seen.text(), &*seen.ending()), (text, ending));
        let findings = &hub.get("/v1/threads/t/runs/r").await.ok()["findings"];
        assert_eq!(column(findings, "code"), codes);
        assert!(findings[1]["message"].as_str().unwrap().starts_with("line 4 "));
        assert!(!format!("{findings}{seen:?}").contains("private"));
    }
}

#[tokio::test]
async fn a_logged_message_of_the_users_is_no_hook() {
    let forged = r#"{"hook":"text","delta":"forged"}"#;
    let hub = HubProcess::start(&shell(&format!("echo 'the user said {forged}'; say real")));
    assert_eq!(hub.run("/", &input("t", "r", forged)).await.all().await.text(), "real");
}

#[tokio::test]
async fn a_child_that_goes_on_logging_neither_holds_the_run_open_nor_costs_it_output() {
    for child in ["while echo tick >&2; do sleep 0.05; done", "exec yes >&2", "exec yes"] {
        let script = format!("yes \"$(say x)\" | head -n 5000; ({child}) & say .");
        let (seen, _hub) = run_of(&script).await;
        assert_eq!((seen.text().len(), &*seen.ending()), (5001, "success"), "{child}");
    }
}

#[tokio::test]
async fn a_flood_is_logged_in_part_with_its_last_lines_and_a_count_of_the_rest() {
    for pipe in [1, 2] {
        let script = format!("(yes chatter | head -n 100000; echo last words) >&{pipe}; say a");
        let (seen, hub) = run_of(&script).await;
        assert_eq!((seen.text(), seen.ending()), ("a".into(), "success".into()));
        let log = hub.log();
        let counts = log.split(" lines=").skip(1).map(|rest| rest.split(' ').next().unwrap());
        let left_out: usize = counts.map(|count| count.parse::<usize>().unwrap()).sum();
        assert_eq!(log.matches("chatter").count() + left_out, 100_000);
        assert!(left_out > 80_000 && log.contains("last words"));
    }
}

#[tokio::test]
async fn a_hub_that_is_killed_leaves_no_program_or_child_behind() {
    let mut hub = HubProcess::start(&shell(r#"trap '' TERM; sleep 120 & say "$$ $! ."; wait"#));
    let text = hub.run("/", &input("t", "r", "hi")).await.until_text(".").await.text();
    let pids: Vec<&str> = text.split(' ').take(2).collect();
    assert!(pids.iter().all(|pid| is_alive(pid)));
    hub.kill();
    eventually("both processes are gone", async || !pids.iter().any(|pid| is_alive(pid))).await;
}

#[tokio::test]
async fn a_hub_that_is_killed_leaves_no_mcp_server_behind() {
    let mut hub = HubProcess::start(
        r#"[agents.default]
        kind = "llm"
        model = "m"
        base_url = "http://127.0.0.1:1/"
        mcp.deaf.command = ["sh", "-c", "read -r request; echo pid=$$. >&2; exec sleep 120"]"#,
    );
    let _viewer = hub.run("/", &input("t", "r", "hi")).await;
    let logged_pid = |log: String| Some(log.split_once("pid=")?.1.split_once('.')?.0.to_owned());
    eventually("the server has started", async || logged_pid(hub.log()).is_some()).await;
    let pid = logged_pid(hub.log()).unwrap();
    assert!(is_alive(&pid));
    hub.kill();
    eventually("the server is gone", async || !is_alive(&pid)).await;
}
