//! What particular services and models demand, beyond their API's rules.

use std::hash::{DefaultHasher, Hash, Hasher};

use runbus::llm::{Api, HttpProvider, LlmAgent};
use serde_json::{Value, json};

use crate::peers::wire::{self, APIS};
use crate::peers::{Chat, Model, Reply, Request, frontend_tools, of_each, tripwire, user};
use crate::support::events::with;

fn blocks(message: &Value) -> &[Value] {
    message["content"].as_array().unwrap()
}

/// What Claude signs a thinking block with that follows the first `count` messages: all that is
/// ahead of it but marks for the cache, and of earlier thinking only the block just before it.
fn signature(request: &Request, count: usize) -> String {
    let mut hasher = DefaultHasher::new();
    [&request.body["system"], &request.body["tools"]].map(Value::to_string).hash(&mut hasher);
    let mut earlier_thinking = None;
    for mut block in request.messages()[..count].iter().flat_map(blocks).cloned() {
        block.as_object_mut().unwrap().remove("cache_control");
        if block["type"] == "thinking" {
            earlier_thinking = Some(block.to_string());
        } else {
            block.to_string().hash(&mut hasher);
        }
    }
    earlier_thinking.hash(&mut hasher);
    hasher.finish().to_string()
}

fn thinking_blocks(request: &Request) -> Vec<(usize, &Value)> {
    let numbered = request.messages().iter().enumerate();
    let all = numbered.flat_map(|(at, message)| blocks(message).iter().map(move |it| (at, it)));
    all.filter(|(_, block)| block["type"] == "thinking").collect()
}

/// A current Claude. It calls `add` when the user has spoken, and then says that it is done.
async fn claude() -> Model {
    let model = Model::start().await;
    model.rejects("`temperature` is deprecated for this model.", |request| {
        request.body.get("temperature").is_some()
    });
    model.rejects("tool_choice: type \"tool\" is not supported for this model.", |request| {
        request.body["tool_choice"]["type"] == "tool"
    });
    model.rejects("Invalid `signature` in `thinking` block. It is bound elsewhere.", |request| {
        thinking_blocks(request).iter().any(|(at, it)| it["signature"] != signature(request, *at))
    });
    model.rule(|request| {
        let count = request.messages().len();
        let thinking =
            json!({"type": "thinking", "thinking": "", "signature": signature(request, count)});
        let said = match blocks(&request.messages()[count - 1])[0]["type"].as_str() {
            Some("tool_result") => json!({"type": "text", "text": "Done."}),
            _ => json!({"type": "tool_use", "id": format!("toolu_{count}"), "name": "add"}),
        };
        Some(
            wire::message(
                vec![wire::block(0, thinking, &[]), wire::block(1, said, &[])],
                "end_turn",
            )
            .into(),
        )
    });
    model
}

async fn add_something(chat: &mut Chat) {
    assert_eq!(chat.say("Add it").await.ending(), "success");
    assert_eq!(chat.give_result("Added").await.text(), "Done.");
}

#[tokio::test]
async fn claude_keeps_its_thinking_until_something_changes_and_goes_on_after_that() {
    let context = |page| json!({"context": [{"description": "page", "value": page}]});
    for change in
        [json!({"state": {"todos": ["milk"]}}), context("/cart"), frontend_tools(&["add", "undo"])]
    {
        let model = claude().await;
        let mut chat = Chat::with(model.agent(Api::Anthropic).system_prompt("Be brief."));
        chat.fields =
            with(with(frontend_tools(&["add"]), context("/")), json!({"state": {"todos": []}}));
        add_something(&mut chat).await;
        add_something(&mut chat).await;
        assert_eq!((model.requests().len(), thinking_blocks(&model.last_request()).len()), (4, 3));

        // The page changes while it runs the call. One request is rejected, and no later one.
        chat.say("Add more").await;
        chat.fields = with(chat.fields.clone(), change);
        assert_eq!(chat.give_result("Added").await.text(), "Done.");
        add_something(&mut chat).await;
        assert_eq!((model.requests().len(), thinking_blocks(&model.last_request()).len()), (9, 2));

        chat.agent = model.agent(Api::Anthropic).system_prompt("Be brief.").max_input_tokens(200);
        add_something(&mut chat).await;
    }
}

