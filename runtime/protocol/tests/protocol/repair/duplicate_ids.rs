//! Two different things under one id.

use serde_json::json;

use super::assert_repaired;
use crate::generate::Case;
use crate::served::*;

fn round(argument: u32) -> String {
    format!("TOOL_CALL_START c f\nTOOL_CALL_ARGS c [{argument}]\nTOOL_CALL_END c")
}

fn snapshot_call(id: &str, argument: u32) -> serde_json::Value {
    let function = json!({"name": "f", "arguments": format!("[{argument}]")});
    json!({"id": id, "role": "assistant", "toolCalls": [{"id": "c", "type": "function", "function": function}]})
}

#[test]
fn reasoning_and_its_answer_are_two_messages_in_either_order_and_when_they_interleave() {
    let think = "REASONING_MESSAGE_START m";
    let say = "TEXT_MESSAGE_START m";
    let rest = "REASONING_MESSAGE_CONTENT m Hm\nTEXT_MESSAGE_CONTENT m So\nREASONING_MESSAGE_END m\nTEXT_MESSAGE_END m";
    assert_eq!(
        assert_repaired(run_of(&format!("{think}\n{say}\n{rest}"))).said(),
        ["reasoning: Hm", "assistant: So"]
    );
    assert_eq!(
        assert_repaired(run_of(&format!("{say}\n{think}\n{rest}"))).said(),
        ["assistant: So", "reasoning: Hm"]
    );
}

#[test]
fn a_signature_stays_with_the_reasoning_and_a_snapshot_repeats_the_answer() {
    let served = assert_repaired(run_of(
        r#"REASONING_MESSAGE_CHUNK m Hm
        TEXT_MESSAGE_CHUNK m So
        {"type":"REASONING_ENCRYPTED_VALUE","subtype":"message","entityId":"m","encryptedValue":"x","encryptedValueType":"y"}
        {"type":"MESSAGES_SNAPSHOT","messages":[{"id":"m","role":"assistant","content":"So."}]}"#,
    ));
    assert_eq!(served.said(), ["reasoning: Hm", "assistant: So."]);
    let reasoning = json!(served.thread.messages[0]);
    assert_eq!([&reasoning["encryptedValue"], &reasoning["encryptedValueType"]], ["x", "y"]);
}

#[test]
fn reasoning_outlasts_a_snapshot_in_which_a_call_has_its_id() {
    let reasoning = json!({"id": "m", "role": "reasoning", "content": "Hm"});
    let snapshot =
        json!({"type": "MESSAGES_SNAPSHOT", "messages": [reasoning, snapshot_call("m", 1)]});
    let start = json!({"type": "TOOL_CALL_START", "toolCallId": "c", "toolCallName": "f", "parentMessageId": "m"});
    let lines = format!(
        "REASONING_MESSAGE_CHUNK m Hm\n{start}\nTOOL_CALL_ARGS c [1]\nTOOL_CALL_END c\n{snapshot}"
    );
    assert_eq!(assert_repaired(run_of(&lines)).said(), ["reasoning: Hm", "assistant: f([1])"]);
}

#[test]
fn each_call_under_an_answered_id_keeps_its_arguments_and_its_result() {
    let rounds = [1, 2, 3].map(|nth| format!("{}\nTOOL_CALL_RESULT c {nth}", round(nth)));
    let said = assert_repaired(run_of(&rounds.join("\n"))).said();
    assert_eq!(
        said.join(" "),
        "assistant: f([1]) tool: 1 assistant: f([2]) tool: 2 assistant: f([3]) tool: 3"
    );
}

#[test]
fn a_call_whose_result_has_overtaken_its_arguments_stays_one_call() {
    let lines = "TOOL_CALL_START c f\nTOOL_CALL_END c\nTOOL_CALL_RESULT c 1\nTOOL_CALL_ARGS c [12]";
    let case = run_of(lines);
    let once = repair(&case);
    assert_eq!(once.said(), ["assistant: f([12])", "tool: 1"]);
    assert_eq!(repair(&Case { items: once.events.clone(), ..case }).events, once.events);
}

#[test]
fn a_result_finds_its_renamed_call_after_a_snapshot() {
    let result = json!({"id": "r", "role": "tool", "toolCallId": "c", "content": "1"});
    let earlier = [snapshot_call("a", 1), result];
    for kept in [&earlier[..], &[]] {
        let messages = [kept, &[snapshot_call("b", 2)]].concat();
        let snapshot = json!({"type": "MESSAGES_SNAPSHOT", "messages": messages});
        let items = run_of(&format!("{}\n{snapshot}\nTOOL_CALL_RESULT c 2", round(2))).items;
        let said = assert_repaired(Case { input: json!({"messages": earlier}), items }).said();
        assert_eq!(
            said,
            ["assistant: f([1])", "tool: 1", "assistant: f([2])", "tool: 2"][2 - kept.len()..]
        );
    }
}

#[test]
fn strict_changes_no_id() {
    let case = run_of(&format!("{}\nTOOL_CALL_RESULT c 1\n{}", round(1), round(2)));
    assert_eq!(strict(&case).events, case.items);
}
