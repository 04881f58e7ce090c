//! Bytes give the same items however they are cut.

use std::collections::HashMap;

use bytes::Bytes;
use fastrand::Rng;
use runbus_protocol::items::{self, Lines};
use runbus_protocol::{Code, EventView, sse};
use serde_json::value::RawValue;

use crate::generate;
use crate::served::seeds;

fn pieces(rng: &mut Rng, text: &str) -> Vec<Bytes> {
    let mut rest = Bytes::from(text.to_owned());
    let longest = rng.usize(1..200);
    std::iter::from_fn(|| {
        (!rest.is_empty()).then(|| rest.split_to(rng.usize(..=longest).min(rest.len())))
    })
    .collect()
}

fn bom(rng: &mut Rng) -> String {
    if rng.bool() { "\u{feff}".into() } else { String::new() }
}

#[test]
fn sse_gives_the_same_items_in_any_spelling_and_any_pieces() {
    for seed in seeds() {
        let items = generate::orderly(seed).items;
        let rng = &mut Rng::with_seed(seed);
        let end = rng.choice(["\n", "\r\n", "\r"]).unwrap();
        let mut text = bom(rng);
        for item in &items {
            let before = rng
                .choice(["data: ", "data:", ": hi\n\nid: 4\ndata: ", "event: e\nretry: 9\ndata: "])
                .unwrap();
            text.extend([&before.replace('\n', end), item, end, end]);
        }
        text.truncate(text.len() - end.len() * rng.usize(..=2));

        let mut decoder = sse::Decoder::new(1 << 20);
        let mut frames = Vec::new();
        for piece in pieces(rng, &text) {
            decoder.push(&piece, &mut frames).unwrap();
        }
        frames.extend(decoder.finish());
        assert_eq!(
            frames.into_iter().map(|frame| frame.text).collect::<Vec<_>>(),
            items,
            "seed {seed}"
        );
    }
}

#[test]
fn ndjson_gives_the_same_items_in_any_spelling_and_any_pieces() {
    for seed in seeds() {
        let items = generate::orderly(seed).items;
        let rng = &mut Rng::with_seed(seed);
        let end = rng.choice(["\n", "\r\n", "\n \n"]).unwrap();
        let text = bom(rng) + &items.join(end) + rng.choice(["", end]).unwrap();

        let mut splitter = Lines::new(1 << 20);
        let mut lines = Vec::new();
        for piece in pieces(rng, &text) {
            splitter.push(&piece, &mut lines).unwrap();
        }
        lines.extend(splitter.finish());
        assert_eq!(lines, items, "seed {seed}");
    }
}

#[test]
fn an_event_is_read_just_as_serde_json_reads_it() {
    let event = r#"{"type":"RAW", "event": "é\"\\\u00e9\n","timestamp":170,"type":""}"#;
    for (at, replaced) in event.char_indices() {
        for other in ["", " ", "\"", "\\", ",", ":", "}", "0", ".", "x", "\t", "\u{c}"] {
            let text = [&event[..at], other, &event[at + replaced.len_utf8()..]].concat();
            let theirs = serde_json::from_str::<HashMap<String, &RawValue>>(&text);
            let ours = EventView::parse(&text);
            assert_eq!(ours.is_ok(), theirs.is_ok(), "{text}");
            for (key, value) in theirs.unwrap_or_default() {
                assert_eq!(ours.as_ref().unwrap().field(&key), Some(value.get()), "{text}");
            }
        }
    }
}

#[test]
fn an_array_is_split_just_as_serde_json_splits_it() {
    let array = r#"[{"a":"}\"]","b":12},{"a":"}\"]","b":1,"c":"é"},{"c":"é"}, {"d":3},{"d":3}]"#;
    for (at, replaced) in array.char_indices().skip(1) {
        for other in ["", " ", "\"", "\\", ",", ":", "}", "]", "{", "0"] {
            let text = [&array[..at], other, &array[at + replaced.len_utf8()..]].concat();
            let theirs = serde_json::from_str::<Vec<&RawValue>>(&text).ok();
            let theirs =
                theirs.map(|items| items.iter().map(|item| item.get().to_owned().into()).collect());
            assert_eq!(items::split_json(&text.clone().into()).ok(), theirs, "{text}");
        }
    }
}

#[test]
fn a_json_body_is_one_item_or_an_array_of_them() {
    let split = |body: &'static str| items::split_json(&Bytes::from(body));
    assert_eq!(split("\u{feff} {\"a\": 1}\r\n").unwrap(), [r#"{"a": 1}"#]);
    assert_eq!(
        split(r#"[{"a": NaN}, {"b": [-Infinity]}]"#).unwrap(),
        [r#"{"a": NaN}"#, r#"{"b": [-Infinity]}"#]
    );
    assert_eq!(split("[{}, ").unwrap_err().code, Code::InvalidJson);
}

#[test]
fn a_frame_keeps_pretty_json_on_one_line_and_is_found_by_its_number() {
    let mut written = Vec::new();
    sse::write_frame(&mut written, Some(1), "{\r\n\"a\": 1}");
    sse::write_frame(&mut written, Some(2), "{}");
    assert_eq!(written, b"id: 1\ndata: {  \"a\": 1}\n\nid: 2\ndata: {}\n\n");
    let frames = sse::Frames::from_written(written);
    assert_eq!(frames.after(1).bytes(), "id: 2\ndata: {}\n\n");
    assert_eq!(frames.after(2).bytes(), "");
}
