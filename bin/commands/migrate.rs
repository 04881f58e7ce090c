//! `runbus migrate`: copies a SQLite hub's data to PostgreSQL.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use runbus::{Postgres, Sqlite, Totals};

use super::serve::store;
use crate::data_dir::{DEFAULT_DATA_DIR, check_has_data, token_file};

/// Move the data of a stopped hub to an empty PostgreSQL database
///
/// It copies everything or nothing, and leaves the data directory as it is.
#[derive(clap::Args)]
pub struct Args {
    /// The database, as postgres://USER:PASSWORD@HOST/NAME
    #[arg(long, env = "RUNBUS_STORE", value_name = "URL", hide_env_values = true)]
    store: String,
    /// The hub's data directory
    #[arg(long, env = "RUNBUS_DATA_DIR", default_value = DEFAULT_DATA_DIR, value_name = "DIR")]
    data_dir: PathBuf,
}

pub fn run(Args { store, data_dir }: Args) -> anyhow::Result<ExitCode> {
    ensure!(store::is_postgres(&store), "--store must be a postgres:// URL");
    check_has_data(&data_dir)?;
    let Totals { threads, runs, events, .. } =
        Postgres::transfer(&Sqlite::open(&data_dir)?, &store)?;
    eprintln!(
        "copied {threads} threads, {runs} runs and {events} events, with all tenants and tokens"
    );
    let token = token_file(&data_dir);
    if token.exists() {
        eprintln!(
            "to keep the admin token, give each node the one in {} as RUNBUS_TOKEN",
            token.display()
        );
    }
    Ok(ExitCode::SUCCESS)
}
