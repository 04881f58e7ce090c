//! The agent of a table with `kind = "replay"`.

use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use runbus::{AgentSpec, ReplayAgent};

/// A recording is held in memory.
const MAX_BYTES: u64 = 1 << 30;

/// `base` is the config file's directory.
pub fn agent(
    file: Option<&Path>,
    speed: Option<f64>,
    base: Option<&Path>,
) -> anyhow::Result<AgentSpec> {
    let file = file.context("a replay agent needs a file: a thread's export")?;
    let file = base.unwrap_or(Path::new("")).join(file);
    let agent = read(&file).map_err(|error| anyhow!("{}: {error}", file.display()))?;
    let mut spec = AgentSpec::new(agent.speed(speed.unwrap_or(1.0))?);
    spec.description = "Answers with a recording".into();
    Ok(spec)
}

fn read(file: &Path) -> anyhow::Result<ReplayAgent> {
    ensure!(file.metadata()?.len() <= MAX_BYTES, "a recording is limited to {MAX_BYTES} bytes");
    Ok(ReplayAgent::from_export(&std::fs::read_to_string(file)?)?)
}
