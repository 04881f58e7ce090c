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
use crate::function::ThreadAgent;

/// Every demo agent, by name.
pub fn all() -> Vec<(&'static str, AgentSpec)> {
    let chat = ThreadAgent::new(chat::run).steerable();
    let plan = ThreadAgent::new(generative_ui::run);
    let haiku = ThreadAgent::new(tool_ui::run);
    let recipe = ThreadAgent::new(shared_state::run);
    let approval = ThreadAgent::new(human_in_the_loop::run);
    let weather = ThreadAgent::new(backend_tool::run);
    let document = ThreadAgent::new(predictive_state::run);
    vec![
        ("echo", echo()),
        (
            "agentic_chat",
            described(chat, "Reasons, answers, and calls a frontend tool that you name"),
        ),
        ("agentic_generative_ui", described(plan, "Works through a plan, shown by state deltas")),
        ("tool_based_generative_ui", described(haiku, "Has the frontend draw a haiku")),
        ("shared_state", described(recipe, "Adds your message to a recipe that you both edit")),
        ("human_in_the_loop", described(approval, "Asks for approval before it acts")),
        (
            "backend_tool_rendering",
            described(weather, "Looks up made-up weather with its own tool"),
        ),
        ("predictive_state_updates", described(document, "Shows a document while it writes it")),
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
