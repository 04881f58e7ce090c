//! Scripted agents, one for each thing that an AG-UI frontend can do. None needs a model.
//!
//! Each file is a short example of the [`Emitter`].

mod backend_tool;
mod chat;
mod generative_ui;
mod human_in_the_loop;
mod predictive_state;
mod shared_state;
mod tool_ui;

use std::time::Duration;

use runbus_bus::{AgentSpec, EmitError, Emitter};

pub use crate::echo::echo;
use crate::thread::ThreadAgent;

/// Every demo agent, by name.
pub fn all() -> Vec<(&'static str, AgentSpec)> {
    vec![
        ("echo", echo()),
        (
            "agentic_chat",
            described(
                ThreadAgent::new(chat::run).steerable(),
                "Reasons, answers, and calls a frontend tool that you name",
            ),
        ),
        (
            "agentic_generative_ui",
            described(
                ThreadAgent::new(generative_ui::run),
                "Works through a plan, shown by state deltas",
            ),
        ),
        (
            "tool_based_generative_ui",
            described(ThreadAgent::new(tool_ui::run), "Has the frontend draw a haiku"),
        ),
        (
            "shared_state",
            described(
                ThreadAgent::new(shared_state::run),
                "Adds your message to a recipe that you both edit",
            ),
        ),
        (
            "human_in_the_loop",
            described(ThreadAgent::new(human_in_the_loop::run), "Asks for approval before it acts"),
        ),
        (
            "backend_tool_rendering",
            described(
                ThreadAgent::new(backend_tool::run),
                "Looks up made-up weather with its own tool",
            ),
        ),
        (
            "predictive_state_updates",
            described(
                ThreadAgent::new(predictive_state::run),
                "Shows a document while it writes it",
            ),
        ),
    ]
}

fn described(agent: ThreadAgent, description: &str) -> AgentSpec {
    let mut spec = AgentSpec::new(agent);
    spec.description = description.to_owned();
    spec
}

/// Waits about as long as a model takes for a word.
async fn pause() {
    tokio::time::sleep(Duration::from_millis(25)).await;
}

/// Streams `text` a word at a time.
async fn say(out: &Emitter, text: &str) -> Result<(), EmitError> {
    for word in text.split_inclusive(' ') {
        out.text(word).await?;
        pause().await;
    }
    Ok(())
}
