//! A model with a tool, and no hub. Give it an OpenAI-compatible server and a model:
//!
//! `cargo run --example llm_agent -- http://127.0.0.1:11434/v1 qwen3 "What is 1234 times 5678?"`

use runbus::Event;
use runbus::llm::{Api, HttpProvider, LlmAgent, Tool};
use serde_json::json;

#[derive(serde::Deserialize)]
struct Factors {
    a: f64,
    b: f64,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [url, model, question] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("give a base URL, a model and a question".into());
    };
    let schema = json!({
        "type": "object",
        "properties": {"a": {"type": "number"}, "b": {"type": "number"}},
        "required": ["a", "b"],
    });
    let multiply =
        Tool::new("multiply", "Multiplies a by b", schema, async |Factors { a, b }, _| Ok(a * b));
    let agent = LlmAgent::new(HttpProvider::new(Api::OpenAi, url, model)?)
        .system_prompt("Be brief, and use tools for arithmetic.")
        .tool(multiply);

    let progress = |event: &Event| match event {
        Event::TextMessageContent(text) => eprint!("{}", text.delta),
        Event::ToolCallStart(call) => eprintln!("[{}]", call.tool_call_name),
        _ => {}
    };
    let answer = agent.ask(question.as_str()).on_event(progress).await?;
    println!("\n{} messages, ending in: {}", answer.messages.len(), answer.text);
    Ok(())
}
