//! A chat page's connection: it posts to CopilotKit's routes, and checks the reply that it is shown.
//!
//! Servers write events in their own ways, so this compares the text and not the bytes.

use anyhow::{Context, bail, ensure};
use bytes::BytesMut;
use memchr::memmem;

use crate::connection::Connection;
use crate::dialogue::{DELTA_BYTES, Dialogue, Reply};
use crate::progress;
use crate::target::Target;

pub struct ChatPage {
    connection: Connection,
    unread: BytesMut,
}

/// How much of one reply a page has been shown.
pub struct Shown<'r> {
    reply: &'r Reply,
    message_id: String,
    bytes: usize,
}

impl ChatPage {
    pub async fn open(target: &Target) -> anyhow::Result<Self> {
        Ok(Self { connection: target.connect().await?, unread: BytesMut::new() })
    }

    pub async fn post(&mut self, input: &str) -> anyhow::Result<()> {
        self.connection.stream("POST", "/copilotkit/agent/default/run", input.as_bytes()).await
    }

    pub async fn join(&mut self, dialogue: &Dialogue) -> anyhow::Result<()> {
        let input = dialogue.input_to_join();
        self.connection.stream("POST", "/copilotkit/agent/default/connect", input.as_bytes()).await
    }

    pub async fn follow(&mut self, dialogue: &Dialogue) -> anyhow::Result<()> {
        let path = format!("/v1/threads/{}/events?follow=true", dialogue.thread_id());
        self.connection.stream("GET", path, b"").await
    }

    /// Reads until the page has been shown `deltas` deltas of the reply, or more.
    pub async fn read_until(&mut self, shown: &mut Shown<'_>, deltas: usize) -> anyhow::Result<()> {
        while shown.deltas() < deltas {
            let line = self.next_line().await?;
            shown.take(&line.with_context(|| format!("{} ended early", shown.reply.turn))?)?;
        }
        Ok(())
    }

    /// Reads the rest of a stream whose reply has been shown whole.
    pub async fn finish(&mut self, shown: &mut Shown<'_>) -> anyhow::Result<()> {
        let mut has_finished = false;
        while let Some(line) = self.next_line().await? {
            shown.take(&line)?;
            has_finished |= contains(&line, "\"RUN_FINISHED\"");
        }
        ensure!(has_finished, "{} has no RUN_FINISHED", shown.reply.turn);
        Ok(())
    }

    async fn next_line(&mut self) -> anyhow::Result<Option<BytesMut>> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread) {
                return Ok(Some(self.unread.split_to(end + 1)));
            }
            let Some(piece) = self.connection.read().await? else { return Ok(None) };
            self.unread.unsplit(piece);
        }
    }
}

impl<'r> Shown<'r> {
    pub fn none_of(reply: &'r Reply) -> Self {
        Self { reply, message_id: reply.message_id.to_string(), bytes: 0 }
    }

    pub fn deltas(&self) -> usize {
        self.bytes / DELTA_BYTES
    }

    fn take(&mut self, line: &[u8]) -> anyhow::Result<()> {
        const DELTA: &[u8] = b"\"delta\":\"";
        let Reply { turn, text, .. } = self.reply;
        if !line.starts_with(b"data:") {
            return Ok(());
        }
        if contains(line, "\"TEXT_MESSAGE_CONTENT\"") && contains(line, &self.message_id) {
            let start = memmem::find(line, DELTA).context("an event has no delta")? + DELTA.len();
            let delta = line[start..].split(|byte| *byte == b'"').next().unwrap_or_default();
            ensure!(text.as_bytes()[self.bytes..].starts_with(delta), "{turn} has the wrong text");
            self.bytes += delta.len();
            progress::count(1);
        } else if contains(line, "\"RUN_ERROR\"") {
            bail!("{turn} failed: {}", String::from_utf8_lossy(line).trim_end());
        } else if contains(line, "\"MESSAGES_SNAPSHOT\"") && contains(line, text) {
            // A page that joins late is given the finished reply among the thread's messages.
            self.bytes = text.len();
        }
        Ok(())
    }
}

fn contains(line: &[u8], text: &str) -> bool {
    memmem::find(line, text.as_bytes()).is_some()
}
