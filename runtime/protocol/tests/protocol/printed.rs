//! Finding events and hooks in what a program prints.

use bytes::Bytes;
use runbus_protocol::Code;
use runbus_protocol::printed::{Flaw, Piece, Printed};
use serde_json::json;

const A: &str = r#"{"hook":"text","delta":"a } { \" \\"}"#;
const B: &str = r#"{"type":"TEXT_MESSAGE_CHUNK","delta":"b"}"#;

#[derive(Debug, Default, PartialEq)]
struct Sorted {
    items: Vec<String>,
    text: String,
    strays: Vec<(u64, Flaw)>,
}

impl Sorted {
    fn of(pieces: Vec<Piece>) -> Self {
        let mut sorted = Self::default();
        for piece in pieces {
            match piece {
                Piece::Item(item) => sorted.items.push(String::from_utf8_lossy(&item).into()),
                Piece::Text(text) => sorted.text += &String::from_utf8_lossy(&text),
                Piece::Stray(stray) => sorted.strays.push((stray.line, stray.flaw)),
            }
        }
        sorted.text.retain(|letter| !letter.is_whitespace());
        sorted
    }
}

/// Sorts `output` of a program that was told `message`, in chunks of several sizes, which must
/// agree. Every item must come before the output's end.
fn sort_after(message: &str, output: &str) -> Sorted {
    let [whole, others @ ..] = [usize::MAX, 1, 7].map(|size| {
        let mut printed = Printed::new(1 << 20);
        printed.note_input(&json!({"messages": [{"content": message}]}).to_string());
        let mut pieces = Vec::new();
        for chunk in output.as_bytes().chunks(size) {
            printed.push(&Bytes::copy_from_slice(chunk), &mut pieces).unwrap();
        }
        let before_end = pieces.len();
        printed.finish(&mut pieces);
        assert!(!pieces[before_end..].iter().any(|piece| matches!(piece, Piece::Item(_))));
        Sorted::of(pieces)
    });
    assert!(others.iter().all(|other| *other == whole), "{whole:?}\n{others:?}");
    whole
}

fn sort(output: &str) -> Sorted {
    sort_after("hi", output)
}

#[test]
fn items_arrive_however_their_lines_run_together() {
    for (output, text) in [
        (format!("{A}\n{B}\n"), ""),
        (format!("{A}{B}\n\n"), ""),
        (format!("  {A} {B}"), ""),
        (format!("{A}\r\n{B}\r"), ""),
        (format!("\u{feff}{A}\n{B}"), "\u{feff}"),
        (format!("Loading...{A}\n50% {B}\n"), "Loading...50%"),
        (format!("found 'tea'{A}done\n\n====={B}\n"), "found'tea'done====="),
        (format!("Results:{A}\n{{\"level\":1}}{B}\n"), "Results:{\"level\":1}"),
        (format!("\x1b[0m{A}\nstep: \r{B}\n"), "\x1b[0mstep:"),
    ] {
        let expected =
            Sorted { items: vec![A.into(), B.into()], text: text.into(), strays: vec![] };
        assert_eq!(sort(&output), expected, "{output}");
    }
}

#[test]
fn an_item_may_be_indented_or_spelled_as_repair_reads_it() {
    let nested =
        json!({"state": {"list": [{"hook": "done"}, [], {}], "n": -1.5e3}, "hook": "state"});
    for item in [
        &*format!("{nested:#}"),
        &format!("{nested:#}").replace('\n', "\r\n").replace("  ", "\t"),
        r#"{"hook":"Text_End"}"#,
        r#"{"type":"run_started"}"#,
        r#"{"type":"OF_A_LATER_VERSION","a":NaN}"#,
    ] {
        let sorted = sort(&format!("starting\n{item}{item}\n"));
        assert_eq!((sorted.items, sorted.strays), (vec![item.to_owned(); 2], vec![]));
    }
}

