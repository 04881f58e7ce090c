//! Telling when an HTTP server has lost our session, as it has after a restart.
//!
//! It should say so with a 404, and then `rmcp` opens a new session and sends the request again. But
//! many servers answer 400, and some with no id.

use std::collections::HashMap;
use std::sync::Arc;

use futures::stream::BoxStream;
use reqwest::Client;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{ClientJsonRpcMessage, JsonRpcError, JsonRpcMessage, RequestId};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
};
use sse_stream::Sse;

use crate::text::mentions;

/// What the official servers and their examples say. After other words the request fails, and the
/// next run connects again.
const NO_SESSION: [&str; 5] = [
    "no valid session id",
    "missing session id",
    "invalid session id",
    "session not found",
    "server not initialized",
];

type Headers = HashMap<HeaderName, HeaderValue>;
type HttpResult<T> = Result<T, StreamableHttpError<reqwest::Error>>;

/// An HTTP client that reports each way of saying so as an expired session.
#[derive(Clone)]
pub(super) struct SessionClient(pub Client);

impl StreamableHttpClient for SessionClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session_id: Option<Arc<str>>,
        authorization: Option<String>,
        headers: Headers,
    ) -> HttpResult<StreamableHttpPostResponse> {
        let has_session = session_id.is_some();
        let id = match &message {
            JsonRpcMessage::Request(request) => Some(request.id.clone()),
            _ => None,
        };
        match self.0.post_message(uri, message, session_id, authorization, headers).await {
            Ok(StreamableHttpPostResponse::Json(JsonRpcMessage::Error(mut reply), session)) => {
                if has_session && says_session_is_lost(&reply, id.as_ref()) {
                    return Err(StreamableHttpError::SessionExpired);
                }
                // `rmcp` drops an error with another id, and the request would wait for its timeout.
                reply.id = id;
                Ok(StreamableHttpPostResponse::Json(JsonRpcMessage::Error(reply), session))
            }
            Err(StreamableHttpError::UnexpectedServerResponse(said))
                if has_session
                    && said.starts_with("HTTP 400")
                    && mentions(&said.to_lowercase(), &NO_SESSION) =>
            {
                Err(StreamableHttpError::SessionExpired)
            }
            response => response,
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session_id: Arc<str>,
        authorization: Option<String>,
        headers: Headers,
    ) -> HttpResult<()> {
        self.0.delete_session(uri, session_id, authorization, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session_id: Option<Arc<str>>,
        last_event_id: Option<String>,
        authorization: Option<String>,
        headers: Headers,
    ) -> HttpResult<BoxStream<'static, Result<Sse, SseError>>> {
        self.0.get_stream(uri, session_id, last_event_id, authorization, headers).await
    }
}

/// The request is sent again after this, so a tool's own error must never pass for it. That has the
/// request's `id`, and does not begin with the name of an HTTP status, as the official servers' do.
fn says_session_is_lost(reply: &JsonRpcError, id: Option<&RequestId>) -> bool {
    let message = reply.error.message.to_lowercase();
    let is_from_transport = reply.id.as_ref() != id || message.starts_with("bad request");
    is_from_transport && mentions(&message, &NO_SESSION)
}
