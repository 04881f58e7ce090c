//! `runbus health`: a health check for images that have no curl.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;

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
    let checking = async {
        let response =
            client.get(format!("{}/health", args.url.trim_end_matches('/'))).send().await?;
        let is_well = response.status().is_success();
        println!("{}", serde_json::from_slice::<serde_json::Value>(&response.bytes().await?)?);
        anyhow::Ok(is_well)
    };
    block_on(async {
        // Docker reserves the exit code 2.
        let is_well = checking.await.context("the hub did not answer").unwrap_or_else(|error| {
            eprintln!("runbus: {error:#}");
            false
        });
        Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}
