//! Whether reducing is linear, and what repair costs a clean stream.
//!
//! Each figure is the best of a few rounds, over events that are in memory already.

use std::hint::black_box;
use std::time::{Duration, Instant};

use runbus_protocol::{
    Conversation, EventView, Limits, Pipeline, Settings, Transcript, Validation,
};

const ROUNDS: usize = 5;
const SMALL: usize = 100_000;
const LARGE: usize = 10 * SMALL;

struct Workload {
    name: &'static str,
    /// The events that open the stream.
    opening: &'static [&'static str],
    /// Makes the event at each later position.
    event_at: fn(usize) -> String,
}

const WORKLOADS: &[Workload] = &[
    Workload {
        name: "text",
        opening: &[
            r#"{"type":"TEXT_MESSAGE_START","messageId":"0b1c6f0e-7a52-4a3b-9c1d-2f4e6a8b0c1d"}"#,
        ],
        event_at: |_| {
            r#"{"type":"TEXT_MESSAGE_CONTENT","messageId":"0b1c6f0e-7a52-4a3b-9c1d-2f4e6a8b0c1d","delta":" token"}"#.into()
        },
    },
    Workload {
        name: "arguments",
        opening: &[r#"{"type":"TOOL_CALL_START","toolCallId":"c","toolCallName":"f"}"#],
        event_at: |_| r#"{"type":"TOOL_CALL_ARGS","toolCallId":"c","delta":"\"word\","}"#.into(),
    },
    Workload {
        name: "state patches",
        opening: &[r#"{"type":"STATE_SNAPSHOT","snapshot":{"list":[]}}"#],
        event_at: |at| {
            format!(
                r#"{{"type":"STATE_DELTA","delta":[{{"op":"add","path":"/list/-","value":{}}}]}}"#,
                at % 10
            )
        },
    },
    Workload { name: "tool calls", opening: &[], event_at: tool_call_event },
];

fn tool_call_event(at: usize) -> String {
    let call = at / 4;
    let fields = match at % 4 {
        0 => r#""type":"TOOL_CALL_START","toolCallName":"f""#.into(),
        1 => r#""type":"TOOL_CALL_ARGS","delta":"{}""#.into(),
        2 => r#""type":"TOOL_CALL_END""#.into(),
        _ => format!(r#""type":"TOOL_CALL_RESULT","messageId":"r{call}","content":"ok""#),
    };
    format!(r#"{{{fields},"toolCallId":"c{call}"}}"#)
}

fn main() {
    let only = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    println!("| Stream | Reduce 100k | Reduce 1M | Ratio | Strict | Repair | Ratio |");
    println!("| --- | --- | --- | --- | --- | --- | --- |");
    for workload in
        WORKLOADS.iter().filter(|workload| only.as_deref().is_none_or(|only| only == workload.name))
    {
        let small = stream(workload, SMALL);
        let large = stream(workload, LARGE);
        let [short, long] = best([&|| reduce(&small), &|| reduce(&large)]);
        let [strict, repair] = best([&|| validate(&small, Validation::Strict), &|| {
            validate(&small, Validation::Repair)
        }]);
        println!(
            "| {} | {} ms | {} ms | {:.1} | {} ns | {} ns | {:.2} |",
            workload.name,
            short.as_millis(),
            long.as_millis(),
            long.div_duration_f64(short),
            strict.as_nanos() / SMALL as u128,
            repair.as_nanos() / SMALL as u128,
            repair.div_duration_f64(strict),
        );
    }
}

fn stream(Workload { opening, event_at, .. }: &Workload, count: usize) -> Vec<String> {
    let started = r#"{"type":"RUN_STARTED","threadId":"t","runId":"r"}"#;
    let opening = [started].into_iter().chain(opening.iter().copied()).map(String::from);
    opening.chain((0..count).map(event_at)).collect()
}

/// Returns each job's best time. The jobs alternate, so that a busy moment of the machine does not
/// count against only one.
fn best(jobs: [&dyn Fn(); 2]) -> [Duration; 2] {
    let mut best = [Duration::MAX; 2];
    for _ in 0..ROUNDS {
        for (job, best) in jobs.iter().zip(&mut best) {
            let start = Instant::now();
            job();
            *best = start.elapsed().min(*best);
        }
    }
    best
}

fn reduce(events: &[String]) {
    let mut conversation = Conversation::new(Transcript::default(), Limits::default());
    for event in events {
        let event = EventView::parse(event).expect("the stream is JSON");
        conversation.apply(&event).expect("every event applies");
    }
    black_box(conversation);
}

/// All that a run does with an event: parse, check, verify, reduce and frame it.
fn validate(events: &[String], validation: Validation) {
    let mut settings = Settings::new("t", "r");
    settings.validation = validation;
    let mut pipeline = Pipeline::new(settings, Transcript::default(), "made");
    for batch in events.chunks(64) {
        for event in batch {
            pipeline.push(event.as_bytes()).expect("the stream is clean");
        }
        assert!(black_box(pipeline.take_output()).findings.is_empty());
    }
}
