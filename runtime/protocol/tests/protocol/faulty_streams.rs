//! Broken streams rebuilt from public bug reports, each with what its user should see.

use std::fs;
use std::path::Path;

use runbus_protocol::{Action, sse};
use serde_json::{Value, json};

use crate::generate::Case;
use crate::served::{self, Served};

fn cases(folder: &str) -> Vec<Value> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/streams").join(folder);
    let read = |entry: std::io::Result<fs::DirEntry>| {
        serde_json::from_slice(&fs::read(entry.unwrap().path()).unwrap()).unwrap()
    };
    let cases: Vec<Value> = fs::read_dir(folder).unwrap().map(read).collect();
    assert!(!cases.is_empty());
    cases
}

fn items(case: &Value) -> Vec<String> {
    let Some(raw) = case["raw"].as_str() else {
        return case["stream"].as_array().unwrap().iter().map(Value::to_string).collect();
    };
    let mut frames = Vec::new();
    sse::Decoder::new(1 << 20).push(raw.as_bytes(), &mut frames).unwrap();
    frames.into_iter().map(|frame| frame.text).collect()
}

fn repair(case: &Value) -> Served {
    let messages = case["input"].get("messages").cloned().unwrap_or(json!([]));
    let input = json!({"messages": messages, "state": case["input"]["state"]});
    served::repair(&Case { input, items: items(case) })
}

/// `actual`, cut down to the keys that `want` names.
fn only(want: &Value, actual: &Value) -> Value {
    match (want, actual) {
        (Value::Array(want), Value::Array(actual)) if want.len() == actual.len() => {
            want.iter().zip(actual).map(|(want, actual)| only(want, actual)).collect()
        }
        (Value::Object(want), Value::Object(_)) => {
            want.iter().map(|(key, want)| (key.clone(), only(want, &actual[key]))).collect()
        }
        _ => actual.clone(),
    }
}

#[test]
fn repaired_streams_give_the_user_what_the_agent_meant() {
    for case in cases("repair") {
        let name = &case["name"];
        let want = &case["want"];
        let Served { events, thread: transcript, .. } = repair(&case);
        assert_eq!(
            only(&want["messages"], &json!(transcript.messages)),
            want["messages"],
            "{name}"
        );
        assert_eq!(want.get("state").unwrap_or(&json!({})), &transcript.state, "{name}");
        let ending = if want["ends"] == "error" { "RUN_ERROR" } else { "RUN_FINISHED" };
        assert!(events.last().unwrap().contains(ending), "{name}: {events:?}");
    }
}

#[test]
fn nothing_is_repaired_without_a_finding() {
    for case in cases("repair") {
        let Served { events, findings, .. } = repair(&case);
        assert_eq!(events != items(&case), !findings.is_empty(), "{}", case["name"]);
    }
}

#[test]
fn suspicious_streams_pass_unchanged_with_a_flag() {
    for case in cases("flag") {
        let Served { events, findings, .. } = repair(&case);
        assert_eq!(events, items(&case), "{}", case["name"]);
        assert_eq!(
            findings.iter().map(|finding| finding.action).collect::<Vec<_>>(),
            [Action::Flagged],
            "{}",
            case["name"]
        );
    }
}
