//! What an input means for the stored conversation, case by case.

use runbus_protocol::*;
use serde_json::{Value, json};

use crate::memory::{Memory, Ran};
use crate::served::{parse_input, script, settings};

/// Reads `u1:hi a1:hello`: each word is an id, whose first letter is the role, and a text.
fn messages(words: &str) -> Vec<Value> {
    let message = |word: &str| {
        let (id, text) = word.split_once(':').unwrap_or((word, word));
        let role = match &id[..1] {
            "u" => "user",
            "r" => "reasoning",
            "s" => "system",
            _ => "assistant",
        };
        json!({"id": id, "role": role, "content": text})
    };
    words.split_whitespace().map(message).collect()
}

fn thread_of(messages: Vec<Value>) -> Memory {
    Memory::with_path(&json!({"messages": messages, "state": {}, "interrupts": []}).to_string())
}

fn run(thread: &mut Memory, input: Value, starter: &Starter, lines: &str) -> Ran {
    let items = script(&format!("RUN_STARTED r1\n{lines}\nRUN_FINISHED r1")).items;
    thread.run(
        Some(parse_input(&input)),
        starter,
        settings(Validation::Repair),
        Ending::Complete,
        |_| items,
    )
}

fn path(thread: &Memory) -> String {
    let texts: Vec<_> =
        thread.saved().messages().iter().map(|one| one.text().into_owned()).collect();
    texts.join(" ")
}

fn client(kind: &str) -> Starter {
    let mut starter = Starter::default();
    starter.hides_branches = kind == "copilotkit";
    starter.seen = kind.strip_prefix("seen ").map(Into::into);
    starter.history = if kind == "replace" { History::Replace } else { History::Auto };
    starter
}

#[test]
fn each_kind_of_input_gives_its_path_and_its_finding() {
    let behind = Some(Code::ClientBehind);
    let branched = Some(Code::Branched);
    for (kind, sent, expected, finding) in [
        ("", "u1 a1 u2 a2 u3", "u1 a1 u2 a2 u3", None),
        ("", "u1 a1 u2:new", "u1 a1 new", branched),
        ("copilotkit", "u1 a1 u2:u2-longer", "u1 a1 u2-longer", branched),
        ("", "u1 a1 u2", "u1 a1 u2", branched),
        ("", "u1 a1:other u2 a2 u3", "u1 other u2 a2 u3", branched),
        ("", "u1 a1 u2 a2:a u3", "u1 a1 u2 a2 u3", behind),
        ("", "u1 a1:a u3", "u1 a1 u2 a2 u3", behind),
        ("copilotkit", "u1 a1:a… u2 a2:a... u3", "u1 a1 u2 a2 u3", behind),
        ("", "", "u1 a1 u2 a2", None),
        ("", "u3", "u1 a1 u2 a2 u3", None),
        ("", "u3:u1", "u1 a1 u2 a2 u1", None),
        ("", "a2 u3", "u1 a1 u2 a2 u3", None),
        ("", "u1 a1 u2 u3", "u1 a1 u2 a2 u3", behind),
        ("", "u1 a1 u3", "u1 a1 u3", branched),
        ("copilotkit", "u1 a1 u3", "u1 a1 u2 a2 u3", behind),
        ("seen a1", "u1 a1 u3", "u1 a1 u2 a2 u3", behind),
        ("seen a2", "u1 a1 u3", "u1 a1 u3", branched),
        ("seen a2", "u3", "u3", branched),
        ("seen a2", "u2 a2 u3", "u2 a2 u3", branched),
        ("seen a2", "", "u1 a1 u2 a2", None),
        ("", "u7:u1 a7:a1 u8:u2 a8:a2 u9", "u1 a1 u2 a2 u9", None),
        ("copilotkit", "u2 a2 u1 a1 u3", "u1 a1 u2 a2 u3", behind),
        ("", "u8:u2 a8:a2 u9", "u1 a1 u2 a2 u9", None),
        ("", "a7:a1 u8:u2 a8:a2 u9", "u1 a1 u2 a2 u9", None),
        ("", "u1 a1:a1-and-more u2 a2 u3", "u1 a1-and-more u2 a2 u3", branched),
        ("", "u1 a1 u2 a9:a u3", "u1 a1 u2 a2 u3", behind),
        ("replace", "u1 a1:a u3", "u1 a u3", branched),
    ] {
        let mut thread = thread_of(messages("u1 a1 u2 a2"));
        let ran = run(&mut thread, json!({"messages": messages(sent)}), &client(kind), "");
        let found = ran.findings.first().map(|finding| finding.code);
        assert_eq!((&*path(&thread), found), (expected, finding), "{kind}: {sent}");
        assert_eq!(
            thread.leaves(),
            if finding == branched && sent != "u1 a1 u2" { 2 } else { 1 },
            "{kind}: {sent}"
        );
        let heard = ran.input.to_typed().unwrap().messages;
        assert_eq!(heard.iter().map(Message::text).collect::<Vec<_>>().join(" "), expected);
    }
}

