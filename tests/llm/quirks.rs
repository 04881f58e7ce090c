//! What real servers send in place of what their API's documentation says.

use runbus::llm::{Api, HttpProvider, LlmAgent};
use serde_json::{Value, json};

use crate::peers::wire::{self, APIS, chat, chat_call as call, chat_end, chat_text, done};
use crate::peers::{Model, Reply, Watched, frontend_tools, of_each, typed, user, watch};

const ONE: &str = r#"{"n":1}"#;
const TWO: &str = r#"{"n":2}"#;

async fn run(api: Api, reply: impl Into<Reply>) -> Watched {
    let agent = Model::start().await.then(reply).agent(api).max_retries(0);
    watch(agent.answer(typed(frontend_tools(&["a", "b"])))).await
}

/// The chunks must amount to these calls, each pending under an id of its own.
async fn assert_calls(api: Api, chunks: Vec<Value>, expected: &[(&str, &str)]) {
    let watched = run(api, [chunks, vec![done()]].concat()).await;
    let expected: Vec<_> =
        expected.iter().map(|&(name, json)| (name.to_owned(), json.to_owned())).collect();
    assert_eq!(watched.calls(), expected);
    let ids = of_each(&watched.seen, "TOOL_CALL_START", "toolCallId");
    assert_eq!(watched.seen.last()["outcome"]["pendingToolCallIds"], json!(ids));
    assert!(ids.iter().all(|id| id != ""));
}

macro_rules! two_calls {
    ($($name:ident: $second:literal, [$($piece:expr),* $(,)?];)*) => {$(
        #[tokio::test]
        async fn $name() {
            assert_calls(Api::OpenAi, vec![$($piece),*], &[("a", ONE), ($second, TWO)]).await;
        }
    )*};
}

fn both_calls(id: impl Fn(&str) -> Value) -> Value {
    let whole = |own, name, arguments| json!({"id": id(own), "function": {"name": name, "arguments": arguments}});
    json!({"tool_calls": [whole("c1", "a", ONE), whole("c2", "b", TWO)]})
}

two_calls! {
    calls_interleave: "b", [call(0, "c1", "a", "{\"n\""), call(1, "c2", "b", "{\"n\""), call(0, (), (), ":1}"), call(1, (), (), ":2}")];
    the_index_is_missing: "b", [call((), "c1", "a", "{\"n\""), call((), (), (), ":1}"), call((), "c2", "b", TWO)];
    the_index_is_always_0: "a", [call(0, "c1", "a", ONE), call(0, "c2", "a", ""), call(0, (), (), TWO)];
    the_index_counts_from_1: "b", [call(1, "c1", "a", ONE), call(2, "c2", "b", TWO)];
    the_id_is_missing: "a", [call(0, (), "a", "{\"n\""), call(0, (), (), ":1}"), call(1, (), "a", TWO)];
    the_id_is_empty: "b", [call(0, "", "a", "{\"n\""), call(0, "", "", ":1}"), call(1, "", "b", TWO)];
    id_and_index_are_both_useless: "a", [call(0, "", "a", ONE), call(0, "", "a", ""), call(0, "", "", "{\"n\""), call(0, "", "", ":2}")];
    id_and_name_are_on_every_chunk: "b", [call(0, "c1", "a", "{\"n\""), call(0, "c1", "a", ":1}"), call(0, "c1", "a", ""), call(1, "c2", "b", TWO)];
    two_calls_share_an_id: "a", [call(0, "c", "a", ONE), call(1, "c", "a", ""), call(1, "c", (), TWO)];
    every_chunk_has_a_new_id: "b", [call(0, "c1", "a", "{\"n\""), call(0, "c9", (), ":1}"), call(1, "c2", "b", TWO)];
    the_name_comes_late: "b", [call(0, "c1", (), "{\"n\""), call(0, (), "a", ":1}"), call(1, "c2", "b", TWO)];
    empty_braces_come_first: "b", [call(0, "c1", "a", "{}"), call(0, "c1", "a", ONE), call(1, "c2", "b", TWO)];
    arguments_are_an_object: "b", [chat(json!({"tool_calls": [{"id": "c1", "function": {"name": "a", "arguments": {"n": 1}}}]})), call(1, "c2", "b", TWO)];
    arguments_are_in_a_fence: "b", [call(0, "c1", "a", "```json\n{\"n\""), call(0, (), (), ":1}\n```"), call(1, "c2", "b", "{\"n\":2} Done.")];
    the_finish_reason_is_wrong: "b", [chat_end("stop", both_calls(|id| id.into()))];
    the_finish_reason_is_on_every_chunk: "b", [call(0, "c1", "a", ONE), chat_end("tool_calls", json!({})), call(1, "c2", "b", TWO), chat_end("tool_calls", json!({}))];
    the_last_chunk_repeats_the_calls: "b", [call(0, "c1", "a", ONE), call(1, "c2", "b", TWO), chat_end("tool_calls", both_calls(|id| id.into()))];
    the_last_chunk_repeats_calls_with_no_ids: "b", [call(0, (), "a", ONE), call(1, (), "b", TWO), chat_end("tool_calls", both_calls(|_| Value::Null))];
}

