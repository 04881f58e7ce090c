//! Each request to an MCP server and each reply, as a `CUSTOM` event named `runbus.mcp`.

use std::time::Duration;

use rmcp::model::ErrorData;
use rmcp::service::{ClientInitializeError, ServiceError};
use runbus_adapters::secrets::Secrets;
use runbus_protocol::types::{Custom, Value};
use serde_json::json;

use super::McpServer;
use crate::error::with_sources;
use crate::host::Host;
use crate::text::{fresh_id, start_of};
use crate::tool::timed_out;

/// What an event keeps of a request's parameters or of its reply.
const MAX_RECORDED_BYTES: usize = 16 << 10;

/// Why a request has no result.
pub(super) enum Failure {
    /// The server answered with an error.
    Refused(ErrorData),
    TimedOut(Duration),
    /// The text may name the server's address, so it is for the log only.
    Lost(String),
}

/// Sends requests to one server on behalf of one run.
pub(super) struct Traffic<'a> {
    server: &'a McpServer,
    host: &'a Host<'a>,
    timeout: Duration,
    call_id: Option<&'a str>,
}

impl<'a> Traffic<'a> {
    pub fn new(server: &'a McpServer, host: &'a Host<'a>, timeout: Duration) -> Self {
        Self { server, host, timeout, call_id: None }
    }

    pub fn for_call(self, call_id: &'a str) -> Self {
        Self { call_id: Some(call_id), ..self }
    }

    /// Awaits `request`, which is dropped when its time is up, and records both ends of it.
    pub async fn exchange<T, E: Into<Failure>>(
        &self,
        method: &str,
        params: Value,
        request: impl Future<Output = Result<T, E>>,
        describe: impl Fn(&T) -> Value,
    ) -> Result<T, Failure> {
        let id = fresh_id();
        self.record(&id, method, "params", params).await?;
        let reply = match tokio::time::timeout(self.timeout, request).await {
            Ok(reply) => reply.map_err(Into::into),
            Err(_) => Err(Failure::TimedOut(self.timeout)),
        };
        let (field, value) = match &reply {
            Ok(result) => ("result", describe(result)),
            Err(Failure::Refused(error)) => ("error", json!(error)),
            Err(failure) => {
                let cause = self.server.secrets.loggable(failure.cause().as_bytes());
                tracing::warn!(
                    mcp = self.server.name,
                    method,
                    cause,
                    "no answer from an MCP server"
                );
                ("error", json!({"message": failure.message()}))
            }
        };
        self.record(&id, method, field, value).await?;
        reply
    }

    async fn record(
        &self,
        id: &str,
        method: &str,
        field: &str,
        value: Value,
    ) -> Result<(), Failure> {
        let direction = if field == "params" { "request" } else { "response" };
        let mut event =
            json!({"server": self.server.name, "direction": direction, "id": id, "method": method});
        if let Some(call_id) = self.call_id {
            event["toolCallId"] = call_id.into();
        }
        event[field] = masked(value, &self.server.secrets);
        let text = event[field].to_string();
        if text.len() > MAX_RECORDED_BYTES {
            event[field] = start_of(&text, MAX_RECORDED_BYTES).into();
            event["truncated"] = true.into();
        }
        let emitted = self.host.emit(Custom::new("runbus.mcp", event)).await;
        emitted.map_err(|ended| Failure::Lost(ended.to_string()))
    }
}

/// `value`, with each secret in its strings and keys masked.
pub(super) fn masked(value: Value, secrets: &Secrets) -> Value {
    match value {
        Value::String(text) => secrets.mask(&text).into(),
        Value::Array(items) => items.into_iter().map(|item| masked(item, secrets)).collect(),
        Value::Object(members) => members
            .into_iter()
            .map(|(key, value)| (secrets.mask(&key), masked(value, secrets)))
            .collect(),
        other => other,
    }
}

impl Failure {
    /// What the model and viewers are told.
    pub fn message(&self) -> String {
        match self {
            Self::Refused(error) => error.message.to_string(),
            Self::TimedOut(timeout) => timed_out(*timeout),
            Self::Lost(_) => "the connection to the MCP server failed".into(),
        }
    }

    /// What the operator is told.
    pub fn cause(&self) -> String {
        match self {
            Self::Lost(cause) => cause.clone(),
            _ => self.message(),
        }
    }
}

impl From<ServiceError> for Failure {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(error) => Self::Refused(error),
            other => Self::Lost(with_sources(&other)),
        }
    }
}

impl From<ClientInitializeError> for Failure {
    fn from(error: ClientInitializeError) -> Self {
        match error {
            ClientInitializeError::JsonRpcError(error) => Self::Refused(error),
            ClientInitializeError::TransportError { error, .. } => {
                Self::Lost(with_sources(&*error.error))
            }
            other => Self::Lost(with_sources(&other)),
        }
    }
}
