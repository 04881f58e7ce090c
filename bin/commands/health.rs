//! `runbus health`: a health check for images that have no curl.

use std::process::ExitCode;
use std::time::Duration;

use super::remote::{DEFAULT_HUB, block_on};

/// Print a hub's health, and exit 0 only if it is well
#[derive(clap::Args)]
pub struct Args {
    /// The hub's URL
    #[arg(long, env = "RUNBUS_URL", default_value = DEFAULT_HUB)]
    url: String,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let client = runbus::client::http_client().timeout(Duration::from_secs(5)).build()?;
    let health = block_on(async {
        let url = format!("{}/health", args.url.trim_end_matches('/'));
        let response = client.get(url).send().await?;
        let is_well = response.status().is_success();
        println!("{}", serde_json::from_slice::<serde_json::Value>(&response.bytes().await?)?);
        Ok(is_well)
    });
    // Returning the error would give the exit code 2, which Docker reserves.
    if let Err(error) = &health {
        eprintln!("runbus: the hub did not answer: {error:#}");
    }
    Ok(if matches!(health, Ok(true)) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
