//! Moves a thread between hubs. `history/export.rs` describes the format.

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use runbus_store::RunRecord;

use super::Hub;
use crate::error::HubError;
use crate::history::all_runs;
use crate::history::export::{FORMAT_VERSION, Line, encode};
use crate::thread::Importer;

const EVENTS_PER_READ: usize = 4096;

impl Hub {
    /// The thread's ended runs as NDJSON, a bounded piece at a time.
    ///
    /// It has the events that [`Self::stored_events`] gives with `with_hidden_events`.
    pub async fn export_thread(
        &self,
        thread_id: &str,
        with_hidden_events: bool,
    ) -> Result<impl Stream<Item = Result<Bytes, HubError>> + use<>, HubError> {
        let record = self.thread_record(thread_id).await?;
        let thread = self.caller.thread_key(thread_id);
        let runs = self.parts.reader.read_long(move |store| all_runs(store, &thread)).await?;
        let ended = runs.into_iter().rev().filter(|run| run.status.has_ended());
        let hub = self.clone();
        let runs =
            stream::iter(ended).then(move |run| hub.clone().export_run(run, with_hidden_events));
        let only = |line| stream::iter([Ok(encode([line]))]);
        let head = only(Line::Thread { version: FORMAT_VERSION, record });
        Ok(head.chain(runs.try_flatten()).chain(only(Line::End {})))
    }

    /// Begins to import what [`Self::export_thread`] wrote, under its own id or as `thread_id`.
    pub fn importer(&self, thread_id: Option<String>) -> Importer {
        Importer::new(
            self.parts.threads.clone(),
            self.caller.clone(),
            thread_id,
            self.parts.viewer_context.clone(),
        )
    }

    async fn export_run(
        self,
        run: RunRecord,
        with_hidden_events: bool,
    ) -> Result<impl Stream<Item = Result<Bytes, HubError>>, HubError> {
        let input = self.input(&run).await?;
        let findings = self.findings(&run).await?;
        let mut lines = vec![Line::Run(Box::new(self.redacted_record(run.clone())))];
        lines.extend(
            input.as_deref().and_then(|json| serde_json::from_str(json).ok()).map(Line::Input),
        );
        lines.extend(findings.into_iter().map(Line::Finding));
        let head = encode(lines);
        let events = stream::try_unfold(0, move |after| {
            let hub = self.clone();
            let run = run.clone();
            async move {
                let (events, reached) =
                    hub.stored_events(&run, after, EVENTS_PER_READ, with_hidden_events).await?;
                let lines =
                    events.iter().map(|stored| Line::Event { at: stored.at, event: &stored.event });
                Ok((reached > after).then_some((encode(lines), reached)))
            }
        });
        Ok(stream::iter([Ok(head)]).chain(events))
    }
}
