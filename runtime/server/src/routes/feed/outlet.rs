//! The way from a feed's parts to its response. It holds one message, so a slow reader makes them
//! wait.

use std::convert::Infallible;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use runbus_bus::{Hub, HubError};
use runbus_protocol::sse::{self, Frames};
use runbus_store::StoreError;
use serde::Serialize;
use tokio::sync::mpsc;

use crate::routes::in_pieces;

pub(super) struct Outlet {
    hub: Hub,
    /// Each message is a frame of JSON, and the frames of events that it announces.
    messages: mpsc::Sender<[Bytes; 2]>,
}

impl Outlet {
    /// The response's body ends when the outlet is dropped.
    pub fn new(hub: Hub) -> (Self, impl Stream<Item = Result<Bytes, Infallible>>) {
        let (messages, mut receiver) = mpsc::channel::<[Bytes; 2]>(1);
        let received = stream::poll_fn(move |task| receiver.poll_recv(task));
        let pieces =
            received.flat_map(|parts| stream::iter(parts.into_iter().flat_map(in_pieces::split)));
        (Self { hub, messages }, pieces.map(Ok))
    }

    pub async fn send(&self, message: &impl Serialize) -> Result<(), HubError> {
        self.send_with(message, Frames::default()).await
    }

    /// Sends `message`, and `events` straight after it. Those are not copied.
    pub async fn send_with(
        &self,
        message: &impl Serialize,
        events: Frames,
    ) -> Result<(), HubError> {
        let mut frame = Vec::new();
        sse::write_frame(
            &mut frame,
            None,
            &serde_json::to_string(message).map_err(StoreError::new)?,
        );
        let frame = match frame.len() {
            ..Hub::UNCOUNTED_BYTES => frame.into(),
            _ => self.hub.hold_reply(frame.into())?,
        };
        let sending = self.messages.send([frame, events.bytes().clone()]);
        sending.await.map_err(|_| HubError::ShuttingDown)
    }

    /// Resolves once the reader has left.
    pub async fn closed(&self) {
        self.messages.closed().await;
    }
}
