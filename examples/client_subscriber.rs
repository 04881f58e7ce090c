//! Prints an agent's answer as it streams, and lends the agent a tool that runs here.
//!
//! ```sh
//! runbus serve --no-auth &
//! cargo run --example client_subscriber -- http://127.0.0.1:8401/ "What time is it?"
//! ```

use std::io::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use runbus::client::types::{Tool, ToolCall, Value};
use runbus::client::{HttpAgent, Message, Runner, Subscriber};
use serde_json::json;

/// An agent's text is untrusted, so none of it reaches the terminal as a control character.
struct Printer;

impl Subscriber for Printer {
    fn on_text(&self, _: &Message, delta: &str) {
        print!("{}", delta.replace(|c: char| c.is_control() && c != '\n', " "));
        let _ = std::io::stdout().flush();
    }

    fn on_message(&self, _: &Message) {
        println!();
    }

    fn on_tool_call(&self, call: &ToolCall) {
        println!("calling {:?} with {:?}", call.function.name, call.function.arguments);
    }

    fn on_state(&self, state: &Value) {
        println!("the state is now {state:?}");
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let (url, question) = args.next().zip(args.next()).ok_or("give a URL and a question")?;

    let clock = Tool::new("unix_time", "The seconds since 1970")
        .with_parameters(json!({ "type": "object", "properties": {} }));
    let mut runner = Runner::new(HttpAgent::new(&url)?)
        .with_subscriber(Printer)
        .with_tool(clock, async |()| Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs()));

    let result = runner.send(question).await?;
    println!("new messages: {}", result.new_messages.len());
    Ok(())
}