#[tokio::test]
async fn a_setting_that_the_model_does_not_take_is_left_out_from_then_on() {
    let model = claude().await;
    let provider = HttpProvider::new(Api::Anthropic, &model.url, "claude-sonnet-5-5").unwrap();
    let mut chat = Chat::with(LlmAgent::new(provider).temperature(0.2));
    chat.fields = with(frontend_tools(&["add"]), choice_of("add"));
    add_something(&mut chat).await;
    add_something(&mut chat).await;
    assert_eq!((model.requests().len(), &model.last_body()["max_tokens"]), (6, &json!(32_000)));
}

#[tokio::test]
async fn an_error_that_merely_names_a_setting_changes_no_later_request() {
    let model = Model::start().await;
    model
        .rejects("The tool 'temperature' is wrong.", |request| request.body.get("tools").is_some());
    let mut chat = Chat::with(model.greets().agent(Api::OpenAi).temperature(0.5));
    chat.fields = frontend_tools(&["temperature"]);
    assert_eq!(chat.say("Hi").await.ending(), "model_failed");
    chat.fields = json!({});
    chat.say("Hi").await;
    assert_eq!(model.last_body()["temperature"], 0.5);
}

#[tokio::test]
async fn a_model_that_takes_tools_only_on_responses_is_asked_there() {
    for (api, path, responses, name) in [
        (Api::OpenAi, "", "/v1/responses", "m"),
        (Api::Azure, "", "/openai/v1/responses", "m"),
        (Api::Azure, "/openai/deployments/chat", "/openai/v1/responses", "chat"),
    ] {
        let model = Model::start().await;
        model.rejects(
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
            |request| request.api() == Api::OpenAi && request.body.get("tools").is_some(),
        );
        model.rejects("Unsupported parameter: 'reasoning_effort'.", |request| {
            request.api() == Api::OpenAiResponses && request.body.get("reasoning_effort").is_some()
        });
        let provider =
            HttpProvider::new(api, &format!("{}{path}", model.greets().url), "m").unwrap();
        let mut chat =
            Chat::with(LlmAgent::new(provider.extra_body("reasoning_effort", json!("low"))));
        chat.say("Hi").await;
        chat.fields = frontend_tools(&["add"]);
        for requests in [3, 4] {
            assert_eq!(chat.say("Hi").await.text(), "Hello");
            let last = model.last_request();
            assert_eq!((&*last.path, model.requests().len()), (responses, requests));
            assert_eq!([&last.body["model"], &last.body["reasoning"]["effort"]], [name, "low"]);
        }
    }
}

