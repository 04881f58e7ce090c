//! Each provider by the book: the tool loop, what a request holds, and retries.

use std::time::Duration;

use runbus::llm::{Api, LlmAgent};
use serde_json::{Value, json};

use crate::peers::wire::{self, APIS};
use crate::peers::{Model, Reply, double, frontend_tools, of_each, typed, user, watch};

/// Makes a run whose first reply has two calls, and gives the bodies of its two requests.
async fn tool_loop(api: Api, path: &str, key: (&str, &str)) -> (Value, Value) {
    let model = Model::start().await;
    let calls = [("double", r#"{"n":2}"#), ("double", r#"{"n":5}"#)];
    model.then(wire::reply(api, "Let me see.", &calls)).then(wire::reply(api, "4 and 10", &[]));
    let provider =
        model.provider(api).header("X-Team", "blue").unwrap().extra_body("seed", json!(7));
    let agent = LlmAgent::new(provider).system_prompt("Be brief.").temperature(0.2);
    let watched = watch(agent.max_output_tokens(99).tool(double()).ask("Hi")).await;

    let answer = watched.answer();
    assert_eq!(answer.text, "4 and 10");
    assert_eq!(json!(answer.messages[1..]), watched.seen.transcript()["messages"]);
    assert_eq!(of_each(&watched.seen, "REASONING_MESSAGE_CONTENT", "delta"), ["Hm.", "Hm."]);
    assert_eq!(
        of_each(&watched.seen, "TEXT_MESSAGE_CONTENT", "delta"),
        ["Let m", "e see.", "4 an", "d 10"]
    );
    assert_eq!(
        of_each(&watched.seen, "TOOL_CALL_ARGS", "delta"),
        ["{\"n", "\":2}", "{\"n", "\":5}"]
    );
    let usage = &watched.seen.last()["usage"];
    let counts = ["inputTokens", "outputTokens", "totalTokens", "cachedInputTokens"];
    assert_eq!(counts.map(|count| usage[0][count].clone()), [20, 10, 30, 6]);
    assert_eq!(usage[0]["cacheWriteInputTokens"], json!((api == Api::Anthropic).then_some(4)));
    assert_eq!(usage[0]["reasoningTokens"], 2);
    assert_eq!((&usage[0]["model"], &usage[1]), (&json!("m"), &Value::Null));

    let [first, second] = &model.requests()[..] else { panic!("there were not two requests") };
    assert_eq!(first.path, path);
    assert_eq!(first.headers[key.0], format!("{}{}", key.1, Model::KEY));
    assert_eq!(first.headers["x-team"], "blue");
    assert_eq!(
        ["model", "temperature", "seed", "stream"].map(|name| first.body[name].clone()),
        [json!("m"), json!(0.2), json!(7), json!(true)]
    );
    (first.body.clone(), second.body.clone())
}

fn chat_history() -> Value {
    let call = |id, n| json!({"id": id, "type": "function", "function": {"name": "double", "arguments": format!("{{\"n\":{n}}}")}});
    json!([
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Let me see.", "tool_calls": [call("c0", 2), call("c1", 5)], "reasoning_content": "Hm."},
        {"role": "tool", "tool_call_id": "c0", "content": "4"},
        {"role": "tool", "tool_call_id": "c1", "content": "10"},
    ])
}

#[tokio::test]
async fn the_loop_runs_on_chat_completions() {
    let (first, second) =
        tool_loop(Api::OpenAi, "/v1/chat/completions", ("authorization", "Bearer ")).await;
    assert_eq!(first["max_tokens"], 99);
    assert_eq!(first["stream_options"]["include_usage"], true);
    assert_eq!(first["tools"][0]["function"]["parameters"]["properties"]["n"]["type"], "integer");
    assert_eq!(second["messages"], chat_history());
}

#[tokio::test]
async fn the_loop_runs_on_azure() {
    let (first, second) =
        tool_loop(Api::Azure, "/openai/v1/chat/completions", ("api-key", "")).await;
    assert_eq!((&first["max_completion_tokens"], first.get("max_tokens")), (&json!(99), None));
    assert_eq!(second["messages"], chat_history());
}

#[tokio::test]
async fn the_loop_runs_on_responses() {
    let (first, second) =
        tool_loop(Api::OpenAiResponses, "/v1/responses", ("authorization", "Bearer ")).await;
    assert_eq!(
        (&first["instructions"], &first["max_output_tokens"]),
        (&json!("Be brief."), &json!(99))
    );
    assert_eq!(
        (&first["store"], &first["include"]),
        (&json!(false), &json!(["reasoning.encrypted_content"]))
    );
    assert_eq!(
        (&first["tools"][0]["name"], &first["tools"][0]["strict"]),
        (&json!("double"), &json!(false))
    );
    let expected = json!([
        {"type": "message", "role": "user", "content": "Hi"},
        {"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": "Hm."}], "encrypted_content": "signed"},
        {"type": "message", "role": "assistant", "content": "Let me see."},
        {"type": "function_call", "call_id": "c0", "name": "double", "arguments": "{\"n\":2}"},
        {"type": "function_call", "call_id": "c1", "name": "double", "arguments": "{\"n\":5}"},
        {"type": "function_call_output", "call_id": "c0", "output": "4"},
        {"type": "function_call_output", "call_id": "c1", "output": "10"},
    ]);
    assert_eq!(second["input"], expected);
}

