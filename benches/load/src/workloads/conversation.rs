//! `conversation`: what one conversation costs as it grows, at 200 turns and at ten times that.
//!
//! The client sends its whole history with every turn, as chat pages do. A turn is a question of
//! 1 KB and an answer of 3 KB, which the agent gives in one of three ways. Each length has a hub of
//! its own, whose directory is weighed after it has stopped.

use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::{Value, json};

use super::{MANY_STARTS, Setup};
use crate::connection::Connection;
use crate::prose::Prose;
use crate::report::{Figure, Row};
use crate::server::Server;
use crate::upstream::Upstream;

const FEW_TURNS: usize = 200;
/// The cost of a turn is that of the newest ones.
const MEASURED_TURNS: usize = 100;
const QUESTION_BYTES: usize = 1000;
const ANSWER_BYTES: usize = 3000;
const DELTA: &str = "TEXT_MESSAGE_CONTENT";
const PAGE: usize = 50;
const PAGE_REQUESTS: usize = 200;

#[derive(Clone, Copy, PartialEq)]
enum Agent {
    /// It gives the answer in one event.
    Whole,
    /// It gives each word an event, and waits until the client has that. So each is committed by
    /// itself, as a model's tokens are.
    Words,
    /// It gives the answer in one event, and then repeats the whole thread, as LangGraph does.
    Snapshots,
}

struct Chat {
    hub: Server,
    upstream: Upstream,
    connection: Connection,
    agent: Agent,
    prose: Prose,
    /// The JSON of each message.
    messages: Vec<String>,
    bytes_said: usize,
}

pub async fn measure(setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
    let few = setup.scaled(FEW_TURNS);
    let measured = setup.scaled(MEASURED_TURNS);
    let agents =
        [("whole", Agent::Whole), ("words", Agent::Words), ("snapshots", Agent::Snapshots)];
    let empty = Chat::start(setup, Agent::Whole).await?.weigh().await?;
    let mut rows = Vec::new();
    for (name, agent) in agents {
        let mut short = Chat::start(setup, agent).await?;
        let mut long = Chat::start(setup, agent).await?;
        let of_short = short.talk(few, measured).await?.named(format!("conversation/{name}/short"));
        let of_long =
            long.talk(10 * few, measured).await?.named(format!("conversation/{name}/long"));
        if agent == Agent::Whole {
            rows.extend(compare_pages([&mut short, &mut long], setup.scaled(PAGE_REQUESTS)).await?);
        }
        let of_long = of_long.with_ratio_to(&of_short, Figure::KibWritten);
        for (row, mut chat) in [(of_short, short), (of_long, long)] {
            let disk = chat.weigh().await?;
            let said = chat.bytes_said as f64;
            let row = row.with(Figure::DiskPerSaid, disk / said);
            rows.push(row.with(Figure::GrowthPerSaid, (disk - empty) / said));
        }
    }
    Ok(rows)
}

/// Times the newest page of each chat, alternately.
async fn compare_pages(mut chats: [&mut Chat; 2], requests: usize) -> anyhow::Result<[Row; 2]> {
    for chat in &mut chats {
        chat.reconnect().await?;
    }
    let mut delays = [Vec::new(), Vec::new()];
    for _ in 0..requests {
        for (chat, delays) in chats.iter_mut().zip(&mut delays) {
            delays.push(chat.read_newest_page().await?);
        }
    }
    let short = Row::new("conversation/page/short", requests).with_delays(&delays[0]);
    let long = Row::new("conversation/page/long", requests).with_delays(&delays[1]);
    let long = long.with_ratio_to(&short, Figure::P50Ms);
    Ok([short, long])
}

impl Chat {
    async fn start(setup: &Setup<'_>, agent: Agent) -> anyhow::Result<Self> {
        let upstream = Upstream::bind().await?;
        let hub = setup.start_hub(&(upstream.config("default")? + MANY_STARTS)).await?;
        let connection = hub.target.connect().await?;
        let prose = Prose::with_seed(1);
        Ok(Self { hub, upstream, connection, agent, prose, messages: Vec::new(), bytes_said: 0 })
    }

    /// A hub closes the connection that is idle while the other chat goes on.
    async fn reconnect(&mut self) -> anyhow::Result<()> {
        self.connection = self.hub.target.connect().await?;
        Ok(())
    }

