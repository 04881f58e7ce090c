//! Streams of many deltas in a row: the pipeline's fast path, and merging them.

use fastrand::Rng;
use runbus_protocol::dialect::merge_deltas;
use runbus_protocol::sse::Frames;
use runbus_protocol::{Limits, Pipeline, Validation};
use serde_json::{Value, json};

use crate::generate::{self, Case};
use crate::served::*;

/// The values are JSON text. Among them are half characters, and values of the wrong type.
const DELTAS: &[&str] =
    &[r#""a""#, r#""é\n\"""#, r#""""#, r#""\ud83d""#, r#""\ude00""#, r#""{}""#, "7", "null"];
const TIMES: &[&str] = &["1", "1766000000000", "0", "12345678901234567", r#""now""#, "1.5"];

/// A generated case in which each delta is followed by more of its kind.
fn with_repeated_deltas(seed: u64) -> Case {
    let case = generate::any(seed);
    let rng = &mut Rng::with_seed(seed);
    let mut items = Vec::new();
    for item in case.items {
        let fields = serde_json::from_str::<Value>(&item).ok();
        items.push(item);
        let Some(mut fields) = fields.filter(|fields| fields["delta"].is_string()) else {
            continue;
        };
        fields["delta"] = "@delta".into();
        if rng.bool() {
            fields["timestamp"] = "@time".into();
        }
        for _ in 0..rng.usize(..6) {
            let mut usually_first = |values: &[&'static str]| {
                values[if rng.bool() { 0 } else { rng.usize(..values.len()) }]
            };
            let item = fields.to_string().replace(r#""@delta""#, usually_first(DELTAS));
            items.push(item.replace(r#""@time""#, usually_first(TIMES)));
        }
    }
    Case { items, ..case }
}

fn frames_of(case: &Case) -> Frames {
    let mut pipeline = Pipeline::new(settings(Validation::Repair), baseline(case), "made");
    push_all(&mut pipeline, &case.items);
    pipeline.end(runbus_protocol::Ending::Complete);
    Frames::from_written(pipeline.take_output().frames)
}

#[test]
fn the_fast_path_gives_the_same_output_as_the_slow_path() {
    for seed in seeds() {
        let case = with_repeated_deltas(seed);
        // An item with a tab after it never switches the fast path on.
        let pad =
            |item: &String| if item.ends_with('}') { format!("{item}\t") } else { item.clone() };
        let padded =
            Case { items: case.items.iter().map(pad).collect(), input: case.input.clone() };
        for serve in [repair, strict] {
            let short = serve(&case);
            let long = serve(&padded);
            let unpadded: Vec<&str> = long.events.iter().map(|event| event.trim_end()).collect();
            let events: Vec<&str> = short.events.iter().map(|event| event.trim_end()).collect();
            assert_eq!(events, unpadded, "seed {seed}");
            assert_eq!((short.codes(), &short.thread), (long.codes(), &long.thread), "seed {seed}");
        }
    }
}

#[test]
fn the_fast_path_keeps_to_the_limits() {
    let hooks = |last: usize| {
        let hook = |length| json!({"hook": "text", "delta": "x".repeat(length)}).to_string();
        Case { input: json!({"messages": []}), items: [200, 200, 200, 200, last].map(hook).into() }
    };
    let ending = |case: Case, change: fn(&mut Limits)| {
        let mut settings = settings(Validation::Repair);
        settings.opens_run = true;
        change(&mut settings.limits);
        serve(&case, settings).last()["type"].clone()
    };
    assert_eq!(ending(hooks(200), |limits| limits.max_event_bytes = 400), "RUN_FINISHED");
    // The hook is within the limit, and the event that it stands for is not.
    assert_eq!(ending(hooks(370), |limits| limits.max_event_bytes = 400), "RUN_ERROR");
    assert_eq!(ending(hooks(200), |limits| limits.max_thread_bytes = 900), "RUN_ERROR");
}

#[test]
fn merging_keeps_the_meaning_also_for_a_viewer_who_resumes_after_any_merged_event() {
    let mut spared = 0;
    for seed in seeds() {
        let case = with_repeated_deltas(seed);
        let frames = frames_of(&case);
        let merged = merge_deltas(&frames);
        let seen = seed as usize % merged.iter().count() + 1;
        let last_id = merged.iter().nth(seen - 1).unwrap().seq.unwrap();
        let resumed = [&events_of(&merged)[..seen], &events_of(&frames.after(last_id))].concat();
        let held = |events: &[String]| read(baseline(&case), events, Limits::default()).unwrap();
        assert_eq!(held(&events_of(&merged)), held(&events_of(&frames)), "seed {seed}");
        assert_eq!(held(&resumed), held(&events_of(&frames)), "seed {seed}");
        spared += frames.iter().count() - merged.iter().count();
    }
    assert!(spared > 100, "only {spared} events were merged away");
}

#[test]
fn only_neighbours_of_one_item_are_merged_and_never_into_a_huge_event() {
    let long = format!("TEXT_MESSAGE_CONTENT a {}\n", "x".repeat(30_000)).repeat(3);
    let case = run_of(&format!(
        "TEXT_MESSAGE_START a\nTEXT_MESSAGE_START b\nTEXT_MESSAGE_CONTENT a 1\n\
         TEXT_MESSAGE_CONTENT a 2\nTEXT_MESSAGE_CONTENT b 3\n{long}"
    ));
    let merged = merge_deltas(&frames_of(&case));
    let deltas = merged.iter().filter_map(|frame| {
        let event: Value = serde_json::from_str(frame.json).unwrap();
        Some((frame.seq?, event["delta"].as_str()?.len()))
    });
    assert_eq!(deltas.collect::<Vec<_>>(), [(5, 2), (6, 1), (8, 60_000), (9, 30_000)]);
}