#[tokio::test]
async fn the_loop_runs_on_anthropic() {
    let (first, second) = tool_loop(Api::Anthropic, "/v1/messages", ("x-api-key", "")).await;
    assert_eq!(
        (&first["system"][0]["text"], &first["max_tokens"]),
        (&json!("Be brief."), &json!(99))
    );
    assert_eq!(first["tools"][0]["input_schema"]["type"], "object");
    let expected = json!([
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        {"role": "assistant", "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "signed"},
            {"type": "text", "text": "Let me see."},
            {"type": "tool_use", "id": "c0", "name": "double", "input": {"n": 2}},
            {"type": "tool_use", "id": "c1", "name": "double", "input": {"n": 5}},
        ]},
        {"role": "user", "content": [
            {"type": "tool_result", "tool_use_id": "c0", "content": "4", "is_error": false},
            {"type": "tool_result", "tool_use_id": "c1", "content": "10", "is_error": false},
        ]},
    ]);
    assert_eq!(second["messages"], expected);
}

#[tokio::test]
async fn images_go_to_a_model_that_takes_them() {
    let parts = json!([
        {"type": "text", "text": "What is this?"},
        {"type": "image", "source": {"type": "data", "value": "AAAA", "mimeType": "image/png"}},
        {"type": "audio", "source": {"type": "data", "value": "BBBB", "mimeType": "audio/wav"}},
    ]);
    let url = "data:image/png;base64,AAAA";
    for (api, image) in [
        (Api::OpenAi, json!({"type": "image_url", "image_url": {"url": url}})),
        (Api::OpenAiResponses, json!({"type": "input_image", "image_url": url, "detail": "auto"})),
        (
            Api::Anthropic,
            json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}),
        ),
    ] {
        let model = Model::start().await;
        let input = typed(json!({"messages": [user(parts.clone())]}));
        model.then(wire::reply(api, "A dot", &[])).then(wire::reply(api, "No idea", &[]));
        model.agent(api).answer(input.clone()).await.unwrap();
        let body = model.last_body();
        assert_eq!(body.get("messages").unwrap_or(&body["input"])[0]["content"][1], image);
        assert!(!body.to_string().contains("BBBB") && body.get("tools").is_none());

        model.agent(api).images(false).answer(input).await.unwrap();
        let body = model.last_body().to_string();
        assert!(
            !body.contains("AAAA") && body.contains("An image that you cannot be given"),
            "{body}"
        );
    }
}

