//! `search`: the same searches on two hubs alternately, one with ten times the threads of the other.
//!
//! Each thread has one message of made-up text. A search is timed once the index has caught up, and
//! its page is checked against a plain reading of all the texts.

use std::collections::HashSet;
use std::time::Instant;

use anyhow::ensure;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{MANY_STARTS, Setup, gather};
use crate::connection::{Connection, Refused};
use crate::prose::{Prose, word};
use crate::report::{Figure, Row};
use crate::server::Server;
use crate::target::Target;

const FEW_THREADS: usize = 10_000;
const TEXT_BYTES: usize = 300;
const PAGE: usize = 20;
const REQUESTS: usize = 200;
/// Connections that create threads.
const CREATORS: usize = 64;

struct FilledHub {
    connection: Connection,
    threads: usize,
    _hub: Server,
}

pub async fn measure(setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
    let few = setup.scaled(FEW_THREADS);
    let mut hubs = [FilledHub::fill(setup, few).await?, FilledHub::fill(setup, 10 * few).await?];
    let searches = [
        ("common", vec![word(1)]),
        ("pair", vec![word(40), word(2)]),
        ("oldest", vec![word(1), own_word(0)]),
        ("absent", vec![own_word(10 * few)]),
    ];
    let mut rows = Vec::new();
    for (name, words) in searches {
        let path = format!("/v1/threads?limit={PAGE}&search={}", words.join("+"));
        let matching = hubs.each_ref().map(|hub| hub.threads_with(&words));
        let mut delays = [Vec::new(), Vec::new()];
        for _ in 0..setup.scaled(REQUESTS) {
            for (index, hub) in hubs.iter_mut().enumerate() {
                let started = Instant::now();
                let body = hub.connection.request("GET", &path, b"").await?;
                delays[index].push(started.elapsed());
                check_page(&serde_json::from_slice(&body)?, &matching[index])?;
            }
        }
        let row = |size, index: usize| {
            Row::new(format!("search/{name}/{size}"), delays[index].len())
                .with_delays(&delays[index])
        };
        rows.extend([row("few", 0), row("many", 1).with_ratio_to(&row("few", 0), Figure::P50Ms)]);
    }
    Ok(rows)
}

/// A word that only the thread of this number has.
fn own_word(number: usize) -> String {
    format!("only{number}here")
}

fn text_of(number: usize) -> String {
    Prose::with_seed(number as u64).text(TEXT_BYTES) + &word(1) + " " + &own_word(number)
}

fn check_page(page: &Value, matching: &HashSet<String>) -> anyhow::Result<()> {
    let threads = page["threads"].as_array().into_iter().flatten();
    let found: HashSet<&str> = threads.filter_map(|thread| thread["threadId"].as_str()).collect();
    let is_right =
        found.len() == matching.len().min(PAGE) && found.iter().all(|id| matching.contains(*id));
    ensure!(is_right, "a search gave the wrong threads");
    Ok(())
}

impl FilledHub {
    async fn fill(setup: &Setup<'_>, threads: usize) -> anyhow::Result<Self> {
        let hub = setup.start_hub(MANY_STARTS).await?;
        let create = |target: Target, first| async move {
            let mut connection = target.connect().await?;
            for number in (first..threads).step_by(CREATORS) {
                let run = json!([{"hook": "text", "delta": text_of(number)}, {"hook": "done"}]);
                let path = format!("/v1/threads/thread{number}/runs/run/events");
                connection.request("POST", path, run.to_string().as_bytes()).await?;
            }
            anyhow::Ok(())
        };
        let creators = (0..CREATORS).map(|first| create(hub.target.clone(), first));
        gather(JoinSet::from_iter(creators)).await?;

        // After such a flood the index may be further behind than one search makes up.
        let mut connection = hub.target.connect().await?;
        while let Err(error) = connection.request("GET", "/v1/threads?search=any", b"").await {
            if !matches!(error.downcast_ref(), Some(Refused { status: 503, .. })) {
                return Err(error);
            }
        }
        Ok(Self { connection, threads, _hub: hub })
    }

    fn threads_with(&self, words: &[String]) -> HashSet<String> {
        let has_all = |number: &usize| {
            let text = text_of(*number);
            words.iter().all(|word| text.split(' ').any(|own| own == word))
        };
        (0..self.threads).filter(has_all).map(|number| format!("thread{number}")).collect()
    }
}
