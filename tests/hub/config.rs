//! `runbus serve`: its flags, variables, config file and first words.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{HubProcess, Reply, TOKEN, Upstream, eventually, runbus};

/// What `runbus serve` says when it refuses to start.
pub fn complaint(config: &str, flags: &[&str]) -> String {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("runbus.toml"), config).unwrap();
    let mut command = runbus();
    command
        .args(["serve", "--config", "runbus.toml"])
        .args(flags)
        .env("RUNBUS_LISTEN", "127.0.0.1:0")
        .env("SECRET", "s3cr3t-value");
    let output = command.current_dir(&directory).output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

/// Runs the banner's request in a shell, as a user would.
fn paste(hub: &HubProcess) -> String {
    let line = hub.banner.lines().last().unwrap();
    let output = Command::new("sh")
        .args(["-c", line])
        .env("RUNBUS_TOKEN", TOKEN)
        .env("NO_PROXY", "*")
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "this test needs curl: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_first_start_makes_a_private_token_and_every_banner_has_a_request_that_works() {
    let mut hub = HubProcess::start_with("", |command| {
        _ = command.env_remove("RUNBUS_TOKEN").args(["--data-dir", "it's here"])
    });
    let file = hub.directory.path().join("it's here/token");
    let token = std::fs::read_to_string(&file).unwrap();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(hub.banner.contains(token.trim()) && paste(&hub).contains(r#""delta":"Hello""#));

    hub.crash_and_restart();
    assert!(
        !format!("{}{}", hub.banner, hub.log()).contains(token.trim())
            && paste(&hub).contains("RUN_FINISHED")
    );

    let hub = HubProcess::start("[agents.other]\nkind = \"echo\"");
    assert!(!hub.banner.contains(TOKEN) && paste(&hub).contains("RUN_FINISHED"));
}

#[test]
fn a_mistake_is_named_with_its_line_and_no_secret() {
    for (config, said) in [
        ("\n\nstroe = \"memory\"", "line 3: unknown field `stroe`"),
        ("\u{feff}[limits]\r\n\r\nmax_runs = 1\r\n", "line 3: unknown field `max_runs`"),
        ("[agents.a]\nkind = \"stdio\"\ncomand = [\"x\"]", "line 3: unknown field `comand`"),
        ("[tenants.a]\ntokn = \"s3cr3t\"", "line 2: unknown field `tokn`"),
        ("[tenants.a]\ntoken = s3cr3t", "line 2"),
        ("[tenants.a]\nmax_viewers = \"${SECRET}\"", "line 2"),
        (
            "[tenants.a]\ntoken = \"${NOT_SET}\"",
            "line 2: the environment variable NOT_SET is not set",
        ),
        (
            "[tenants.a]\ntoken = \"s3cr3t\"\n[tenants.b]\ntoken = \"s3cr3t\"",
            "tenant b: its token is also another tenant's",
        ),
        (
            "[agents.a]\nkind = \"Upsteam\"",
            "line 2: unknown variant `Upsteam`, expected one of `upstream`",
        ),
        ("[agents.a]\nkind = \"echo\"\nhistory = \"${SECRET}\"", "line 3: unknown variant"),
        (
            "\n[agents.a]\nkind = \"upstream\"\nurl = \"localhost:8000/s3cr3t\"",
            "line 2: agent a: the URL must begin with http://",
        ),
        (
            "[agents.a]\nkind = \"stdio\"\nurl = \"http://localhost/\"",
            "line 3: unknown field `url` in agent a: url is for agents of the kind upstream or webhook",
        ),
        (
            "[agents.a]\nkind = \"worker\"\ntimout = \"1s\"",
            "expected one of `reconnect_grace`, `kind`",
        ),
        ("[agents.a]\nkind = \"worker\"\nreconnect_grace = \"${SECRET}\"", "line 3: invalid value"),
        ("\n[agents.a]\nurl = \"s3cr3t\"", "line 2: missing field `kind`"),
        ("[agents.a]\nkind = \"${SECRET}\"", "line 2: unknown variant `[secret]`"),
        ("[agents]\na = \"s3cr3t\"", "line 2: invalid type"),
        ("[agents.a]\nkind = \"upstream\"\nheaders = \"Key: s3cr3t\"", "line 3: invalid type"),
        (
            "[agents.a]\nkind = \"webhook\"\nurl = \"http://localhost/\"\nsecret = \"whsec_s3cr3t\"",
            "line 1: agent a: the secret must be whsec_",
        ),
        (
            "[tenants.a]\nwebhook = { url = \"http://localhost/\", secret = \"s3cr3t\" }",
            "the webhook of tenant a: the secret must be",
        ),
        (
            "[tenants.a.webhook]\nurl = 'http://localhost/'\n\
             secret = ['whsec_s3cr3tAAAAAAAAAAAAAAAAAAAAAAAAAA', 's3cr3t']",
            "the webhook of tenant a: the secret must be",
        ),
        ("[tenants.a.webhook]\nurl = 'http://localhost/'\nsecret = []", "the secret must be"),
        ("[agents.a]\nkind = 'webhook'\nsecret = ['s3cr3t', 5]", "line 3"),
        ("[limits]\nretention = \"0s\"", "retention, in milliseconds, must be at least 1"),
        ("[limits]\nproducer_timeout = 600", "line 2"),
        ("cors_origins = [\"localhost:3000\"]", "must look like https://app.example.com"),
        ("store = \"postgres://user:s3cr3t@127.0.0.1:1/db\"", "set RUNBUS_TOKEN"),
        ("store = \"mysql://user:s3cr3t@localhost\"", "the store must be"),
    ] {
        let complaint = complaint(config, &[]);
        assert!(complaint.contains(said) && !complaint.contains("s3cr3t"), "{config}\n{complaint}");
    }
    assert!(complaint("", &["--no-auth", "--listen", "0.0.0.0:0"]).contains("loopback only"));
}

#[tokio::test]
async fn a_word_means_the_same_in_any_letter_case() {
    let config = r#"
        store = "Memory"
        publish.validation = "STRICT"
        [agents.default]
        kind = "Echo"
        validation = "Strict"
        history = "Merge"
        on_busy_thread = "Reject"
        on_disconnect = "CANCEL"
        [agents.chat]
        kind = "LLM"
        provider = "OpenAI-Responses"
        model = "m"
        base_url = "http://127.0.0.1:1/"
        guardrails = [{ on = "Input", deny = "hi", reason = "No greetings" }]
    "#;
    let hub = HubProcess::start_with(config, |command| {
        command.envs([
            ("RUNBUS_LOG", "Info"),
            ("RUNBUS_DEMO", "False"),
            ("RUNBUS_LOG_JSON", "TRUE"),
        ]);
    });
    assert_eq!(hub.run("/", &input("t", "r", "hi")).await.all().await.ending(), "success");
    let guarded = hub.run("/agents/chat", &input("t2", "r", "hi")).await.all().await;
    assert!(format!("{guarded:?}").contains("No greetings"));
    let unopened = hub.post("/v1/threads/t3/runs/r/events", say("m", "hi")).await;
    assert_eq!(unopened.refusal(), (400, "protocol_violation"));
}

#[tokio::test]
async fn a_hub_can_be_made_to_stop_with_the_program_that_started_it() {
    let (pipe, parents_end) = std::io::pipe().unwrap();
    let mut hub = HubProcess::start_with("", move |command| {
        command.arg("--until-stdin-closes").stdin(pipe.try_clone().unwrap());
    });
    hub.get("/ready").await.ok();
    drop(parents_end);
    assert!(hub.exit_status().await.success());
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let data_dir = |setup: fn(&mut Command)| {
        let hub = HubProcess::start_with("data_dir = \"file\"", setup);
        ["file", "variable", "flag"]
            .into_iter()
            .filter(|name| hub.directory.path().join(name).exists())
            .collect::<String>()
    };
    assert_eq!(data_dir(|_| {}), "file");
    assert_eq!(data_dir(|command| _ = command.env("RUNBUS_DATA_DIR", "variable")), "variable");
    assert_eq!(
        data_dir(
            |command| _ = command.env("RUNBUS_DATA_DIR", "variable").args(["--data-dir", "flag"])
        ),
        "flag"
    );
    assert_eq!(data_dir(|command| _ = command.args(["--store", "memory"])), "");
}

#[tokio::test]
async fn a_command_is_the_default_agent_and_a_memory_store_replays() {
    let hub = HubProcess::start_with("", |command| {
        _ = command.args([
            "--store",
            "memory",
            "--log-json",
            "--",
            "echo",
            r#"{"hook":"text","delta":"hi"}"#,
        ])
    });
    let seen = hub.run("/", &input("t", "r", "")).await.all().await;
    assert_eq!(
        (seen.text(), hub.watch("/v1/threads/t/runs/r/events").await.all().await),
        ("hi".into(), seen.clone())
    );
    let logged: Value = serde_json::from_str(hub.log().lines().last().unwrap()).unwrap();
    assert_eq!((&logged["message"], &logged["status"]), (&json!("run ended"), &json!("finished")));
}

#[tokio::test]
async fn every_demo_agent_gives_a_clean_run() {
    let hub = HubProcess::start_with("", |command| _ = command.arg("--demo"));
    let agents = column(&hub.get("/v1/agents").await.ok()["agents"], "name");
    let run = async |agent: &Value| {
        let agent = agent.as_str().unwrap();
        let ending = hub
            .run(&format!("/agents/{agent}"), &input(agent, "r", "Oslo"))
            .await
            .all()
            .await
            .ending();
        assert_eq!(
            ending,
            if agent == "human_in_the_loop" { "interrupt" } else { "success" },
            "{agent}"
        );
        assert_eq!(
            hub.get(&format!("/v1/threads/{agent}/runs/r")).await.ok()["findings"],
            json!([]),
            "{agent}"
        );
    };
    assert_eq!(
        futures::future::join_all(agents.as_array().unwrap().iter().map(run)).await.len(),
        9
    );
}

#[tokio::test]
async fn cors_admits_only_the_listed_origins() {
    let allowed = async |hub: &HubProcess, origin: &str| {
        let preflight = hub
            .bare("OPTIONS", "/")
            .header("origin", origin)
            .header("access-control-request-method", "POST");
        let reply = Reply::of(
            preflight.header("access-control-request-headers", "authorization,last-event-id"),
        )
        .await;
        reply
            .headers
            .get("access-control-allow-origin")
            .map(|value| value.to_str().unwrap().to_owned())
    };
    let hub = HubProcess::start("cors_origins = [\"HTTP://App.Example:80/\"]");
    assert_eq!(allowed(&hub, "http://app.example").await.as_deref(), Some("http://app.example"));
    assert_eq!(allowed(&hub, "http://other.example").await, None);
    let refused =
        Reply::of(hub.bare("GET", "/v1/runs").header("origin", "http://app.example")).await;
    assert!(
        refused.status == 401
            && refused.headers["access-control-expose-headers"]
                .to_str()
                .unwrap()
                .contains("content-location")
    );
    assert_eq!(allowed(&HubProcess::start(""), "http://app.example").await, None);
    assert_eq!(
        allowed(&HubProcess::start("cors_origins = \"*\""), "http://app.example").await.as_deref(),
        Some("*")
    );
}

#[tokio::test]
async fn without_auth_only_local_pages_get_in() {
    let hub = HubProcess::start_with("cors_origins = [\"http://localhost:3000\"]", |command| {
        _ = command.arg("--no-auth")
    });
    for (header, value, status) in [
        ("origin", &*hub.url, 200),
        ("origin", "http://localhost:3000", 200),
        ("host", "LocalHost:8401", 200),
        ("origin", "http://other.example", 403),
        ("origin", "null", 403),
        ("host", "rebound.example", 403),
    ] {
        assert_eq!(
            Reply::of(hub.bare("GET", "/v1/threads").header(header, value)).await.status,
            status,
            "{value}"
        );
    }
}

#[tokio::test]
async fn a_reload_changes_agents_and_tenants_and_leaves_live_runs_alone() {
    let mut upstream = Upstream::start().await;
    let hub =
        HubProcess::start(&format!("{}[tenants.acme]\ntoken = \"old\"", upstream.table("old", "")));
    let viewer = hub.run("/agents/old", &input("t", "r", "hi")).await;
    let call = upstream.next().await.begin("one ");
    let reload = async |config: &str, logged: &str| {
        std::fs::write(hub.directory.path().join("runbus.toml"), config).unwrap();
        hub.signal(Signal::HUP);
        eventually(logged, async || hub.log().contains(logged)).await;
        column(&hub.get("/v1/agents").await.ok()["agents"], "name")
    };
    assert_eq!(reload("[agents.broken]", "was not reloaded").await, json!(["old"]));
    assert_eq!(
        reload("[agents.new]\nkind = \"echo\"\n[tenants.acme]\ntoken = \"new\"", "reloaded agents")
            .await,
        json!(["new"])
    );
    for (token, status) in [("old", 401), ("new", 200)] {
        assert_eq!(hub.send(token, "GET", "/v1/runs", Value::Null).await.status, status);
    }
    call.finish("two");
    assert_eq!(viewer.all().await.text(), "one two");
}

#[tokio::test]
async fn health_is_public_and_has_a_command() {
    let mut hub = HubProcess::start("");
    let health = Reply::of(hub.bare("GET", "/health")).await.ok();
    assert!(
        health["store"] == "ok"
            && health["uptimeSeconds"].is_u64()
            && health["memoryBytes"].as_u64() > Some(0),
        "{health}"
    );
    assert_eq!(Reply::of(hub.bare("HEAD", "/ready")).await.status, 200);
    let check = |hub: &HubProcess| {
        runbus().args(["health", "--url", &hub.url]).output().unwrap().status.code()
    };
    assert_eq!(check(&hub), Some(0));
    hub.kill();
    assert_eq!(check(&hub), Some(1));
}
