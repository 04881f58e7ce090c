//! Whatever lines go in, a valid and complete stream comes out, for 1.0 and 0.x viewers alike.

#![no_main]

use runbus_protocol::dialect::Downgrade;
use runbus_protocol::sse::Frames;
use runbus_protocol::*;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut settings = Settings::new("t1", "r1");
    settings.opens_run = bytes.len().is_multiple_of(3);
    if bytes.len().is_multiple_of(4) {
        settings.validation = Validation::Strict;
    }
    settings.limits.max_state_bytes = 1 << 16;
    let limits = settings.limits;
    let mut pipeline = Pipeline::new(settings, Transcript::default(), "made");
    for line in bytes.split(|&byte| byte == b'\n') {
        // A refusal shows in the output.
        let _ = pipeline.push(line);
    }
    verify(&pipeline.catch_up(runbus_protocol::Audience::new(&limits, None)));
    pipeline.end(if bytes.len().is_multiple_of(5) { Ending::Cancelled } else { Ending::Complete });
    assert!(verify(&Frames::from_written(pipeline.take_output().frames)).is_complete());
});

fn verify(frames: &Frames) -> Verifier {
    let input = RunInput::parse(br#"{"messages":[]}"#, "in", &Limits::default()).unwrap();
    let mut verifier = Verifier::default();
    let mut downgrade = Downgrade::new(&input);
    for frame in frames.iter() {
        let event = EventView::parse(frame.json).unwrap();
        event.check(&Limits::default()).unwrap();
        verifier.accept(&event).unwrap();
        if let Some(old) = downgrade.translate(&event) {
            EventView::parse(&old).unwrap();
        }
    }
    verifier
}
