//! `readers`: the memory that a thread's readers take while they do nothing.
//!
//! Followers of threads that have no live run are set against the idle viewers of `viewers`. Joiners
//! of one large thread read its first bytes and then stall. After the measurement each of them must
//! still get all that it is owed.

use anyhow::{Context, ensure};
use serde_json::json;

use super::{Setup, viewers};
use crate::prose::Prose;
use crate::report::{Figure, MIB, Row};
use crate::target::Target;

const THREADS: usize = 10;
const FOLLOWERS: usize = 9000;
const JOINERS: usize = 40;
/// The large thread has this many messages of this size: 50 MB in all.
const MESSAGES: usize = 500;
const MESSAGE_BYTES: usize = 100_000;
const MESSAGES_PER_RUN: usize = 50;

pub async fn measure(setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
    let viewers = viewers::measure(setup).await?.named("readers/viewers");
    let followers = idle_followers(setup).await?.with_ratio_to(&viewers, Figure::KibEach);
    Ok(vec![viewers, followers, stalled_joiners(setup).await?])
}

async fn idle_followers(setup: &Setup<'_>) -> anyhow::Result<Row> {
    let hub = setup.start_hub("").await?;
    let target = &hub.target;
    let count = setup.scaled(FOLLOWERS);
    for thread in 0..THREADS {
        publish(target, thread, 0, &["first".into()]).await?;
    }
    let mut followers = Vec::new();
    let mut before = None;
    for thread in (0..THREADS).cycle().take(THREADS + count) {
        // Each thread's first follower pages the server's code in, which is no follower's own cost.
        if followers.len() == THREADS {
            before = target.resident_bytes().await;
        }
        let mut follower = target.connect().await?;
        follower.stream("GET", format!("/v1/threads/{thread}/events?follow=true"), b"").await?;
        follower.read_past("RUN_FINISHED").await?;
        followers.push(follower);
    }
    let kib_each = target.kib_each(before, count).await;

    for thread in 0..THREADS {
        publish(target, thread, 1, &["second".into()]).await?;
    }
    for follower in &mut followers {
        follower.read_past("second").await?;
    }
    Ok(Row::new("readers/followers", followers.len()).with(Figure::KibEach, kib_each))
}

async fn stalled_joiners(setup: &Setup<'_>) -> anyhow::Result<Row> {
    let hub = setup.start_hub("").await?;
    let target = &hub.target;
    let mut prose = Prose::with_seed(1);
    let texts: Vec<_> = (0..setup.scaled(MESSAGES)).map(|_| prose.text(MESSAGE_BYTES)).collect();
    for (run, texts) in texts.chunks(MESSAGES_PER_RUN).enumerate() {
        publish(target, 0, run, texts).await?;
    }
    let mut joiners = Vec::new();
    for _ in 0..JOINERS {
        let mut joiner = target.connect().await?;
        joiner.stream("GET", "/v1/threads/0/events", b"").await?;
        let first = joiner.read().await?.context("a join ended at once")?;
        joiners.push((joiner, first.len()));
    }
    let memory = target.resident_bytes().await.map(|bytes| bytes / MIB);

    let said: usize = texts.iter().map(String::len).sum();
    for (mut joiner, mut bytes) in joiners {
        while let Some(piece) = joiner.read().await? {
            bytes += piece.len();
        }
        ensure!(bytes > said, "a join ended without all the text");
    }
    Ok(Row::new("readers/stalled", JOINERS).with(Figure::MemoryMib, memory))
}

/// Publishes a run that has a message for each of `texts`.
async fn publish(
    target: &Target,
    thread: usize,
    run: usize,
    texts: &[String],
) -> anyhow::Result<()> {
    let chunk = |(nth, text)| json!({"type": "TEXT_MESSAGE_CHUNK", "messageId": format!("{run}-{nth}"), "delta": text});
    let started =
        json!({"type": "RUN_STARTED", "threadId": thread.to_string(), "runId": run.to_string()});
    let mut items = vec![started];
    items.extend(texts.iter().enumerate().map(chunk));
    items.push(json!({"hook": "done"}));
    let path = format!("/v1/threads/{thread}/runs/{run}/events");
    target.connect().await?.request("POST", path, &serde_json::to_vec(&items)?).await.map(drop)
}