    /// Takes `turns` turns, and gives the figures of the last `measured`.
    async fn talk(&mut self, turns: usize, measured: usize) -> anyhow::Result<Row> {
        self.reconnect().await?;
        for _ in measured..turns {
            self.turn().await?;
        }
        let before = self.bytes_written().await?;
        let mut delays = Vec::new();
        for _ in 0..measured {
            delays.push(self.turn().await?);
        }
        let written = self.bytes_written().await?.zip(before).map(|(after, before)| after - before);
        let kib_written = written.map(|bytes| bytes / 1024.0 / measured as f64);

        let thread: Value = self.connection.get_json("/v1/threads/chat").await?;
        let said: Value = serde_json::from_str(&self.history())?;
        ensure!(thread["messages"] == said, "the stored thread is not what was said");
        Ok(Row::new("", turns).with_delays(&delays).with(Figure::KibWritten, kib_written))
    }

    /// What the hub has written so far, once it has indexed and compacted every turn.
    async fn bytes_written(&self) -> anyhow::Result<Option<f64>> {
        self.hub.target.finish_upkeep(self.messages.len() / 2).await?;
        Ok(self.hub.target.process.and_then(|process| process.written_bytes()))
    }

    async fn turn(&mut self) -> anyhow::Result<Duration> {
        let run_id = self.next_id();
        self.say("user", QUESTION_BYTES);
        let history = self.history();
        let input = format!(r#"{{"threadId":"chat","runId":"{run_id}","messages":{history}}}"#);
        let frames = self.answer(&run_id);

        let started = Instant::now();
        let asking = self.connection.stream("POST", "/", input.as_bytes());
        let accepting = async { anyhow::Ok(self.upstream.accept_whole_request().await?) };
        let ((), mut answer) = tokio::try_join!(asking, accepting)?;
        if self.agent == Agent::Words {
            for frame in &frames {
                answer.send_frames(frame).await?;
                if frame.contains(DELTA) {
                    self.connection.read_past(DELTA).await?;
                }
            }
        } else {
            answer.send_frames(&frames.concat()).await?;
        }
        drop(answer);
        self.connection.read_past("RUN_FINISHED").await?;
        while self.connection.read().await?.is_some() {}
        Ok(started.elapsed())
    }

    /// Adds the agent's answer, and returns the frames that give it.
    fn answer(&mut self, run_id: &str) -> Vec<String> {
        let id = self.next_id();
        let text = self.say("assistant", ANSWER_BYTES);
        let of_run = |kind| json!({"type": kind, "threadId": "chat", "runId": run_id}).to_string();
        let of_message = |kind| json!({"type": kind, "messageId": id}).to_string();
        let delta = |delta| json!({"type": DELTA, "messageId": id, "delta": delta}).to_string();
        let mut events = vec![of_run("RUN_STARTED"), of_message("TEXT_MESSAGE_START")];
        match self.agent {
            Agent::Words => events.extend(text.split_inclusive(' ').map(delta)),
            Agent::Whole | Agent::Snapshots => events.push(delta(&text)),
        }
        events.push(of_message("TEXT_MESSAGE_END"));
        if self.agent == Agent::Snapshots {
            events.push(format!(r#"{{"type":"MESSAGES_SNAPSHOT","messages":{}}}"#, self.history()));
        }
        events.push(of_run("RUN_FINISHED"));
        events.iter().map(|event| format!("data: {event}\n\n")).collect()
    }

    /// Adds a message, and returns its text.
    fn say(&mut self, role: &str, bytes: usize) -> String {
        let text = self.prose.text(bytes);
        self.bytes_said += text.len();
        self.messages
            .push(json!({"id": self.next_id(), "role": role, "content": text}).to_string());
        text
    }

    /// The id of the next message, which is as long and as random as those of real clients.
    fn next_id(&self) -> String {
        let random = fastrand::Rng::with_seed(self.messages.len() as u64).u128(..);
        uuid::Uuid::from_u128(random).to_string()
    }

    fn history(&self) -> String {
        format!("[{}]", self.messages.join(","))
    }

    async fn read_newest_page(&mut self) -> anyhow::Result<Duration> {
        let path = format!("/v1/threads/chat/messages?limit={PAGE}");
        let started = Instant::now();
        let body = self.connection.request("GET", path, b"").await?;
        let delay = started.elapsed();
        let page: Value = serde_json::from_slice(&body)?;
        let given = page["messages"].as_array().into_iter().flatten().map(|one| &one["message"]);
        let newest = &self.messages[self.messages.len().saturating_sub(PAGE)..];
        let newest: Vec<Value> = serde_json::from_str(&format!("[{}]", newest.join(",")))?;
        ensure!(given.eq(&newest), "the newest page has the wrong messages");
        Ok(delay)
    }

    /// Stops the hub, and gives the size of its files.
    async fn weigh(&mut self) -> anyhow::Result<f64> {
        self.hub.shut_down().await?;
        Ok(self.hub.disk_bytes()? as f64)
    }
}
