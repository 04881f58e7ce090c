//! The messages between a hub and a worker, as `docs/workers.md` gives them.

use std::collections::HashMap;

use bytes::Bytes;
use runbus_protocol::Message;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::error::HubError;

/// The first line of a worker's message.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub(super) enum FromWorker {
    Hello {
        worker: String,
        capacity: usize,
        /// The runs that the worker holds, each with the number of steering messages that it has
        /// had.
        #[serde(default)]
        runs: HashMap<Uuid, usize>,
    },
    Items {
        run: Uuid,
        offset: u64,
        #[serde(default)]
        end: bool,
    },
    Capacity {
        capacity: usize,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub(super) enum ToWorker<'o> {
    Welcome { window: u32, max_item_bytes: usize },
    Start { run: Uuid, input: &'o RawValue },
    Steer { run: Uuid, message: &'o Message },
    Ack { run: Uuid, offset: u64 },
    Stop { run: Uuid },
}

impl FromWorker {
    /// Reads the first line of `message`, and gives the other lines with it.
    pub fn parse(message: &Bytes) -> Result<(Self, Bytes), HubError> {
        let end = message.iter().position(|&byte| byte == b'\n').unwrap_or(message.len());
        let head = serde_json::from_slice(&message[..end]).map_err(|error| {
            HubError::InvalidInput(format!("a message's first line cannot be read: {error}"))
        })?;
        Ok((head, message.slice(end..)))
    }
}

impl ToWorker<'_> {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a message has string keys and no failing parts")
    }
}
