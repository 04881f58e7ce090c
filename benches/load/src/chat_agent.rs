//! An AG-UI endpoint that gives each turn of a [`Dialogue`](crate::dialogue::Dialogue) its reply.
//!
//! As real agents do, it keeps its connections open, reads each request to its end, and sends every
//! event in a write of its own.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use memchr::memmem;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::dialogue::{DELTAS, Reply, Turn};
use crate::upstream::{Upstream, read_request};

const HEAD: &[u8] =
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";

#[derive(Clone, Default)]
pub struct ChatAgent {
    /// The time between two deltas. Without it, they follow each other as fast as they can.
    interval: Option<Duration>,
    /// The times of each user's newest turn.
    times: Arc<Mutex<HashMap<usize, Times>>>,
}

struct Times {
    asked: Instant,
    deltas: Vec<Instant>,
}

impl ChatAgent {
    pub fn with_interval(interval: Duration) -> Self {
        Self { interval: Some(interval), ..Self::default() }
    }

    /// Answers every request to `upstream`. It returns only if one is not what a user has sent.
    pub async fn serve(&self, upstream: &Upstream) -> anyhow::Result<Infallible> {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                socket = upstream.accept_connection() => {
                    connections.spawn(self.clone().answer_all(socket?));
                }
                Some(ended) = connections.join_next() => ended??,
            }
        }
    }

    /// When the agent had the whole request of the user's newest turn.
    pub fn asked_at(&self, user: usize) -> Option<Instant> {
        Some(self.times.lock().ok()?.get(&user)?.asked)
    }

    /// When the agent sent this delta of the user's newest turn.
    pub fn sent_at(&self, user: usize, delta: usize) -> Option<Instant> {
        self.times.lock().ok()?.get(&user)?.deltas.get(delta).copied()
    }

    async fn answer_all(self, socket: TcpStream) -> anyhow::Result<()> {
        let mut socket = BufReader::new(socket);
        while let Some(input) = read_request(&mut socket).await? {
            self.answer(&input, socket.get_mut()).await?;
        }
        Ok(())
    }

    async fn answer(&self, input: &[u8], socket: &mut TcpStream) -> anyhow::Result<()> {
        let member = |key| member(input, key).with_context(|| format!("an input has no {key}"));
        let thread_id = member("\"threadId\":\"")?;
        let turn =
            Turn::parse(member("\"runId\":\"")?).context("an input has an unknown run id")?;
        let lookups = member("\"lookups\":")?.parse()?;
        let questions = memmem::find_iter(input, "\"role\":\"user\"").count();
        ensure!(questions == turn.number + 1, "the agent was not given the history of {turn}");
        self.change_times(|times| {
            let deltas = Vec::with_capacity(DELTAS);
            times.insert(turn.user, Times { asked: Instant::now(), deltas });
        });

        let reply = Reply::to(turn);
        socket.write_all(HEAD).await?;
        for event in reply.openers(thread_id, lookups) {
            send(socket, &event).await?;
        }
        for delta in reply.deltas() {
            if let Some(interval) = self.interval {
                tokio::time::sleep(interval).await;
            }
            self.change_times(|times| {
                times.entry(turn.user).and_modify(|times| times.deltas.push(Instant::now()));
            });
            send(socket, &delta).await?;
        }
        for event in reply.closers(thread_id) {
            send(socket, &event).await?;
        }
        Ok(socket.write_all(b"0\r\n\r\n").await?)
    }

    fn change_times(&self, change: impl FnOnce(&mut HashMap<usize, Times>)) {
        if let Ok(mut times) = self.times.lock() {
            change(&mut times);
        }
    }
}

/// Sends one event, and then lets the other runs send theirs.
async fn send(socket: &mut TcpStream, event: &str) -> std::io::Result<()> {
    let mut chunk = Vec::with_capacity(event.len() + 32);
    write!(chunk, "{:x}\r\ndata: {event}\n\n\r\n", event.len() + "data: \n\n".len())?;
    socket.write_all(&chunk).await?;
    tokio::task::yield_now().await;
    Ok(())
}

/// The string or number that follows `key`. No message of a dialogue has the keys of its input, so
/// the history need not be parsed.
fn member<'i>(input: &'i [u8], key: &str) -> Option<&'i str> {
    let value = &input[memmem::find(input, key.as_bytes())? + key.len()..];
    str::from_utf8(&value[..memchr::memchr2(b'"', b'}', value)?]).ok()
}