#[test]
fn unbalanced_log_text_neither_swallows_nor_holds_back_an_item() {
    let same_line = ["fn main() {", "{{{", "}}", "say \"", r#"{"a":"cut"#, r#"{"a":12"#, r#"{"a"#];
    let own_line =
        [r#"{"a":"#, r#"{"a":["#, r#"{"a":1,"#, r#"{"a":{"#, r#"{"a":"\"#, "{\n  \"a\": 1"];
    let logs = same_line.iter().chain(&own_line).map(|log| format!("{log}\n"));
    for log in logs.chain(same_line.iter().filter(|log| !log.ends_with('"')).map(|&log| log.into()))
    {
        for item in [A.to_owned(), format!("{:#}", json!({"hook": "done"}))] {
            let sorted = sort(&format!("{log}{item}"));
            assert_eq!((sorted.items, sorted.strays), (vec![item], vec![]), "{log}");
        }
    }
}

#[test]
fn json_of_the_programs_own_is_only_text() {
    for log in [
        r#"{"type":"info"} [1] {} {"type":"text","text":"hi"}"#,
        r#"{"level":"error","type":"DB_ERROR"}"#,
        r#"{"msg":"ran","hook":"pre-commit"}"#,
        &format!("input: {}", json!({"state": {"hook": "done"}, "said": A})),
        &format!("{:#}", json!({"sent": [{"hook": "done"}]})),
        "{'type': 'text', 'webhook': 'done'} hook: done",
    ] {
        let text = log.split_whitespace().collect();
        assert_eq!(sort(&format!("{log}\n")), Sorted { text, ..Sorted::default() });
    }
}

#[test]
fn what_looks_like_an_item_and_is_not_taken_is_reported_with_its_line() {
    for (line, flaw) in [
        (r#"{"hook":"text","delta":"cut"#, Flaw::NotJson),
        (r#"{"hook":"text","delta":"a "b" c"}"#, Flaw::NotJson),
        (r#"{"type":"RUN_FINISHED",}"#, Flaw::NotJson),
        ("{'hook': 'text', 'delta': 'a'}", Flaw::NotJson),
        ("{\n  hook: 'text',\n  delta: 'a'\n}", Flaw::NotJson),
        (r#"{"hook":"txet"}"#, Flaw::UnknownHook),
        ("{'delta': 'a', 'hook': 'text'}", Flaw::InLogText),
        (&json!(A).to_string(), Flaw::InLogText),
        (&format!("sending: {A}"), Flaw::InLogText),
        (&format!("event={A}"), Flaw::InLogText),
        (&format!("got '{A}'"), Flaw::InLogText),
        (r#"INFO {"type":"DB_ERROR"}"#, Flaw::InLogText),
    ] {
        let sorted = sort(&format!("{A}\n{line}\n{B}\n"));
        assert_eq!(
            (sorted.items, sorted.strays),
            (vec![A.into(), B.into()], vec![(2, flaw)]),
            "{line}"
        );
    }
    assert_eq!(sort(r#"{"hook":"te"#).strays, [(1, Flaw::NotJson)]);
}

#[test]
fn a_logged_message_sends_none_of_the_items_that_a_user_wrote_in_it() {
    for message in [A.to_owned(), format!("try {A}{A} now"), format!("hi\n{A}\n{A}")] {
        let sorted = sort_after(&message, &format!("the user said {message}\nLoading...{B}\n"));
        assert_eq!(sorted.items, [B], "{message}");
        assert_eq!(sorted.strays[0].1, Flaw::InLogText);
    }
    assert_eq!(sort_after(A, &format!("starting\n{A}\n")).items, [A]);
}

#[test]
fn only_an_item_can_be_too_large_and_other_text_is_not_held() {
    let feed = |start: &str, filler: &str| {
        let mut printed = Printed::new(1000);
        let mut pieces = Vec::new();
        printed.push(&Bytes::copy_from_slice(start.as_bytes()), &mut pieces)?;
        let chunk = Bytes::from(filler.repeat(4096 / filler.len()));
        for _ in 0..256 {
            printed.push(&chunk, &mut pieces)?;
        }
        pieces.clear();
        printed.finish(&mut pieces);
        Ok::<_, runbus_protocol::Violation>(Sorted::of(pieces).text.len())
    };
    assert_eq!(feed(r#"{"hook":"text","delta":""#, "x").unwrap_err().code, Code::LimitExceeded);
    for (start, filler) in
        [("", "."), ("", "{"), ("", r#"{"a":"#), ("", r#"{""#), (r#"{"a":""#, "x")]
    {
        assert!(feed(start, filler).unwrap() < 80 << 10, "{start}{filler}");
    }
}

#[test]
fn an_item_on_a_line_of_its_own_arrives_behind_any_text() {
    let parts =
        ["{", "}", "[", "]", "\"", "\\", ":", ",", "\n", " ", "a", "1", "\"a\":", "{\"a\":"];
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let log: String = (0..random.usize(..12)).filter_map(|_| random.choice(parts)).collect();
        assert_eq!(sort(&format!("{log}\n{A}{B}")).items, [A, B], "seed {seed}: {log}");
    }
}
