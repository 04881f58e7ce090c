//! What a server's error means.
//!
//! Few servers have a code for the cause, and gateways wrap one server's error in their own. So the
//! whole text is searched for phrases. An error that none of them matches is still recovered from,
//! in more attempts.

use std::time::Duration;

use runbus_adapters::secrets::Secrets;
use runbus_protocol::types::Value;

use crate::error::{Error, Rejection};
use crate::text::mentions;

const TOO_LONG: [&str; 18] = [
    "context_length",
    "context length",
    "context_window",
    "context window",
    "context size",
    "context limit",
    "prompt is too long",
    "prompt too long",
    "maximum prompt length",
    "input is too long",
    "input too long",
    "input length",
    "input token count",
    "token limit",
    "reduce the length",
    "prompt exceeds max length",
    "prompt token count",
    "too many tokens",
];
const FILTERED: [&str; 14] = [
    "content_filter",
    "content filter",
    "content_policy",
    "content policy",
    "usage policy",
    "policy_violation",
    "policyviolation",
    "bio_policy",
    "invalid_prompt",
    "safety system",
    "prohibited_content",
    "moderation",
    "content exists risk",
    "data_inspection_failed",
];
const STALE_REASONING: [&str; 4] =
    ["signature", "encrypted_content", "redacted_thinking", "`thinking` block"];
/// llama.cpp, Ollama and OpenRouter say these with a status that is meant for other errors.
const BAD_IMAGE: [&str; 5] =
    ["image input", "invalid image", "load image", "process image", "image: unknown format"];
/// What an error's `type` or `code` has if the error would have been a 429 or a 5xx.
const TRANSIENT: [&str; 7] =
    ["overloaded", "rate_limit", "too_many", "timeout", "server_error", "api_error", "unavailable"];
/// What it has if the error would have been a 400.
const INVALID: [&str; 3] = ["invalid", "bad_request", "image"];

/// An error that a server has sent.
pub(super) struct Complaint {
    pub status: u16,
    /// How long the server asks us to wait.
    pub wait: Option<Duration>,
    said: String,
    lower_case: String,
}

impl Complaint {
    pub fn new(status: u16, said: String) -> Self {
        Self { status, wait: None, lower_case: said.to_lowercase(), said }
    }

    /// An `error` that came inside HTTP 200, with the status that it would have had.
    pub fn in_stream(error: &Value) -> Self {
        let code = &error["code"];
        let status = code.as_u64().or_else(|| code.as_str()?.parse().ok());
        let kind = format!("{} {code}", error["type"]);
        let mut complaint = Self::new(200, error.to_string());
        complaint.status = match status.and_then(|status| u16::try_from(status).ok()) {
            Some(status @ 400..600) => status,
            _ if mentions(&kind, &TRANSIENT) => 503,
            _ if mentions(&kind, &INVALID) => 400,
            _ if complaint.mentions(&TOO_LONG) || complaint.mentions(&FILTERED) => 400,
            _ => 200,
        };
        complaint
    }

    /// Whether it has any of `phrases`, which are in lower case.
    pub fn mentions(&self, phrases: &[&str]) -> bool {
        mentions(&self.lower_case, phrases)
    }

    /// Whether the server found fault with what the request holds.
    pub fn is_about_request(&self) -> bool {
        matches!(self.status, 400 | 422)
    }

    /// The run's error, which says `message` unless the cause has words of its own. `place` tells
    /// the operator who complained.
    pub fn into_error(self, message: &str, place: &str, secrets: &Secrets) -> Error {
        let error = match self.rejection() {
            Some(rejection @ (Rejection::StaleReasoning | Rejection::Invalid)) => {
                Error::model(message).with_rejection(rejection)
            }
            Some(Rejection::Crashed) => Error::model(message)
                .with_rejection(Rejection::Crashed)
                .retry_after(self.wait.unwrap_or_default()),
            Some(rejection) => Error::rejected(rejection),
            None if matches!(self.status, 408 | 429 | 500..) => {
                Error::model(message).retry_after(self.wait.unwrap_or_default())
            }
            None => Error::model(message),
        };
        error.caused_by(loggable(&format!("{place} said: {}", self.said), secrets))
    }

    fn rejection(&self) -> Option<Rejection> {
        match self.status {
            413 => Some(Rejection::TooLarge),
            // One request has more tokens than the account may use in a minute, so no wait helps.
            429 => self.mentions(&["request too large"]).then_some(Rejection::TooLong),
            400 | 422 | 500.. if self.mentions(&TOO_LONG) => Some(Rejection::TooLong),
            400 | 403 | 422 | 451 if self.mentions(&FILTERED) => Some(Rejection::Filtered),
            400 | 422 if self.mentions(&STALE_REASONING) => Some(Rejection::StaleReasoning),
            400 | 415 | 422 => Some(Rejection::Invalid),
            404 | 500 if self.mentions(&BAD_IMAGE) => Some(Rejection::Invalid),
            500 => Some(Rejection::Crashed),
            _ => None,
        }
    }
}

/// What a server `said`, on one line and with no secret.
pub(super) fn loggable(said: &str, secrets: &Secrets) -> String {
    secrets.loggable(said.replace(['\r', '\n'], " ").as_bytes())
}
