//! A thread as NDJSON, for another hub to import.
//!
//! Each line is an object with one key. In order: `thread`; then for each ended run, oldest first,
//! `run`, its `input` if it has one, its `finding`s and its `event`s; then `end`, which shows that
//! nothing was cut off.

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use runbus_protocol::Finding;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Hub;
use crate::error::HubError;
use runbus_store::{Filter, RunRecord, ThreadRecord};

pub(super) const FORMAT_VERSION: u32 = 1;
const EVENTS_PER_READ: usize = 4096;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Line<'l> {
    Thread { version: u32, record: ThreadRecord },
    Run(Box<RunRecord>),
    Input(#[serde(borrow)] &'l RawValue),
    Finding(Finding),
    Event { at: Timestamp, event: &'l RawValue },
    End {},
}

fn encode<'l>(lines: impl IntoIterator<Item = Line<'l>>) -> Bytes {
    let mut text = Vec::new();
    for line in lines {
        serde_json::to_writer(&mut text, &line)
            .expect("lines have string keys, and a Vec takes every write");
        text.push(b'\n');
    }
    text.into()
}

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
        let mut filter = Filter {
            thread_id: Some(thread_id.to_owned()),
            limit: Some(usize::MAX),
            ..Filter::default()
        };
        let mut runs = Vec::new();
        loop {
            let page = self.runs(filter.clone()).await?;
            runs.extend(page.entries.into_iter().filter(|run| run.status.has_ended()));
            filter.cursor = page.next_cursor;
            if filter.cursor.is_none() {
                break;
            }
        }
        let hub = self.clone();
        let runs = stream::iter(runs.into_iter().rev())
            .then(move |run| hub.clone().export_run(run, with_hidden_events))
            .try_flatten();
        let only = |line| stream::iter([Ok(encode([line]))]);
        Ok(only(Line::Thread { version: FORMAT_VERSION, record })
            .chain(runs)
            .chain(only(Line::End {})))
    }

    async fn export_run(
        self,
        run: RunRecord,
        with_hidden_events: bool,
    ) -> Result<impl Stream<Item = Result<Bytes, HubError>>, HubError> {
        let (input, findings) = (self.input(&run).await?, self.findings(&run).await?);
        let input =
            input.as_deref().and_then(|input| serde_json::from_str(input).ok()).map(Line::Input);
        let head = encode(
            [Line::Run(Box::new(run.clone()))]
                .into_iter()
                .chain(input)
                .chain(findings.into_iter().map(Line::Finding)),
        );
        let events = stream::try_unfold((self, run, 0), move |(hub, run, after)| async move {
            let (events, last_seq) =
                hub.stored_events(&run, after, EVENTS_PER_READ, with_hidden_events).await?;
            let lines = encode(
                events.iter().map(|stored| Line::Event { at: stored.at, event: &stored.event }),
            );
            Ok((last_seq > after).then_some((lines, (hub, run, last_seq))))
        });
        Ok(stream::iter([Ok(head)]).chain(events))
    }
}
