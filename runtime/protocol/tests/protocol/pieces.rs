//! Storing long texts once, and sending large values as links.

use fastrand::Rng;
use runbus_protocol::pieces::{Link, Packer, Pieces};
use runbus_protocol::*;
use serde_json::{Value, json};

use crate::memory::{Memory, Ran, after_frames};
use crate::served::{parse_input, settings};

fn base64(rng: &mut Rng, bytes: usize) -> String {
    let mut block: String = (0..1000).map(|_| rng.alphanumeric()).collect();
    block.replace_range(..2, "+/");
    block.repeat(bytes / 1000) + "=="
}

fn any_json(rng: &mut Rng, depth: u8) -> String {
    let some = |rng: &mut Rng, item: &dyn Fn(&mut Rng) -> String| {
        let most = if depth == 0 { 200 } else { 6 };
        (0..rng.usize(..most))
            .map(|_| item(rng))
            .collect::<Vec<_>>()
            .join([",", " , "][rng.usize(..2)])
    };
    match rng.u8(if depth > 2 { 2..6 } else { 0..6 }) {
        0 => format!("[{}]", some(rng, &|rng| any_json(rng, depth + 1))),
        1 => format!(
            "{{{}}}",
            some(rng, &|rng| format!("\"k{}\":{}", rng.u8(..), any_json(rng, depth + 1)))
        ),
        2 => "1e400".into(),
        3 if rng.u8(..20) == 0 => {
            format!(r#""\n{}\u00e9{}""#, base64(rng, 17_000), base64(rng, 17_000))
        }
        _ => {
            let parts = [r#"\""#, r"\\", r"\ud83d", "],{", "é", r"\u001a", "some words "];
            let text: String =
                (0..rng.usize(..90)).map(|_| parts[rng.usize(..parts.len())]).collect();
            format!("\"{text}\"")
        }
    }
}

#[test]
fn any_json_comes_back_byte_for_byte() {
    let mut packer = Packer::default();
    let mut pieces = Pieces::default();
    let mut packed_texts = 0;
    for seed in 0..200 {
        let json = format!(r#"{{"value":{}}}"#, any_json(&mut Rng::with_seed(seed), 0));
        let before_its_pieces = packer.pack_with_known_pieces(&json);
        assert_eq!(packer.take_new(), []);
        assert_eq!(pieces.unpack(&before_its_pieces).unwrap(), json, "seed {seed}");
        let packed = packer.pack(&json);
        for piece in packer.take_new() {
            pieces.insert(piece);
        }
        assert_eq!(pieces.unpack(&packed).unwrap(), json, "seed {seed}");
        packed_texts += usize::from(packed != json);
    }
    assert!(packed_texts > 50, "{packed_texts}");
    assert!(Pieces::default().unpack(&packer.pack(&json!(["x".repeat(999)]).to_string())).is_err());
}

/// Types `content` into a tab that holds `held`. The agent repeats its input in a raw event and in
/// both kinds of snapshot, with each photo as a `data:` URL in the first two.
fn turn(thread: &mut Memory, held: &mut Transcript, content: Value, limits: Limits) -> Ran {
    let number = held.messages.len();
    held.messages.push(
        serde_json::from_value(
            json!({"id": format!("u{number}"), "role": "user", "content": content}),
        )
        .unwrap(),
    );
    let input = parse_input(&json!({"messages": held.messages, "state": held.state}));
    let mut starter = Starter::default();
    starter.max_linked_bytes = limits.max_thread_bytes;
    let mut settings = settings(Validation::Repair);
    settings.limits = limits;
    let ran = thread.run(Some(input), &starter, settings, Ending::Complete, |input| {
        let mut messages = json!(input.to_typed().unwrap().messages).as_array().unwrap().clone();
        messages.push(json!({"id": format!("a{number}"), "role": "assistant", "content": "Nice."}));
        let own_form = |message: &Value| match message["content"][0]["source"]["value"].as_str() {
            Some(data) => json!({"image_url": format!("data:image/png;base64,{data}")}),
            None => json!({"id": message["id"], "text": message["content"]}),
        };
        let own = json!({"messages": messages.iter().map(own_form).collect::<Value>()});
        let events = [
            json!({"type": "RUN_STARTED", "threadId": "t1", "runId": "r1"}),
            json!({"type": "RAW", "event": own}),
            json!({"type": "STATE_SNAPSHOT", "snapshot": own}),
            json!({"type": "STATE_DELTA", "delta": [{"op": "add", "path": "/step", "value": 1}]}),
            json!({"type": "MESSAGES_SNAPSHOT", "messages": messages}),
            json!({"type": "RUN_FINISHED", "threadId": "t1", "runId": "r1"}),
        ];
        events.iter().map(Value::to_string).collect()
    });
    assert_eq!(ran.findings, []);
    assert!(ran.frames.iter().all(|frame| frame.json.len() <= limits.max_event_bytes));
    *held = after_frames(std::mem::take(held), &[&ran.frames]);
    ran
}

#[test]
fn a_late_turn_stores_no_more_than_an_early_one_however_often_it_is_repeated() {
    let mut rng = Rng::with_seed(1);
    let mut thread = Memory::default();
    let mut held = Transcript::default();
    let mut sizes = Vec::new();
    for _ in 0..8 {
        let before = thread.bytes;
        for _ in 0..15 {
            turn(&mut thread, &mut held, base64(&mut rng, 2000).into(), Limits::default());
        }
        sizes.push(thread.bytes - before);
    }
    assert!(sizes[7] < sizes[1] * 5 / 4, "{sizes:?}");
    assert_eq!(thread.leaves(), 1);
}

#[test]
fn photos_that_pass_the_limits_travel_as_links_and_reach_the_agent_as_data() {
    let mut limits = Limits::default();
    limits.max_event_bytes = 100_000;
    limits.max_state_bytes = 70_000;
    let mut rng = Rng::with_seed(2);
    let photos: Vec<String> = (0..4).map(|_| base64(&mut rng, 40_000)).collect();
    let part = |photo: &String| json!({"type": "image", "source": {"type": "data", "value": photo, "mimeType": "image/png"}});
    let mut thread = Memory::default();
    let mut held = Transcript::default();
    for photo in &photos {
        turn(&mut thread, &mut held, json!([part(photo)]), limits);
    }
    let source = &json!(held.messages[0])["content"][0]["source"];
    assert_eq!((&source["type"], &source["mimeType"]), (&json!("url"), &json!("image/png")));
    assert!(source["value"].as_str().unwrap().starts_with("https://hub.example/ai/v1/values/"));

    let heard: Value = serde_json::from_str(
        &turn(&mut thread, &mut held, "Thanks".into(), limits).input.to_json(),
    )
    .unwrap();
    let stored = json!(thread.saved().into_transcript());
    for (number, photo) in photos.iter().enumerate() {
        for copy in [&heard, &stored] {
            assert_eq!(copy["messages"][2 * number]["content"][0], part(photo));
            assert_eq!(
                copy["state"]["messages"][2 * number]["image_url"],
                format!("data:image/png;base64,{photo}")
            );
        }
    }
    assert!(thread.bytes < 4 * 40_000 + 40_000, "{}", thread.bytes);
    assert_eq!(thread.leaves(), 1);
}

#[test]
fn a_link_that_is_repeated_cannot_grow_an_input_past_the_limit() {
    let thread = Memory::default();
    let mut linked = types::Json::from(format!(
        "![](data:image/png;base64,{})",
        base64(&mut Rng::with_seed(3), 20_000)
    ));
    let whole = linked.to_string();
    let mut values = Pieces::default();
    thread
        .linker()
        .link(&mut linked, &mut |id, text| values.insert(pieces::Piece { id, text: text.into() }));
    assert!(linked.to_string().len() < 300);
    assert_eq!(Link::restore(&linked.to_string(), &values, 30_000).unwrap(), whole);
    let refusal = Link::restore(&json!([linked, linked]).to_string(), &values, 30_000).unwrap_err();
    assert_eq!(refusal.code, Code::LimitExceeded);
}

#[test]
fn a_long_text_is_stored_in_parts_that_cut_no_character_and_no_reference() {
    for shift in 0..40 {
        let member = |nth| format!(r#""é{nth}":"{nth:0300}""#);
        let members: Vec<String> = (0..4500).map(member).collect();
        let json = format!(r#"[{{"{}":1,{}}}]"#, "x".repeat(shift), members.join(","));
        let mut packer = Packer::default();
        let packed = packer.pack(&json);
        let mut pieces = Pieces::default();
        for piece in packer.take_new() {
            assert!(piece.text.len() <= 32 << 10);
            assert!(pieces.unpack(&piece.text).is_ok(), "a piece came before one of its parts");
            pieces.insert(piece);
        }
        assert!(pieces.unpack(&packed).unwrap() == json);
    }
}