#[tokio::test]
async fn an_id_from_an_earlier_turn_is_not_used_again() {
    let model = Model::start().await;
    model
        .then(wire::calling(&[("double", ONE)]))
        .then(wire::calling(&[("double", TWO)]))
        .then(wire::answer("Done"));
    let watched = watch(model.agent(Api::OpenAi).tool(crate::peers::double()).ask("Hi")).await;
    assert_eq!(watched.calls(), [("double".into(), ONE.into()), ("double".into(), TWO.into())]);
    let sent = model.last_body()["messages"].clone();
    assert_eq!((&sent[2]["content"], &sent[4]["content"]), (&json!("2"), &json!("4")));
    assert_eq!(sent[3]["tool_calls"][0]["id"], sent[4]["tool_call_id"]);
}

#[tokio::test]
async fn chunks_lack_choices_or_a_delta() {
    let chunks = vec![
        json!({"prompt_filter_results": []}),
        json!({"choices": [], "usage": null, "error": null}),
        chat_text("Hel"),
        json!({"choices": null}),
        json!({"choices": [{"index": 0, "finish_reason": ""}]}),
        chat(json!({"content": null, "tool_calls": null})),
        chat(json!({"tool_calls": [{"index": 0, "function": {}}]})),
        chat_text("lo"),
        json!({"choices": [{"delta": null, "finish_reason": "stop"}]}),
        done(),
    ];
    let watched = run(Api::OpenAi, chunks).await;
    assert_eq!((watched.seen.text(), watched.seen.ending()), ("Hello".into(), "success".into()));
    assert_eq!(watched.seen.last().get("usage"), None);
}

#[tokio::test]
async fn the_finish_reason_or_the_last_line_is_absent_or_wrong() {
    for ending in [
        vec![done()],
        vec![chat_end("stop", json!({}))],
        vec![chat_end("EOS", json!({}))],
        vec![chat_end("tool_calls", json!({})), done()],
    ] {
        let watched = run(Api::OpenAi, [vec![chat_text("Hello")], ending].concat()).await;
        assert_eq!(watched.answer().text, "Hello");
    }
}

#[tokio::test]
async fn the_connection_stays_open_after_the_reply() {
    for last in [done(), chat_end("stop", json!({}))] {
        let (reply, _open) = Reply::held(vec![chat_text("Hello"), last]);
        let watched = tokio::time::timeout(crate::support::TIMEOUT, run(Api::OpenAi, reply)).await;
        assert_eq!(watched.unwrap().answer().text, "Hello");
    }
}

#[tokio::test]
async fn the_server_goes_on_pinging_after_the_reply() {
    let (reply, more) = Reply::held(vec![chat_text("Hello"), chat_end("stop", json!({}))]);
    tokio::spawn(async move {
        let mut pace = tokio::time::interval(std::time::Duration::from_millis(100));
        while more.send(vec![json!({"choices": []})]).await.is_ok() {
            pace.tick().await;
        }
    });
    let watched = tokio::time::timeout(crate::support::TIMEOUT, run(Api::OpenAi, reply)).await;
    assert_eq!(watched.unwrap().answer().text, "Hello");
}

#[tokio::test]
async fn a_finish_reason_that_says_nothing_makes_no_success_of_a_broken_stream() {
    for reason in ["stop", "null"] {
        let piece = |text| chat_end(reason, json!({"content": text}));
        let whole = run(Api::OpenAi, vec![piece("Hel"), piece("lo"), done()]).await;
        assert_eq!(whole.answer().text, "Hello");

        let (mut wire, body) = futures::channel::mpsc::channel(2);
        wire.try_send(Ok(format!("data: {}\n\n", piece("Hel")))).unwrap();
        let reply = Reply::raw(200, &[], axum::body::Body::from_stream(body));
        let agent = Model::start().await.then(reply).agent(Api::OpenAi);
        let broken = agent.ask("Hi").on_event(|event| {
            if let runbus::Event::TextMessageContent(_) = event {
                wire.try_send(Err("the connection breaks")).unwrap();
            }
        });
        assert_eq!(broken.await.unwrap_err().code(), "model_failed", "{reason}");
    }
}

