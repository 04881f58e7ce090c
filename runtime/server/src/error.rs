//! Every refusal, as a status and `{"error": {"code", "message"}}`.

use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::{StatusCode, header};
use runbus_bus::HubError;
use serde_json::json;

#[derive(Debug)]
pub(crate) struct ApiError {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
    retry_after: Option<Duration>,
    /// Where a publisher goes on.
    next_offset: Option<u64>,
    repeats_message: bool,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            code,
            message: message.into(),
            retry_after: None,
            next_offset: None,
            repeats_message: false,
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_input", message)
    }

    pub fn unauthorized(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, code, message)
    }

    pub fn revoked() -> Self {
        Self::unauthorized("revoked", "the credential has been revoked")
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", message)
    }

    pub fn not_found(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, code, message)
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    }

    pub fn rate_limited(message: impl Into<String>, retry_after: Duration) -> Self {
        Self {
            retry_after: Some(retry_after),
            ..Self::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", message)
        }
    }

    pub fn at_offset(self, next_offset: u64) -> Self {
        Self { next_offset: Some(next_offset), ..self }
    }

    /// Also puts the message at the top of the body, the only place where CopilotKit's client looks.
    pub fn repeating_message(self, repeats_message: bool) -> Self {
        Self { repeats_message, ..self }
    }

    pub fn into_response(self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status);
        if let Some(wait) = self.retry_after {
            response.insert_header((
                header::RETRY_AFTER,
                wait.as_millis().div_ceil(1000).max(1).to_string(),
            ));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            response.insert_header((header::WWW_AUTHENTICATE, "Bearer"));
        }
        if self.status == StatusCode::UNSUPPORTED_MEDIA_TYPE {
            response.insert_header((header::ACCEPT_ENCODING, "gzip"));
        }
        let mut body = json!({"error": {"code": self.code, "message": self.message}});
        if let Some(next_offset) = self.next_offset {
            body["nextOffset"] = next_offset.into();
        }
        if self.repeats_message {
            body["message"] = self.message.into();
        }
        response.json(body)
    }
}

/// A name that the caller sent, in quotes and cut to a length that suits a message.
pub(crate) fn quoted(name: &str) -> String {
    format!("{:?}", &name[..name.floor_char_boundary(64)])
}

impl From<HubError> for ApiError {
    fn from(error: HubError) -> Self {
        use HubError::*;
        let (status, retry_after) = match &error {
            UnknownAgent(_) | NotForWorkers(_) | UnknownThread | UnknownRun | UnknownProject => {
                (StatusCode::NOT_FOUND, None)
            }
            InvalidInput(_) | ProtocolViolation(_) => (StatusCode::BAD_REQUEST, None),
            PrivateState => (StatusCode::FORBIDDEN, None),
            TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, None),
            OverQuota { retry_after, .. } => (StatusCode::TOO_MANY_REQUESTS, Some(*retry_after)),
            NoWorker(_) | Unavailable(_) | ShuttingDown | Store(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, Some(Duration::from_secs(1)))
            }
            _ => (StatusCode::CONFLICT, None),
        };
        Self { retry_after, ..Self::new(status, error.code(), error.to_string()) }
    }
}
