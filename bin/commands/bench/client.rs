//! The two ends of a scripted run over HTTP.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, ensure};

use super::checker::Checker;
use super::connection::{Connection, Target};
use super::script::{RUN_ID, Script};

/// Publishes, with one request under way at a time.
pub struct Publisher {
    connection: Connection,
    body: Vec<u8>,
}

/// Watches one run, and checks all that comes.
pub struct Viewer {
    connection: Connection,
    script: Arc<Script>,
    checker: Checker,
}

impl Publisher {
    pub async fn connect(target: &Target) -> anyhow::Result<Self> {
        Ok(Self { connection: target.connect().await?, body: Vec::new() })
    }

    /// Sends these events in one request, and returns once they are durable.
    pub async fn publish(&mut self, script: &Script, events: Range<usize>) -> anyhow::Result<()> {
        let (thread, offset) = (&script.thread, events.start);
        self.body.clear();
        for event in events {
            self.body.push(if event == offset { b'[' } else { b',' });
            self.body.extend_from_slice(script.json(event));
        }
        self.body.push(b']');
        let path = Events { thread, offset: Some(offset) };
        self.connection.send("POST", path, &self.body).await?;
        self.connection.read_to_end().await.map(drop)
    }

    /// Sends these events, `batch` to a request.
    pub async fn publish_in_batches(
        &mut self,
        script: &Script,
        events: Range<usize>,
        batch: usize,
    ) -> anyhow::Result<()> {
        for first in events.clone().step_by(batch) {
            self.publish(script, first..events.end.min(first + batch)).await?;
        }
        Ok(())
    }
}

impl Viewer {
    /// Watches a run that exists, from its first event.
    pub async fn watch(target: &Target, script: &Arc<Script>) -> anyhow::Result<Self> {
        let mut connection = target.connect().await?;
        connection.send("GET", Events { thread: &script.thread, offset: None }, b"").await?;
        Ok(Self::new(connection, script))
    }

    /// Starts a run of the agent `default`, which is to play `script`.
    pub async fn start(target: &Target, script: &Arc<Script>) -> anyhow::Result<Self> {
        let mut connection = target.connect().await?;
        connection.send("POST", "/", input(&script.thread).as_bytes()).await?;
        Ok(Self::new(connection, script))
    }

    fn new(connection: Connection, script: &Arc<Script>) -> Self {
        Self { connection, script: script.clone(), checker: Checker::new(script.clone()) }
    }

    /// Returns once the first `events` events have come.
    pub async fn read_until(&mut self, events: usize) -> anyhow::Result<()> {
        while self.checker.seen() < events {
            ensure!(self.read().await?, "the script has no event {events}");
        }
        Ok(())
    }

    /// Reads the rest of the run, and gives the number of all its events.
    pub async fn finish(mut self) -> anyhow::Result<usize> {
        while self.read().await? {}
        Ok(self.checker.seen())
    }

    /// Says whether there may be more.
    async fn read(&mut self) -> anyhow::Result<bool> {
        let checked = async {
            anyhow::Ok(match self.connection.read().await? {
                Some(piece) => self.checker.feed(&piece).map(|()| true)?,
                None => self.checker.finish().map(|_| false)?,
            })
        };
        checked.await.with_context(|| format!("a viewer of the thread {}", self.script.thread))
    }
}

/// What starts a script's run on an agent.
pub fn input(thread: &str) -> String {
    let messages = serde_json::json!([{"id": "question", "role": "user", "content": "Go on."}]);
    serde_json::json!({
        "threadId": thread, "runId": RUN_ID, "protocolVersion": "1.0", "messages": messages
    })
    .to_string()
}

/// The path of a run's events.
struct Events<'t> {
    thread: &'t str,
    offset: Option<usize>,
}

impl std::fmt::Display for Events<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "/v1/threads/{}/runs/{RUN_ID}/events", self.thread)?;
        self.offset.map_or(Ok(()), |offset| write!(formatter, "?offset={offset}"))
    }
}
