//! The format in which a thread moves between hubs. It is NDJSON, and each line is an object with
//! one key.
//!
//! The lines are, in order: `thread`; then for each ended run, oldest first, `run`, its `input` if
//! it has one, its `finding`s and its `event`s; then `end`, which shows that nothing was cut off.

use bytes::Bytes;
use jiff::Timestamp;
use runbus_protocol::Finding;
use runbus_store::{RunRecord, ThreadRecord};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub(crate) const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Line<'l> {
    Thread { version: u32, record: ThreadRecord },
    Run(Box<RunRecord>),
    Input(#[serde(borrow)] &'l RawValue),
    Finding(Finding),
    Event { at: Timestamp, event: &'l RawValue },
    End {},
}

pub(crate) fn encode<'l>(lines: impl IntoIterator<Item = Line<'l>>) -> Bytes {
    let mut text = Vec::new();
    for line in lines {
        serde_json::to_writer(&mut text, &line)
            .expect("lines have string keys, and a Vec takes every write");
        text.push(b'\n');
    }
    text.into()
}