#[tokio::test]
async fn pieces_reach_the_viewer_before_the_reply_has_ended() {
    for api in APIS {
        let model = Model::start().await;
        let mut chunks = wire::reply(api, "Hello", &[("a", r#"{"n":1}"#)]);
        let second_half =
            chunks.iter().position(|chunk| chunk.to_string().contains(":1}\"")).unwrap();
        let mut rest = Some(chunks.split_off(second_half));
        let (reply, more) = Reply::held(chunks);
        let agent = model.then(reply).agent(api);
        let mut more = Some(more);
        let run = agent.answer(typed(frontend_tools(&["a"]))).on_event(|event| {
            if let (runbus::Event::ToolCallArgs(_), Some(_)) = (event, &rest) {
                more.take().unwrap().try_send(rest.take().unwrap()).unwrap();
            }
        });
        let answer = tokio::time::timeout(crate::support::TIMEOUT, run).await.unwrap().unwrap();
        assert_eq!(answer.messages[2].calls()[0].function.arguments, r#"{"n":1}"#);
    }
}

#[tokio::test]
async fn a_request_is_retried_until_its_first_token() {
    let in_two_seconds = jiff::Timestamp::now() + Duration::from_secs(2);
    let date = in_two_seconds.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
    let overloaded = json!({"type": "error", "error": {"type": "overloaded_error"}});
    let cases = [
        (Reply::raw(429, &[("retry-after", "1")], ""), 1000),
        (Reply::raw(429, &[("retry-after-ms", "700"), ("retry-after", "600")], ""), 700),
        (Reply::raw(503, &[("retry-after", &date)], ""), 0),
        (Reply::raw(500, &[], "<html>"), 0),
        (vec![wire::message(vec![], "")[0].clone(), overloaded].into(), 0),
        (Vec::new().into(), 0),
    ];
    let retried = cases.into_iter().enumerate().map(async |(at, (failure, least))| {
        let model = Model::start().await;
        model.then(failure).then(wire::reply(Api::Anthropic, "Hello", &[]));
        let watched = watch(model.agent(Api::Anthropic).ask("Hi")).await;
        assert_eq!(
            (watched.seen.text(), watched.answer().usage[0].input_tokens),
            ("Hello".into(), Some(10))
        );
        let requests = model.requests();
        assert!(requests[1].at - requests[0].at >= Duration::from_millis(least));
        assert!(at != 2 || jiff::Timestamp::now().as_second() >= in_two_seconds.as_second());
    });
    futures::future::join_all(retried).await;
}

#[tokio::test]
async fn a_307_to_the_same_origin_is_followed_with_the_key() {
    let model = Model::start().await;
    model.then(Reply::raw(307, &[("location", "/moved")], "")).then(wire::answer("Hello"));
    assert_eq!(watch(model.agent(Api::OpenAi).ask("Hi")).await.seen.text(), "Hello");
    let moved = &model.requests()[1];
    assert_eq!(moved.path, "/moved");
    assert_eq!(moved.headers["authorization"], format!("Bearer {}", Model::KEY));
}

#[tokio::test]
async fn retries_end() {
    let too_late = Reply::raw(429, &[("retry-after", "3600")], "");
    let redirect = Reply::raw(302, &[("location", "/elsewhere")], "");
    for (first, attempts) in
        [(Reply::raw(401, &[], ""), 1), (too_late, 1), (redirect, 1), (Reply::raw(500, &[], ""), 2)]
    {
        let model = Model::start().await;
        model.then(first).then(Reply::raw(502, &[], "")).then(wire::answer("Too late"));
        let watched = watch(model.agent(Api::OpenAi).max_retries(1).ask("Hi")).await;
        assert_eq!((&*watched.seen.ending(), model.requests().len()), ("model_failed", attempts));
    }
}
