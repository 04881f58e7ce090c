//! Openers, closers and the run's boundaries.

use runbus_protocol::{Action, Ending, Pipeline, Transcript, Validation};
use serde_json::json;

use super::assert_repaired;
use crate::served::*;

const ASKS: &str = r#"{"type":"RUN_FINISHED","threadId":"t1","runId":"r1","outcome":{"type":"interrupt","interrupts":[{"id":"i","reason":"ask"}]}}"#;

fn after(lines: &str) -> Pipeline {
    let mut pipeline = Pipeline::new(settings(Validation::Repair), Transcript::default(), "made");
    push_all(&mut pipeline, &script(lines).items);
    pipeline
}

#[test]
fn missing_openers_and_closers_are_added() {
    let served = assert_repaired(script(
        "TEXT_MESSAGE_CONTENT m Hi\nREASONING_MESSAGE_CONTENT k Hm\nSTEP_STARTED s\nRUN_FINISHED r1",
    ));
    assert_eq!(served.said(), ["assistant: Hi", "reasoning: Hm"]);
    assert_eq!(served.codes(), ["run_not_started", "not_open", "not_open", "still_open"]);
    assert_eq!(
        served.kinds()[6..],
        ["STEP_FINISHED", "REASONING_MESSAGE_END", "TEXT_MESSAGE_END", "RUN_FINISHED"]
    );
}

#[test]
fn repeated_and_orphaned_openers_and_closers_are_dropped() {
    let served = assert_repaired(run_of(
        "RUN_STARTED r1\nSTEP_STARTED s\nSTEP_STARTED s\nSTEP_FINISHED s\nSTEP_FINISHED s
        TOOL_CALL_END c\nREASONING_END k\nTEXT_MESSAGE_CONTENT m\nRUN_FINISHED r1",
    ));
    assert_eq!(served.kinds(), ["RUN_STARTED", "STEP_STARTED", "STEP_FINISHED", "RUN_FINISHED"]);
    assert_eq!(served.findings.len(), 7);
}

#[test]
fn a_finding_names_its_item_its_event_and_what_was_done() {
    let served =
        assert_repaired(run_of("TEXT_MESSAGE_START m\nTEXT_MESSAGE_START m\nTEXT_MESSAGE_END m"));
    let message = "TEXT_MESSAGE_START came while text message 'm' was open already; dropped it";
    let sent = r#"{"messageId":"m","type":"TEXT_MESSAGE_START"}"#;
    assert_eq!(
        json!(served.findings),
        json!([{
            "seq": 2, "item": 3, "code": "already_open", "message": message,
            "action": "repaired", "violation": true, "sent": sent, "made": [],
        }])
    );
}

#[test]
fn strict_ends_the_run_at_the_first_violation() {
    let served = strict(&run_of("TEXT_MESSAGE_CONTENT m Hi\nTEXT_MESSAGE_END m"));
    assert_eq!(
        (served.kinds(), &served.last()["code"]),
        (vec!["RUN_STARTED".into(), "RUN_ERROR".into()], &json!("protocol_violation"))
    );
    assert!(served.has(Action::Refused));
}

#[test]
fn text_that_comes_late_is_kept() {
    let served = assert_repaired(script(
        "RUN_STARTED r1\nTEXT_MESSAGE_START m\nTEXT_MESSAGE_CONTENT m a\nTEXT_MESSAGE_END m
        TEXT_MESSAGE_CONTENT m b\nRUN_FINISHED r1\nTEXT_MESSAGE_CONTENT m c",
    ));
    assert_eq!(
        (served.said(), &served.last()["type"]),
        (vec!["assistant: abc".into()], &json!("RUN_FINISHED"))
    );
}

#[test]
fn an_empty_id_means_the_one_open_message() {
    let served =
        assert_repaired(run_of("TEXT_MESSAGE_START m\nTEXT_MESSAGE_CONTENT  Hi\nTEXT_MESSAGE_END"));
    assert_eq!(served.said(), ["assistant: Hi"]);
}

#[test]
fn what_trails_an_error_is_dropped_up_to_the_next_run() {
    let served = assert_repaired(script("RUN_STARTED r0\nRUN_ERROR first\nTEXT_MESSAGE_CHUNK m lost\nRUN_ERROR second\nRUN_FINISHED r0
        RUN_STARTED r1\nTEXT_MESSAGE_CHUNK n kept\nRUN_FINISHED r1"));
    assert_eq!(served.said(), ["assistant: kept"]);
}

#[test]
fn an_interrupt_survives_a_second_finish_in_either_order() {
    for lines in [
        format!("RUN_FINISHED r1\n{ASKS}"),
        format!("{ASKS}\nRUN_FINISHED r1"),
        format!("{ASKS}\nTEXT_MESSAGE_CHUNK m late\nRUN_FINISHED r1"),
    ] {
        assert_eq!(
            assert_repaired(script(&format!("RUN_STARTED r1\n{lines}"))).thread.interrupts.len(),
            1,
            "{lines}"
        );
    }
}

#[test]
fn a_run_inside_a_run_becomes_part_of_it() {
    let inner = "RUN_STARTED inner\nTEXT_MESSAGE_CHUNK m Hi\nRUN_FINISHED inner";
    let served = assert_repaired(run_of(&format!(
        "TOOL_CALL_START c f\n{inner}\nTOOL_CALL_ARGS c {{}}\nTOOL_CALL_END c"
    )));
    assert_eq!(served.kinds().iter().filter(|kind| kind.starts_with("RUN_")).count(), 2);
    assert_eq!(assert_repaired(script(&format!("RUN_STARTED r1\n{inner}"))).last()["runId"], "r1");
    let cut_off = repair(&script(&format!("RUN_STARTED r1\n{inner}\nTEXT_MESSAGE_CHUNK n and")));
    assert_eq!(cut_off.last()["code"], "stream_truncated");
}

#[test]
fn only_the_requested_run_has_the_terminal_event_whatever_id_its_finish_has() {
    assert!(!after("RUN_STARTED r0\nRUN_FINISHED r0").has_terminal_event());
    assert!(after("RUN_STARTED r1\nRUN_FINISHED other").has_terminal_event());
}

#[test]
fn a_tag_that_contradicts_the_owner_is_left_out() {
    let served = assert_repaired(run_of(
        r#"TEXT_MESSAGE_START m
        {"type":"TEXT_MESSAGE_CONTENT","messageId":"m","delta":"Hi","subagentRunId":"s"}
        TEXT_MESSAGE_END m
        {"type":"STEP_STARTED","stepName":"a","subagentRunId":"s"}
        STEP_FINISHED a"#,
    ));
    assert_eq!(
        (served.said(), served.codes()),
        (vec!["assistant: Hi".into()], vec!["wrong_owner", "not_open"])
    );
}

#[test]
fn a_cancel_closes_what_is_open_just_as_it_stands() {
    let mut pipeline = after(
        "RUN_STARTED r1\nTEXT_MESSAGE_CHUNK m Hi\nTOOL_CALL_START c f\nTOOL_CALL_ARGS c {\"a",
    );
    pipeline.end(Ending::Cancelled);
    let served = finish(pipeline, &[]);
    assert_eq!(served.said(), ["assistant: Hi", "assistant: f({\"a)"]);
    assert_eq!((&served.last()["outcome"]["type"], served.findings), (&json!("cancelled"), vec![]));
}
