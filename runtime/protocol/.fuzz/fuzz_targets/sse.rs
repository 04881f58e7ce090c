//! SSE gives the same frames whole as in pieces.

#![no_main]

use runbus_protocol::sse::{Data, Decoder, Frames};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert_eq!(decode(bytes, usize::MAX), decode(bytes, bytes.len() % 7 + 1));
    let frames = Frames::from_written(bytes.to_vec());
    assert!(frames.after(1).iter().count() <= frames.iter().count());
});

fn decode(bytes: &[u8], piece: usize) -> (Vec<Data>, bool) {
    let mut decoder = Decoder::new(256);
    let mut frames = Vec::new();
    let is_read = bytes.chunks(piece).all(|piece| decoder.push(piece, &mut frames).is_ok());
    if is_read {
        frames.extend(decoder.finish());
    }
    (frames, is_read)
}
