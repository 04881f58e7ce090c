//! Lines and printed items are the same whole as in pieces, an array's items lie within it, and an
//! item is read just as `serde_json` reads it.

#![no_main]

use std::collections::HashMap;

use bytes::Bytes;
use runbus_protocol::EventView;
use runbus_protocol::items::{self, Lines};
use runbus_protocol::printed::{Piece, Printed};
use serde_json::value::RawValue;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert_eq!(lines(bytes, usize::MAX), lines(bytes, bytes.len() % 7 + 1));
    assert_eq!(printed(bytes, usize::MAX), printed(bytes, bytes.len() % 7 + 1));
    if let Ok(text) = str::from_utf8(bytes) {
        let ours = EventView::parse(text);
        let theirs = serde_json::from_str::<HashMap<String, &RawValue>>(text);
        assert_eq!(ours.is_ok(), theirs.is_ok());
        for (key, value) in theirs.unwrap_or_default() {
            assert_eq!(ours.as_ref().unwrap().field(&key).unwrap_or("null"), value.get());
        }
    }
    if let Ok(items) = items::split_json(&Bytes::copy_from_slice(bytes)) {
        assert!(items.iter().map(Bytes::len).sum::<usize>() <= bytes.len());
    }
});

fn printed(bytes: &[u8], piece: usize) -> Vec<Piece> {
    let mut printed = Printed::new(usize::MAX);
    let mut pieces = Vec::new();
    for piece in bytes.chunks(piece) {
        printed.push(&Bytes::copy_from_slice(piece), &mut pieces).unwrap();
    }
    printed.finish(&mut pieces);
    pieces.retain(|piece| !matches!(piece, Piece::Text(_)));
    pieces
}

fn lines(bytes: &[u8], piece: usize) -> (Vec<Bytes>, bool) {
    let mut splitter = Lines::new(256);
    let mut lines = Vec::new();
    let is_read = bytes
        .chunks(piece)
        .all(|piece| splitter.push(&Bytes::copy_from_slice(piece), &mut lines).is_ok());
    if is_read {
        lines.extend(splitter.finish());
    }
    (lines, is_read)
}
