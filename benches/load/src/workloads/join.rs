//! `join`: two threads with the same 200 messages, one streamed in ten times the events of the
//! other.
//!
//! The two are joined alternately: first while their runs are live with the last message open, and
//! then once they have ended. A join lasts from the request until the thread's whole text has come.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytes::BytesMut;
use runbus_protocol::{Conversation, EventView, Limits, Transcript};
use serde_json::json;

use super::Setup;
use crate::client::{Publisher, Viewer};
use crate::dialect::Dialect;
use crate::report::{Figure, Row};
use crate::script::{CLOSERS, OPENERS, Script};
use crate::target::Target;

const MESSAGES: usize = 200;
/// A message's letters, in tens. The long thread has an event for each letter: 1M in all.
const TENS_OF_LETTERS: usize = 500;
const JOINS: usize = 100;
/// Events in a request, while the threads are written.
const BATCH: usize = 1000;

pub async fn measure(setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
    let hub = setup.start_hub("").await?;
    let letters = 10 * setup.scaled(TENS_OF_LETTERS);
    let text = |message| ('a'..='z').cycle().skip(message).take(letters).collect();
    let texts: Vec<String> = (0..MESSAGES).map(text).collect();
    let scripts = [script("short", &texts, 10), script("long", &texts, 1)];
    let joins = Joins { target: &hub.target, texts: &texts, count: setup.scaled(JOINS) };

    let mut publisher = Publisher::connect(&hub.target).await?;
    let mut viewers = Vec::new();
    for script in &scripts {
        let before_closers = script.len() - CLOSERS;
        publisher.publish(script, 0..OPENERS).await?;
        let mut viewer = Viewer::watch(&hub.target, script).await?;
        let publishing = publisher.publish_in_batches(script, OPENERS..before_closers, BATCH);
        tokio::try_join!(publishing, viewer.read_until(before_closers))?;
        viewers.push(viewer);
    }
    let live = joins.compare("live", &scripts).await?;
    for (script, mut viewer) in scripts.iter().zip(viewers) {
        publisher.publish(script, script.len() - CLOSERS..script.len()).await?;
        viewer.finish().await?;
    }
    Ok([live, joins.compare("ended", &scripts).await?].concat())
}

fn script(thread: &str, texts: &[String], delta_letters: usize) -> Arc<Script> {
    let messages = texts
        .iter()
        .map(|text| (0..text.len()).step_by(delta_letters).map(|at| &text[at..at + delta_letters]));
    Arc::new(Script::of_messages(Dialect::Runbus, thread.into(), messages))
}

struct Joins<'j> {
    target: &'j Target,
    texts: &'j [String],
    count: usize,
}

impl Joins<'_> {
    async fn compare(&self, state: &str, scripts: &[Arc<Script>; 2]) -> anyhow::Result<[Row; 2]> {
        let mut snapshots = Vec::new();
        for script in scripts {
            snapshots.push(self.join(script, |stream| self.has_all_messages(stream)).await?.0);
        }
        let mut delays = [Vec::new(), Vec::new()];
        for _ in 0..self.count {
            for (index, script) in scripts.iter().enumerate() {
                let snapshot = &snapshots[index];
                let (stream, delay) =
                    self.join(script, |stream| Ok(stream.len() >= snapshot.len())).await?;
                ensure!(stream.starts_with(snapshot), "two joins of {} differ", script.thread);
                delays[index].push(delay);
            }
        }
        let row = |index: usize| {
            let script = &scripts[index];
            Row::new(format!("join/{state}/{}", script.thread), script.len())
                .with_delays(&delays[index])
        };
        let short = row(0);
        let long = row(1).with_ratio_to(&short, Figure::P50Ms);
        Ok([short, long])
    }

    async fn join(
        &self,
        script: &Script,
        is_whole: impl Fn(&[u8]) -> anyhow::Result<bool>,
    ) -> anyhow::Result<(BytesMut, Duration)> {
        let mut connection = self.target.connect().await?;
        let mut stream = BytesMut::new();
        let started = Instant::now();
        connection.stream("GET", format!("/v1/threads/{}/events", script.thread), b"").await?;
        while !is_whole(&stream)? {
            let piece = connection.read().await?.context("a join ended without all the text")?;
            stream.extend_from_slice(&piece);
        }
        Ok((stream, started.elapsed()))
    }

    /// Whether a client that has read `stream` holds exactly the messages that were published.
    fn has_all_messages(&self, stream: &[u8]) -> anyhow::Result<bool> {
        if !stream.ends_with(b"\n\n") {
            return Ok(false);
        }
        let mut conversation = Conversation::new(Transcript::default(), Limits::default());
        for line in std::str::from_utf8(stream)?.lines() {
            // A keep-alive comes only once the hub has nothing more to say.
            ensure!(!line.starts_with(':'), "a join fell silent without all the text");
            if let Some(json) = line.strip_prefix("data: ") {
                conversation.apply(&EventView::parse(json)?)?;
            }
        }
        let messages = conversation.into_transcript().messages;
        let held = messages.iter().map(|message| json!(message)["content"].take());
        Ok(held.eq(self.texts.iter().map(String::as_str)))
    }
}
