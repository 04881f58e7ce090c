//! A worker's WebSocket. What its messages mean is the hub's business; this carries them.

use std::time::{Duration, Instant};

use actix_ws::{AggregatedMessage, AggregatedMessageStream, CloseCode, ProtocolError, Session};
use bytes::Bytes;
use jiff::Timestamp;
use runbus_bus::{Hub, WorkerLink};
use serde_json::json;

use super::{Answer, agents};
use crate::auth::Principal;
use crate::call::Call;
use crate::error::ApiError;

const PING_INTERVAL: Duration = Duration::from_secs(5);
const MAX_SILENCE: Duration = Duration::from_secs(15);
/// Room for a message's first line, beside the largest item.
const HEADER_BYTES: usize = 64 << 10;
/// How long the last words may wait for a socket that accepts nothing.
const PARTING: Duration = Duration::from_secs(1);

struct Connection {
    hub: Hub,
    agent: String,
    principal: Principal,
    session: Session,
}

/// Why a connection is over.
enum Parting {
    /// The worker may come back.
    Dropped,
    Left,
    Refused(ApiError),
}

impl<E: Into<ApiError>> From<E> for Parting {
    fn from(error: E) -> Self {
        match error.into() {
            error if error.status.is_server_error() => Self::Dropped,
            error => Self::Refused(error),
        }
    }
}

pub(super) async fn connect(call: Call) -> Answer {
    let agent = call.path::<String>()?;
    agents::usable(&call, &agent)?;
    call.hub.worker_agent(&agent)?;
    let Call { hub, principal, request, body, .. } = call;
    let (response, session, messages) = actix_ws::handle(&request, body.payload)
        .map_err(|error| ApiError::invalid(format!("this route takes a WebSocket: {error}")))?;
    let limits = hub.limits();
    let largest = limits.max_event_bytes.max(limits.max_queue_bytes as usize) + HEADER_BYTES;
    let largest = largest.max(limits.max_body_bytes);
    let messages =
        messages.max_frame_size(largest).aggregate_continuations().max_continuation_size(largest);
    actix_web::rt::spawn(Connection { hub, agent, principal, session }.serve(messages));
    Ok(response)
}

impl Connection {
    async fn serve(self, mut messages: AggregatedMessageStream) {
        let parting = match self.greet(&mut messages).await {
            Ok((link, welcome)) => {
                let parting = tokio::select! {
                    Err(parting) = self.listen(&link, &mut messages) => parting,
                    () = self.speak(&link, welcome) => Parting::Dropped,
                    parting = self.watch() => parting,
                };
                if !matches!(parting, Parting::Dropped) {
                    link.leave();
                }
                parting
            }
            Err(parting) => parting,
        };
        let _ = tokio::time::timeout(PARTING, self.close(parting)).await;
    }

    async fn greet(
        &self,
        messages: &mut AggregatedMessageStream,
    ) -> Result<(WorkerLink, String), Parting> {
        let hello = tokio::time::timeout(MAX_SILENCE, self.next_message(messages)).await;
        let hello = hello.map_err(|_| Parting::Dropped)??;
        Ok(self.hub.link_worker(&self.agent, self.principal.served_tenants(), &hello).await?)
    }

    async fn listen(
        &self,
        link: &WorkerLink,
        messages: &mut AggregatedMessageStream,
    ) -> Result<(), Parting> {
        loop {
            link.receive(&self.next_message(messages).await?).await?;
        }
    }

    async fn speak(&self, link: &WorkerLink, welcome: String) {
        let (mut session, mut next) = (self.session.clone(), Some(welcome));
        while let Some(order) = next
            && session.text(order).await.is_ok()
        {
            next = link.next().await;
        }
    }

    /// Pings the worker, for as long as it has a right to be here.
    async fn watch(&self) -> Parting {
        let (mut session, mut last_ping) = (self.session.clone(), Instant::now());
        loop {
            tokio::time::sleep(PING_INTERVAL / 10).await;
            if self.principal.standing.is_revoked() {
                return ApiError::revoked().into();
            }
            if self.principal.expires_at.is_some_and(|at| at <= Timestamp::now()) {
                return ApiError::unauthorized("expired", "the token has expired").into();
            }
            if last_ping.elapsed() >= PING_INTERVAL {
                last_ping = Instant::now();
                // A socket with no room is left to the silence that follows.
                let _ = tokio::time::timeout(PARTING, session.ping(b"")).await;
            }
        }
    }

    async fn next_message(&self, messages: &mut AggregatedMessageStream) -> Result<Bytes, Parting> {
        loop {
            match tokio::time::timeout(MAX_SILENCE, messages.recv()).await {
                Ok(Some(Ok(AggregatedMessage::Text(text)))) => return Ok(text.into_bytes()),
                Ok(Some(Ok(AggregatedMessage::Binary(bytes)))) => return Ok(bytes),
                Ok(Some(Ok(AggregatedMessage::Ping(data)))) => {
                    let _ = tokio::time::timeout(PARTING, self.session.clone().pong(&data)).await;
                }
                Ok(Some(Ok(AggregatedMessage::Pong(_)))) => {}
                Ok(Some(Ok(AggregatedMessage::Close(Some(reason)))))
                    if reason.code == CloseCode::Normal =>
                {
                    return Err(Parting::Left);
                }
                Ok(Some(Err(ProtocolError::Overflow))) => {
                    return Err(
                        ApiError::too_large("a message is larger than the hub takes").into()
                    );
                }
                _ => return Err(Parting::Dropped),
            }
        }
    }

    async fn close(mut self, parting: Parting) -> Result<(), actix_ws::Closed> {
        let code = match parting {
            Parting::Dropped => CloseCode::Restart,
            Parting::Left => CloseCode::Normal,
            Parting::Refused(ApiError { code, message, .. }) => {
                self.hub.count_refusal(code);
                tracing::warn!(agent = self.agent, code, "refused a worker: {message}");
                self.session
                    .text(json!({"type": "error", "code": code, "message": message}).to_string())
                    .await?;
                CloseCode::Policy
            }
        };
        self.session.close(Some(code.into())).await
    }
}
