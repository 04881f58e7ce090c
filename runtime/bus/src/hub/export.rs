//! Moves a thread between hubs. `history/export.rs` describes the format.

use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use runbus_protocol::{Head, Redaction};
use runbus_store::{RunRecord, StoreError};
use uuid::Uuid;

use super::Hub;
use crate::error::HubError;
use crate::history::export::{self, FORMAT_VERSION, Inputs, Line, encode};
use crate::history::{FrozenRows, FrozenThread};
use crate::log::LongRead;
use crate::memory::Reservation;
use crate::thread::{ExportedRun, Importer};

const EVENTS_PER_READ: u64 = 4096;

/// One export that is being read.
struct Export {
    hub: Hub,
    thread: FrozenThread,
    with_hidden_events: bool,
    inputs: Mutex<Inputs>,
    _memory: Reservation,
}

impl Hub {
    /// The thread's runs and its whole tree as NDJSON, a bounded piece at a time. It is the thread
    /// as it stands now, with any live run as a Stop would leave it. If the thread is deleted before
    /// all of it has been read, the stream ends with an error.
    ///
    /// It has the events that [`Self::stored_events`] gives with `with_hidden_events`.
    pub async fn export_thread(
        &self,
        thread_id: &str,
        with_hidden_events: bool,
    ) -> Result<impl Stream<Item = Result<Bytes, HubError>> + use<>, HubError> {
        let record = self.thread_record(thread_id).await?;
        let _room = self.room_to_read(&record).await?;
        let key = self.caller.thread_key(thread_id);
        let caller = self.caller.clone();
        let threads = self.parts.threads.clone();
        let freezing = self.read_long(self.whole(&record), move |store| {
            let mut thread = FrozenThread::take(store, &key)?;
            // Another user's thread may have taken the name since the record was read.
            if !caller.may_reach(thread.record.user.as_deref()) {
                return Err(HubError::UnknownThread);
            }
            Ok((threads.runs_for_export(store, &mut thread)?, thread))
        });
        let (runs, thread) = freezing.await?;
        let state_redaction = if with_hidden_events && !self.caller.is_end_user() {
            Redaction::default()
        } else {
            let state_keys = self.visible_state_keys(&thread.key).await?;
            let spec = self.parts.agents.of_run(thread.record.agent.as_deref());
            spec.redaction(&self.caller, Uuid::nil(), state_keys.as_ref())
        };

        let record = Box::new(thread.record.clone());
        let first_line = encode([Line::Thread { version: FORMAT_VERSION, record }]);
        let export = Arc::new(Export {
            hub: self.clone(),
            _memory: self.tenant().memory().count(thread.held_bytes() + size_of_val(&*runs)),
            thread,
            with_hidden_events,
            inputs: Mutex::default(),
        });
        Ok(stream::iter([Ok(first_line)])
            .chain(export.clone().runs(runs))
            .chain(export.clone().nodes())
            .chain(export.clone().states(state_redaction))
            .chain(stream::once(export.last_lines()))
            .scan(false, |has_failed, lines| {
                // Nothing may follow an error, least of all the line that says that all is there.
                let is_over = std::mem::replace(has_failed, lines.is_err());
                std::future::ready((!is_over).then_some(lines))
            }))
    }

    /// Begins to import what [`Self::export_thread`] wrote, under its own id or as `thread_id`.
    pub fn importer(&self, thread_id: Option<String>) -> Importer {
        Importer::new(
            self.parts.threads.clone(),
            self.caller.clone(),
            thread_id,
            self.base_url.clone(),
            self.parts.viewer_context.clone(),
        )
    }
}

impl Export {
    fn runs(
        self: Arc<Self>,
        runs: Vec<ExportedRun>,
    ) -> impl Stream<Item = Result<Bytes, HubError>> {
        stream::iter(runs).then(move |run| self.clone().run(run)).try_flatten()
    }

    async fn run(
        self: Arc<Self>,
        run: ExportedRun,
    ) -> Result<impl Stream<Item = Result<Bytes, HubError>>, HubError> {
        let ExportedRun { record, stored_events, ending } = run;
        let hub = &self.hub;
        let input = hub.input(&record).await?;
        let findings = hub.findings(&record).await?;
        let mut head = encode([Line::Run(Box::new(hub.redacted_record(record.clone())))]).to_vec();
        if let Some(input) = input {
            head.extend(self.inputs.lock().lines_for(&input)?);
        }
        head.extend(encode(findings.into_iter().map(Line::Finding)));
        let mut ending_lines = Bytes::new();
        if !ending.bytes().is_empty() {
            let at = record.ended_at.unwrap_or(record.created_at);
            ending_lines = export::ending_lines(&ending, at, &hub.redaction_of(&record).await?)?;
        }
        let record = Arc::new(record);
        let events = stream::try_unfold(0, move |after| {
            self.clone().events(record.clone(), after, stored_events)
        });
        Ok(stream::iter([Ok(head.into())]).chain(events).chain(stream::iter([Ok(ending_lines)])))
    }

    /// The lines of some of the events after `after` and up to `last`, and the position reached.
    async fn events(
        self: Arc<Self>,
        run: Arc<RunRecord>,
        after: u64,
        last: u64,
    ) -> Result<Option<(Bytes, u64)>, HubError> {
        if after >= last {
            return Ok(None);
        }
        let limit = EVENTS_PER_READ.min(last - after) as usize;
        let (events, reached) =
            self.hub.stored_events(&run, after, limit, self.with_hidden_events).await?;
        let max_bytes = self.hub.limits().max_thread_bytes;
        let lines = self.read(move |_, rows| {
            if reached == after {
                let problem = format!("run {} lacks its events after {after}", run.id);
                return Err(StoreError::new(problem));
            }
            export::event_lines(rows, events, max_bytes)
        });
        Ok(Some((lines.await?, reached)))
    }

    fn nodes(self: Arc<Self>) -> impl Stream<Item = Result<Bytes, HubError>> {
        stream::try_unfold(0, move |written| {
            let export = self.clone();
            async move {
                if written == export.thread.nodes.len() {
                    return Ok(None);
                }
                let page = export
                    .read(move |thread, rows| export::node_lines(rows, &thread.nodes[written..]));
                let (lines, count) = page.await?;
                Ok(Some((lines, written + count)))
            }
        })
    }

    fn states(
        self: Arc<Self>,
        redaction: Redaction,
    ) -> impl Stream<Item = Result<Bytes, HubError>> {
        stream::iter(self.thread.state_nodes()).then(move |node| {
            let redaction = redaction.clone();
            self.clone().read(move |_, rows| export::state_line(rows, node, &redaction))
        })
    }

    /// These lines say that the export is whole, so they too are written only if the thread is
    /// still there.
    async fn last_lines(self: Arc<Self>) -> Result<Bytes, HubError> {
        let Head { node, state_node, .. } = self.thread.head();
        self.read(move |_, _| Ok(encode([Line::Head { node, state_node }, Line::End {}]))).await
    }

    async fn read<T: Send + 'static>(
        self: Arc<Self>,
        read: impl FnOnce(&FrozenThread, &FrozenRows<'_>) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, HubError> {
        let hub = self.hub.clone();
        hub.read_long(LongRead::Page, move |store| {
            self.thread.read(store, |rows| read(&self.thread, rows))
        })
        .await
    }
}
