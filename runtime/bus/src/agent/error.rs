//! How an agent says that it has failed.

use std::fmt;

use runbus_protocol::{Ending, Violation};

use crate::run::{AGENT_UNAVAILABLE, RunHandle};

/// Why an agent could not finish. Viewers get a code and, unless they are end users, a message. The
/// cause goes to the log only.
///
/// Any error converts into one, with a message that gives nothing away.
#[derive(Debug)]
pub struct AgentError {
    pub(super) ending: Ending,
    pub(super) cause: Option<Box<dyn std::error::Error + Send + Sync>>,
}

impl AgentError {
    /// The agent did not take the run up, so the interrupts that its input answers can be answered
    /// again.
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(AGENT_UNAVAILABLE, message)
    }

    /// An error that viewers see as `RUN_ERROR` with this code and message.
    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { ending: Ending::Failed { code: code.into(), message: message.into() }, cause: None }
    }

    /// The agent sent something that its transport could not read. This becomes a finding.
    pub fn unreadable(violation: Violation) -> Self {
        Self { ending: Ending::Unreadable(violation), cause: None }
    }

    /// Adds what the operator should know and viewers should not.
    #[must_use]
    pub fn caused_by(self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self { cause: Some(cause.into()), ..self }
    }

    /// Logs the error, and ends `run` with it behind what the agent has emitted.
    pub(super) fn end(self, run: &RunHandle) {
        // An agent that fails because its run is over has nothing to report.
        if !run.queue().is_closed() {
            let cause = self.cause.as_deref().map(|cause| tracing::field::display(Causes(cause)));
            tracing::warn!(run = %run.key().id, ending = ?self.ending, cause, "agent failed");
            run.queue().end(self.ending);
        }
    }

    pub(super) fn panicked() -> Self {
        Self::new("agent_panicked", "the agent crashed")
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for AgentError {
    fn from(cause: E) -> Self {
        Self::new("agent_failed", "the agent failed").caused_by(cause)
    }
}

/// An error and its sources, on one line.
struct Causes<'e>(&'e (dyn std::error::Error + 'static));

impl fmt::Display for Causes<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.0)?;
        self.0.source().map_or(Ok(()), |source| write!(formatter, ": {}", Causes(source)))
    }
}
