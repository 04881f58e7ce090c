//! `service`: how many users one hub holds while it adds less than 20 ms at p99.
//!
//! Each user thinks, posts the whole history, and reads a reply that comes at a model's pace. Some
//! replies call a tool and change the state, some users reload in mid-answer, and some have a second
//! tab that follows the thread. More users come in steps, until two steps in a row miss the aim.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::task::JoinSet;

use super::{MANY_STARTS, Setup};
use crate::chat_agent::ChatAgent;
use crate::chat_page::{ChatPage, Shown};
use crate::dialogue::{DELTAS, Dialogue, Reply};
use crate::meter::Meter;
use crate::report::{Figure, Row};
use crate::target::Target;
use crate::upstream::Upstream;

const AIM_MS: f64 = 20.0;
const USERS_PER_STEP: usize = 1000;
/// Each user takes about 1.4 file descriptors of the hub's, and as many of the load's.
const MAX_STEPS: usize = 12;
/// A user thinks for between a half and one and a half of this.
const THINKING: Duration = Duration::from_secs(10);
const DELTA_INTERVAL: Duration = Duration::from_millis(20);
const ANSWERING: Duration = DELTA_INTERVAL.saturating_mul(DELTAS as u32);
const MEASURING: Duration = Duration::from_secs(10);
const TURNS_PER_TOOL_CALL: usize = 3;
const TURNS_PER_RELOAD: usize = 10;
const USERS_PER_FOLLOWER: usize = 5;

/// What all users share.
#[derive(Clone)]
struct Service {
    hub: Target,
    agent: ChatAgent,
    thinking: Duration,
    answering: Duration,
    delays: Arc<Mutex<Delays>>,
}

/// What the hub has added.
#[derive(Default)]
struct Delays {
    /// From the agent's sending a delta until a page has it.
    of_deltas: Vec<Duration>,
    /// From a page's posting until the agent has the input.
    of_starts: Vec<Duration>,
}

pub async fn measure(setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
    let upstream = Upstream::bind().await?;
    let hub = setup.start_relay(&upstream, MANY_STARTS).await?;
    let service = Service {
        hub: hub.target.clone(),
        agent: ChatAgent::with_interval(setup.shortened(DELTA_INTERVAL)),
        thinking: setup.shortened(THINKING),
        answering: setup.shortened(ANSWERING),
        delays: Arc::default(),
    };
    tokio::select! {
        rows = service.find_capacity(setup) => rows,
        Err(error) = service.agent.serve(&upstream) => Err(error),
    }
}

impl Service {
    /// Gives the rows of the last step that met the aim, or else those of the first.
    async fn find_capacity(&self, setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
        let mut users = JoinSet::new();
        let mut best = Vec::new();
        let mut misses = 0;
        for step in 1..=MAX_STEPS {
            for user in users.len()..step * setup.scaled(USERS_PER_STEP) {
                users.spawn(self.clone().be_user(user));
            }
            let count = users.len();
            let rows = tokio::select! {
                rows = self.measure_step(count, setup.shortened(MEASURING)) => rows,
                Some(failed) = users.join_next() => match failed?? {},
            };
            let meets_aim = |row: &Row| row.get(Figure::P99Ms).is_some_and(|p99| p99 < AIM_MS);
            misses = if rows.iter().all(meets_aim) { 0 } else { misses + 1 };
            if misses == 0 || best.is_empty() {
                best = rows;
            }
            if misses == 2 {
                break;
            }
        }
        Ok(best)
    }

    async fn measure_step(&self, users: usize, length: Duration) -> Vec<Row> {
        // After this long, as many of the new users are being answered as ever will be.
        tokio::time::sleep(self.answering).await;
        self.change_delays(std::mem::take);
        let servers = [&self.hub];
        let meter = Meter::start(&servers);
        tokio::time::sleep(length).await;
        let Delays { of_deltas, of_starts } = self.change_delays(std::mem::take);
        let starts = Row::new("service/starts", of_starts.len())
            .with_rate(Figure::RunsPerSecond, of_starts.len(), meter.elapsed())
            .with_delays(&of_starts);
        let deltas = meter.stop("service/deltas", of_deltas.len()).await.with_delays(&of_deltas);
        [deltas, starts].map(|row| row.with(Figure::Users, users as f64)).into()
    }

    async fn be_user(self, user: usize) -> anyhow::Result<Infallible> {
        let hub = self.hub.for_user(&format!("user-{user}"));
        let mut random = fastrand::Rng::with_seed(user as u64);
        let mut dialogue = Dialogue::new(user, Some(TURNS_PER_TOOL_CALL));
        tokio::time::sleep((self.thinking + self.answering).mul_f64(random.f64())).await;
        let mut page = ChatPage::open(&hub).await?;
        let mut follower = None;
        loop {
            let (input, reply) = dialogue.ask();
            let reloads = random.usize(..TURNS_PER_RELOAD) == 0;
            let asking = async {
                let mut shown = self.ask(&mut page, &input, &reply).await?;
                if reloads {
                    self.read(&mut page, &reply, &mut shown, DELTAS / 2).await?;
                    page = ChatPage::open(&hub).await?;
                    page.join(&dialogue).await?;
                    shown = Shown::none_of(&reply);
                    // What the page has missed comes all at once, and is no late delta.
                    page.read_until(&mut shown, 1).await?;
                }
                self.read(&mut page, &reply, &mut shown, DELTAS).await?;
                page.finish(&mut shown).await
            };
            let following = async {
                let Some(follower) = &mut follower else { return Ok(()) };
                self.read(follower, &reply, &mut Shown::none_of(&reply), DELTAS).await
            };
            tokio::try_join!(asking, following)?;
            if follower.is_none() && user.is_multiple_of(USERS_PER_FOLLOWER) {
                follower.insert(ChatPage::open(&hub).await?).follow(&dialogue).await?;
            }
            tokio::time::sleep(self.thinking.mul_f64(0.5 + random.f64())).await;
        }
    }

    /// Posts `input`, and reads the reply's first delta.
    async fn ask<'r>(
        &self,
        page: &mut ChatPage,
        input: &str,
        reply: &'r Reply,
    ) -> anyhow::Result<Shown<'r>> {
        let posted = Instant::now();
        page.post(input).await?;
        let mut shown = Shown::none_of(reply);
        self.read(page, reply, &mut shown, 1).await?;
        let asked = self.agent.asked_at(reply.turn.user).context("the agent was never asked")?;
        self.change_delays(|delays| delays.of_starts.push(asked - posted));
        Ok(shown)
    }

    /// Reads until `page` has been shown this many `deltas`, and notes the delay of each.
    async fn read(
        &self,
        page: &mut ChatPage,
        reply: &Reply,
        shown: &mut Shown<'_>,
        deltas: usize,
    ) -> anyhow::Result<()> {
        while shown.deltas() < deltas {
            let next = shown.deltas();
            page.read_until(shown, next + 1).await?;
            let sent = self.agent.sent_at(reply.turn.user, next);
            let delay = sent.context("a page has a delta that was never sent")?.elapsed();
            self.change_delays(|delays| delays.of_deltas.push(delay));
        }
        Ok(())
    }

    fn change_delays<T>(&self, change: impl FnOnce(&mut Delays) -> T) -> T {
        change(&mut self.delays.lock().expect("nothing panics while it holds the delays"))
    }
}
