//! What events and inputs cost in memory, by the allocator's own count.

use allocation_counter::measure;
use runbus_protocol::pieces::Packer;
use runbus_protocol::{
    Limits, Pipeline, RunInput, Settings, Starter, StateKeys, Transcript, Validation,
};
use serde_json::json;

use crate::memory::Memory;
use crate::served::settings;

const STARTED: &str = r#"{"type":"RUN_STARTED","threadId":"t1","runId":"r1"}"#;

/// Gives the path to one of many parts of a value.
type NthPath = fn(usize) -> String;

fn list(count: usize, element: impl Fn(usize) -> String) -> String {
    format!("[{}]", (0..count).map(element).collect::<Vec<_>>().join(","))
}

/// Values of about 100 KB in the shapes that cost a tree the most, each with a path into it.
fn shapes() -> Vec<(String, NthPath)> {
    let keys = list(10_000, |n| format!(r#""{n}":0"#)).replace('[', "{").replace(']', "}");
    let nested = format!(r#"{}"{}"{}"#, "[".repeat(100), "x".repeat(300), "]".repeat(100));
    let rows = |length: usize| {
        list(100_000 / (length + 20), |n| json!({"id": n, "text": "x".repeat(length)}).to_string())
    };
    vec![
        (list(50_000, |n| (n % 10).to_string()), |n| format!("/{}", n * 200)),
        (list(12_000, |_| r#"{"a":[]}"#.into()), |n| format!("/{}/a", n * 50)),
        (keys, |n| format!("/{}", n * 40)),
        (list(200, |_| nested.clone()), |n| format!("/{n}/0/0/0/0/0")),
        (rows(80), |n| format!("/{n}/id")),
        (rows(250), |n| format!("/{n}/id")),
    ]
}

fn started(settings: Settings) -> Pipeline {
    let mut pipeline = Pipeline::new(settings, Transcript::default(), "made");
    pipeline.push(STARTED.as_bytes()).unwrap();
    pipeline
}

fn push_all(pipeline: &mut Pipeline, events: &[String]) {
    for event in events {
        pipeline.push(event.as_bytes()).unwrap();
        pipeline.take_output();
    }
}

/// Checks the pipeline's estimate after `events`, and returns what it really holds.
#[track_caller]
fn held_after(events: &[String]) -> usize {
    let mut pipeline = started(settings(Validation::Repair));
    let counted = measure(|| push_all(&mut pipeline, events));
    let held = counted.bytes_current as usize;
    let estimate = pipeline.held_bytes();
    assert!((held..=2 * held).contains(&estimate), "{estimate} for {held}: {:.99}", events[0]);
    held
}

#[test]
fn a_state_or_an_activity_takes_a_small_multiple_of_its_text_however_it_is_patched() {
    for (value, path) in shapes() {
        let activity = r#""messageId":"a","activityType":"t""#;
        for (snapshot, delta) in [
            (
                r#""type":"STATE_SNAPSHOT","snapshot""#.into(),
                r#""type":"STATE_DELTA","delta""#.into(),
            ),
            (
                format!(r#""type":"ACTIVITY_SNAPSHOT",{activity},"content""#),
                format!(r#""type":"ACTIVITY_DELTA",{activity},"patch""#),
            ),
        ] as [(String, String); 2]
        {
            let mut events = vec![format!(r#"{{{snapshot}:{{"v":{value}}}}}"#)];
            assert!(held_after(&events) < value.len() * 5 / 4);
            let test_and_fail =
                |n| json!([{"op": "test", "path": format!("/v{}", path(n)), "value": "no"}]);
            let replace =
                |n| json!([{"op": "replace", "path": format!("/v{}", path(n)), "value": n}]);
            events.extend((0..50).map(|n| format!("{{{delta}:{}}}", test_and_fail(n))));
            events.extend((0..50).map(|n| format!("{{{delta}:{}}}", replace(n))));
            let held = held_after(&events);
            assert!(held < 4 * value.len(), "{held} for {} of {value:.40}", value.len());
        }
    }
}

#[test]
fn the_estimate_of_what_is_held_is_near_the_truth_for_messages_of_any_kind() {
    let digits = list(2000, |_| "0".into());
    let snapshot = |message: &dyn Fn(usize) -> String, count| {
        vec![format!(r#"{{"type":"MESSAGES_SNAPSHOT","messages":{}}}"#, list(count, message))]
    };
    let each = |event: &dyn Fn(usize) -> String| (0..500).map(event).collect::<Vec<_>>();
    let user = |n, rest: &str| format!(r#"{{"id":"{n}","role":"user",{rest}}}"#);
    let parts = list(30, |_| r#"{"type":"text","text":"a"}"#.into());
    let tiny = snapshot(&|n| user(n, r#""content":"a""#), 500);
    let dropped = [tiny.clone(), snapshot(&|_| String::new(), 0)].concat();
    for events in [
        tiny,
        dropped,
        snapshot(&|n| user(n, &format!(r#""content":{parts}"#)), 20),
        snapshot(&|n| user(n, &format!(r#""content":"","metadata":{{"a":{digits}}}"#)), 20),
        each(&|_| json!({"hook": "text", "delta": "word ".repeat(20)}).to_string()),
        each(&|n| json!({"hook": "tool_call", "name": "f", "args": {"n": n}}).to_string()),
        each(&|n| {
            json!({"type": "TEXT_MESSAGE_CHUNK", "messageId": format!("{n:200}"), "delta": "a"})
                .to_string()
        }),
        each(&|n| {
            json!({"type": "TEXT_MESSAGE_CHUNK", "messageId": "m", "delta": "a", "metadata": {n.to_string(): "x".repeat(99)}}).to_string()
        }),
        each(&|n| json!({"type": "CUSTOM", "name": "on_interrupt", "value": [n]}).to_string()),
    ] {
        held_after(&events);
    }
}

#[test]
fn no_patch_costs_more_on_a_larger_state_or_activity() {
    let fails = json!({"op": "test", "path": "/count", "value": "no"});
    let count = json!({"op": "replace", "path": "/count", "value": 1});
    let patches = [
        json!([{"op": "replace", "path": "/new/deep", "value": 1}, count, {"op": "remove", "path": "/new"}]),
        json!([{"op": "remove", "path": "/nothing"}, count]),
        json!([{"op": "add", "path": "/rows/99999999", "value": 1}, {"op": "remove", "path": "/rows/0"}]),
        json!([count, fails]),
        json!([{"op": "test", "path": "", "value": {}}]),
        json!([{"op": "test", "path": "/rows/1/id", "value": 1.0}, count]),
        json!([{"op": "remove", "path": "/rows"}, fails, count]),
        json!([{"op": "remove", "path": ""}, fails, count]),
        json!([{"op": "copy", "from": "/rows", "path": "/no/where"}]),
        json!([{"op": "copy", "from": "/rows", "path": "/twin"}, fails, count]),
        json!([{"op": "copy", "from": "/rows/1", "path": "/rows/99999999"}]),
        json!([{"op": "copy", "from": "/rows/1", "path": "/count"}]),
        json!([{"op": "move", "from": "/rows", "path": "/count"}, {"op": "replace", "path": "/count/1/id", "value": 2}, fails, count]),
    ];
    for validation in [Validation::Repair, Validation::Strict] {
        let pipeline_with = |rows| {
            let rows = list(rows, |id| json!({"id": id, "title": "x".repeat(40)}).to_string());
            let value = format!(r#"{{"count":0,"rows":{rows}}}"#);
            let mut settings = settings(validation);
            settings.state_keys = Some(StateKeys::new(["count"]));
            // The limit is near, where an estimate of the size would have to be checked.
            settings.limits.max_state_bytes = value.len() * 2 + 2000;
            let mut pipeline = started(settings);
            push_all(
                &mut pipeline,
                &[
                    format!(r#"{{"type":"STATE_SNAPSHOT","snapshot":{value}}}"#),
                    format!(
                        r#"{{"type":"ACTIVITY_SNAPSHOT","messageId":"a","activityType":"t","content":{value}}}"#
                    ),
                ],
            );
            pipeline
        };
        let mut small = pipeline_with(100);
        let mut large = pipeline_with(10_000);
        for patch in &patches {
            let events = [
                json!({"type": "STATE_DELTA", "delta": patch}).to_string(),
                json!({"type": "ACTIVITY_DELTA", "messageId": "a", "activityType": "t", "patch": patch}).to_string(),
            ];
            let cost = |pipeline: &mut Pipeline| {
                // The first patch opens the value, which costs its size once.
                push_all(pipeline, &events);
                measure(|| push_all(pipeline, &events)).bytes_total
            };
            let on_small = cost(&mut small);
            let on_large = cost(&mut large);
            assert!(on_large < on_small + 10_000, "{on_small} and {on_large} for {patch}");
        }
    }
}

/// Puts `value` where `place` has an `@`, as a string if that is in quotes.
fn fill(place: &str, value: &str) -> String {
    place.replace("\"@\"", &json!(value).to_string()).replace('@', value)
}

/// The most that is held at once while a hub reads `body`, begins its run on `thread`, packs it for
/// the store and writes it for the agent.
fn peak_of_start(thread: &Memory, body: &str) -> usize {
    let counted = measure(|| {
        let sent = RunInput::parse(body.as_bytes(), "in", &Limits::default()).unwrap();
        let mut input = sent.clone();
        let stored = thread.load();
        stored.saved().answers_in(&input).unwrap();
        let begun = stored
            .begin::<_, runbus_protocol::Violation>(thread, &mut input, &Starter::default())
            .unwrap();
        let mut packer = Packer::default();
        packer.pack(&input.to_json());
        packer.pack(&begun.opening.to_json());
        let _pipeline = Pipeline::new(settings(Validation::Repair), begun.baseline, "made");
        let for_agent = begun.continuation.input_for_agent(input);
        assert_eq!(for_agent.last_user_text(), "Hi");
        drop(for_agent.to_json());
        for_agent.to_typed().unwrap();
    });
    counted.bytes_max as usize
}

#[test]
fn the_weight_of_an_input_allows_for_its_many_short_messages() {
    let messages = list(1000, |n| format!(r#"{{"id":"{n}","role":"user","content":"Hi"}}"#));
    let body = format!(r#"{{"messages":{messages}}}"#);
    let weight = RunInput::parse(body.as_bytes(), "in", &Limits::default()).unwrap().weight();
    let peak = peak_of_start(&Memory::default(), &body);
    assert!((2 * weight..8 * weight).contains(&peak), "{peak} for a weight of {weight}");
}

#[test]
fn a_start_takes_a_small_multiple_of_its_input_wherever_the_bytes_are() {
    let earlier = r#"{"id":"first","role":"user","content":"Hi"}"#;
    let threads = [
        Memory::default(),
        Memory::with_path(&format!(
            r#"{{"messages":[{earlier}],"state":{{"a":1}},"interrupts":[]}}"#
        )),
    ];
    let places = [
        r#"],"forwardedProps":@"#,
        r#"],"state":@"#,
        r#"],"unknown":@"#,
        r#"],"tools":[{"name":"f","parameters":@}]"#,
        r#"],"context":[{"description":"d","value":@}]"#,
        r#",{"id":"m","role":"assistant","metadata":{"a":@}}]"#,
        r#",{"id":"m","role":"activity","activityType":"t","content":{"a":@}}],"state":@"#,
        r#",{"id":"m","role":"user","content":[{"type":"text","text":"Hi","metadata":@}]}]"#,
        r#",{"id":"m","role":"assistant","toolCalls":[{"id":"c","function":{"name":"f","arguments":"@"}}]}]"#,
    ];
    for (value, _) in shapes().into_iter().take(3) {
        for place in places {
            let body = format!(r#"{{"messages":[{earlier}{}}}"#, fill(place, &value));
            for thread in &threads {
                let times = peak_of_start(thread, &body) as f64 / body.len() as f64;
                eprintln!("{times:.1} {place:.50} {value:.12}");
                assert!(times < 9.0, "{times:.1} times for {value:.20} in {place}");
            }
        }
    }
}
