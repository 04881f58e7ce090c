//! `runbus run`, `tail` and `check`, as processes, against a `runbus serve` process.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::support::{self, HubProcess, TOKEN, Tab};

const STARTED: &str = r#"{"type":"RUN_STARTED","threadId":"t","runId":"r"}"#;
const ORPHAN: &str = r#"{"type":"TEXT_MESSAGE_CONTENT","messageId":"m","delta":"café"}"#;
const END: &str = r#"{"type":"TEXT_MESSAGE_END","messageId":"m"}"#;
const FINISHED: &str = r#"{"type":"RUN_FINISHED","threadId":"t","runId":"r"}"#;

/// A process that ends with its test.
struct Process(Child);

#[derive(Debug)]
struct Ended {
    status: i32,
    out: String,
    err: String,
}

impl Process {
    fn start(args: &[&str]) -> Self {
        let mut command = support::runbus();
        command.args(args).env("RUNBUS_TOKEN", TOKEN);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self(command.spawn().unwrap())
    }

    /// Reads stdout as far as the end of the first line that has `words`, and gives that line.
    fn line_with(&mut self, words: &str) -> String {
        let lines = BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap()).lines();
        lines.map(Result::unwrap).find(|line| line.contains(words)).expect(words)
    }

    fn finish(mut self, stdin: impl AsRef<[u8]>) -> Ended {
        self.0.stdin.take().unwrap().write_all(stdin.as_ref()).unwrap();
        let mut out = String::new();
        let mut err = String::new();
        self.0.stdout.take().unwrap().read_to_string(&mut out).unwrap();
        self.0.stderr.take().unwrap().read_to_string(&mut err).unwrap();
        Ended { status: self.0.wait().unwrap().code().unwrap(), out, err }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn runbus(args: &[&str]) -> Ended {
    Process::start(args).finish("")
}

fn check(flags: &[&str], stream: impl AsRef<[u8]>) -> Ended {
    Process::start(&[&["check", "-"], flags].concat()).finish(stream)
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A hub with the demo agents, and its URL. `command` becomes its default agent.
pub fn hub(command: &'static [&str]) -> (HubProcess, String) {
    let hub = HubProcess::start_with("", move |serve| {
        serve.args(["--demo", "--"]).args(command);
    });
    let url = hub.url.clone();
    (hub, url)
}

#[test]
fn run_prints_the_answer_alone_on_stdout() {
    let (_hub, url) = hub(&[]);
    for wire in [&[][..], &["--protobuf"]] {
        let ended = runbus(&[&["run", &url, "Hello"], wire].concat());
        assert_eq!((ended.status, &*ended.out), (0, "You said: Hello\n"), "{ended:?}");
    }
    let ended = runbus(&["run", &format!("{url}/agents/backend_tool_rendering"), "Oslo"]);
    assert!(ended.err.contains("[call] ") && ended.err.contains("[result] "), "{ended:?}");
    assert!(!ended.out.contains("[call]"));
}

#[test]
fn an_agent_cannot_drive_the_terminal() {
    let (_hub, url) = hub(&[]);
    let hostile = "a\x1b[2J\u{9b}\rb";
    assert_eq!(runbus(&["run", &url, hostile]).out, "You said: a\\u001b[2J\\u009bb\n");

    let out = runbus(&["run", &url, hostile, "--json"]).out;
    assert!(!out.contains(['\x1b', '\u{9b}', '\r']));
    assert!(json_lines(&out).iter().any(|event| event["delta"] == hostile));
}

#[test]
fn each_line_of_stdin_is_a_turn() {
    let (_hub, url) = hub(&[]);
    let ended = Process::start(&["run", &url]).finish("\u{feff}one\r\n\r\ntwo\r\n");
    assert_eq!((ended.status, &*ended.out), (0, "You said: one\nYou said: two\n"));
}

#[test]
fn a_question_is_answered_later_on_its_thread_and_only_by_yes_or_no() {
    let (_hub, url) = hub(&[]);
    let agent = format!("{url}/agents/human_in_the_loop");
    let say = |message| runbus(&["run", &agent, message, "--thread", "t"]);
    let asked = say("Delete it");
    assert!(asked.status == 3 && asked.err.contains("[question] "), "{asked:?}");
    assert_eq!(say("rather not").status, 3);
    let declined = say("No");
    assert!(declined.status == 0 && declined.out.starts_with("Declined"), "{declined:?}");
}

#[cfg(unix)]
#[test]
fn ctrl_c_cancels_the_run_that_tail_is_watching() {
    const WAITS: &str =
        r#"printf '%s\n' '{"hook":"text","delta":"working\n"}'; while read -r line; do :; done"#;
    let (_hub, url) = hub(&["/bin/sh", "-c", WAITS]);
    let mut run = Process::start(&["run", &url, "Go"]);
    run.line_with("working");
    let mut tail = Process::start(&["tail", "--url", &url]);
    tail.line_with("working");

    let pid = rustix::process::Pid::from_child(&run.0);
    rustix::process::kill_process(pid, rustix::process::Signal::INT).unwrap();
    assert_eq!(run.finish("").status, 130);
    assert!(tail.finish("").err.contains("[cancelled]"));
}

#[test]
fn tail_shows_the_newest_run_or_a_named_one_and_can_follow() {
    let (_hub, url) = hub(&[]);
    assert!(runbus(&["tail", "--url", &url]).err.contains("--follow waits"));
    let first = json_lines(&runbus(&["run", &url, "one", "--thread", "a/b", "--json"]).out);
    runbus(&["run", &url, "two"]);

    assert_eq!(runbus(&["tail", "--url", &url]).out, "You said: two\n");
    assert_eq!(runbus(&["tail", "--url", &url, "a/b"]).out, "You said: one\n");
    let run_id = first[0]["runId"].as_str().unwrap();
    assert_eq!(json_lines(&runbus(&["tail", "--url", &url, "a/b", run_id, "--json"]).out), first);

    let mut following = Process::start(&["tail", "--url", &url, "--follow"]);
    assert_eq!(following.line_with("You said"), "You said: two");
    for word in ["three", "four"] {
        runbus(&["run", &url, word]);
        assert_eq!(following.line_with("You said"), format!("You said: {word}"));
    }
}

#[tokio::test]
async fn tail_follows_a_threads_turns_and_branches_until_it_is_deleted() {
    let (hub, url) = hub(&[]);
    let mut tab = Tab::default();
    tab.say(&hub, "one").await;
    let mut tail = Process::start(&["tail", "t", "--url", &url, "--follow"]);
    tail.line_with("You said: one");
    tab.say(&hub, "two").await;
    tail.line_with("You said: two");
    tab.cut_to(2).say(&hub, "other").await;
    tail.line_with("You said: other");
    hub.send(TOKEN, "DELETE", "/v1/threads/t", Value::Null).await.ok();

    let err = tail.finish("").err;
    let notes: Vec<&str> = err.lines().filter(|line| !line.starts_with("[run]")).collect();
    let branch = "[branch] the thread has moved to another branch";
    let deleted = "[deleted] the thread is gone";
    assert_eq!(notes, ["[user] one", "[user] two", branch, "[user] other", deleted]);
}

#[test]
fn the_hubs_token_is_kept_from_other_servers_and_from_help() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    for (flags, sent) in [(&[][..], None), (&["--token", "theirs"], Some("Bearer theirs"))] {
        let run = Process::start(&[&["run", &url, "Hi"], flags].concat());
        let (mut socket, _) = listener.accept().unwrap();
        let head = BufReader::new(&socket).lines().map(Result::unwrap);
        let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
        socket.write_all(b"HTTP/1.1 401 No\r\ncontent-length: 0\r\n\r\n").unwrap();
        assert_eq!(head.iter().find_map(|line| line.strip_prefix("authorization: ")), sent);
        let ended = run.finish("");
        assert_eq!((ended.status, ended.err.contains("was not sent")), (1, sent.is_none()));
    }
    for command in ["run", "tail", "check"] {
        assert!(!runbus(&[command, "--help"]).out.contains(TOKEN));
    }
}

#[test]
fn check_runs_an_agent_at_a_url() {
    let (_hub, url) = hub(&[]);
    for wire in [&[][..], &["--protobuf"]] {
        let ended = runbus(&[&["check", &format!("{url}/agents/shared_state")], wire].concat());
        assert!(ended.status == 0 && ended.out.contains("0 errors, 0 warnings"), "{ended:?}");
    }
    assert_eq!(runbus(&["check", &format!("{url}/agents/nobody")]).status, 2);
}

#[test]
fn check_finds_the_line_in_each_format_however_it_was_saved() {
    let events = [STARTED, ORPHAN, END, FINISHED];
    let values = json_lines(&events.join("\n"));
    let pretty = values.iter().map(|event| format!("{event:#}\n")).collect::<String>();
    for (text, line) in [
        (events.map(|event| format!(": ping\ndata: {event}\n\n")).concat(), 5),
        (events.join("\n\n"), 3),
        (format!("{:#}", json!(values)), 7),
        (format!("{:#}", json!({ "events": values })), 8),
        (pretty, 6),
    ] {
        for saved in [format!("\u{feff}{}", text.replace('\n', "\r\n")), text] {
            let ended = check(&["--json"], &saved);
            let [finding] = &json_lines(&ended.out)[..] else { panic!("{saved}: {ended:?}") };
            let place = json!([ended.status, finding["line"], finding["event"], finding["code"]]);
            assert_eq!(place, json!([1, line, 2, "not_open"]), "{saved}");

            let mended = check(&["--repair"], &saved).out;
            assert!(mended.contains("café"));
            assert_eq!(
                check(&[], mended).out,
                "5 events, 0 errors, 0 warnings. The stream is valid.\n"
            );
        }
    }
}

#[test]
fn check_says_what_to_change_and_where_it_stopped() {
    let ended = check(&[], [STARTED, "{oops", END, FINISHED].join("\n"));
    let lines: Vec<_> = ended.out.lines().collect();
    assert!(lines[0].starts_with("<stdin>:2: event 2: error[invalid_json]: "), "{ended:?}");
    assert_eq!(lines[1], format!("  fix: {}", runbus_protocol::Code::InvalidJson.advice()));
    assert!(lines[2].contains("stopped at event 2") && ended.status == 1);
    assert!(check(&[], STARTED).out.contains("error[truncated]"));
}

#[test]
fn check_applies_patches_to_the_echoed_state_and_passes_warnings() {
    let mut started: Value = serde_json::from_str(STARTED).unwrap();
    let patch = r#"{"type":"STATE_DELTA","delta":[{"op":"replace","path":"/a/0","value":2}]}"#;
    let ended = check(&[], format!("{started}\n{patch}\n{{\"type\":\"TYPO\"}}\n{FINISHED}"));
    assert!(
        ended.out.contains("warning[patch_failed]") && ended.out.contains("warning[unknown_type]")
    );
    assert_eq!(ended.status, 0);

    started["input"] = json!({"threadId": "t", "runId": "r", "messages": [], "state": {"a": [1]}});
    assert!(check(&[], format!("{started}\n{patch}\n{FINISHED}")).out.contains("0 warnings"));
}

#[test]
fn check_names_the_cause_when_it_cannot_read() {
    for (bytes, cause) in [
        (&b""[..], "no events"),
        (b"\xff\xfe{\0", "UTF-16"),
        (b"{}\n{\"caf\xe9\":1}", "line 2 is not UTF-8"),
        (b"[\n{},\n]", "line 3"),
        (br#"{"thread":{"version":1,"record":{}}}"#, "a thread's export"),
    ] {
        let ended = check(&[], bytes);
        assert!(ended.status == 2 && ended.err.contains(cause), "{ended:?}");
    }
}
