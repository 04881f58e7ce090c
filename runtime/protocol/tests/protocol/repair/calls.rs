//! Tool calls.

use serde_json::json;

use super::assert_repaired;
use crate::served::*;

#[track_caller]
fn assert_call(lines: &str, call: &str) {
    let served = assert_repaired(run_of(&format!("TOOL_CALL_START c f\n{lines}")));
    assert_eq!(served.said()[0], format!("assistant: {call}"));
}

#[test]
fn a_call_with_whole_arguments_gets_its_end() {
    assert_call("TOOL_CALL_ARGS c {}", "f({})");
    assert_call("TOOL_CALL_RESULT c ok", "f({})");
}

#[test]
fn a_call_that_is_cut_off_gets_no_end() {
    for arguments in ["", "{\"a\":", "{\"a\":{}"] {
        let served = repair(&run_of(&format!("TOOL_CALL_START c f\nTOOL_CALL_ARGS c {arguments}")));
        assert_eq!(served.kinds()[2..], ["TOOL_CALL_ARGS", "RUN_ERROR"]);
        assert_eq!(served.codes(), ["incomplete_arguments"]);
    }
}

#[test]
fn late_arguments_are_kept_unless_the_json_was_whole() {
    assert_call("TOOL_CALL_ARGS c {\"a\":\nTOOL_CALL_END c\nTOOL_CALL_ARGS c 1}", "f({\"a\":1})");
    assert_call("TOOL_CALL_ARGS c {}\nTOOL_CALL_END c\nTOOL_CALL_ARGS c }", "f({})");
    assert_call("TOOL_CALL_END c\nTOOL_CALL_ARGS c", "f()");
}

#[test]
fn a_second_start_does_not_double_the_arguments() {
    let around = |first, second| {
        format!(
            "TOOL_CALL_ARGS c {first}\nTOOL_CALL_START c f\nTOOL_CALL_ARGS c {second}\nTOOL_CALL_END c"
        )
    };
    for first in ["{\"a\":1}", "{\"a\"", "{}", ""] {
        assert_call(&around(first, "{\"a\":1}"), "f({\"a\":1})");
    }
    assert_call(&around("{\"a\"", ":1}"), "f({\"a\":1})");
}

#[test]
fn arguments_with_an_empty_id_go_to_the_one_open_call() {
    assert_call("TOOL_CALL_ARGS  {}\nTOOL_CALL_END c", "f({})");
}

#[test]
fn arguments_for_a_call_with_no_name_end_the_run() {
    assert_eq!(repair(&run_of("TOOL_CALL_ARGS c {}")).last()["code"], "protocol_violation");
}

#[test]
fn calls_of_two_tools_under_one_id_are_both_kept() {
    let served = assert_repaired(run_of("TOOL_CALL_START c f\nTOOL_CALL_ARGS c [1]\nTOOL_CALL_END c
        TOOL_CALL_START c g\nTOOL_CALL_ARGS c [2]\nTOOL_CALL_END c\nTOOL_CALL_RESULT c one\nTOOL_CALL_RESULT c two"));
    assert_eq!(served.said(), ["assistant: f([1])", "tool: one", "assistant: g([2])", "tool: two"]);
}

#[test]
fn a_renamed_call_is_pending_under_its_new_id() {
    let served = assert_repaired(script(
        r#"RUN_STARTED r1
        TOOL_CALL_START c f
        TOOL_CALL_END c
        TOOL_CALL_RESULT c ok
        TOOL_CALL_START c g
        TOOL_CALL_END c
        {"type":"RUN_FINISHED","threadId":"t1","runId":"r1","outcome":{"type":"success","pendingToolCallIds":["c"]}}"#,
    ));
    assert_eq!(
        served.last()["outcome"]["pendingToolCallIds"],
        json!([served.thread.messages[2].calls()[0].id])
    );
}

#[test]
fn chunks_of_parallel_calls_may_interleave() {
    let served = assert_repaired(run_of(
        r#"{"type":"TOOL_CALL_CHUNK","toolCallId":"c","toolCallName":"f","delta":"[1"}
        {"type":"TOOL_CALL_CHUNK","toolCallId":"d","toolCallName":"g","delta":"[2"}
        {"type":"TOOL_CALL_CHUNK","toolCallId":"","delta":",3"}
        {"type":"TOOL_CALL_CHUNK","toolCallId":"c","delta":"]"}
        {"type":"TOOL_CALL_CHUNK","toolCallId":"d","delta":"]"}"#,
    ));
    assert_eq!(served.said(), ["assistant: f([1])", "assistant: g([2,3])"]);
    assert_eq!(served.kinds().iter().filter(|kind| *kind == "TOOL_CALL_END").count(), 2);
}
