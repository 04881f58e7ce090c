//! Hooks need no ids and no pairing.

use runbus_protocol::{Code, Finding, Hook, Limits, Pipeline, Refusal, Transcript, Validation};
use serde_json::{Value, json};

use crate::generate;
use crate::served::*;

fn pipeline() -> Pipeline {
    let mut settings = settings(Validation::Strict);
    settings.opens_run = true;
    settings.returns_bad_items = true;
    Pipeline::new(settings, Transcript::default(), "made")
}

fn hooks(hooks: Value) -> Served {
    let items: Vec<String> = hooks.as_array().unwrap().iter().map(Value::to_string).collect();
    let served = finish(pipeline(), &items);
    assert_eq!(served.findings, []);
    served
}

#[test]
fn any_sequence_of_hooks_gives_a_valid_run_with_no_findings() {
    let endings = [
        json!({"hook": "done"}),
        json!({"hook": "interrupt", "reason": "ask"}),
        json!({"hook": "error", "message": "it broke"}),
    ];
    for seed in seeds() {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut sequence: Vec<Value> = (0..rng.usize(..40)).map(|_| generate::hook(rng)).collect();
        sequence.extend(endings.get(rng.usize(..4)).cloned());
        let items: Vec<String> = sequence.iter().map(Value::to_string).collect();
        let served = finish(pipeline(), &items);
        // Arguments that are cut off end the run early, and the hooks behind that are dropped.
        let last = served.last();
        let is_early_end = last["code"] == "incomplete_arguments";
        let is_trailing = |finding: &Finding| is_early_end && finding.code == Code::AfterRunEnded;
        assert!(served.findings.iter().all(is_trailing), "seed {seed}: {:?}", served.findings);
        assert!(is_early_end || last["code"].is_null(), "seed {seed}: {last}");
        for event in served.values().iter().filter(|event| event["type"] == "TOOL_CALL_END") {
            let mut calls = served.thread.messages.iter().flat_map(|message| message.calls());
            let call = calls.find(|call| call.id == event["toolCallId"]).unwrap();
            assert!(serde_json::from_str::<Value>(&call.function.arguments).is_ok(), "seed {seed}");
        }
        assert_eq!(
            read(Transcript::default(), &served.events, Limits::default()),
            Ok(served.thread),
            "seed {seed}"
        );
    }
}

#[test]
fn text_and_reasoning_continue_their_own_kind_and_close_the_other() {
    let served = hooks(
        json!([{"hook": "reasoning", "delta": "Hm"}, {"hook": "reasoning", "delta": "m"},
        {"hook": "text", "delta": "H"}, {"hook": "text", "delta": "i"}, {"hook": "text_end"}, {"hook": "text", "delta": "Bye"}]),
    );
    assert_eq!(served.said(), ["reasoning: Hmm", "assistant: Hi", "assistant: Bye"]);
    assert_eq!(served.last()["outcome"], json!({"type": "success"}));
}

#[test]
fn a_result_answers_its_own_call_or_else_the_oldest() {
    let call = |id| json!({"hook": "tool_call", "name": "f", "args": {"n": id}, "id": id});
    let served = hooks(json!([{"hook": "text", "delta": "Asking"}, call(1), call(2), call(3),
        {"hook": "tool_result", "content": "second", "id": "2"}, {"hook": "tool_result", "content": {"is": "first"}}]));
    assert_eq!(
        served.said(),
        [
            r#"assistant: Asking f({"n":1}) f({"n":2}) f({"n":3})"#,
            "tool: second",
            r#"tool: {"is":"first"}"#
        ]
    );
    assert_eq!(served.thread.messages[2].tool_call_id.as_deref(), Some("1"));
    assert_eq!(served.last()["outcome"]["pendingToolCallIds"], json!(["3"]));
}

#[test]
fn a_result_with_no_call_makes_no_tool_message() {
    let served = hooks(json!([{"hook": "tool_result", "content": "stray"}]));
    assert_eq!((served.said().len(), &served.values()[1]["value"]), (0, &json!("stray")));
}

