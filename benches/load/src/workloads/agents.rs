//! `thread`, `stdio` and `upstream`: one long run of an agent of that kind, and its client over
//! HTTP.
//!
//! The clock runs from the request until the stream has ended. The agent emits events as fast as
//! the hub takes them.

use std::sync::Arc;

use super::Setup;
use crate::client::Viewer;
use crate::dialect::Dialect;
use crate::meter::Meter;
use crate::report::Row;
use crate::script::Script;
use crate::target::Target;
use crate::upstream::Upstream;

const TOKENS: usize = 1_000_000;

pub async fn thread(setup: &Setup<'_>) -> anyhow::Result<Row> {
    let hub = setup.start_load_agent().await?;
    let script = hub.target.script("thread", setup.scaled(TOKENS));
    run(&hub.target, &script, async { Ok(()) }).await
}

pub async fn stdio(setup: &Setup<'_>) -> anyhow::Result<Row> {
    let script = Arc::new(Script::of_tokens(Dialect::Runbus, "stdio".into(), setup.scaled(TOKENS)));
    let hub =
        setup.start_hub("agents.default = { kind = 'stdio', command = ['cat', 'run'] }").await?;
    hub.write("run", &script.lines(0..script.len()))?;
    run(&hub.target, &script, async { Ok(()) }).await
}

pub async fn upstream(setup: &Setup<'_>) -> anyhow::Result<Row> {
    let upstream = Upstream::bind().await?;
    let hub = setup.start_hub(&upstream.config("default")?).await?;
    let script = hub.target.script("upstream", setup.scaled(TOKENS));
    let agent = async {
        let mut answer = upstream.accept().await?;
        answer.send(&script, 0..script.len()).await?;
        Ok(answer)
    };
    run(&hub.target, &script, agent).await
}

/// Times one run. `agent` is the agent's side of it, where the load tester plays that too.
async fn run<T>(
    target: &Target,
    script: &Arc<Script>,
    agent: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<Row> {
    let servers = [target];
    let meter = Meter::start(&servers);
    let viewing = async { Viewer::start(target, "/", script).await?.finish().await };
    let (checked, _) = tokio::try_join!(viewing, agent)?;
    Ok(meter.stop(&script.thread, checked).await)
}