#[tokio::test]
async fn each_message_of_a_response_goes_back_with_its_phase() {
    let said = [("I will look.", "commentary"), ("It is\n\nsunny.", "final_answer")];
    let items = said.map(|(text, phase)| {
        json!({"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]})
    });
    let streamed = items.iter().flat_map(|item| {
        [
            json!({"type": "response.output_item.added", "item": {"type": "message"}}),
            json!({"type": "response.output_text.delta", "delta": item["content"][0]["text"]}),
        ]
    });
    for deltas in [streamed.collect(), Vec::new()] {
        let model = Model::start().await;
        model.then([deltas, vec![wire::completed(items.to_vec())]].concat());
        let mut chat = Chat::with(model.agent(Api::OpenAiResponses));
        assert_eq!(chat.say("Weather?").await.text(), "I will look.\n\nIt is\n\nsunny.");
        model.greets();
        chat.say("Thanks").await;
        let expected = said.map(|(text, phase)| {
            json!({"type": "message", "role": "assistant", "content": text, "phase": phase})
        });
        assert_eq!(model.last_request().messages()[1..3], expected);

        // Trimming drops reasoning first, and phases are none.
        chat.messages.last_mut().unwrap()["encryptedValue"] = "x".repeat(3000).into();
        chat.agent = model.agent(Api::OpenAiResponses).max_input_tokens(500);
        chat.say("Again").await;
        assert_eq!(model.last_request().messages()[1..3], expected);
    }
}

fn replies(request: &Request) -> impl Iterator<Item = &Value> {
    request.messages().iter().filter(|message| message["role"] == "assistant")
}

/// A thread that another agent began, with a call that the user stopped.
fn foreign_thread(chat: &mut Chat) {
    let call = |id: &str| json!({"id": id, "type": "function", "function": {"name": "a.b", "arguments": "{}"}});
    let calls = [call("call"), call("call"), call(""), call(&"long".repeat(20))];
    chat.messages = vec![user("Hi"), json!({"id": "a", "role": "assistant", "toolCalls": calls})];
    chat.fields = frontend_tools(&["add"]);
}

#[tokio::test]
async fn deepseek_gets_the_reasoning_of_every_reply() {
    let model = Model::start().await;
    model.rejects("The `reasoning_content` in the thinking mode must be passed back.", |request| {
        replies(request).any(|reply| reply["reasoning_content"].as_str().is_none_or(str::is_empty))
    });
    let mut chat = Chat::with(model.greets().agent(Api::OpenAi));
    foreign_thread(&mut chat);
    chat.say("Hi").await;
    assert_eq!(chat.say("Again").await.text(), "Hello");
    let last = model.last_request();
    assert_eq!(
        replies(&last).map(|reply| &reply["reasoning_content"]).collect::<Vec<_>>(),
        [" ", "Hm."]
    );
    assert_eq!(model.requests().len(), 3);
}

#[tokio::test]
async fn gemini_mistral_and_gateways_get_what_they_ask_for() {
    type IsWrong = fn(&Request) -> bool;
    let demands: [(&str, IsWrong); 4] = [
        ("Function call is missing a thought_signature in functionCall parts.", |request| {
            replies(request).any(|reply| reply["tool_calls"][0].get("extra_content").is_none())
        }),
        ("Unexpected role 'user' after role 'tool'", |request| {
            request
                .messages()
                .windows(2)
                .any(|two| two[0]["role"] == "tool" && two[1]["role"] == "user")
        }),
        ("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.", |request| {
            request.body["max_completion_tokens"] != 99
        }),
        ("Extra inputs are not permitted: stream_options", |request| {
            request.body.get("stream_options").is_some()
        }),
    ];
    for (message, is_wrong) in demands {
        let model = Model::start().await;
        let agent = model.rejects(message, is_wrong).greets().agent(Api::OpenAi);
        let mut chat = Chat::with(agent.max_output_tokens(99));
        foreign_thread(&mut chat);
        assert_eq!(chat.say("Go on").await.text(), "Hello", "{message}");
        assert!(model.requests().len() == 2 && model.last_request().has("a_b"), "{message}");
    }
}

#[tokio::test]
async fn any_tool_and_any_earlier_call_is_taken_at_the_first_attempt() {
    let either = json!([{"required": ["hours"]}, {"required": ["minutes"]}]);
    let timer = json!({"properties": {"hours": {}, "minutes": {}, "tags": {"type": "array"}}, "anyOf": either});
    let long = |end| format!("{}{end}", "name".repeat(20));
    let names = [long("1"), long("2"), "a.b".into(), "a_b".into(), "a b".into()];
    let tools =
        names.each_ref().map(|name| json!({"name": name, "description": "", "parameters": timer}));
    for api in APIS {
        let model = Model::start().await;
        model.rule(|request| {
            let tools = request.body["tools"].as_array().unwrap().iter();
            let name = |tool: &Value| {
                tool.get("function").unwrap_or(tool)["name"].as_str().unwrap().to_owned()
            };
            let names: Vec<_> = tools.map(name).collect();
            let calls: Vec<_> = names.iter().map(|name| (&**name, "{}")).collect();
            Some(Reply::from(wire::reply(request.api(), "", &calls)))
        });
        let mut chat = Chat::with(model.agent(api));
        foreign_thread(&mut chat);
        chat.fields = json!({"tools": tools});
        for _ in 0..2 {
            let seen = chat.say("Call them all").await;
            assert_eq!(of_each(&seen, "TOOL_CALL_START", "toolCallName"), names);
        }
        assert_eq!(model.requests().len(), 2);
    }
}

fn choice_of(name: &str) -> Value {
    json!({"forwardedProps": {"toolChoice": {"type": "function", "function": {"name": name}}}})
}

#[tokio::test]
async fn a_run_for_suggestions_has_that_one_tool_and_no_effects() {
    for api in APIS {
        let model = Model::start().await;
        model.then(wire::reply(api, "", &[("pay", "{}")])).then(wire::reply(
            api,
            "",
            &[("suggest", "{}")],
        ));
        let mut chat = Chat::with(model.agent(api).tool(tripwire("pay")));
        chat.fields = with(frontend_tools(&["paint", "suggest"]), choice_of("suggest"));
        let seen = chat.say("Suggest something").await;
        assert_eq!(
            of_each(&seen, "TOOL_CALL_RESULT", "content"),
            ["Error: there is no tool named \"pay\""]
        );
        assert_eq!(seen.last()["outcome"]["pendingToolCallIds"].as_array().unwrap().len(), 1);
        let first = &model.requests()[0].body;
        let choice = first["tool_choice"].get("function").unwrap_or(&first["tool_choice"]);
        assert_eq!(
            (&choice["name"], first["tools"].as_array().unwrap().len()),
            (&json!("suggest"), 1)
        );
    }
}
