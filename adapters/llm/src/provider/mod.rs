//! Where replies come from.
//!
//! | File | Job |
//! | --- | --- |
//! | `finish` | Why a reply ended |
//! | `complaint` | What a server's error means |
//! | `adjustments` | What a server has turned out to want of its requests |
//! | `wire` | What the wire formats share |
//! | `chat_calls`, `chat`, `responses`, `anthropic` | The wire formats: writing a request's body, and reading its stream |
//! | `endpoint` | The URL and key header that a server takes |
//! | `reply_stream`, `http` | Reading a response, and [`HttpProvider`], which sends the request |
//! | `retry` | Sending a request again, for any provider |
//! | `traced` | The span of a request |

mod adjustments;
mod anthropic;
mod chat;
mod chat_calls;
mod complaint;
mod endpoint;
mod finish;
mod http;
mod reply_stream;
mod responses;
mod retry;
mod traced;
mod wire;

use futures::stream::BoxStream;
use runbus_bus::ModelRequest;
use runbus_protocol::types::{Message, TokenUsage, Tool};

pub use endpoint::Api;
pub use http::HttpProvider;
pub(crate) use traced::open;
pub(crate) use wire::without_reasoning;

use crate::error::Error;

/// The most tool calls in one reply. There is a limit because they all run at once.
pub(crate) const MAX_CALLS: usize = 128;

/// A reply as it comes. One that ends with no error is whole.
pub type Deltas<'a> = BoxStream<'a, Result<Delta, Error>>;

/// A language model.
pub trait Provider: Send + Sync + 'static {
    /// Asks for one reply. Dropping the stream must stop the work.
    ///
    /// After an error with [`Error::retry_after`] that comes ahead of any content, it is asked
    /// again. After an [`Error::rejected`], it is asked again with less.
    fn stream<'a>(&'a self, request: &'a Request) -> Deltas<'a>;

    /// What the spans of its requests say about it.
    fn describe(&self) -> ModelRequest {
        ModelRequest::default()
    }
}

/// What a model is asked.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Request {
    /// The system prompt, with the application's context. It may be empty.
    pub instructions: String,
    /// The user's, the assistant's and tools' messages. The first is the user's and the last is not
    /// the assistant's. Each call has a JSON object as its arguments and is followed by its result.
    /// Only a user's message has parts, which are text and images. One of the user's messages
    /// begins with the application's state, if there is any.
    pub messages: Vec<Message>,
    /// What it may call, each with a schema.
    pub tools: Vec<Tool>,
    /// The tool that the reply should call, if the application has named one.
    pub forced_tool: Option<String>,
    /// The sampling temperature.
    pub temperature: Option<f64>,
    /// How long the reply may be.
    pub max_output_tokens: Option<u32>,
    /// The headers that hand the run's trace on, if it is in one.
    pub trace_headers: Vec<(&'static str, String)>,
    /// `None` for a request that no later one begins with.
    pub(crate) reuse: Option<Reuse>,
}

/// What later requests will have in common with this one, for a provider's cache.
#[derive(Debug, Clone)]
pub(crate) struct Reuse {
    /// The same for all requests of one thread.
    pub key: String,
    /// How much of the instructions stays the same when the context changes.
    pub instruction_bytes: usize,
    /// How many messages stay the same when the state changes, if there is a state.
    pub messages_before_state: Option<usize>,
}

/// A piece of a reply.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Delta {
    /// More of the answer.
    Text(String),
    /// More of the reasoning.
    Reasoning(String),
    /// A tool call, or more of one. Whatever is not known yet, or has been given, may be empty.
    Call {
        /// Tells the reply's calls apart.
        index: usize,
        /// Its id. One is made up if there is none by the time that it has a name.
        id: String,
        /// The tool.
        name: String,
        /// More of its arguments' text.
        arguments: String,
    },
    /// What the provider wants back with this reply, as its message's `encrypted_value`.
    Opaque(String),
    /// The request's tokens so far, in place of any earlier count.
    Usage(TokenUsage),
    /// The reply has reached the output limit.
    CutOff,
}

impl Delta {
    pub(crate) fn content_bytes(&self) -> usize {
        match self {
            Self::Text(text) | Self::Reasoning(text) | Self::Opaque(text) => text.len(),
            Self::Call { id, name, arguments, .. } => id.len() + name.len() + arguments.len(),
            Self::Usage(_) | Self::CutOff => 0,
        }
    }
}

/// Adds a request's tokens to its model's entry. A count that no request reported stays unknown.
pub(crate) fn add_usage(totals: &mut Vec<TokenUsage>, mut usage: TokenUsage) {
    let is_same =
        |total: &&mut TokenUsage| total.provider == usage.provider && total.model == usage.model;
    let sum = usage.input_tokens.zip(usage.output_tokens);
    usage.total_tokens =
        sum.map(|(input, output)| input.saturating_add(output)).or(usage.total_tokens);
    match totals.iter_mut().find(is_same) {
        Some(total) => total.add(&usage),
        None => totals.push(usage),
    }
}
