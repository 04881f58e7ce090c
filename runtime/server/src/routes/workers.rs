//! A worker's WebSocket. This file only carries the messages. The hub decides what they mean.

use std::time::{Duration, Instant};

use actix_ws::{AggregatedMessage, AggregatedMessageStream, CloseCode, ProtocolError};
use bytes::Bytes;
use runbus_bus::{Hub, WorkerLink};
use serde_json::json;
use tokio::time::timeout;

use super::agents;
use super::table::Reply;
use crate::auth::Principal;
use crate::error::ApiError;
use crate::request::Request;

const PING_INTERVAL: Duration = Duration::from_secs(5);
/// A worker that has missed three pings is disconnected.
const MAX_SILENCE: Duration = Duration::from_secs(15);
/// The room that a message's first line may take beside the largest item.
const HEADER_BYTES: usize = 64 << 10;
/// How long a ping, a pong or the closing frames may wait for a socket that is full.
const CONTROL_TIMEOUT: Duration = Duration::from_secs(1);

struct Connection {
    hub: Hub,
    agent: String,
    principal: Principal,
    socket: actix_ws::Session,
}

/// Why a connection is over.
enum CloseReason {
    /// The connection broke or the hub could not go on. The worker may reconnect and keep its runs.
    Lost,
    /// The worker closed the connection on purpose.
    Left,
    Refused(ApiError),
}

impl<E: Into<ApiError>> From<E> for CloseReason {
    fn from(error: E) -> Self {
        match error.into() {
            error if error.status.is_server_error() => Self::Lost,
            error => Self::Refused(error),
        }
    }
}

pub(super) async fn connect(request: Request) -> Reply {
    let agent = request.path::<String>()?;
    agents::find(&request, &agent)?;
    request.hub.worker_agent(&agent)?;
    let Request { hub, principal, http, body, .. } = request;
    let (response, socket, messages) = actix_ws::handle(&http, body.payload)
        .map_err(|error| ApiError::invalid(format!("this route takes a WebSocket: {error}")))?;
    let limits = hub.limits();
    let largest = limits.max_event_bytes.max(limits.max_queue_bytes as usize) + HEADER_BYTES;
    let largest = largest.max(limits.body_bytes());
    let messages =
        messages.max_frame_size(largest).aggregate_continuations().max_continuation_size(largest);
    actix_web::rt::spawn(Connection { hub, agent, principal, socket }.serve(messages));
    Ok(response)
}

impl Connection {
    async fn serve(self, mut messages: AggregatedMessageStream) {
        let reason = match self.handshake(&mut messages).await {
            Ok((link, welcome)) => {
                let reason = tokio::select! {
                    Err(reason) = self.read_messages(&link, &mut messages) => reason,
                    () = self.write_messages(&link, welcome) => CloseReason::Lost,
                    reason = self.ping_while_authorized() => reason,
                };
                if !matches!(reason, CloseReason::Lost) {
                    link.leave();
                }
                reason
            }
            Err(reason) => reason,
        };
        let _ = timeout(CONTROL_TIMEOUT, self.close(reason)).await;
    }

    /// Reads the worker's hello. Returns its link to the hub, and the welcome to send back.
    async fn handshake(
        &self,
        messages: &mut AggregatedMessageStream,
    ) -> Result<(WorkerLink, String), CloseReason> {
        let hello = timeout(MAX_SILENCE, self.next_message(messages)).await;
        let hello = hello.map_err(|_| CloseReason::Lost)??;
        Ok(self.hub.link_worker(&self.agent, self.principal.served_tenants(), &hello).await?)
    }

    async fn read_messages(
        &self,
        link: &WorkerLink,
        messages: &mut AggregatedMessageStream,
    ) -> Result<(), CloseReason> {
        loop {
            link.receive(&self.next_message(messages).await?).await?;
        }
    }

    async fn write_messages(&self, link: &WorkerLink, welcome: String) {
        let mut socket = self.socket.clone();
        let mut next = Some(welcome);
        while let Some(message) = next
            && socket.text(message).await.is_ok()
        {
            next = link.next().await;
        }
    }

    /// Returns once the worker's credential has been revoked or has expired.
    async fn ping_while_authorized(&self) -> CloseReason {
        let mut socket = self.socket.clone();
        let mut last_ping = Instant::now();
        loop {
            tokio::time::sleep(PING_INTERVAL / 10).await;
            if self.principal.revocation.is_revoked() {
                return ApiError::revoked().into();
            }
            if self.principal.has_expired() {
                return ApiError::expired("the token has expired").into();
            }
            if last_ping.elapsed() >= PING_INTERVAL {
                last_ping = Instant::now();
                // A ping that cannot be sent gets no pong, so `MAX_SILENCE` ends the connection.
                let _ = timeout(CONTROL_TIMEOUT, socket.ping(b"")).await;
            }
        }
    }

    async fn next_message(
        &self,
        messages: &mut AggregatedMessageStream,
    ) -> Result<Bytes, CloseReason> {
        loop {
            let Ok(Some(message)) = timeout(MAX_SILENCE, messages.recv()).await else {
                return Err(CloseReason::Lost);
            };
            match message {
                Ok(AggregatedMessage::Text(text)) => return Ok(text.into_bytes()),
                Ok(AggregatedMessage::Binary(bytes)) => return Ok(bytes),
                Ok(AggregatedMessage::Ping(data)) => {
                    let _ = timeout(CONTROL_TIMEOUT, self.socket.clone().pong(&data)).await;
                }
                Ok(AggregatedMessage::Pong(_)) => {}
                Ok(AggregatedMessage::Close(Some(close))) if close.code == CloseCode::Normal => {
                    return Err(CloseReason::Left);
                }
                Err(ProtocolError::Overflow) => {
                    return Err(
                        ApiError::too_large("a message is larger than the hub takes").into()
                    );
                }
                Ok(AggregatedMessage::Close(_)) | Err(_) => return Err(CloseReason::Lost),
            }
        }
    }

    async fn close(mut self, reason: CloseReason) -> Result<(), actix_ws::Closed> {
        let code = match reason {
            CloseReason::Lost => CloseCode::Restart,
            CloseReason::Left => CloseCode::Normal,
            CloseReason::Refused(ApiError { code, message, .. }) => {
                self.hub.count_refusal(code);
                tracing::warn!(agent = self.agent, code, "refused a worker: {message}");
                let error = json!({"type": "error", "code": code, "message": message});
                self.socket.text(error.to_string()).await?;
                CloseCode::Policy
            }
        };
        self.socket.close(Some(code.into())).await
    }
}
