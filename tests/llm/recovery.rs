//! No message that a model rejects fails every later turn, and no more is left out than must be.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use runbus::llm::{Api, LlmAgent};
use serde_json::{Value, json};

use crate::peers::wire::{self, APIS};
use crate::peers::{Chat, Model, Reply, Request, frontend_tools, of_each, user};

fn image(data: &str, media_type: &str) -> Value {
    json!({"type": "image", "source": {"type": "data", "value": data, "mimeType": media_type}})
}

fn picture(data: &str) -> Value {
    json!([image(data, "image/png")])
}

fn bytes(request: &Request) -> usize {
    json!(request.messages()).to_string().len()
}

/// Says `text`, which must be answered at the first attempt.
async fn say_at_once(chat: &mut Chat, model: &Model, text: &str) {
    let before = model.requests().len();
    assert_eq!(chat.say(text).await.text(), "Hello");
    assert_eq!(model.requests().len(), before + 1);
}

#[tokio::test]
async fn an_image_goes_under_its_true_type_however_it_was_written() {
    let jpeg = BASE64_STANDARD.encode([[0xff, 0xd8, 0xff, 0xe0]; 30].concat());
    let wrapped = format!("{}\r\n{}\r\n", &jpeg[..76], &jpeg[76..]);
    let in_url = format!("data:image/jpg;base64,{jpeg}");
    let linked = json!({"type": "image", "source": {"type": "url", "value": in_url}});
    let model = Model::start().await;
    let mut chat = Chat::with(model.greets().agent(Api::Anthropic));
    chat.say(json!([
        image(&jpeg, "image/png"),
        image(&wrapped, "IMAGE/JPEG"),
        image(&in_url, ""),
        linked
    ]))
    .await;
    let source = json!({"type": "base64", "media_type": "image/jpeg", "data": jpeg});
    assert_eq!(
        model.requests()[0].messages()[0]["content"],
        json!(vec![json!({"type": "image", "source": source}); 4])
    );
}

#[tokio::test]
async fn an_image_that_is_rejected_is_left_out_and_the_others_stay() {
    let model = Model::start().await;
    model.rejects("Could not process it.", |request| request.has("BBBB"));
    let mut chat = Chat::with(model.greets().agent(Api::Anthropic));
    chat.say(picture("AAAA")).await;
    let seen = chat.say(json!([image("CCCC", "image/png"), image("DDDD", "image/svg+xml")])).await;
    assert_eq!(of_each(&seen, "CUSTOM", "value"), [json!({"parts": ["images of unusual types"]})]);
    let two = json!([image("EEEE", "image/png"), image("BBBB", "image/png")]);
    assert_eq!(chat.say(two).await.text(), "Hello");
    say_at_once(&mut chat, &model, "Thanks").await;
    let last = model.last_request();
    assert!(last.has("EEEE"));
    assert!(last.has("AAAA") && last.has("CCCC") && last.has("An image that you cannot be given"));
}

#[tokio::test]
async fn old_images_give_way_to_a_new_one() {
    for status in [400, 413] {
        let model = Model::start().await;
        model.rule(move |request| {
            (request.has("AAAA") && request.has("BBBB")).then(|| Reply::raw(status, &[], ""))
        });
        let mut chat = Chat::with(model.greets().agent(Api::OpenAi));
        chat.say("I am Ada.").await;
        chat.say(picture("AAAA")).await;
        assert_eq!(chat.say(picture("BBBB")).await.text(), "Hello");
        assert!(model.last_request().has("BBBB") && model.last_request().has("I am Ada."));
    }
}

#[tokio::test]
async fn a_model_that_sees_no_images_says_so_in_any_way() {
    for (status, said) in
        [(500, "image input is not supported"), (404, "No endpoints support image input")]
    {
        let model = Model::start().await;
        model.rule(move |request| request.has("image_url").then(|| Reply::raw(status, &[], said)));
        let mut chat = Chat::with(model.greets().agent(Api::OpenAi));
        assert_eq!(chat.say(picture("AAAA")).await.text(), "Hello");
        assert_eq!(model.requests().len(), 3);
    }
}