#[tokio::test]
async fn a_character_is_cut_in_two() {
    let halved = |chunk: Value| {
        chunk.to_string().replace("HIGH", r"\ud83d").replace("LOW", r"\ude00").into()
    };
    let chunks = [
        chat_text("a HIGH"),
        chat_text("LOWHIGH"),
        chat_text(""),
        chat_text("LOW LOW HIGHLOW"),
        call(0, "c", "a", r#"{"n":"HIGH"#),
        call(0, (), (), r#"LOW"}"#),
    ];
    let watched = run(Api::OpenAi, [chunks.map(halved).to_vec(), vec![done()]].concat()).await;
    assert_eq!(watched.seen.text(), "a 😀😀 \u{fffd} 😀");
    assert_eq!(watched.calls(), [("a".into(), r#"{"n":"😀"}"#.into())]);
}

#[tokio::test]
async fn lines_end_in_crlf_and_the_last_has_no_end() {
    let body = format!("\u{feff}: ping\r\n\r\ndata:{}\r\n\r\ndata: [DONE]", chat_text("Hello"));
    assert_eq!(run(Api::OpenAi, Reply::raw(200, &[], body)).await.answer().text, "Hello");
}

#[tokio::test]
async fn the_last_chunk_repeats_the_whole_message() {
    let as_message =
        json!({"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}]});
    for last in [chat_end("stop", json!({"content": "Hello"})), as_message.clone()] {
        let watched = run(Api::OpenAi, vec![chat_text("Hel"), chat_text("lo"), last, done()]).await;
        assert_eq!(watched.seen.text(), "Hello");
    }
    let laughter = vec![chat_text("ha"), chat_end("stop", json!({"content": "ha"}))];
    assert_eq!(run(Api::OpenAi, laughter).await.seen.text(), "haha");
    let unstreamed = Reply::raw(200, &[], as_message.to_string());
    assert_eq!(run(Api::OpenAi, unstreamed).await.answer().text, "Hello");
}

#[tokio::test]
async fn a_response_comes_only_in_its_last_chunk() {
    let last = wire::reply(Api::OpenAiResponses, "Hello", &[("a", ONE), ("b", "")]).pop().unwrap();
    assert_calls(Api::OpenAiResponses, vec![last.clone()], &[("a", ONE), ("b", "{}")]).await;
    assert_eq!(run(Api::OpenAiResponses, vec![last]).await.seen.text(), "Hello");
}

#[tokio::test]
async fn anthropic_arguments_are_empty() {
    let tool = |id, name| json!({"type": "tool_use", "id": id, "name": name, "input": {}});
    let nothing = json!({"type": "input_json_delta", "partial_json": ""});
    let blocks =
        vec![wire::block(0, tool("c1", "a"), &[nothing]), wire::block(1, tool("c2", "b"), &[])];
    assert_calls(Api::Anthropic, wire::message(blocks, "tool_use"), &[("a", "{}"), ("b", "{}")])
        .await;
}

#[tokio::test]
async fn reasoning_has_many_names() {
    for delta in [
        json!({"reasoning": "Hm.", "content": ""}),
        json!({"reasoning_content": "Hm.", "reasoning": null}),
        json!({"reasoning_content": "Hm.", "reasoning": "Hm."}),
        json!({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]}),
    ] {
        let watched = run(Api::OpenAi, vec![chat(delta), chat_text("Hello"), done()]).await;
        assert_eq!(of_each(&watched.seen, "REASONING_MESSAGE_CONTENT", "delta"), ["Hm."]);
        assert_eq!(watched.answer().text, "Hello");
    }
}

#[tokio::test]
async fn reasoning_is_counted_in_the_total_only() {
    let usage = json!({"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 30, "completion_tokens_details": {"reasoning_tokens": 20}});
    let watched = run(Api::OpenAi, vec![chat_text("Hi"), json!({"usage": usage}), done()]).await;
    let usage = &watched.answer().usage[0];
    assert_eq!(
        (usage.output_tokens, usage.reasoning_tokens, usage.total_tokens),
        (Some(23), Some(20), Some(30))
    );
}

/// The next run's request, from a client that answers the call and keeps no reasoning messages.
async fn sent_back(api: Api, reply: Vec<Value>, next_model: &str) -> Value {
    let held = run(api, reply).await.seen.transcript()["messages"].clone();
    let assistant =
        held.as_array().unwrap().iter().find(|held| held["role"] == "assistant").unwrap();
    let result = json!({"id": "r", "role": "tool", "toolCallId": assistant["toolCalls"][0]["id"], "content": "ok"});
    let model = Model::start().await;
    let agent = LlmAgent::new(
        HttpProvider::new(api, &model.then(wire::reply(api, "Done", &[])).url, next_model).unwrap(),
    );
    agent.answer(typed(json!({"messages": [user("Hi"), assistant, result]}))).await.unwrap();
    model.last_body()
}

#[tokio::test]
async fn reasoning_goes_back_in_the_next_run_to_its_own_model_only() {
    for api in APIS {
        let reply = wire::reply(api, "", &[("a", ONE)]);
        let body = sent_back(api, reply.clone(), "m").await.to_string();
        assert!(
            body.contains("Hm.") && (body.contains("signed") || body.contains("reasoning_content")),
            "{body}"
        );
        let body = sent_back(api, reply, "another").await.to_string();
        assert!(!body.contains("Hm.") && !body.contains("signed"), "{body}");
    }
}

#[tokio::test]
async fn chat_signatures_go_back() {
    let detail = |more: Value| {
        crate::support::events::with(json!({"type": "reasoning.text", "index": 0}), more)
    };
    let mut signed = call(0, "c1", "a", ONE);
    signed["choices"][0]["delta"]["tool_calls"][0]["extra_content"] =
        json!({"google": {"thought_signature": "g"}});
    let reply = vec![
        chat(json!({"reasoning": "H", "reasoning_details": [detail(json!({"text": "H"}))]})),
        chat(json!({"reasoning": "m.", "reasoning_details": [detail(json!({"text": "m."}))]})),
        chat(json!({"reasoning_details": [detail(json!({"signature": "s"}))]})),
        signed,
        done(),
    ];
    let sent = sent_back(Api::OpenAi, reply, "m").await["messages"][1].clone();
    assert_eq!((&sent["reasoning"], sent.get("reasoning_content")), (&json!("Hm."), None));
    assert_eq!(
        sent["reasoning_details"],
        json!([detail(json!({"text": "Hm.", "signature": "s"}))])
    );
    assert_eq!(sent["tool_calls"][0]["extra_content"]["google"]["thought_signature"], "g");
}

#[tokio::test]
async fn redacted_thinking_goes_back_where_it_was() {
    let blocks = [
        json!({"type": "thinking", "thinking": "", "signature": "s"}),
        json!({"type": "text", "text": "So."}),
        json!({"type": "redacted_thinking", "data": "xyz"}),
        json!({"type": "tool_use", "id": "c1", "name": "a", "input": {"n": 1}}),
    ];
    let streamed = blocks.iter().enumerate().map(|(at, start)| wire::block(at, start.clone(), &[]));
    let body = sent_back(Api::Anthropic, wire::message(streamed.collect(), "tool_use"), "m").await;
    assert_eq!(body["messages"][1]["content"], json!(blocks));
}

#[tokio::test]
async fn an_error_comes_inside_http_200() {
    let error = json!({"message": format!("bad key {}", Model::KEY), "type": "server_error"});
    for (api, chunk) in [
        (Api::OpenAi, json!({"error": error})),
        (Api::OpenAi, json!({"error": error["message"]})),
        (Api::OpenAi, json!({"object": "error", "message": error["message"]})),
        (Api::OpenAi, json!({"choices": [{"finish_reason": "error", "error": error}]})),
        (Api::Anthropic, json!({"type": "error", "error": error})),
        (Api::OpenAiResponses, json!({"type": "error", "message": error["message"]})),
        (Api::OpenAiResponses, json!({"type": "response.failed", "response": {"error": error}})),
    ] {
        let model = Model::start().await;
        model.then([up_to_first_text(api), vec![chunk.clone(), done()]].concat());
        let streamed = watch(model.agent(api).ask("Hi")).await;
        assert_eq!((&*streamed.seen.text(), model.requests().len()), ("He", 1));
        for watched in [streamed, run(api, Reply::raw(200, &[], chunk.to_string())).await] {
            assert_eq!(watched.seen.last()["message"], "the model's server reported an error");
            let cause =
                std::error::Error::source(&watched.result.unwrap_err()).unwrap().to_string();
            assert!(cause.contains("bad key [secret]"), "{cause}");
        }
    }
}

fn up_to_first_text(api: Api) -> Vec<Value> {
    let chunks = wire::reply(api, "Hello", &[]);
    chunks[..=chunks.iter().position(|chunk| chunk.to_string().contains("\"He\"")).unwrap()]
        .to_vec()
}

#[tokio::test]
async fn a_stream_just_stops() {
    for api in APIS {
        let chunks = wire::reply(api, "Hello", &[("a", ONE)]);
        let ends = ["\"stop\"", "end_turn", "response.completed"];
        let end =
            chunks.iter().position(|chunk| ends.iter().any(|end| chunk.to_string().contains(end)));
        for kept in 0..=end.unwrap() {
            let watched = run(api, chunks[..kept].to_vec()).await;
            assert_eq!(watched.seen.ending(), "model_failed", "{api:?} after {kept} chunks");
            assert!(of_each(&watched.seen, "TOOL_CALL_END", "type").is_empty());
        }
        assert_eq!(run(api, up_to_first_text(api)).await.seen.text(), "He");
    }
    let page = Reply::raw(200, &[("content-type", "text/html")], "<html>Sign in</html>");
    let seen = run(Api::OpenAi, page).await.seen;
    assert_eq!(seen.ending(), "model_failed");
    assert!(seen.last()["message"].as_str().unwrap().contains("HTML"));
}

#[tokio::test]
async fn an_answer_that_is_cut_short_is_no_success() {
    let incomplete = |reason| json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": reason}}});
    let stopped = |reason| json!({"type": "message_delta", "delta": {"stop_reason": reason}});
    for (api, end, code) in [
        (Api::OpenAi, chat_end("length", json!({})), "output_limit"),
        (Api::OpenAiResponses, incomplete("max_output_tokens"), "output_limit"),
        (Api::Anthropic, stopped("max_tokens"), "output_limit"),
        (Api::Azure, chat_end("content_filter", json!({})), "model_refused"),
        (Api::OpenAiResponses, incomplete("content_filter"), "model_refused"),
        (Api::Anthropic, stopped("refusal"), "model_refused"),
        (Api::OpenAi, chat_end("content_filter: RECITATION", json!({})), "model_refused"),
        (Api::OpenAi, chat_end("SAFETY", json!({})), "model_refused"),
        (
            Api::OpenAi,
            chat_end("function_call_filter: MALFORMED_FUNCTION_CALL", json!({})),
            "model_failed",
        ),
        (Api::OpenAi, chat_end("insufficient_system_resource", json!({})), "model_failed"),
        (Api::OpenAi, chat_end("abort", json!({})), "model_failed"),
        (Api::OpenAi, chat_end("a reason of tomorrow", json!({})), "model_failed"),
        (Api::OpenAiResponses, incomplete("reasoning_deadline_exceeded"), "model_failed"),
        (Api::Anthropic, stopped("schema_enforcement_failed"), "model_failed"),
        (Api::Anthropic, stopped("pause_turn"), "output_limit"),
        (Api::Anthropic, stopped("model_context_window_exceeded"), "output_limit"),
    ] {
        let watched = run(api, [up_to_first_text(api), vec![end]].concat()).await;
        assert_eq!((&*watched.seen.text(), &*watched.seen.ending()), ("He", code));
    }
}

#[tokio::test]
async fn a_refusal_in_words_is_shown_and_its_tokens_are_counted() {
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 5, "prompt_cache_hit_tokens": 3});
    let in_chat = vec![
        chat(json!({"refusal": "I cannot."})),
        chat_end("stop", json!({})),
        json!({"choices": [], "usage": usage}),
    ];
    let message =
        json!({"type": "message", "content": [{"type": "refusal", "refusal": "I cannot."}]});
    let in_responses = vec![wire::completed(vec![message])];
    for (api, reply) in [(Api::OpenAi, in_chat), (Api::OpenAiResponses, in_responses)] {
        let seen = run(api, reply).await.seen;
        assert_eq!((&*seen.text(), &*seen.ending()), ("I cannot.", "model_refused"));
        let usage = &seen.last()["usage"][0];
        assert_eq!([&usage["totalTokens"], &usage["cachedInputTokens"]], [15, 3]);
    }
}
