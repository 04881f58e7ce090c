//! Asking providers to cache, and keeping the beginning of a thread's requests the same.

use runbus::llm::{Api, HttpProvider, LlmAgent};
use serde_json::{Value, json};

use crate::peers::wire::APIS;
use crate::peers::{Chat, Model};

#[tokio::test]
async fn a_request_only_grows_until_the_state_changes_and_then_keeps_what_was_ahead_of_it() {
    for api in APIS {
        let model = Model::start().await;
        let provider = model.greets().provider(api).prompt_caching(false);
        let mut chat = Chat::with(LlmAgent::new(provider).system_prompt("Be brief."));
        chat.say("One").await;
        for (count, text) in [(1, "Two"), (1, "Three"), (2, "Four")] {
            chat.fields = json!({"state": {"count": count}});
            chat.say(text).await;
        }
        let [one, two, three, four] = &model.requests()[..] else { panic!("not four requests") };
        assert!(three.messages().starts_with(two.messages()));
        assert!(four.messages().starts_with(one.messages()));
        assert_eq!(four.body.get("system"), one.body.get("system"));
        assert!(three.has(r#"count\":1"#) && four.has(r#"count\":2"#) && !four.has(r#"count\":1"#));
        assert!(!four.body.to_string().contains("cache"));
    }
}

#[tokio::test]
async fn anthropic_caches_the_prompt_what_is_ahead_of_the_state_and_the_whole() {
    let for_an_hour = json!({"type": "ephemeral", "ttl": "1h"});
    for (extra, mark) in
        [(None, json!({"type": "ephemeral"})), (Some(for_an_hour.clone()), for_an_hour)]
    {
        let model = Model::start().await;
        let provider = model.greets().provider(Api::Anthropic);
        let provider =
            extra.into_iter().fold(provider, |it, mark| it.extra_body("cache_control", mark));
        let mut chat = Chat::with(LlmAgent::new(provider).system_prompt("Be brief."));
        chat.say("One").await;
        chat.fields =
            json!({"state": {"count": 1}, "context": [{"description": "page", "value": "/"}]});
        chat.say("Two").await;
        let body = model.last_body();
        let marked = |text| json!({"type": "text", "text": text, "cache_control": mark});
        assert_eq!(body["system"][0], marked("Be brief."));
        assert_eq!(body["system"][1].get("cache_control"), None);
        assert_eq!(body["messages"][1]["content"][1], marked("Hello"));
        assert_eq!(body["cache_control"], mark);
    }
}

#[tokio::test]
async fn a_server_that_knows_no_cache_marks_gets_none() {
    let model = Model::start().await;
    model.rejects("cache_control: Extra inputs are not permitted", |request| {
        request.body.to_string().contains("cache_control")
    });
    let mut chat = Chat::with(model.greets().agent(Api::Anthropic).system_prompt("Be brief."));
    assert_eq!(chat.say("Hi").await.text(), "Hello");
}

#[tokio::test]
async fn only_those_that_need_it_are_asked_to_cache_a_chat_completion() {
    async fn sent(api: Api, name: &str, thread_id: &str) -> Value {
        let model = Model::start().await;
        let mut chat =
            Chat::with(LlmAgent::new(HttpProvider::new(api, &model.greets().url, name).unwrap()));
        chat.fields = json!({"threadId": thread_id});
        chat.say("Hi").await;
        model.last_body()
    }
    assert!(!sent(Api::OpenAi, "qwen3", "t").await.to_string().contains("cache"));
    assert_eq!(
        sent(Api::OpenAi, "anthropic/claude", "t").await["cache_control"]["type"],
        "ephemeral"
    );
    let key = async |thread_id| sent(Api::Azure, "m", thread_id).await["prompt_cache_key"].clone();
    assert!(key("a").await == key("a").await && key("a").await != key("b").await);
}
