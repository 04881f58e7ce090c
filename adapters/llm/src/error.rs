//! Why a run failed, and why an agent cannot be set up.

use std::time::Duration;

use runbus_protocol::Message;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a run failed. Viewers get the code and the message. The `source` is for the log only.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: &'static str,
    message: String,
    #[source]
    cause: Option<Cause>,
    /// The least wait before another try, if that may help.
    pub(crate) retry_after: Option<Duration>,
    pub(crate) rejection: Option<Rejection>,
    pub(crate) messages: Vec<Message>,
}

/// Why a model did not take a conversation. The agent then asks again, and leaves out what may have
/// been the cause.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rejection {
    /// It has more tokens than the model's window holds.
    TooLong,
    /// It has more bytes than the server takes.
    TooLarge,
    /// A content filter stopped it, or the model refused it.
    Filtered,
    /// Signed reasoning in it is no longer valid.
    StaleReasoning,
    /// Something else in it is wrong, such as an image.
    Invalid,
    /// The server failed on it, as some do on an image that they cannot read. It may be down, too.
    Crashed,
}

impl Error {
    /// A [`crate::Provider`]'s failure, with the code `model_failed`.
    pub fn model(message: impl Into<String>) -> Self {
        Self::new("model_failed", message)
    }

    /// A [`crate::Provider`]'s rejection of a conversation, with the code that fits its cause.
    pub fn rejected(rejection: Rejection) -> Self {
        let error = match rejection {
            Rejection::TooLong | Rejection::TooLarge => {
                Self::new("input_limit", "the message is too long for the model")
            }
            Rejection::Filtered => Self::new("model_refused", "the model refused to answer"),
            Rejection::StaleReasoning | Rejection::Invalid | Rejection::Crashed => {
                Self::model("the model's server rejected the request")
            }
        };
        error.with_rejection(rejection)
    }

    /// Adds what the operator should know and viewers should not.
    #[must_use]
    pub fn caused_by(self, cause: impl Into<Cause>) -> Self {
        Self { cause: Some(cause.into()), ..self }
    }

    /// Says that the request may succeed if it is sent again, no sooner than after `wait`.
    #[must_use]
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    /// A stable word for what went wrong.
    pub fn code(&self) -> &str {
        self.code
    }

    /// The conversation up to the failure, with the results of the tools that did run.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    pub(crate) fn new(code: &'static str, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { code, message, cause: None, retry_after: None, rejection: None, messages: vec![] }
    }

    pub(crate) fn with_rejection(self, rejection: Rejection) -> Self {
        Self { rejection: Some(rejection), ..self }
    }

    pub(crate) fn cause(&self) -> Option<String> {
        self.cause.as_deref().map(|cause| with_sources(cause))
    }
}

/// An error and its sources, on one line.
pub(crate) fn with_sources(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Why a provider or an MCP server cannot be set up. It repeats no value, since that may be a
/// secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum SetupError {
    #[error("the URL must begin with http:// or https:// and name a host")]
    Url,
    #[error("the header {0:?} has a character that HTTP does not allow")]
    Header(String),
    #[error("the HTTP client cannot be set up: {0}")]
    Client(String),
}