#[test]
fn instructions_that_a_page_writes_anew_and_reasoning_that_it_drops_fork_nothing() {
    let mut thread = thread_of(messages("s1:monday u1 r1 a1"));
    let ran =
        run(&mut thread, json!({"messages": messages("s2:tuesday u1 a1 u2")}), &client(""), "");
    assert_eq!((&*path(&thread), thread.leaves()), ("tuesday u1 r1 a1 u2", 1));
    assert_eq!(ran.findings, []);
}

#[test]
fn a_click_on_a_card_is_no_regeneration() {
    let card = json!({"id": "card", "role": "activity", "activityType": "form", "content": {}});
    for kind in ["", "copilotkit", "seen card"] {
        let mut thread = thread_of([messages("u1"), vec![card.clone()]].concat());
        let ran = run(&mut thread, json!({"messages": messages("u1")}), &client(kind), "");
        assert_eq!((thread.saved().messages().len(), &*ran.findings), (2, &[][..]), "{kind}");
    }
}

fn call(id: &str, arguments: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": "f", "arguments": arguments}})
}

fn with_a_call() -> Vec<Value> {
    vec![
        json!({"id": "u1", "role": "user", "content": "u1"}),
        json!({"id": "a1", "role": "assistant", "content": "Looking.", "toolCalls": [call("c", r#"{"b": 1, "a": 2}"#)]}),
        json!({"id": "t1", "role": "tool", "toolCallId": "c", "content": r#"{"sky": "blue"}"#}),
        json!({"id": "a2", "role": "assistant", "content": "Blue."}),
    ]
}

#[test]
fn a_page_that_merges_an_answer_and_writes_its_json_again_has_changed_nothing() {
    for kind in ["", "seen a2"] {
        let mut thread = thread_of(with_a_call());
        let sent = json!([
            {"id": "u1", "role": "user", "content": [{"type": "text", "text": "u1"}]},
            {"id": "a2", "role": "assistant", "content": "Looking.\n\nBlue.", "toolCalls": [call("c", r#"{"a":2,"b":1}"#)]},
            {"id": "c:tool", "role": "tool", "toolCallId": "c", "content": r#"{"sky":"blue"}"#},
            {"id": "u2", "role": "user", "content": "u2", "unknownToTheHub": 1},
        ]);
        let ran = run(&mut thread, json!({"messages": sent}), &client(kind), "");
        assert_eq!(
            (&*path(&thread), &*ran.findings),
            (r#"u1 Looking. {"sky": "blue"} Blue. u2"#, &[][..])
        );
        assert!(ran.input.to_json().contains("unknownToTheHub"));
    }
}

#[test]
fn a_late_result_goes_after_its_call_and_forks_nothing() {
    let mut stored = with_a_call();
    let result = stored.remove(2);
    stored.extend(messages("u2 a3"));
    let mut thread = thread_of(stored.clone());
    let sent = json!({"messages": [stored[0], stored[1], result]});
    run(&mut thread, sent, &client("copilotkit"), "");
    assert_eq!(
        (&*path(&thread), thread.leaves()),
        (r#"u1 Looking. {"sky": "blue"} Blue. u2 a3"#, 1)
    );
}

fn says(id: &str, state: Value) -> String {
    let state = json!({"type": "STATE_SNAPSHOT", "snapshot": state});
    format!(
        "TEXT_MESSAGE_START {id}\nTEXT_MESSAGE_CONTENT {id} {id}\nTEXT_MESSAGE_END {id}\n{state}"
    )
}

#[test]
fn the_state_of_a_client_that_is_behind_counts_only_where_it_has_changed_it() {
    let mut thread = Memory::default();
    let first = json!({"count": 1, "colour": "red", "draft": "x"});
    run(&mut thread, json!({"messages": messages("u1")}), &client(""), &says("a1", first));
    let second = json!({"count": 2, "colour": "red", "draft": "x", "added": true});
    run(&mut thread, json!({"messages": messages("u1 a1 u2")}), &client(""), &says("a2", second));
    let stale = json!({"messages": messages("u1 a1 u3"), "state": {"count": 1, "colour": "green"}});
    let ran = run(&mut thread, stale, &client("copilotkit"), "");
    let expected = json!({"count": 2, "colour": "green", "added": true});
    assert_eq!(ran.input.to_typed().unwrap().state, Some(expected.into()));
}

#[test]
fn a_page_that_has_switched_to_an_older_answer_goes_on_from_there() {
    let mut thread = Memory::default();
    run(&mut thread, json!({"messages": messages("u1")}), &client(""), &says("a1", json!({})));
    run(&mut thread, json!({"messages": messages("u1")}), &client(""), &says("a2", json!({})));
    for (kind, expected) in [
        ("", "u1 a1 u2"),
        ("seen a2", "u1 a1 u2"),
        ("seen a1", "u1 a2 u2"),
        ("copilotkit", "u1 a2 u2"),
    ] {
        let mut thread = thread.clone();
        run(&mut thread, json!({"messages": messages("u1 a1 u2")}), &client(kind), "");
        assert_eq!((&*path(&thread), thread.nodes.len()), (expected, 4), "{kind}");
    }
}

#[test]
fn a_stale_tab_does_not_undo_an_edit_and_a_reused_id_loses_no_message() {
    for (sent, expected) in [
        ("u1 a1 u2 a2 u3", "u1 a1 new a3 u3"),
        ("u1 a1 u2:new a3 u4:again", "u1 a1 new a3 again"),
        ("u1 a1 u2:new a3 u4:again u5", "u1 a1 new a3 again u5"),
        ("u1 a1 u2:new a3 u4", "u1 a1 new a3 u4"),
    ] {
        let page = client("copilotkit");
        let mut thread = thread_of(messages("u1 a1 u2 a2 u4 a4"));
        let edit = json!({"messages": messages("u1 a1 u2:new")});
        run(&mut thread, edit, &page, &says("a3", json!({})));
        run(&mut thread, json!({"messages": messages(sent)}), &page, "");
        assert_eq!(path(&thread), expected, "{sent}");
    }
}

#[test]
fn a_message_that_a_failed_runs_snapshot_left_out_can_be_sent_again() {
    let mut thread = thread_of(messages("u1 a1"));
    let input = json!({"messages": messages("u1 a1 u2")});
    let checkpoint = json!({"type": "MESSAGES_SNAPSHOT", "messages": messages("u1 a1")});
    run(&mut thread, input.clone(), &client(""), &format!("{checkpoint}\nRUN_ERROR no"));
    run(&mut thread, input, &client(""), "");
    assert_eq!((&*path(&thread), thread.nodes.len()), ("u1 a1 u2", 3));
}

#[test]
fn a_question_belongs_to_its_path() {
    let ask = r#"{"type":"RUN_FINISHED","threadId":"t1","runId":"r1","outcome":{"type":"interrupt","interrupts":[{"id":"i","reason":"why"}]}}"#;
    let mut starter = client("");
    starter.agent = Some("a".into());
    let mut thread = Memory::default();
    run(
        &mut thread,
        json!({"messages": messages("u1")}),
        &starter,
        &format!("{}\n{ask}", says("a1", json!({}))),
    );
    let pending = |thread: &Memory| thread.saved().into_transcript().interrupts.len();
    assert_eq!(pending(&thread), 1);
    run(&mut thread, json!({"messages": messages("u1:edited")}), &starter, &says("a2", json!({})));
    assert_eq!(pending(&thread), 0);
    thread.switch_to(1);
    assert_eq!((&*path(&thread), pending(&thread)), ("u1 a1", 1));

    // Once it is answered, no other branch from the same place can answer it again.
    let resume = json!([{"interruptId": "i", "status": "resolved"}]);
    run(
        &mut thread,
        json!({"messages": messages("u1 a1 u2"), "resume": resume}),
        &starter,
        &says("a3", json!({})),
    );
    run(&mut thread, json!({"messages": messages("u1 a1 u2:edited")}), &starter, "RUN_ERROR no");
    assert_eq!((&*path(&thread), pending(&thread)), ("u1 a1 edited", 0));
}

#[test]
fn a_title_is_the_first_line_of_words_and_outlasts_an_edit() {
    let mut thread = Memory::default();
    let long = format!("  Plan\r\n a\ttrip {}", "to Lisbon ".repeat(20));
    run(
        &mut thread,
        json!({"messages": [{"id": "u1", "role": "user", "content": long}]}),
        &client(""),
        "",
    );
    run(&mut thread, json!({"messages": messages("u1:other")}), &client(""), "");
    assert_eq!(thread.title.unwrap(), format!("Plan a trip {}to…", "to Lisbon ".repeat(6)));
}
