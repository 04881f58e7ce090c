//! Moves a thread between hubs. `history/export.rs` describes the format.

use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use runbus_protocol::{Head, NodeId, ROOT, Redaction};
use runbus_store::{RunRecord, ThreadKey};
use uuid::Uuid;

use super::Hub;
use crate::error::HubError;
use crate::history::export::{self, FORMAT_VERSION, Inputs, Line, encode};
use crate::history::nodes_page;
use crate::log::LongRead;
use crate::thread::Importer;

const EVENTS_PER_READ: usize = 4096;

impl Hub {
    /// The thread's ended runs and its whole tree as NDJSON, a bounded piece at a time.
    ///
    /// It has the events that [`Self::stored_events`] gives with `with_hidden_events`.
    pub async fn export_thread(
        &self,
        thread_id: &str,
        with_hidden_events: bool,
    ) -> Result<impl Stream<Item = Result<Bytes, HubError>> + use<>, HubError> {
        let record = self.thread_record(thread_id).await?;
        let thread = self.caller.thread_key(thread_id);
        let key = thread.clone();
        let listing = self.read_long(LongRead::Page, move |store| {
            Ok::<_, HubError>((store.all_runs(&key)?, store.state_nodes(&key)?))
        });
        let (runs, state_nodes) = listing.await?;
        let state_redaction = if with_hidden_events && !self.caller.is_end_user() {
            Redaction::default()
        } else {
            let state_keys = self.visible_state_keys(&thread).await?;
            let spec = self.parts.agents.of_run(record.agent.as_deref());
            spec.redaction(&self.caller, Uuid::nil(), state_keys.as_ref())
        };

        let ended = runs.into_iter().rev().filter(|run| run.status.has_ended());
        let hub = self.clone();
        let inputs = Arc::new(Mutex::new(Inputs::default()));
        let runs = stream::iter(ended)
            .then(move |run| hub.clone().export_run(run, inputs.clone(), with_hidden_events));
        let states = self.export_states(thread.clone(), state_nodes, state_redaction);
        let only = |line| stream::iter([Ok(encode([line]))]);
        let Head { node, state_node } = record.position.head;
        Ok(only(Line::Thread { version: FORMAT_VERSION, record: Box::new(record) })
            .chain(runs.try_flatten())
            .chain(self.export_nodes(thread))
            .chain(states)
            .chain(only(Line::Head { node, state_node }))
            .chain(only(Line::End {})))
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

    async fn export_run(
        self,
        run: RunRecord,
        inputs: Arc<Mutex<Inputs>>,
        with_hidden_events: bool,
    ) -> Result<impl Stream<Item = Result<Bytes, HubError>>, HubError> {
        let input = self.input(&run).await?;
        let findings = self.findings(&run).await?;
        let mut head = encode([Line::Run(Box::new(self.redacted_record(run.clone())))]).to_vec();
        if let Some(input) = input {
            head.extend(inputs.lock().lines_for(&input)?);
        }
        head.extend(encode(findings.into_iter().map(Line::Finding)));
        let events = stream::try_unfold(0, move |after| {
            let hub = self.clone();
            let run = run.clone();
            async move {
                let (events, reached) =
                    hub.stored_events(&run, after, EVENTS_PER_READ, with_hidden_events).await?;
                let thread = hub.caller.thread_key(&run.thread_id);
                let max_bytes = hub.limits().max_thread_bytes;
                let lines = hub.read_long(LongRead::Page, move |store| {
                    export::event_lines(store, &thread, events, max_bytes)
                });
                Ok((reached > after).then_some((lines.await?, reached)))
            }
        });
        Ok(stream::iter([Ok(head.into())]).chain(events))
    }

    fn export_nodes(
        &self,
        thread: ThreadKey,
    ) -> impl Stream<Item = Result<Bytes, HubError>> + use<> {
        let hub = self.clone();
        stream::try_unfold(ROOT, move |after| {
            let thread = thread.clone();
            let hub = hub.clone();
            async move {
                let page = hub
                    .read_long(LongRead::Page, move |store| {
                        nodes_page(store, &thread, after, Some(u32::MAX))
                    })
                    .await?;
                let last = page.last().map(|entry| entry.node);
                Ok(last.map(|last| {
                    (encode(page.into_iter().map(|entry| Line::Node(Box::new(entry)))), last)
                }))
            }
        })
    }

    fn export_states(
        &self,
        thread: ThreadKey,
        nodes: Vec<NodeId>,
        redaction: Redaction,
    ) -> impl Stream<Item = Result<Bytes, HubError>> + use<> {
        let hub = self.clone();
        stream::iter(nodes).then(move |node| {
            let thread = thread.clone();
            let redaction = redaction.clone();
            let hub = hub.clone();
            async move {
                hub.read_long(LongRead::Page, move |store| {
                    export::state_line(store, &thread, node, &redaction)
                })
                .await
            }
        })
    }
}
