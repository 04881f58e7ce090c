//! The spans that a run's events make, and the evidence in its findings.

use jiff::Timestamp;
use runbus_protocol::SpanStatus::*;
use runbus_protocol::{
    Ending, EventView, Finding, Pipeline, Settings, SpanStatus, Trace, Tracer, Transcript,
};
use serde_json::{Value, json};

/// A tracer that has had each group of events at its time, in milliseconds.
fn traced(groups: &[(i64, &[Value])]) -> Tracer {
    let mut tracer = Tracer::new(Some(at(0)));
    let events = groups.iter().flat_map(|(time, events)| events.iter().map(move |one| (time, one)));
    for (seq, (time, event)) in (1..).zip(events) {
        tracer.add(seq, at(*time), &EventView::parse(&event.to_string()).unwrap());
    }
    tracer
}

fn at(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(1_800_000_000_000 + milliseconds).unwrap()
}

/// Each span but the run's own, as its name, its duration and its status.
fn brief(trace: &Trace) -> Vec<(&str, Option<i64>, SpanStatus)> {
    let spans = trace.spans.iter().filter(|span| span.index > 0);
    spans.map(|span| (&*span.name, span.end.map(|end| end - span.start), span.status)).collect()
}

fn started() -> Value {
    json!({"type": "RUN_STARTED", "threadId": "t", "runId": "r"})
}

fn finished(outcome: Value) -> Value {
    json!({"type": "RUN_FINISHED", "threadId": "t", "runId": "r", "outcome": outcome})
}

fn call(id: &str) -> [Value; 2] {
    [
        json!({"type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": id}),
        json!({"type": "TOOL_CALL_END", "toolCallId": id}),
    ]
}

fn step(verb: &str, name: &str) -> Value {
    json!({"type": format!("STEP_{verb}"), "stepName": name})
}

#[test]
fn a_call_lasts_until_its_result_or_until_its_run_is_cut_off() {
    let asks = json!([{"id": "i", "reason": "approval", "toolCallId": "c"}]);
    let endings = [
        (json!({"type": "TOOL_CALL_RESULT", "toolCallId": "c"}), 3000, Finished),
        (json!({"type": "RUN_ERROR", "message": "No"}), 3000, Failed),
        (finished(json!({"type": "cancelled"})), 3000, Cancelled),
        (finished(json!({"type": "success"})), 0, Unanswered),
        (finished(json!({"type": "interrupt", "interrupts": asks})), 0, Interrupted),
    ];
    for (ending, duration, status) in endings {
        let mut tracer = traced(&[(0, &[started()]), (10, &call("c")), (3010, &[ending])]);
        assert_eq!(brief(&tracer.take_changes(None)), [("c", Some(duration), status)]);
    }
}

#[test]
fn a_live_trace_gives_only_what_has_changed() {
    let mut tracer = traced(&[(0, &[started()]), (10, &call("a")), (20, &call("b"))]);
    let whole = tracer.take_changes(Some(at(900)));
    assert_eq!(brief(&whole), [("a", None, Running), ("b", None, Running)]);
    assert_eq!((whole.duration, whole.times), (900, vec![(1, 0), (2, 10), (4, 20)]));

    let result = r#"{"type":"TOOL_CALL_RESULT","toolCallId":"a"}"#;
    tracer.add(6, at(1010), &EventView::parse(result).unwrap());
    let changes = tracer.take_changes(None);
    assert_eq!(brief(&changes), [("a", Some(1000), Finished)]);
    assert_eq!(changes.times, [(6, 1010)]);
}

#[test]
fn what_a_cancel_closed_is_cancelled_and_what_had_ended_is_not() {
    let groups: [(i64, &[Value]); 3] = [
        (0, &[started(), step("STARTED", "done"), step("STARTED", "cut")]),
        (100, &[step("FINISHED", "done")]),
        (500, &[step("FINISHED", "cut"), finished(json!({"type": "cancelled"}))]),
    ];
    let trace = traced(&groups).take_changes(None);
    assert_eq!(brief(&trace), [("done", Some(100), Finished), ("cut", Some(500), Cancelled)]);
}

#[test]
fn steps_are_siblings_and_hold_a_call_only_if_no_other_step_could() {
    let groups: [(i64, &[Value]); 4] = [
        (0, &[started(), step("STARTED", "x")]),
        (1, &call("in x")),
        (2, &[step("STARTED", "y")]),
        (3, &call("in either")),
    ];
    let spans = traced(&groups).take_changes(None).spans;
    let parents: Vec<_> = spans.iter().map(|span| span.parent).collect();
    assert_eq!(parents, [None, Some(0), Some(1), Some(0), Some(0)]);
}

#[test]
fn a_trace_leaves_out_the_spans_past_its_limit_and_says_so() {
    let mut tracer = Tracer::new(None);
    for seq in 1..=100_001 {
        let event = format!(r#"{{"type":"TEXT_MESSAGE_START","messageId":"{seq}"}}"#);
        tracer.add(seq, at(0), &EventView::parse(&event).unwrap());
    }
    let trace = tracer.take_changes(None);
    assert_eq!((trace.spans.len(), trace.partial), (100_000, true));
}

#[test]
fn a_finding_has_what_was_sent_and_what_became_of_it() {
    let long = json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": "é".repeat(2000)});
    let orphan = step("FINISHED", "never begun");
    let mut pipeline = Pipeline::new(Settings::new("t", "r"), Transcript::default(), "seed");
    for item in [&started(), &long, &orphan] {
        pipeline.push(item.to_string().as_bytes()).unwrap();
    }
    pipeline.end(Ending::Complete);
    let findings = pipeline.take_output().findings;

    let outcome = |finding: &Finding| (finding.made.clone().unwrap(), finding.added.clone());
    let outcomes: Vec<_> = findings.iter().map(outcome).collect();
    assert_eq!(outcomes, [(vec![2, 3], vec![2]), (vec![], vec![]), (vec![4], vec![4])]);
    let cut = findings[0].sent.as_deref().unwrap().strip_suffix('…').unwrap();
    assert!(long.to_string().starts_with(cut) && (1023..=1024).contains(&cut.len()));
    assert_eq!((&findings[1].sent, &findings[2].sent), (&Some(orphan.to_string()), &None));
}
