//! `in-process`: an embedded hub on SQLite, an OS thread that emits typed events one at a time, and
//! a subscriber that takes frames.

use std::sync::Arc;
use std::time::Instant;

use futures::TryStreamExt;
use runbus_bus::{Hub, RunRequest};
use runbus_store::Sqlite;

use super::Setup;
use crate::checker::Checker;
use crate::dialect::Dialect;
use crate::report::{Figure, Row};
use crate::script::Script;
use crate::{client, load_agent, progress};

const NAME: &str = "in-process";
const TOKENS: usize = 2_000_000;

pub async fn measure(setup: &Setup<'_>) -> anyhow::Result<Row> {
    let directory = setup.data_directory()?;
    let hub =
        Hub::builder(Sqlite::open(directory.path())?).agent(NAME, load_agent::agent()).start()?;
    let script = Arc::new(Script::of_tokens(Dialect::Runbus, NAME.into(), setup.scaled(TOKENS)));
    let mut checker = Checker::new(script.clone());

    let started = Instant::now();
    let mut run = hub.start_run(NAME, RunRequest::from_json(client::input(&script))).await?;
    while let Some(frames) = run.subscription.try_next().await? {
        checker.feed(frames.bytes())?;
    }
    let checked = checker.finish()?;
    let elapsed = started.elapsed();
    progress::count(checked);
    hub.shutdown().await;
    Ok(Row::new(NAME, checked).with_rate(Figure::DeliveriesPerSecond, checked, elapsed))
}
