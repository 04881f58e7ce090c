//! Shows what this crate makes of streams, for `tests/interop` to hold against the official client.
//!
//! Each line of standard input is a request, and is answered by one line of JSON:
//!
//! - `{"seed": 7}` generates a stream, and `{"input": {...}, "items": ["..."]}` gives one;
//! - `{"protobuf": [0, 0, ...]}` decodes frames.

#[allow(dead_code, unused_imports, reason = "the tests use more of it")]
#[path = "../tests/protocol/generate/mod.rs"]
mod generate;

use std::error::Error;
use std::io::{self, Write};

use generate::Case;
use runbus_protocol::dialect::Downgrade;
use runbus_protocol::sse::Frames;
use runbus_protocol::{
    Ending, EventView, History, Limits, Pipeline, RunInput, Settings, Transcript, Validation,
    protobuf,
};
use serde::Deserialize;
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Deserialize)]
#[serde(untagged)]
enum Request {
    Generated { seed: u64 },
    Given { input: Value, items: Vec<String> },
    Frames { protobuf: Vec<u8> },
}

fn main() -> Result<()> {
    for line in io::stdin().lines() {
        let answer = match serde_json::from_str(&line?)? {
            Request::Generated { seed } => judge(&generate::any(seed), seed as usize)?,
            Request::Given { input, items } => judge(&Case { input, items }, 3)?,
            Request::Frames { protobuf } => {
                let mut events = Vec::new();
                protobuf::Decoder::new(1 << 20).push(&protobuf, &mut events)?;
                json!(events)
            }
        };
        writeln!(io::stdout(), "{answer}")?;
    }
    Ok(())
}

fn judge(case: &Case, join_at: usize) -> Result<Value> {
    let join_at = join_at % case.items.len().max(1);
    Ok(json!({
        "input": case.input,
        "items": case.items,
        "strict": serve(case, Validation::Strict, join_at)?,
        "repair": serve(case, Validation::Repair, join_at)?,
    }))
}

/// The stream in each form that a viewer can get it, one of whom joins ahead of item `join_at`.
fn serve(case: &Case, validation: Validation, join_at: usize) -> Result<Value> {
    let mut input = RunInput::parse(case.input.to_string().as_bytes(), "in", &Limits::default())?;
    let baseline = Transcript::default().continue_with(&mut input, History::Replace)?;
    let mut settings = Settings::new(input.thread_id(), input.run_id());
    settings.validation = validation;
    let mut pipeline = Pipeline::new(settings, baseline, "made");
    let mut refusal = None;
    let mut joined = (Frames::default(), 0);
    for (index, item) in case.items.iter().enumerate() {
        if index == join_at {
            joined = (
                pipeline.catch_up(runbus_protocol::Audience::new(&Limits::default(), None)),
                pipeline.last_seq(),
            );
        }
        refusal = refusal.or(pipeline.push(item.as_bytes()).err());
    }
    pipeline.end(Ending::Complete);

    let output = pipeline.take_output();
    let frames = Frames::from_written(output.frames);
    let mut filter = runbus_protocol::LateJoinFilter::default();
    let snapshot = filter.admit(joined.0);
    let later = filter.admit(frames.after(joined.1));
    let events: Vec<&str> = frames.iter().map(|frame| frame.json).collect();
    let caught_up: Vec<&str> =
        snapshot.iter().chain(later.iter()).map(|frame| frame.json).collect();
    let mut encoder = protobuf::Encoder::default();
    let mut binary = Vec::new();
    for event in &events {
        encoder.write_frame(&EventView::parse(event)?, &mut binary);
    }
    Ok(json!({
        "refusal": refusal.map(|refusal| refusal.to_string()),
        "events": events,
        "findings": output.findings,
        "thread": pipeline.into_transcript(),
        "caughtUp": caught_up,
        "downgraded": downgraded(&input, &events)?,
        "caughtUpDowngraded": downgraded(&input, &caught_up)?,
        "protobuf": binary,
    }))
}

fn downgraded(input: &RunInput, events: &[&str]) -> Result<Vec<String>> {
    let mut downgrade = Downgrade::new(input);
    let mut translated = Vec::new();
    for event in events {
        translated.extend(downgrade.translate(&EventView::parse(event)?).map(String::from));
    }
    Ok(translated)
}
