//! An input that is taken can start a run, and is taken again as the agent gets it.

#![no_main]

use runbus_protocol::{History, Limits, RunInput, Transcript};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(mut input) = RunInput::parse(bytes, "in", &Limits::default()) else { return };
    let thread = Transcript::default().continue_with(&mut input, History::Replace).unwrap();
    thread.continue_with(&mut input, History::Merge).unwrap();
    RunInput::parse(input.for_agent().to_json().as_bytes(), "in", &Limits::default()).unwrap();
});
