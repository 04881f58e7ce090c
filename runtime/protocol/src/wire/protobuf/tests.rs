use serde_json::{Value, json};

use super::*;
use crate::event::EventType;

/// Every type, with every field.
const EVENTS: &str = include_str!("events.ndjson");

/// What `@ag-ui/proto` 1.0.5 encodes these events to.
#[rustfmt::skip]
const OFFICIAL: &[(&str, &str)] = &[
    (r#"{"type":"TEXT_MESSAGE_START","messageId":"m"}"#, "0a050a0012016d"),
    (r#"{"type":"TEXT_MESSAGE_CONTENT","messageId":"m","delta":"hi","timestamp":1}"#, "120d0a040801100112016d1a026869"),
    (r#"{"type":"TEXT_MESSAGE_CONTENT","messageId":"m","delta":""}"#, "12070a02080112016d"),
    (r#"{"type":"RUN_STARTED","threadId":"t","runId":"r","protocolVersion":"1.0"}"#, "620f0a02080b1201741a01723203312e30"),
    (r#"{"type":"RUN_FINISHED","threadId":"t","runId":"r"}"#, "6a0a0a02080c1201741a0172"),
    (r#"{"type":"RUN_FINISHED","threadId":"t","runId":"r","outcome":{"type":"success","pendingToolCallIds":["c"]}}"#, "6a160a02080c1201741a01722a0773756363657373420163"),
    (r#"{"type":"RUN_ERROR","message":"x","code":"E"}"#, "720a0a02080d1201451a0178"),
    (r#"{"type":"STATE_SNAPSHOT","snapshot":null}"#, "3a080a02080612020800"),
    (r#"{"type":"STATE_DELTA","delta":[{"op":"add","path":"/a","value":1},{"op":"remove","path":"/b"}]}"#, "421d0a020807120f12022f61220911000000000000f03f1206080112022f62"),
    (r#"{"type":"CUSTOM","name":"n","value":{"k":[true,""]}}"#, "5a1c0a02080a12016e1a132a110a0f0a016b120a32080a0220010a021a00"),
    (r#"{"type":"TOOL_CALL_RESULT","messageId":"m","toolCallId":"c","content":""}"#, "b2010c0a0208151a016d2201632a00"),
    (r#"{"type":"TOOL_CALL_RESULT","messageId":"m","toolCallId":"c","content":[{"type":"text","text":"x"}]}"#, "b201110a0208151a016d2201633a050a030a0178"),
    (r#"{"type":"MESSAGES_SNAPSHOT","messages":[{"id":"a","role":"activity","activityType":"p","content":{}}]}"#, "4a180a02080812120a0161120861637469766974796201706a00"),
    (r#"{"type":"SUBAGENT_STARTED","subagentRunId":"s","name":"n"}"#, "9a010a0a0208101201731a016e"),
    (r#"{"type":"REASONING_MESSAGE_CHUNK","delta":""}"#, "ea01060a02081c2200"),
];

fn encode<'a>(events: impl IntoIterator<Item = &'a str>) -> Vec<u8> {
    let mut encoder = Encoder::default();
    let mut out = Vec::new();
    for event in events {
        encoder.write_frame(&EventView::parse(event).unwrap(), &mut out);
    }
    out
}

fn decode(bytes: &[u8]) -> Result<Vec<Value>, Violation> {
    let mut decoder = Decoder::new(1 << 20);
    let mut out = Vec::new();
    decoder.push(bytes, &mut out)?;
    decoder.finish()?;
    Ok(out.iter().map(|json| value(json)).collect())
}

fn value(json: &str) -> Value {
    json::decode(json).unwrap()
}

fn frame(hex: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    let body = (0..hex.len()).step_by(2).map(byte);
    (hex.len() as u32 / 2).to_be_bytes().into_iter().chain(body).collect()
}

#[test]
fn bytes_are_those_of_the_official_encoder() {
    for (json, hex) in OFFICIAL {
        assert_eq!(encode([*json]), frame(hex), "{json}");
        assert_eq!(decode(&frame(hex)).unwrap(), [value(json)]);
    }
}

#[test]
fn every_event_survives_a_round_trip() {
    let kinds: Vec<_> = EVENTS.lines().map(|json| EventView::parse(json).unwrap().kind()).collect();
    assert!(EventType::ALL.iter().all(|kind| kinds.contains(&Some(*kind))));
    for json in EVENTS.lines() {
        assert_eq!(decode(&encode([json])).unwrap(), [value(json)]);
    }
}

#[test]
fn any_split_of_the_bytes_gives_the_same_events() {
    let bytes = encode(EVENTS.lines());
    let expected: Vec<_> = EVENTS.lines().map(value).collect();
    for size in (1..40).chain([500, bytes.len() - 1]) {
        let mut decoder = Decoder::new(1 << 20);
        let mut out = Vec::new();
        for chunk in bytes.chunks(size) {
            decoder.push(chunk, &mut out).unwrap();
        }
        decoder.finish().unwrap();
        assert_eq!(out.iter().map(|json| value(json)).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_surrogate_pair_split_over_two_deltas_arrives_whole() {
    let events = decode(&encode([
        r#"{"type":"TEXT_MESSAGE_CONTENT","messageId":"m","delta":"a\ud83d"}"#,
        r#"{"type":"CUSTOM","name":"n","value":{"\ud83d":"\ude00"}}"#,
        r#"{"type":"TEXT_MESSAGE_CONTENT","messageId":"m","delta":"\ude00b"}"#,
    ]))
    .unwrap();
    assert_eq!([&events[0]["delta"], &events[2]["delta"]], ["a", "😀b"]);
    assert_eq!(events[1]["value"], json!({"\u{fffd}": "\u{fffd}"}));
}

#[test]
fn what_has_no_encoding_is_left_out() {
    let events = decode(&encode([
        r#"{"type":"FROM_THE_FUTURE"}"#,
        r#"{"type":"STATE_DELTA","new":1,"delta":[{"op":"swap","path":""},{"op":"remove","path":"/a"}]}"#,
        r#"{"type":"TOOL_CALL_RESULT","messageId":"m","toolCallId":"c","content":[{"type":"smell"},{"type":"image","source":{"type":"ftp"}}]}"#,
    ]));
    let expected = [
        json!({"type": "STATE_DELTA", "delta": [{"op": "remove", "path": "/a"}]}),
        json!({"type": "TOOL_CALL_RESULT", "messageId": "m", "toolCallId": "c", "content": []}),
    ];
    assert_eq!(events.unwrap(), expected);
}

#[test]
fn state_may_nest_as_deep_as_in_json() {
    let depth = Limits::NESTING_CEILING - 1;
    let state = format!("{}1{}", r#"{"k":"#.repeat(depth), "}".repeat(depth));
    let json = format!(r#"{{"type":"STATE_SNAPSHOT","snapshot":{state}}}"#);
    assert_eq!(decode(&encode([&*json])).unwrap(), [value(&json)]);
}

#[test]
fn deeper_nesting_is_refused_before_the_stack_runs_out() {
    let wrap = |key: u8, inner: Vec<u8>| {
        let mut outer = vec![key];
        prost::encode_length_delimiter(inner.len(), &mut outer).unwrap();
        [outer, inner].concat()
    };
    let lists = (0..5000).fold(vec![0x08, 0], |value, _| wrap(0x32, wrap(0x0a, value)));
    let event = wrap(0x3a, [vec![0x0a, 2, 0x08, 6], wrap(0x12, lists)].concat());
    let bytes = [(event.len() as u32).to_be_bytes().to_vec(), event].concat();
    assert_eq!(decode(&bytes).unwrap_err().code, Code::LimitExceeded);
}

#[test]
fn material_of_a_later_version_is_passed_over() {
    let end = json!({"type": "TEXT_MESSAGE_END", "messageId": "m"});
    let result =
        json!({"type": "TOOL_CALL_RESULT", "messageId": "", "toolCallId": "", "content": []});
    let state = json!({"type": "STATE_SNAPSHOT", "snapshot": {}});
    for (what, hex, expected) in [
        ("an arm", "9a06020801", vec![]),
        ("a field", "1a090a02080212016d7801", vec![end.clone()]),
        ("a part", "b201080a0208153a023200", vec![result]),
        ("a kind of value", "3a110a020806120b2a090a070a016b12023801", vec![state]),
        ("an arm in two pieces", "1a040a0208021a0312016d", vec![end]),
    ] {
        assert_eq!(decode(&frame(hex)).unwrap(), expected, "{what}");
    }
}

#[test]
fn frames_that_the_official_decoder_refuses_are_refused() {
    for (hex, problem) in [
        ("", "no event"),
        ("980601", "no event"),
        ("9a0601ff", "no event"),
        ("0a020a001a040a020802", "two events"),
        ("0a0312016d", "no base_event"),
        ("0a040a020802", "another event"),
        ("b2010a0a0208153a040a001200", "two kinds"),
        ("b2010a0a0208152a003a020a00", "both text and parts"),
        ("4a120a020808120c120673797374656d42020a00", "wrong kind of content"),
        ("4a120a020808120c120861637469766974791a00", "wrong kind of content"),
        ("0a7f", "malformed"),
    ] {
        let refusal = decode(&frame(hex)).unwrap_err();
        assert!(refusal.message.contains(problem), "{hex}: {refusal}");
    }
}

#[test]
fn a_cut_or_overlong_frame_fails_after_the_events_ahead_of_it() {
    let bytes = encode(EVENTS.lines().take(2));
    assert_eq!(decode(&bytes[..bytes.len() - 1]).unwrap_err().code, Code::Truncated);

    let mut out = Vec::new();
    let refusal = Decoder::new(4096).push(&[&bytes[..], &[0, 0, 16, 1]].concat(), &mut out);
    assert_eq!((refusal.unwrap_err().code, out.len()), (Code::LimitExceeded, 2));
}

#[test]
fn damaged_bytes_decode_to_json_or_are_refused() {
    let mut random = fastrand::Rng::with_seed(7);
    let frames: Vec<_> = EVENTS.lines().map(|json| encode([json])).collect();
    for _ in 0..5000 {
        let mut bytes = random.choice(&frames).unwrap().clone();
        let at = random.usize(PREFIX_BYTES..bytes.len());
        bytes[at] = random.u8(..);
        assert!(decode(&bytes).into_iter().flatten().all(|event| event["type"].is_string()));
    }
}
