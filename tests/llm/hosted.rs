//! The agent in the binary: cancel, steering, usage, and what the log and viewers are told.

use serde_json::json;

use crate::peers::wire::{self, chat_call, chat_text, done};
use crate::peers::{Model, Reply, frontend_tools, input, user};
use crate::support::{HubProcess, TIMEOUT};

#[tokio::test]
async fn a_run_is_valid_in_strict_mode_and_its_usage_is_recorded() {
    let model = Model::start().await;
    let hub = HubProcess::start(&model.table("validation = \"strict\""));
    model.then(wire::reply(runbus::llm::Api::OpenAi, "Hello", &[("paint", "{}")]));
    let viewer = hub.run("/", &input(frontend_tools(&["paint"]))).await;
    let location = viewer.location();
    let seen = viewer.all().await;
    assert_eq!(seen.last()["outcome"]["pendingToolCallIds"], json!(["c0"]));
    let record = hub.get(&location).await.ok();
    assert_eq!((&record["findings"], &record["usage"][0]["totalTokens"]), (&json!([]), &json!(15)));
    assert!(!model.requests()[0].headers.contains_key("authorization"));
}

#[tokio::test]
async fn a_cancel_drops_a_silent_models_connection_and_the_thread_goes_on() {
    let model = Model::start().await;
    let hub = HubProcess::start(&model.table(""));
    let (reply, open) = Reply::held(vec![chat_call(0, "c", "paint", "{\"a\":"), chat_text("Hel")]);
    model.then(reply).then(wire::answer("Hello"));
    let mut viewer = hub.run("/", &input(frontend_tools(&["paint"]))).await;
    viewer.until_text("Hel").await;
    hub.post(&format!("{}/cancel", viewer.location()), json!({})).await.ok();
    tokio::time::timeout(TIMEOUT, open.closed()).await.expect("the hub kept the connection");
    assert_eq!(viewer.all().await.ending(), "cancelled");

    let mut messages = hub.get("/v1/threads/t").await.ok()["messages"].clone();
    messages.as_array_mut().unwrap().push(user("Again"));
    assert_eq!(
        hub.run("/", &input(json!({"messages": messages}))).await.all().await.text(),
        "Hello"
    );
    let sent = model.last_body()["messages"].clone();
    assert_eq!(
        (&sent[1]["tool_calls"][0]["function"]["arguments"], &sent[2]["tool_call_id"]),
        (&json!("{}"), &json!("c"))
    );
}

#[tokio::test]
async fn a_cancelled_run_reports_the_tokens_that_were_known() {
    let api = runbus::llm::Api::Anthropic;
    let model = Model::start().await;
    let hub = HubProcess::start(&model.table("provider = \"anthropic\""));
    let mut unfinished = wire::reply(api, "Hello", &[]);
    unfinished.truncate(unfinished.len() - 2);
    let (reply, _open) = Reply::held(unfinished);
    model.then(wire::reply(api, "", &[("no_such_tool", "{}")])).then(reply);
    let mut viewer = hub.run("/", &input(json!({}))).await;
    viewer.until_text("Hello").await;
    let location = viewer.location();
    hub.post(&format!("{location}/cancel"), json!({})).await.ok();

    let seen = viewer.all().await;
    let usage = &seen.last()["usage"];
    assert_eq!(seen.ending(), "cancelled");
    assert_eq!([&usage[0]["inputTokens"], &usage[0]["outputTokens"]], [20, 6]);
    assert_eq!(hub.get(&location).await.ok()["usage"], *usage);
}

#[tokio::test]
async fn steering_during_an_answer_gets_an_answer_in_the_same_run() {
    let model = Model::start().await;
    let hub = HubProcess::start(&model.table(""));
    let (reply, more) = Reply::held(vec![chat_text("Hel")]);
    model.then(reply).then(wire::answer("Salut"));
    let mut viewer = hub.run("/", &input(json!({}))).await;
    viewer.until_text("Hel").await;
    hub.post(&format!("{}/steer", viewer.location()), json!({"content": "In French"})).await.ok();
    more.send(vec![chat_text("lo"), done()]).await.unwrap();
    assert_eq!(viewer.all().await.ending(), "success");
    let said = |messages: &serde_json::Value| -> Vec<_> {
        let spoken = messages.as_array().unwrap().iter().filter(|held| held["role"] != "reasoning");
        spoken.map(|held| held["content"].clone()).collect()
    };
    assert_eq!(said(&model.last_body()["messages"]), ["Hi", "Hello", "In French"]);
    assert_eq!(
        said(&hub.get("/v1/threads/t").await.ok()["messages"]),
        ["Hi", "Hello", "In French", "Salut"]
    );
}

#[tokio::test]
async fn the_key_reaches_neither_the_log_nor_a_viewer_nor_a_program() {
    let model = Model::start().await;
    let settings = "api_key_env = \"MODEL_KEY\"\n[agents.script]\nkind = \"stdio\"\n\
        command = [\"sh\", \"-c\", \"printf '{\\\"hook\\\":\\\"text\\\",\\\"delta\\\":\\\"<%s>\\\"}' $MODEL_KEY\"]";
    let hub = HubProcess::start_with(&model.table(settings), |command| {
        command.env("MODEL_KEY", format!("{}\r\n", Model::KEY)).env("RUNBUS_LOG", "trace");
    });
    model.then(Reply::raw(401, &[], format!("Incorrect key {} for org-7", Model::KEY)));
    let last = hub.run("/", &input(json!({}))).await.all().await.last();
    assert_eq!(last["message"], "the model's server answered with HTTP 401 Unauthorized");
    assert_eq!(model.requests()[0].headers["authorization"], format!("Bearer {}", Model::KEY));
    crate::support::eventually("the cause is logged", async || {
        hub.log().contains("Incorrect key [secret] for org-7")
    })
    .await;
    assert!(!hub.log().contains(Model::KEY) && !hub.has_on_disk(Model::KEY));
    assert_eq!(hub.run("/agents/script", &input(json!({}))).await.all().await.text(), "<>");
}
