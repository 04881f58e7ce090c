//! A frame that decodes gives a JSON object, and a valid event can be written again.

#![no_main]

use runbus_protocol::protobuf::{Decoder, Encoder};
use runbus_protocol::{EventView, Limits};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Once as a stream, and once as the body of one frame.
    let framed = [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    for stream in [bytes, &framed] {
        let mut events = Vec::new();
        let _ = Decoder::new(1 << 16).push(stream, &mut events);
        for json in events {
            let event = EventView::parse(&json).unwrap();
            if event.check(&Limits::default()).is_ok() {
                let mut written = Vec::new();
                Encoder::default().write_frame(&event, &mut written);
                Decoder::new(1 << 20).push(&written, &mut Vec::new()).unwrap();
            }
        }
    }
});
