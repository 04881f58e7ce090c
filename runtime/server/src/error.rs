//! Error replies: a status, and a body of the form `{"error": {"code", "message"}}`.

use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::{StatusCode, header};
use runbus_bus::HubError;
use serde_json::{Value, json};

/// Writes the JSON body of an error reply.
pub(crate) type ErrorBody = fn(&ApiError) -> Value;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct ApiError {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
    retry_after: Option<Duration>,
    /// The offset from which a publisher should continue.
    next_offset: Option<u64>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into(), retry_after: None, next_offset: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_input", message)
    }

    pub fn unauthorized(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
    }

    pub fn expired(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "expired", message)
    }

    pub fn revoked() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "revoked", "the credential has been revoked")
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

    /// The usual body of an error reply.
    pub fn body(&self) -> Value {
        let mut body = json!({"error": {"code": self.code, "message": self.message}});
        if let Some(next_offset) = self.next_offset {
            body["nextOffset"] = next_offset.into();
        }
        body
    }

    pub fn to_response(&self, body: ErrorBody) -> HttpResponse {
        let mut response = HttpResponse::build(self.status);
        if let Some(wait) = self.retry_after {
            let seconds = wait.as_millis().div_ceil(1000).max(1);
            response.insert_header((header::RETRY_AFTER, seconds.to_string()));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            response.insert_header((header::WWW_AUTHENTICATE, "Bearer"));
        }
        if self.status == StatusCode::UNSUPPORTED_MEDIA_TYPE {
            response.insert_header((header::ACCEPT_ENCODING, "gzip"));
        }
        response.json(body(self))
    }
}

/// Puts a name that the caller sent in quotes, and shortens it to suit an error message.
pub(crate) fn quoted(name: &str) -> String {
    format!("{:?}", &name[..name.floor_char_boundary(64)])
}

impl From<HubError> for ApiError {
    fn from(error: HubError) -> Self {
        use HubError::*;
        let (status, retry_after) = match &error {
            UnknownAgent(_) | NotForWorkers(_) | UnknownThread | UnknownRun | UnknownNode(_)
            | UnknownProject | UnknownUser => (StatusCode::NOT_FOUND, None),
            InvalidInput(_) | ProtocolViolation(_) => (StatusCode::BAD_REQUEST, None),
            PrivateState | UserBlocked => (StatusCode::FORBIDDEN, None),
            TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, None),
            OverQuota { retry_after, .. } => (StatusCode::TOO_MANY_REQUESTS, Some(*retry_after)),
            NoWorker(_) | IndexBehind | Overloaded | Unavailable(_) | ShuttingDown | Store(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, Some(Duration::from_secs(1)))
            }
            _ => (StatusCode::CONFLICT, None),
        };
        Self { retry_after, ..Self::new(status, error.code(), error.to_string()) }
    }
}
