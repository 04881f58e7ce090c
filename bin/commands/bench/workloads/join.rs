//! `join`: two threads with the same 200 messages, one said in ten times the events of the other.
//!
//! They are joined in turns: while their runs are live with the last message open, and once they
//! have ended. A join lasts from the request until all that restates the thread has come.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytes::BytesMut;
use runbus::protocol::{Conversation, EventView, Limits, Transcript};
use serde_json::json;

use super::Setup;
use crate::commands::bench::client::{Publisher, Viewer};
use crate::commands::bench::peer::Dialect;
use crate::commands::bench::report::{Figure, Row};
use crate::commands::bench::script::{CLOSERS, OPENERS, Script};
use crate::commands::bench::target::Target;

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

    let (mut publisher, mut viewers) = (Publisher::connect(&hub.target).await?, Vec::new());
    for script in &scripts {
        let said = script.len() - CLOSERS;
        publisher.publish(script, 0..OPENERS).await?;
        let mut viewer = Viewer::watch(&hub.target, script).await?;
        let publishing = publisher.publish_in_batches(script, OPENERS..said, BATCH);
        tokio::try_join!(publishing, viewer.read_until(said))?;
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
        let mut threads = Vec::new();
        for script in scripts {
            let (restated, _) = self.join(script, |stream| self.is_restated_by(stream)).await?;
            threads.push((script, restated, Vec::new()));
        }
        for _ in 0..self.count {
            for (script, restated, delays) in &mut threads {
                let (stream, delay) =
                    self.join(script, |stream| Ok(stream.len() >= restated.len())).await?;
                ensure!(stream.starts_with(restated), "two joins of {} differ", script.thread);
                delays.push(delay);
            }
        }
        let [short, long] = [&threads[0], &threads[1]].map(|(script, _, delays)| {
            Row::new(format!("join/{state}/{}", script.thread), script.len()).with_delays(delays)
        });
        let long = long.against(&short, Figure::P50Ms);
        Ok([short, long])
    }

    async fn join(
        &self,
        script: &Script,
        is_whole: impl Fn(&[u8]) -> anyhow::Result<bool>,
    ) -> anyhow::Result<(BytesMut, Duration)> {
        let (mut connection, mut stream) = (self.target.connect().await?, BytesMut::new());
        let started = Instant::now();
        connection.stream("GET", format!("/v1/threads/{}/events", script.thread), b"").await?;
        while !is_whole(&stream)? {
            let piece = connection.read().await?.context("a join ended without all the text")?;
            stream.extend_from_slice(&piece);
        }
        Ok((stream, started.elapsed()))
    }

    /// Whether a client that has read `stream` holds exactly the messages that were said.
    fn is_restated_by(&self, stream: &[u8]) -> anyhow::Result<bool> {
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
