//! A thread's newest run, and a page of a run's events.

use jiff::Timestamp;
use runbus_protocol::Redaction;
use runbus_store::{Filter, RunKey, RunRecord, Store, StoreError, ThreadKey};
use serde::Serialize;
use serde_json::value::RawValue;

/// A page of stored events ends once it holds this much.
const PAGE_BYTES: usize = 4 << 20;

/// An event as the log holds it.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct StoredEvent {
    /// Its position in its run, from 1.
    pub seq: u64,
    /// When the first event of its commit reached the hub.
    #[cfg_attr(feature = "schema", schemars(with = "runbus_protocol::schema::Time"))]
    pub at: Timestamp,
    /// The event's own JSON.
    #[cfg_attr(feature = "schema", schemars(with = "runbus_protocol::Event"))]
    pub event: Box<RawValue>,
}

/// The visible ones of up to `limit` events after `after`, and the sequence number that was
/// reached.
pub(crate) fn stored_events(
    store: &dyn Store,
    run: &RunKey,
    after: u64,
    limit: usize,
    redaction: &Redaction,
) -> Result<(Vec<StoredEvent>, u64), StoreError> {
    let batches = store.events(run, after, PAGE_BYTES.min(limit.saturating_mul(1024)))?;
    let frames =
        batches.iter().flat_map(|batch| batch.frames.iter().map(|frame| (batch.at, frame)));
    let mut events = Vec::new();
    let mut seq = after;
    for (at, frame) in frames.filter(|(_, frame)| frame.seq > Some(after)).take(limit) {
        seq += 1;
        if let Some(json) = redaction.event(frame.json) {
            let event = RawValue::from_string(json.into_owned()).map_err(StoreError::new)?;
            events.push(StoredEvent { seq, at, event });
        }
    }
    Ok((events, seq))
}

pub(super) fn newest_run(
    store: &dyn Store,
    thread: &ThreadKey,
) -> Result<Option<RunRecord>, StoreError> {
    let thread_id = Some(thread.thread_id.to_string());
    let filter = Filter { thread_id, limit: Some(1), ..Filter::default() };
    Ok(store.runs(&thread.tenant, &filter)?.entries.pop())
}
