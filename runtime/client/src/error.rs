//! What can go wrong, and what the caller can do about it.

use std::fmt;
use std::time::Duration;

use reqwest::{Response, StatusCode};
use runbus_protocol::{Code, Violation};

use crate::ItemsError;
use crate::transport::{read_body, retry_after};
use crate::types::{RunError, Value};

/// Why a run gave no result. The events that it delivered before the error remain valid.
///
/// No variant holds a URL or a header. Text that comes from the server is not escaped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A URL or a header given to the client cannot be used.
    #[error("{0}")]
    Config(String),
    /// The server could not be reached, or the connection broke.
    #[error("the connection to the agent failed")]
    Transport(#[source] reqwest::Error),
    /// The server answered with a status other than success.
    #[error(transparent)]
    Rejected(Box<Rejection>),
    /// The server answered with success but not in AG-UI. This is its media type, or what it looks
    /// like.
    #[error("the server answered with {0}, not AG-UI; check the URL")]
    NotAgUi(String),
    /// The stream breaks the protocol, or passes a limit.
    #[error("the agent's stream is invalid: {0}")]
    Protocol(Violation),
    /// The stream ended before its run did.
    #[error("the agent's stream ended before its run did")]
    Truncated,
    /// The agent reported `RUN_ERROR`.
    #[error("the run failed: {}", .0.message)]
    Run(Box<RunError>),
    /// The run was stopped through its [`AbortHandle`](crate::AbortHandle).
    #[error("the run was aborted")]
    Aborted,
    /// The pending interrupts were not answered correctly, so nothing was sent.
    #[error(transparent)]
    Resume(#[from] ResumeError),
    /// The agent was still calling tools after this many runs.
    #[error("the agent was still calling tools after {0} runs")]
    TooManyRuns(usize),
    /// The agent has no way to do this.
    #[error("this agent does not support {0}")]
    Unsupported(&'static str),
    /// The error of an [`Agent`](crate::Agent) or a middleware of your own.
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}

/// The `RUN_ERROR` codes with which a runbus hub reports a temporary failure.
const TRANSIENT_ERROR_CODES: &[&str] = &[
    "agent_disconnected",
    "agent_unavailable",
    "hub_restarted",
    "hub_shutdown",
    "producer_timeout",
    "stream_truncated",
];

impl Error {
    /// Whether the same input may succeed as a new run.
    ///
    /// The failed run may have begun, so whether its effects can be repeated is for you to say.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Transport(_) | Self::Truncated => true,
            Self::Rejected(rejection) => {
                matches!(rejection.status.as_u16(), 408 | 425 | 429 | 500 | 502..=504)
                    || rejection.code.as_deref() == Some("thread_busy")
            }
            Self::Run(error) => {
                error.code.as_deref().is_some_and(|code| TRANSIENT_ERROR_CODES.contains(&code))
            }
            _ => false,
        }
    }

    /// Whether the run's input was at fault, so that it has to change before another try.
    pub fn is_input_fault(&self) -> bool {
        match self {
            Self::Resume(_) => true,
            Self::Rejected(rejection) => {
                matches!(rejection.status.as_u16(), 400 | 413 | 422)
                    || matches!(
                        rejection.code.as_deref(),
                        Some("already_answered" | "not_pending" | "interrupt_expired")
                    )
            }
            _ => false,
        }
    }

    /// How long the server asked the client to wait before it tries again.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Rejected(rejection) => rejection.retry_after,
            _ => None,
        }
    }

    /// The HTTP status with which the server refused.
    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Rejected(rejection) => Some(rejection.status),
            _ => None,
        }
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        Self::Transport(error.without_url())
    }
}

impl From<Violation> for Error {
    fn from(violation: Violation) -> Self {
        if violation.code == Code::Truncated { Self::Truncated } else { Self::Protocol(violation) }
    }
}

impl From<ItemsError> for Error {
    fn from(error: ItemsError) -> Self {
        match error {
            ItemsError::Transport(error) => error.into(),
            ItemsError::Violation(violation) => violation.into(),
            ItemsError::NotAgUi(content) => Self::NotAgUi(content.name),
        }
    }
}

/// An interrupt, by its id, that stands in the way of a run.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ResumeError {
    /// The interrupt is pending, and the run has no answer for it.
    #[error("the interrupt {0:?} has no answer; resume with an entry for each interrupt")]
    Unanswered(String),
    /// The interrupt has expired, so it can only be cancelled.
    #[error("the interrupt {0:?} has expired, and can only be cancelled")]
    Expired(String),
}

/// A server's refusal of a request.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct Rejection {
    /// The HTTP status.
    pub status: StatusCode,
    /// The body's `error.code`, which is stable for a runbus hub.
    pub code: Option<String>,
    /// The body's `error.message`, or else the body's first 2 KiB.
    pub message: String,
    /// What its headers ask for, as [`retry_after`] reads them.
    pub retry_after: Option<Duration>,
}

impl Rejection {
    const MAX_BODY_BYTES: usize = 2048;
    const BODY_TIMEOUT: Duration = Duration::from_secs(2);

    /// Passes a successful response on, and reads any other as [`Error::Rejected`].
    pub async fn check(mut response: Response) -> Result<Response, Error> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let retry_after = retry_after(response.headers());
        // The status says enough if the body is slow or broken.
        let mut body = Vec::new();
        let read = read_body(&mut response, &mut body, Self::MAX_BODY_BYTES);
        let _ = tokio::time::timeout(Self::BODY_TIMEOUT, read).await;
        body.truncate(Self::MAX_BODY_BYTES);
        let json: Value = serde_json::from_slice(&body).unwrap_or_default();
        let field = |name| json["error"][name].as_str().map(str::to_owned);
        let message =
            field("message").unwrap_or_else(|| String::from_utf8_lossy(&body).trim().into());
        Err(Error::Rejected(Box::new(Self { status, code: field("code"), message, retry_after })))
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the server answered {}", self.status)?;
        if self.status.is_redirection() {
            write!(formatter, " (only a 307 or 308 to the same origin is followed: check the URL)")
        } else if self.message.is_empty() {
            Ok(())
        } else {
            write!(formatter, ": {}", self.message)
        }
    }
}
