//! Hooks need no ids and no pairing.

use runbus_protocol::{Code, Hook, Limits, Pipeline, Refusal, Transcript, Validation};
use serde_json::{Value, json};

use crate::generate;
use crate::served::*;

fn pipeline() -> Pipeline {
    let mut settings = settings(Validation::Strict);
    (settings.opens_run, settings.returns_bad_items) = (true, true);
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
        let served = hooks(sequence.into());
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
    let (text, start) =
        (json!({"hook": "text", "delta": "Hi"}), json!({"hook": "subagent", "name": "helper"}));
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
