//! `turns`: what a server spends on one turn of a chat, at 20 turns of history and at 200.
//!
//! Sixteen users post their whole histories to CopilotKit's route, each as soon as the last reply has
//! ended. A case is the 40 turns around its length of history. The long one goes first, so that a
//! server which compiles as it runs is warm for both.

use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::Value;
use tokio::task::JoinSet;

use super::{MANY_STARTS, Setup, gather};
use crate::chat_agent::ChatAgent;
use crate::chat_page::{ChatPage, Shown};
use crate::dialect::Dialect;
use crate::dialogue::{DELTAS, Dialogue};
use crate::meter::peak_mib;
use crate::process::Process;
use crate::report::{Figure, Row};
use crate::target::Target;
use crate::upstream::Upstream;

const USERS: usize = 16;
const SHORT_HISTORY: usize = 20;
/// In this time a server does what it has put off, such as a flush or a collection of garbage.
const REST: Duration = Duration::from_secs(2);

struct Chats<'c> {
    server: &'c Target,
    rest: Duration,
    dialogues: Vec<Dialogue>,
    /// How many turns all users have had on the server.
    turns: usize,
}

/// What a server and its helpers have used since they started.
struct Use {
    cpu: Option<Duration>,
    written_bytes: Option<f64>,
}

pub async fn measure(setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
    let upstream = Upstream::bind().await?;
    let server = setup.start_relay(&upstream, MANY_STARTS).await?;
    let history = setup.scaled(SHORT_HISTORY);
    let rest = setup.shortened(REST);
    let mut chats = Chats { server: &server.target, rest, dialogues: Vec::new(), turns: 0 };
    let measuring = async {
        chats.begin(0);
        chats.talk(9 * history).await?;
        let long = chats.measure("turns/long", 2 * history).await?;
        chats.begin(USERS);
        let short = chats.measure("turns/short", 2 * history).await?;
        let long = long.with_ratio_to(&short, Figure::KibWritten);
        Ok(vec![short, long])
    };
    let agent = ChatAgent::default();
    tokio::select! {
        rows = measuring => rows,
        Err(error) = agent.serve(&upstream) => Err(error),
    }
}

impl Chats<'_> {
    fn begin(&mut self, first_user: usize) {
        let users = first_user..first_user + USERS;
        self.dialogues = users.map(|user| Dialogue::new(user, None)).collect();
    }

    async fn measure(&mut self, name: &str, turns_each: usize) -> anyhow::Result<Row> {
        let before = self.use_at_rest().await?;
        let started = Instant::now();
        let first_tokens = self.talk(turns_each).await?;
        let elapsed = started.elapsed();
        let after = self.use_at_rest().await?;
        self.check_stored().await?;

        let turns = first_tokens.len();
        let cpu = after.cpu.zip(before.cpu).map(|(after, before)| after - before);
        let written = after.written_bytes.zip(before.written_bytes);
        let written = written.map(|(after, before)| after - before);
        Ok(Row::new(name, turns * DELTAS)
            .with_rate(Figure::RunsPerSecond, turns, elapsed)
            .with_delays(&first_tokens)
            .with(Figure::TurnCpuMs, cpu.map(|cpu| cpu.as_secs_f64() * 1e3 / turns as f64))
            .with(Figure::KibWritten, written.map(|bytes| bytes / 1024.0 / turns as f64))
            .with(Figure::MemoryMib, peak_mib(&[self.server]).await))
    }

    /// Has each user take this many turns, and gives each turn's time to its first token.
    async fn talk(&mut self, turns_each: usize) -> anyhow::Result<Vec<Duration>> {
        let mut talking = JoinSet::new();
        for dialogue in self.dialogues.drain(..) {
            talking.spawn(talk(ChatPage::open(self.server).await?, dialogue, turns_each));
        }
        let (dialogues, first_tokens): (_, Vec<_>) = gather(talking).await?.into_iter().unzip();
        self.dialogues = dialogues;
        self.turns += USERS * turns_each;
        Ok(first_tokens.concat())
    }

    /// A hub's indexing and compacting belong to its turns, so this waits for them.
    async fn use_at_rest(&self) -> anyhow::Result<Use> {
        if self.server.dialect == Dialect::Runbus {
            self.server.finish_upkeep(self.turns).await?;
        }
        tokio::time::sleep(self.rest).await;
        let family = self.server.process.and_then(Process::with_descendants);
        let family = family.as_deref();
        Ok(Use {
            cpu: family.and_then(|all| all.iter().map(|process| process.cpu()).sum()),
            written_bytes: family
                .and_then(|all| all.iter().map(|process| process.written_bytes()).sum()),
        })
    }

    async fn check_stored(&self) -> anyhow::Result<()> {
        if self.server.dialect != Dialect::Runbus {
            return Ok(());
        }
        let mut connection = self.server.connect().await?;
        for dialogue in &self.dialogues {
            let path = format!("/v1/threads/{}", dialogue.thread_id());
            let thread: Value = connection.get_json(&path).await?;
            let said: Value = serde_json::from_str(&dialogue.messages())?;
            ensure!(thread["messages"] == said, "the stored thread is not what was said");
        }
        Ok(())
    }
}

async fn talk(
    mut page: ChatPage,
    mut dialogue: Dialogue,
    turns: usize,
) -> anyhow::Result<(Dialogue, Vec<Duration>)> {
    let mut first_tokens = Vec::with_capacity(turns);
    for _ in 0..turns {
        let (input, reply) = dialogue.ask();
        let mut shown = Shown::none_of(&reply);
        let asked = Instant::now();
        page.post(&input).await?;
        page.read_until(&mut shown, 1).await?;
        first_tokens.push(asked.elapsed());
        page.read_until(&mut shown, DELTAS).await?;
        page.finish(&mut shown).await?;
    }
    Ok((dialogue, first_tokens))
}
