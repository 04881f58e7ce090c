//! A run made of whole items, which overlap as they may in a valid stream.

use std::collections::VecDeque;

use fastrand::Rng;
use runbus_protocol::EventType;
use serde_json::{Value, json};

use super::events::{content, of_kind, text, value};
use super::pick;

/// Groups of events. Other items may come between two groups, but not into one.
type Script = VecDeque<Vec<Value>>;

pub fn run(rng: &mut Rng, history: &[Value]) -> Vec<Value> {
    let mut events = vec![json!({"type": "RUN_STARTED", "threadId": "t1", "runId": "r1"})];
    for _ in 0..rng.usize(1..4) {
        events.extend(overlapping(rng, 0).into_iter().flatten());
        if rng.u8(..6) == 0 {
            events.push(json!({"type": "MESSAGES_SNAPSHOT", "messages": history}));
        }
    }
    let kind = if rng.u8(..8) == 0 { EventType::RunError } else { EventType::RunFinished };
    let mut ending = of_kind(rng, kind);
    if let Some(run_id) = ending.get_mut("runId") {
        *run_id = "r1".into();
    }
    events.push(ending);
    events
}

fn overlapping(rng: &mut Rng, depth: u8) -> Script {
    let mut scripts: Vec<Script> = (0..rng.usize(1..4)).map(|_| item(rng, depth)).collect();
    let mut merged = Script::new();
    while !scripts.is_empty() {
        let at = rng.usize(..scripts.len());
        match scripts[at].pop_front() {
            Some(group) => merged.push_back(group),
            None => drop(scripts.remove(at)),
        }
    }
    merged
}

fn item(rng: &mut Rng, depth: u8) -> Script {
    let id = format!("{:08x}", rng.u32(..));
    let apart = |events: Vec<Value>| events.into_iter().map(|event| vec![event]).collect();
    let around = |rng: &mut Rng, first: Value, last: Value| {
        let mut inner = overlapping(rng, depth + 1);
        inner.push_front(vec![first]);
        inner.push_back(vec![last]);
        inner
    };
    match rng.u8(..if depth < 2 { 12 } else { 10 }) {
        0 | 1 => apart(message(rng, "TEXT", "assistant", &id)),
        2 => apart(message(rng, "REASONING", "reasoning", &id)),
        3 | 4 => apart(calls(rng, &id)),
        5 => [deltas(rng).into_iter().map(|delta| json!({"type": "TEXT_MESSAGE_CHUNK", "messageId": id, "delta": delta})).collect()].into(),
        6 => [vec![
            json!({"type": "TOOL_CALL_CHUNK", "toolCallId": id, "toolCallName": "f", "delta": "{\"a\":"}),
            json!({"type": "TOOL_CALL_CHUNK", "toolCallId": id, "delta": "1}"}),
        ]].into(),
        7 => apart(vec![
            json!({"type": "ACTIVITY_SNAPSHOT", "messageId": id, "activityType": "progress", "content": {"done": 0}}),
            json!({"type": "ACTIVITY_DELTA", "messageId": id, "activityType": "progress", "patch": [{"op": "replace", "path": "/done", "value": 1}]}),
        ]),
        8 => apart(vec![
            json!({"type": "STATE_DELTA", "delta": [{"op": "add", "path": "/list/-", "value": value(rng)}]}),
            json!({"type": "STATE_SNAPSHOT", "snapshot": {"list": [value(rng)]}}),
        ]),
        9 => apart(vec![json!({"type": pick(rng, &["CUSTOM", "OF_A_LATER_VERSION"]), "name": "n", "value": value(rng), "unknown": 1})]),
        10 => around(rng, json!({"type": "STEP_STARTED", "stepName": id}), json!({"type": "STEP_FINISHED", "stepName": id})),
        _ => {
            let mut script = around(rng, json!({"type": "SUBAGENT_STARTED", "name": "helper"}), json!({"type": "SUBAGENT_FINISHED"}));
            for event in script.iter_mut().flatten().filter(|event| event.get("subagentRunId").is_none()) {
                event["subagentRunId"] = id.as_str().into();
            }
            script
        }
    }
}

fn message(rng: &mut Rng, kind: &str, role: &str, id: &str) -> Vec<Value> {
    let name = |verb| format!("{kind}_MESSAGE_{verb}");
    let mut events = vec![json!({"type": name("START"), "messageId": id, "role": role})];
    events.extend(
        deltas(rng)
            .into_iter()
            .map(|delta| json!({"type": name("CONTENT"), "messageId": id, "delta": delta})),
    );
    events.push(json!({"type": name("END"), "messageId": id, "metadata": {"tokens": 3}}));
    events
}

fn deltas(rng: &mut Rng) -> Vec<&'static str> {
    let mut deltas: Vec<&str> = (0..rng.usize(1..4)).map(|_| text(rng)).collect();
    if rng.u8(..4) == 0 {
        deltas.extend(["cut \u{e000}", "\u{e001} in two"]);
    }
    deltas
}

/// One or two calls of the message `id`, streamed side by side.
fn calls(rng: &mut Rng, id: &str) -> Vec<Value> {
    let ids: Vec<String> = (0..rng.usize(1..3)).map(|number| format!("{id}-{number}")).collect();
    let mut stages = vec![
        json!({"type": "TOOL_CALL_START", "toolCallName": "f", "parentMessageId": id}),
        json!({"type": "TOOL_CALL_ARGS", "delta": "{\"a\":"}),
        json!({"type": "TOOL_CALL_ARGS", "delta": format!("{}}}", value(rng))}),
        json!({"type": "TOOL_CALL_END"}),
    ];
    stages.extend(rng.bool().then(|| json!({"type": "TOOL_CALL_RESULT", "content": content(rng)})));
    let for_call = |mut event: Value, call: &String| {
        event["toolCallId"] = call.as_str().into();
        if event["type"] == "TOOL_CALL_RESULT" {
            event["messageId"] = format!("{call}-result").into();
        }
        event
    };
    stages.iter().flat_map(|stage| ids.iter().map(|call| for_call(stage.clone(), call))).collect()
}
