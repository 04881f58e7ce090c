//! An agent made of a language model and tools. It runs on Tokio, alone or as a hub's agent.
//!
//! ```no_run
//! use runbus_llm::{Api, HttpProvider, LlmAgent};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let model = HttpProvider::new(Api::OpenAi, "http://127.0.0.1:11434/v1", "qwen3")?;
//! let agent = LlmAgent::new(model).system_prompt("Be brief.");
//! println!("{}", agent.ask("Name a prime.").await?.text);
//! # Ok(()) }
//! ```
//!
//! | Module | Job |
//! | --- | --- |
//! | `agent` | [`LlmAgent`]: the settings, and the agent as a hub sees it |
//! | `run` | The loop: ask the model, decide on its calls, run them, ask again |
//! | `provider` | The [`Provider`] trait, retries, and three wire formats over HTTP |
//! | `tool`, `mcp` | Tools that are closures, and tools of MCP servers |
//! | `arguments` | Finding a call's arguments in what the model wrote |
//! | `history`, `budget` | A client's messages, to a conversation that a model takes and has room for |
//! | `approval`, `guardrail` | What a person, or a rule, must allow first |

mod agent;
mod approval;
mod arguments;
mod budget;
#[cfg(unix)]
mod config;
mod error;
mod guardrail;
mod headers;
mod history;
mod mcp;
mod provider;
mod run;
mod tool;

pub use agent::LlmAgent;
#[cfg(unix)]
pub use config::Table;
pub use error::{Error, SetupError};
pub use guardrail::Verdict;
pub use mcp::McpServer;
pub use provider::{Api, Delta, Deltas, HttpProvider, Provider, Request};
pub use run::{Answer, Run};
pub use tool::{Call, Tool, ToolError};

fn fresh_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// As much of the start of `text` as fits in `max_bytes`.
fn start_of(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
