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
//! | `text` | Making ids, searching text, and cutting it to a size |
//! | `error` | Why a run failed, and why an agent cannot be set up |
//! | `headers` | A server's URL and headers, and the HTTP client |
//! | `arguments` | Finding a call's arguments in what the model wrote |
//! | `image` | Images as providers take them |
//! | `declaration` | A tool's name and schema as providers take them |
//! | `history` | Turning a client's messages into a conversation that providers accept |
//! | `briefing` | What the model is told besides the conversation: prompts, context and state |
//! | `tool` | Tools that are closures |
//! | `guardrail` | Rules that allow or deny an input, an output or a call |
//! | `approval` | Calls that wait for a person |
//! | `host` | Where a run's events go, and where its steering comes from |
//! | `provider` | The [`Provider`] trait, retries, and three wire formats over HTTP |
//! | `budget` | Trimming or summarising a conversation that is too long for the model |
//! | `recovery` | Finding what to leave out of a conversation that the model rejects |
//! | `notes` | What the agent remembers of a thread between its runs |
//! | `mcp` | Tools of MCP servers |
//! | `agent` | [`LlmAgent`]: a model, its tools and its settings |
//! | `run` | One run, alone or in a hub: ask the model, handle its calls, and ask again |
//! | `config` | The keys of `kind = "llm"` in the config file |

mod agent;
mod approval;
mod arguments;
mod briefing;
mod budget;
#[cfg(unix)]
mod config;
mod declaration;
mod error;
mod guardrail;
mod headers;
mod history;
mod host;
mod image;
mod mcp;
mod notes;
mod provider;
mod recovery;
mod run;
mod text;
mod tool;

pub use agent::LlmAgent;
#[cfg(unix)]
pub use config::Table;
pub use error::{Error, Rejection, SetupError};
pub use guardrail::Verdict;
pub use mcp::McpServer;
pub use provider::{Api, Delta, Deltas, HttpProvider, Provider, Request};
pub use run::{Answer, Run};
pub use tool::{Call, Tool, ToolError};
