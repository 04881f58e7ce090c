//! `in-process`: an embedded hub on SQLite, a thread that emits typed events one at a time, and a
//! subscriber that takes frames.

use std::sync::Arc;
use std::time::Instant;

use futures::TryStreamExt;
use runbus::{Hub, RunRequest, Sqlite, ThreadAgent};

use super::Setup;
use crate::commands::bench::checker::Checker;
use crate::commands::bench::client;
use crate::commands::bench::peer::Dialect;
use crate::commands::bench::report::Row;
use crate::commands::bench::script::{self, Script};

const NAME: &str = "in-process";
const TOKENS: usize = 2_000_000;

pub async fn measure(setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
    let (tokens, directory) = (setup.scaled(TOKENS), setup.data_directory()?);
    let agent = ThreadAgent::blocking(move |input, out| {
        let id = script::message_id(&input.thread_id, 0);
        out.run_started(&input.thread_id, &input.run_id).blocking()?;
        out.text_message_start(&id).blocking()?;
        for number in 0..tokens {
            out.text_message_content(&id, script::token(number)).blocking()?;
        }
        out.text_message_end(&id).blocking()?;
        Ok(out.run_finished(&input.thread_id, &input.run_id).blocking()?)
    });
    let hub = Hub::builder(Sqlite::open(directory.path())?).agent(NAME, agent).start()?;
    let mut checker =
        Checker::new(Arc::new(Script::of_tokens(Dialect::Runbus, NAME.into(), tokens)));

    let started = Instant::now();
    let mut run = hub.start_run(NAME, RunRequest::from_json(client::input(NAME))).await?;
    while let Some(frames) = run.subscription.try_next().await? {
        checker.feed(frames.bytes())?;
    }
    let (checked, elapsed) = (checker.finish()?, started.elapsed());
    hub.shutdown().await;
    Ok(vec![Row::new(NAME, checked).with_rate(checked, elapsed)])
}
