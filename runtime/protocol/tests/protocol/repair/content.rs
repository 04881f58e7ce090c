//! What a client would lose with only a warning.

use runbus_protocol::{Action, Validation};
use serde_json::{Value, json};

use super::assert_repaired;
use crate::generate::Case;
use crate::served::*;

const ACTIVITY: &str =
    r#"{"type":"ACTIVITY_SNAPSHOT","messageId":"m","activityType":"a","content":{}}"#;

fn patching(patch: &Value) -> Case {
    let mut case = run_of(&json!({"type": "STATE_DELTA", "delta": patch}).to_string());
    case.input["state"] = json!({"list": [1]});
    case
}

#[test]
fn a_patch_whose_intent_is_plain_is_rewritten() {
    let patch = json!([{"op": "replace", "path": "/a/b", "value": 1}, {"op": "add", "path": "/new/-", "value": 2},
        {"op": "remove", "path": "/gone"}, {"op": "add", "path": "/list/5", "value": 3}]);
    assert_eq!(
        assert_repaired(patching(&patch)).thread.state,
        json!({"list": [1, 3], "a": {"b": 1}, "new": [2]})
    );
}

#[test]
fn a_patch_that_cannot_be_repaired_passes_on_and_changes_nothing() {
    for last in [
        json!({"op": "test", "path": "/list/0", "value": 2}),
        json!({"op": "add", "path": "/__proto__", "value": 2}),
    ] {
        let case = patching(&json!([{"op": "add", "path": "/a", "value": 1}, last]));
        let served = repair(&case);
        assert_eq!((served.events, served.thread.state), (case.items, json!({"list": [1]}).into()));
        assert_eq!(served.findings[0].action, Action::Flagged);
    }
}

#[test]
fn a_patch_that_the_official_client_applies_is_applied() {
    let patch = json!([{"op": "test", "path": "/list", "value": [1.0]}, {"op": "copy", "from": "/list/0", "path": "/list/9"}]);
    let served = strict(&patching(&patch));
    assert_eq!((served.findings, served.thread.state), (vec![], json!({"list": [1, 1]}).into()));
}

#[test]
fn an_activity_and_a_message_under_one_id_are_both_kept() {
    assert_eq!(
        assert_repaired(run_of(&format!("{ACTIVITY}\nTEXT_MESSAGE_CHUNK m Hi"))).said(),
        ["activity: {}", "assistant: Hi"]
    );
    let served = assert_repaired(run_of(&format!(
        "TEXT_MESSAGE_CHUNK m H\n{ACTIVITY}\nTEXT_MESSAGE_CHUNK m i\n{ACTIVITY}"
    )));
    assert_eq!(served.said(), ["assistant: Hi", "activity: {}"]);
}

#[test]
fn a_snapshot_keeps_what_is_still_streaming() {
    let served = assert_repaired(run_of(
        r#"TEXT_MESSAGE_START m
        TEXT_MESSAGE_CONTENT m H
        TOOL_CALL_START c f
        TOOL_CALL_ARGS c [1
        {"type":"MESSAGES_SNAPSHOT","messages":[]}
        TEXT_MESSAGE_CONTENT m i
        TOOL_CALL_ARGS c ]
        TOOL_CALL_END c
        TEXT_MESSAGE_END m"#,
    ));
    assert_eq!(
        (served.said(), served.codes()),
        (vec!["assistant: Hi".into(), "assistant: f([1])".into()], vec!["snapshot_conflict"])
    );
}

#[test]
fn what_a_client_takes_without_a_warning_is_only_flagged() {
    let case = run_of("TOOL_CALL_RESULT c same\nTOOL_CALL_RESULT d same");
    let served = repair(&case);
    assert_eq!((served.codes(), served.findings[0].action), (vec!["shared_id"], Action::Flagged));
    assert_eq!(served.events, case.items);
}

#[test]
fn clients_see_their_own_thread_id() {
    let mut settings = settings(Validation::Strict);
    settings.agent_thread_id = Some("alias".into());
    let served = serve(
        &script(
            r#"{"type":"RUN_STARTED","threadId":"alias","runId":"r1","input":{"threadId":"alias","runId":"r1","messages":[],"runbus":{}}}
        {"type":"RUN_FINISHED","threadId":"alias","runId":"r1"}"#,
        ),
        settings,
    );
    assert_eq!(
        served.values()[0]["input"],
        json!({"threadId": "t1", "runId": "r1", "messages": []})
    );
    assert!(served.values().iter().all(|event| event["threadId"] == "t1"));
}
