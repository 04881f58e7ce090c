//! What earlier versions have stored is still read, and is written again byte for byte.
//!
//! Each text sets every field, so renaming one in Rust without `#[serde(rename)]` fails here.

use runbus_protocol::{Ending, Pipeline, Settings, Starter, StoredResumeState, Transcript};

use crate::memory::Memory;

const RESUME_STATE: &str = concat!(
    r#"{"ids":{"seed":"s","made":3},"#,
    r#""lanes":{"lanes":[{"owner":"a","item":"tool_call","id":"c","opened_with":["f",null]}]},"#,
    r#""thinking":{"span":"s-1","message":"s-2"},"#,
    r#""hooks":{"own":{"subagent":"a","message":["text","m"],"step":"\"plan\"","carrier":"m","#,
    r#""open_calls":["c"],"activities":{"k":"v"}},"subagents":[],"call_aliases":{"c":["s-3"]}},"#,
    r#""last_chunked":["reasoning","m"],"parked_calls":["c"],"repeated_calls":["d"],"#,
    r#""renamed_messages":{"a":"b"},"renamed_reasoning":{"c":"d"},"#,
    r#""renamed_activities":{"e":"f"},"renamed_calls":{"g":"h"},"#,
    r#""owed_finish":"{}","inner_runs":["r2"],"inner_finish":"{}","is_opened_by_hub":true}"#,
);

const CHECKPOINT: &str = concat!(
    r#"{"version":2,"last_seq":7,"verifier":{"phase":"Active","run":["t","r"],"#,
    r#""open":[{"m":{"item":"text","id_json":"\"m\"","tag":"a","order":1}},{},{},{},{},{}],"#,
    r#""opened":1,"owners":[{"m":"a"},{},{},{}],"ended_subagents":["b"],"bytes":130},"#,
    r#""conversation":{"messages":[{"id":"m","role":"assistant","content":"Hi"}],"state":{},"#,
    r#""interrupts":[{"id":"i","reason":"why"}],"#,
    r#""run":{"calls":{"c":true},"answered_through":1,"answered_earlier":["d"],"#,
    r#""restating":["c"],"halves":{"m":55357},"has_state_snapshot":true,"has_interrupted":true,"#,
    r#""custom_interrupts":[{"value":1}],"subagent_events":["{}"],"predict_state":"{}","#,
    r#""kept_bytes":4},"has_produced":true}}"#,
);

const CALL_MESSAGE: &str = concat!(
    r#"{"id":"m","role":"assistant","toolCalls":"#,
    r#"[{"id":"c","type":"function","function":{"name":"f","arguments":"{}"}}]}"#,
);

fn new_pipeline(baseline: Transcript) -> Pipeline {
    Pipeline::new(Settings::new("t", "r"), baseline, "other")
}

#[test]
fn a_resume_state_keeps_its_form() {
    let mut pipeline = new_pipeline(Transcript::default());
    pipeline.restore_resume_state(Some(RESUME_STATE), 0).unwrap();
    let written = pipeline.resume_state_if_changed(&mut StoredResumeState::default());
    assert_eq!(written.as_deref(), Some(RESUME_STATE));
}

#[test]
fn a_checkpoint_keeps_its_form() {
    let mut pipeline = new_pipeline(Transcript::default());
    pipeline.restore_checkpoint(CHECKPOINT);
    assert_eq!(pipeline.checkpoint().as_deref(), Some(CHECKPOINT));

    // Earlier versions stored the size of the state too.
    let with_size =
        CHECKPOINT.replace(r#""state":{},"#, r#""state":{},"state_extent":{"bytes":2},"#);
    let mut pipeline = new_pipeline(Transcript::default());
    pipeline.restore_checkpoint(&with_size);
    assert_eq!(pipeline.checkpoint().as_deref(), Some(CHECKPOINT));
}

#[test]
fn the_notes_of_a_thread_keep_their_form() {
    let questions = |asker: &str, stage: &str| {
        format!(
            r#"{{"asker":{asker},"interrupts":[],"customInterrupts":[],"holders":[{CALL_MESSAGE}],"marks":[1],"lastMessageId":"m","stage":"{stage}"}}"#
        )
    };
    let newest = questions(r#"{"agent":"a"}"#, "pending");
    let others = [
        questions(r#"{"agent":"b"}"#, "undelivered"),
        questions(r#""publisher""#, "inDoubt"),
        questions(r#""unknown""#, "setAside"),
    ]
    .join(",");
    let stored = format!(
        r#"{{"messages":[{CALL_MESSAGE}],"state":{{}},"interrupts":[],"customInterrupts":[],"notes":{{"questions":{newest},"otherQuestions":[{others}],"marks":[1,2],"cutOffCalls":["c"],"stateKeys":["k"],"branch":"b"}}}}"#
    );

    // A published run that fails at once leaves the thread as it was.
    let failure = Ending::Failed { code: "lost".into(), message: "lost".into() };
    let settings = Settings::new("t", "r");
    let ran = Memory::with_path(&stored)
        .run(None, &Starter::default(), settings, failure, |_| Vec::new());
    assert_eq!(ran.state_json, stored.replacen(&format!(r#""messages":[{CALL_MESSAGE}],"#), "", 1));
}