#[test]
fn streamed_calls_may_overlap_and_need_no_end() {
    let start = |id| json!({"hook": "tool_call_start", "name": "f", "id": id});
    let served = hooks(
        json!([start("a"), start("b"), {"hook": "tool_args", "delta": "{\"n\":", "id": "a"},
        {"hook": "tool_args", "delta": "[2]"}, {"hook": "tool_call_end"}, {"hook": "tool_args", "delta": "1}"},
        {"hook": "tool_result", "content": "one"}, start("c"), {"hook": "tool_call_end"}]),
    );
    assert_eq!(served.said(), [r#"assistant: f({"n":1}) f([2])"#, "tool: one", "assistant: f({})"]);
    assert_eq!(served.last()["outcome"]["pendingToolCallIds"], json!(["b", "c"]));
}

#[test]
fn a_call_that_is_cut_off_fails_the_run_and_gets_no_end() {
    for closer in ["tool_call_end", "tool_result", "done"] {
        let served = hooks(json!([{"hook": "tool_call_start", "name": "f"},
            {"hook": "tool_args", "delta": "{\"n\":"}, {"hook": closer}]));
        assert_eq!(served.kinds()[1..], ["TOOL_CALL_START", "TOOL_CALL_ARGS", "RUN_ERROR"]);
        assert_eq!(served.last()["code"], "incomplete_arguments");
    }
}

#[test]
fn a_call_that_is_cut_off_before_its_arguments_is_not_given_empty_ones() {
    let start = json!({"hook": "tool_call_start", "name": "f"});
    for sequence in [json!([start]), json!([start, {"hook": "done"}])] {
        let served = hooks(sequence);
        assert_eq!(served.kinds()[1..], ["TOOL_CALL_START", "RUN_ERROR"]);
        assert_eq!(served.last()["code"], "incomplete_arguments");
    }
    let answered = hooks(json!([start, {"hook": "tool_result", "content": "ran"}]));
    assert_eq!(answered.said(), ["assistant: f({})", "tool: ran"]);
}

#[test]
fn an_id_that_is_used_again_overwrites_no_call() {
    let call = |n| json!({"hook": "tool_call", "name": "f", "args": {"n": n}, "id": "same"});
    let result = |n| json!({"hook": "tool_result", "content": n, "id": "same"});
    let served = hooks(json!([call(1), result(1), call(2), call(3), result(2), result(3)]));
    let said = [
        r#"assistant: f({"n":1})"#,
        "tool: 1",
        r#"assistant: f({"n":2}) f({"n":3})"#,
        "tool: 2",
        "tool: 3",
    ];
    assert_eq!(served.said(), said);
    let messages = &served.thread.messages;
    assert_eq!(messages[4].tool_call_id.as_ref(), Some(&messages[2].calls()[1].id));
    assert_eq!(served.last()["outcome"], json!({"type": "success"}));
}

#[test]
fn a_final_text_is_completed_corrected_or_said_whole() {
    for (streamed, has_snapshot) in
        [("", false), ("Caf", false), ("Café", false), ("Caf\\u0", true)]
    {
        let served = hooks(
            json!([{"hook": "reasoning", "delta": "Hm"}, {"hook": "text", "delta": streamed},
            {"hook": "text_end", "text": "Café"}, {"hook": "text", "delta": "Bye"}]),
        );
        assert_eq!(served.said(), ["reasoning: Hm", "assistant: Café", "assistant: Bye"]);
        assert_eq!(served.kinds().contains(&"MESSAGES_SNAPSHOT".into()), has_snapshot);
    }
}

#[test]
fn an_activity_is_updated_by_its_type_or_id() {
    let plan = |done| json!({"hook": "activity", "name": "plan", "content": {"done": done, "text": "x".repeat(100)}});
    let other = json!({"hook": "activity", "name": "plan", "id": "other", "content": {}});
    let served = hooks(json!([plan(1), other, plan(2), plan(2)]));
    assert_eq!(
        served.kinds()[1..],
        ["ACTIVITY_SNAPSHOT", "ACTIVITY_SNAPSHOT", "ACTIVITY_DELTA", "RUN_FINISHED"]
    );
    assert!(served.said()[0].starts_with(r#"activity: {"done":2"#));
    assert_eq!(served.thread.messages[1].id, "other");
}

#[test]
fn a_subagent_ends_with_its_result_or_its_error() {
    let start = json!({"hook": "subagent", "name": "helper"});
    let served = hooks(
        json!([start, {"hook": "subagent_end", "result": 42}, start, {"hook": "subagent_end", "error": "no"}]),
    );
    let events = served.values();
    assert_eq!((&events[2]["result"], &events[4]["type"]), (&json!(42), &json!("SUBAGENT_ERROR")));
    assert_eq!(served.last()["outcome"]["type"], "success");
}

#[test]
fn a_step_ends_the_one_before() {
    let served = hooks(
        json!([{"hook": "step", "name": "a"}, {"hook": "step", "name": "b"}, {"hook": "step_end"}, {"hook": "step_end"}]),
    );
    assert_eq!(
        served.kinds()[1..5],
        ["STEP_STARTED", "STEP_FINISHED", "STEP_STARTED", "STEP_FINISHED"]
    );
    assert_eq!(served.events.len(), 6);
}

#[test]
fn state_goes_as_a_patch_where_that_is_smaller() {
    let state =
        |count| json!({"hook": "state", "state": {"count": count, "text": "x".repeat(100)}});
    let served =
        hooks(json!([state(1), state(2), state(2), {"hook": "state", "state": {"other": 1}}]));
    assert_eq!(
        served.kinds()[1..],
        ["STATE_SNAPSHOT", "STATE_DELTA", "STATE_SNAPSHOT", "RUN_FINISHED"]
    );
    assert_eq!(served.thread.state, json!({"other": 1}));
}

#[test]
fn what_lies_inside_a_subagent_belongs_to_it() {
    let text = json!({"hook": "text", "delta": "Hi"});
    let start = json!({"hook": "subagent", "name": "helper"});
    let served = hooks(
        json!([start, text, start, text, {"hook": "subagent_end"}, {"hook": "subagent_end"}, text]),
    );
    let started: Vec<Value> =
        served.values().into_iter().filter(|event| event["type"] == "SUBAGENT_STARTED").collect();
    let owners: Vec<Value> =
        served.thread.messages.iter().map(|message| json!(message.subagent_run_id)).collect();
    assert_eq!(
        json!(owners),
        json!([started[0]["subagentRunId"], started[1]["subagentRunId"], null])
    );
    assert_eq!(started[1]["parentSubagentRunId"], started[0]["subagentRunId"]);
}

#[test]
fn interrupt_and_error_end_the_run_as_they_say() {
    let served = hooks(
        json!([{"hook": "subagent", "name": "helper"}, Hook::Interrupt { reason: "approval".into(), message: None, id: Some("i".into()) }]),
    );
    assert_eq!(served.values()[2]["outcome"]["type"], "suspended");
    assert_eq!(served.last()["outcome"]["interrupts"], json!([{"id": "i", "reason": "approval"}]));
    let served =
        hooks(json!([{"hook": "text", "delta": "Hi"}, {"hook": "error", "message": "it broke"}]));
    assert_eq!(served.last(), json!({"type": "RUN_ERROR", "message": "it broke"}));
}

#[test]
fn a_bad_hook_is_handed_back_and_changes_nothing() {
    let mut pipeline = pipeline();
    for hook in [r#"{"hook":"dance"}"#, r#"{"hook":"text"}"#] {
        assert!(
            matches!(pipeline.push(hook.as_bytes()), Err(Refusal::BadItem(bad)) if bad.code == Code::InvalidHook)
        );
    }
    assert_eq!((pipeline.items_taken(), pipeline.last_seq(), pipeline.is_ended()), (0, 0, false));
}

#[test]
fn a_producer_that_starts_its_own_run_must_finish_it() {
    for lines in
        ["RUN_STARTED r1\nTEXT_MESSAGE_CHUNK m Hi", "TEXT_MESSAGE_CHUNK m Hi\nRUN_STARTED r1"]
    {
        let mut settings = settings(Validation::Repair);
        settings.opens_run = true;
        assert_eq!(serve(&script(lines), settings).last()["code"], "stream_truncated");
    }
}