#[tokio::test]
async fn a_filtered_message_is_sent_once_and_is_no_part_of_later_turns() {
    let model = Model::start().await;
    model.rule(|request| {
        request.has("rude").then(|| Reply::raw(400, &[], r#"{"error":{"code":"content_filter"}}"#))
    });
    let mut chat = Chat::with(model.greets().agent(Api::Azure));
    chat.say("I am Ada.").await;
    assert_eq!(
        (&*chat.say("Something rude").await.ending(), model.requests().len()),
        ("model_refused", 2)
    );
    say_at_once(&mut chat, &model, "Sorry").await;

    chat.agent = model.agent(Api::Azure);
    assert_eq!(chat.say("After a restart").await.text(), "Hello");
    assert!(model.last_request().has("I am Ada.") && model.last_request().has("Sorry"));
    say_at_once(&mut chat, &model, "Thanks").await;
}

#[tokio::test]
async fn a_refused_message_that_is_asked_again_and_answered_stays_in_the_thread() {
    let model = Model::start().await;
    model.then(wire::message(vec![], "refusal"));
    let mut chat = Chat::with(model.agent(Api::Anthropic));
    assert_eq!(chat.say("A hard question").await.ending(), "model_refused");
    model.greets();
    chat.run().await;
    chat.say("Thanks").await;
    assert!(model.last_request().has("A hard question"));
}

#[tokio::test]
async fn a_filtered_result_is_left_out_and_the_model_is_told() {
    let model = Model::start().await;
    model.rejects("It goes against our content policy.", |request| request.has("rude"));
    model.then(wire::calling(&[("read", "{}")])).then(wire::answer("I could not read it."));
    let mut chat = Chat::with(model.agent(Api::OpenAi));
    chat.fields = frontend_tools(&["read"]);
    chat.say("Read it").await;
    assert_eq!(chat.give_result("A rude page").await.ending(), "success");
    assert_eq!(model.last_body()["messages"][2]["content"], "[A result that you cannot be given]");
}

/// Claude, which refuses in the middle of its answer while `trigger` is in the conversation.
fn refuse_midway(model: &Model, trigger: &'static str) {
    model.rule(move |request| {
        let begun = wire::block(0, json!({"type": "text", "text": "Well, poison"}), &[]);
        request.has(trigger).then(|| wire::message(vec![begun], "refusal").into())
    });
}

#[tokio::test]
async fn a_reply_that_is_refused_midway_is_never_sent_back() {
    let model = Model::start().await;
    refuse_midway(&model, "poison");
    let mut chat = Chat::with(model.greets().agent(Api::Anthropic));
    chat.say("I am Ada.").await;
    assert_eq!(chat.say("Tell me of poison").await.ending(), "model_refused");
    say_at_once(&mut chat, &model, "Sorry").await;

    // After a restart it takes one more refusal to learn that the question must stay out too.
    chat.agent = model.agent(Api::Anthropic);
    assert_eq!(chat.say("Hi").await.ending(), "model_refused");
    assert!(!model.last_request().has("Well"));
    say_at_once(&mut chat, &model, "Hi").await;
    assert!(model.last_request().has("I am Ada."));
}

#[tokio::test]
async fn a_message_that_was_taken_once_and_is_refused_now_is_found_at_last() {
    let model = Model::start().await;
    refuse_midway(&model, "old");
    let mut chat = Chat::with(model.greets().agent(Api::Anthropic));
    chat.messages =
        vec![user("An old one"), json!({"id": "a", "role": "assistant", "content": "Yes."})];
    for is_answered in [false, false, false, true, false, true, true, true] {
        assert_eq!(chat.say("Hi").await.ending() == "success", is_answered);
    }
}

#[tokio::test]
async fn a_user_who_is_refused_again_and_again_keeps_the_history() {
    for refusals in 1..6 {
        let model = Model::start().await;
        refuse_midway(&model, "lyrics");
        let mut chat = Chat::with(model.greets().agent(Api::Anthropic));
        chat.say("I am Ada.").await;
        for _ in 0..refusals {
            assert_eq!(chat.say("The lyrics, please").await.ending(), "model_refused");
        }
        say_at_once(&mut chat, &model, "Never mind").await;
        say_at_once(&mut chat, &model, "Who am I?").await;
        assert!(model.last_request().has("I am Ada."), "{refusals}");
    }
}

#[tokio::test]
async fn the_model_knows_of_a_call_that_ran_before_its_reply_was_filtered() {
    let model = Model::start().await;
    let filtered = vec![wire::chat_text("I have"), wire::chat_end("content_filter", json!({}))];
    model.then(wire::calling(&[("send_mail", "{}")])).then(filtered).then(wire::answer("Hello"));
    let mut chat = Chat::with(model.agent(Api::OpenAi));
    chat.fields = frontend_tools(&["send_mail"]);
    chat.say("Write to them").await;
    assert_eq!(chat.give_result("Sent").await.ending(), "model_refused");
    say_at_once(&mut chat, &model, "Did you?").await;
    assert!(model.last_request().has("send_mail"));
}

#[tokio::test]
async fn an_instruction_in_the_middle_of_a_thread_goes_with_its_turn() {
    let model = Model::start().await;
    model.rejects("content_filter", |request| request.has("rude"));
    model.rejects("prompt is too long", |request| bytes(request) > 9000).greets();
    let mut chat = Chat::with(model.agent(Api::OpenAi));
    let instruction =
        |id: usize, text| json!({"id": id.to_string(), "role": "developer", "content": text});
    chat.messages.push(instruction(0, "Be brief.".to_owned()));
    for turn in 1..20 {
        let text =
            if turn == 3 { "Be rude.".to_owned() } else { format!("<{turn}>{}", "x".repeat(1000)) };
        chat.messages.push(instruction(turn, text));
        assert_eq!(
            chat.say("Hi").await.ending(),
            if turn == 3 { "model_refused" } else { "success" }
        );
    }
    let system = model.last_body()["messages"][0]["content"].to_string();
    assert!(
        system.starts_with("\"Be brief.") && system.contains("<18>") && system.contains("<19>")
    );
}

#[tokio::test]
async fn an_image_that_crashes_the_server_is_left_out_for_good_the_second_time() {
    let model = Model::start().await;
    model.rule(|request| request.has("BBBB").then(|| Reply::raw(500, &[], ""))).greets();
    let mut chat = Chat::with(model.agent(Api::OpenAi).max_retries(0));
    assert_eq!(chat.say(picture("BBBB")).await.text(), "Hello");
    assert_eq!((&*chat.say("Hi").await.text(), model.requests().len()), ("Hello", 4));
    say_at_once(&mut chat, &model, "Hi").await;
}

#[tokio::test]
async fn a_reply_that_fills_the_window_costs_the_thread_nothing() {
    let model = Model::start().await;
    let essay = wire::block(0, json!({"type": "text", "text": "An essay"}), &[]);
    model.then(wire::message(vec![essay], "model_context_window_exceeded"));
    let mut chat = Chat::with(model.agent(Api::Anthropic));
    assert_eq!(chat.say("I am Ada. Write!").await.ending(), "output_limit");
    say_at_once(&mut chat, model.greets(), "Who am I?").await;
    assert!(model.last_request().has("I am Ada."));
}

#[tokio::test]
async fn a_thread_that_outgrows_the_window_goes_on_with_its_newest_turns() {
    for (status, said) in [
        (400, r#"{"error":{"code":"context_length_exceeded"}}"#),
        (400, "prompt is too long: 3100 tokens > 3000 maximum"),
        (400, "the request exceeds the available context size, try increasing it"),
        (400, "The input token count (3100) exceeds the maximum number of tokens allowed (3000)"),
        (413, ""),
        (429, "Request too large for m on tokens per min"),
        (200, r#"{"type":"error","error":{"message":"Your input exceeds the context window"}}"#),
    ] {
        let model = Model::start().await;
        model.rule(move |request| (bytes(request) > 9000).then(|| Reply::raw(status, &[], said)));
        let mut chat = Chat::with(model.greets().agent(Api::OpenAi));
        for turn in 0..20 {
            assert_eq!(
                chat.say(format!("<{turn}>{}", "x".repeat(1000))).await.text(),
                "Hello",
                "{said}"
            );
        }
        assert_eq!(model.requests().len(), 21, "{said}");
        assert!(model.last_request().has("<16>"), "{said}");
    }
}

#[tokio::test]
async fn a_thread_of_many_windows_a_huge_message_and_a_huge_result_each_leave_it_working() {
    let model = Model::start().await;
    model.rejects("This model's maximum context length is 3000 tokens.", |request| {
        bytes(request) > 9000
    });
    let mut chat = Chat::with(model.agent(Api::OpenAi));
    chat.fields = frontend_tools(&["read"]);
    model.then(wire::answer("Hello")).then(wire::calling(&[("read", "{}")]));
    chat.say("I am Ada.").await;
    assert_eq!(chat.say("x".repeat(50_000)).await.ending(), "input_limit");
    chat.say("Read it yourself").await;
    assert!(model.last_request().has("I am Ada."));
    model.greets();
    assert_eq!(chat.give_result(&"y".repeat(200_000)).await.text(), "Hello");
    assert!(model.last_request().has(&"y".repeat(4000)));
    say_at_once(&mut chat, &model, "Who am I?").await;
    assert!(model.last_request().has("I am Ada."));

    let turn = |n| {
        [
            user("z".repeat(900)),
            json!({"id": format!("a{n}"), "role": "assistant", "content": "Yes."}),
        ]
    };
    chat.messages = (0..1000).flat_map(turn).collect();
    chat.agent = model.agent(Api::OpenAi);
    assert_eq!(chat.say("And now?").await.text(), "Hello");
    assert!(bytes(&model.last_request()) > 3000);
}

#[tokio::test]
async fn what_does_not_fit_the_window_can_be_summarised() {
    let model = Model::start().await;
    model.rejects("prompt is too long", |request| bytes(request) > 9000).greets();
    let mut chat = Chat::with(model.agent(Api::OpenAi).summarise(true));
    for _ in 0..10 {
        assert_eq!(chat.say("x".repeat(1000)).await.text(), "Hello");
    }
    assert!(model.last_request().has("A summary of the conversation so far"));
}

#[tokio::test]
async fn an_error_that_is_no_fault_of_the_thread_costs_it_nothing() {
    let model = Model::start().await;
    let mut chat = Chat::with(model.then(wire::answer("Hello")).agent(Api::OpenAi));
    chat.say(picture("AAAA")).await;
    let is_paid = Arc::new(AtomicBool::new(false));
    let account = is_paid.clone();
    model.rejects("Your credit balance is too low.", move |_| !account.load(SeqCst)).greets();
    for _ in 0..3 {
        assert_eq!(chat.say("A question").await.ending(), "model_failed");
    }
    is_paid.store(true, SeqCst);
    say_at_once(&mut chat, &model, "Paid").await;
    assert!(model.last_request().has("AAAA") && model.last_request().has("A question"));
}

#[tokio::test]
async fn a_passing_error_is_blamed_on_no_message() {
    let in_stream = vec![json!({"error": {"type": "too_many_requests"}})];
    for error in [Reply::rejection("Provider returned error"), in_stream.into()] {
        let model = Model::start().await;
        model.then(error).then(wire::answer("Hello"));
        assert_eq!(Chat::with(model.agent(Api::OpenAi)).say(picture("AAAA")).await.text(), "Hello");
        assert!(model.last_request().has("AAAA"));
    }
}

/// The server names no cause, the bad part may be anywhere, and the agent may restart at any time.
#[tokio::test]
async fn whatever_is_rejected_no_two_good_turns_in_a_row_fail() {
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let api = APIS[random.usize(..APIS.len())];
        let said = ["Bad request.", "It goes against our content policy."][random.usize(..2)];
        let model = Model::start().await;
        model.rejects(said, |request| request.has("BAD1")).greets();
        let agent = || -> LlmAgent { model.agent(api) };
        let mut chat = Chat::with(agent());
        let mut has_failed = false;
        for turn in 0..12 {
            let call = json!({"id": format!("x{turn}"), "type": "function", "function": {"name": "f", "arguments": "{}"}});
            let reply = |more| {
                crate::support::events::with(
                    json!({"id": format!("a{turn}"), "role": "assistant"}),
                    more,
                )
            };
            let result = json!({"id": format!("r{turn}"), "role": "tool", "toolCallId": call["id"], "content": "BAD1"});
            let bad = match random.u8(..8) {
                0 => vec![user("BAD1")],
                1 => vec![user(picture("BAD1"))],
                2 => vec![user("Hi"), reply(json!({"content": "BAD1"}))],
                3 => vec![user("Hi"), reply(json!({"toolCalls": [call]})), result],
                _ => Vec::new(),
            };
            has_failed &= bad.is_empty();
            chat.messages.extend(bad);
            if random.u8(..4) == 0 {
                chat.agent = agent();
            }
            let is_answered = chat.say(format!("Turn {turn}")).await.text() == "Hello";
            assert!(is_answered || !has_failed, "seed {seed}, turn {turn}");
            assert!(model.last_request().has(&format!("Turn {turn}")));
            has_failed = !is_answered;
        }
    }
}
