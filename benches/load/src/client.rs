//! The two ends of a scripted run over HTTP: its publisher and its viewer.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, ensure};

use crate::checker::Checker;
use crate::connection::Connection;
use crate::dialect::Dialect;
use crate::progress;
use crate::script::{CLOSERS, OPENERS, RUN_ID, Script};
use crate::target::Target;

/// Publishes events, with one request under way at a time.
pub struct Publisher {
    connection: Connection,
    project: Option<Arc<str>>,
    body: Vec<u8>,
}

/// Watches one run, and checks all that comes.
pub struct Viewer {
    connection: Connection,
    script: Arc<Script>,
    checker: Checker,
    /// How many of its events have been added to the round's progress.
    counted: usize,
}

impl Publisher {
    pub async fn connect(target: &Target) -> anyhow::Result<Self> {
        Ok(Self {
            connection: target.connect().await?,
            project: target.project.clone(),
            body: Vec::new(),
        })
    }

    /// Sends these events in one request, and returns once they are durable.
    pub async fn publish(&mut self, script: &Script, events: Range<usize>) -> anyhow::Result<()> {
        let offset = events.start;
        if script.dialect == Dialect::Nchan {
            for event in events {
                let path = EventsPath { script, offset: Some(event), project: None };
                self.connection.request("POST", path, script.json(event)).await?;
            }
            return Ok(());
        }
        self.body.clear();
        for event in events {
            self.body.push(if event == offset { b'[' } else { b',' });
            self.body.extend_from_slice(script.json(event));
        }
        self.body.push(b']');
        let creates = script.dialect == Dialect::DurableStreams && offset == 0;
        let method = if creates { "PUT" } else { "POST" };
        let project = self.project.as_deref().filter(|_| offset == 0);
        let path = EventsPath { script, offset: Some(offset), project };
        self.connection.request(method, path, &self.body).await.map(drop)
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
        Self::watch_over(target.connect().await?, script).await
    }

    pub async fn watch_over(
        mut connection: Connection,
        script: &Arc<Script>,
    ) -> anyhow::Result<Self> {
        connection.stream("GET", EventsPath { script, offset: None, project: None }, b"").await?;
        Ok(Self::new(connection, script))
    }

    /// Starts a run of the agent at `path`, which is to play `script`.
    pub async fn start(target: &Target, path: &str, script: &Arc<Script>) -> anyhow::Result<Self> {
        let mut connection = target.connect().await?;
        connection.stream("POST", path, input(script).as_bytes()).await?;
        Ok(Self::new(connection, script))
    }

    fn new(connection: Connection, script: &Arc<Script>) -> Self {
        Self {
            connection,
            script: script.clone(),
            checker: Checker::new(script.clone()),
            counted: 0,
        }
    }

    /// Returns once the first `events` events have come.
    pub async fn read_until(&mut self, events: usize) -> anyhow::Result<()> {
        while !self.checker.has_seen(events) {
            ensure!(self.read().await?, "the script has no event {events}");
        }
        self.count(events);
        Ok(())
    }

    /// Reads the rest of the run, and gives the number of all its events.
    pub async fn finish(&mut self) -> anyhow::Result<usize> {
        match self.script.dialect {
            Dialect::Runbus | Dialect::AgUi => while self.read().await? {},
            // These servers know nothing of runs, so their streams stay open.
            Dialect::DurableStreams | Dialect::Nchan => self.read_until(self.script.len()).await?,
        }
        self.count(self.script.len());
        Ok(self.checker.finish()?)
    }

    pub fn into_connection(self) -> Connection {
        self.connection
    }

    fn count(&mut self, events: usize) {
        progress::count(events.saturating_sub(self.counted));
        self.counted = self.counted.max(events);
    }

    /// Reads and checks the next bytes. Returns whether the stream is still open.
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

/// The input that makes an agent emit `script`.
pub fn input(script: &Script) -> String {
    let messages = serde_json::json!([{"id": "question", "role": "user", "content": "Go on."}]);
    serde_json::json!({
        "threadId": script.thread, "runId": RUN_ID, "protocolVersion": "1.0", "messages": messages,
        "tools": [], "context": [], "state": {},
        "forwardedProps": {"tokens": script.len() - OPENERS - CLOSERS},
    })
    .to_string()
}

/// The path for publishing a run's events from `offset` on or, with no offset, for watching them.
struct EventsPath<'s> {
    script: &'s Script,
    offset: Option<usize>,
    project: Option<&'s str>,
}

impl std::fmt::Display for EventsPath<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let thread = &self.script.thread;
        match (self.script.dialect, self.offset) {
            (Dialect::DurableStreams, Some(_)) => write!(formatter, "/{thread}"),
            (Dialect::DurableStreams, None) => write!(formatter, "/{thread}?offset=-1&live=sse"),
            (Dialect::Nchan, Some(_)) => write!(formatter, "/pub/{thread}"),
            (Dialect::Nchan, None) => write!(formatter, "/sub/{thread}"),
            (Dialect::Runbus | Dialect::AgUi, offset) => {
                write!(formatter, "/v1/threads/{thread}/runs/{RUN_ID}/events")?;
                if let Some(offset) = offset {
                    write!(formatter, "?offset={offset}")?;
                }
                if let Some(project) = self.project {
                    write!(formatter, "&project={project}")?;
                }
                Ok(())
            }
        }
    }
}
