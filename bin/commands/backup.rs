//! `runbus backup`: a copy of a SQLite hub's data, taken while it runs.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use runbus::Sqlite;

use crate::data_dir::{DEFAULT_DATA_DIR, TOKEN_FILE, check_has_data};

/// Copy the data of a hub that may be running
///
/// The copy is a data directory, with the admin token. To restore it, serve from it.
#[derive(clap::Args)]
pub struct Args {
    /// The directory to make
    #[arg(value_name = "NEW_DIR")]
    copy: PathBuf,
    /// The hub's data directory
    #[arg(long, env = "RUNBUS_DATA_DIR", default_value = DEFAULT_DATA_DIR, value_name = "DIR")]
    data_dir: PathBuf,
}

pub fn run(Args { copy, data_dir }: Args) -> anyhow::Result<ExitCode> {
    check_has_data(&data_dir)?;
    ensure!(!copy.exists(), "{} exists already; name a new directory", copy.display());
    if let Some(parent) = copy.parent() {
        std::fs::create_dir_all(parent)
            .with_context(|| format!("cannot make the directory {}", parent.display()))?;
    }
    Sqlite::backup_with(&data_dir, &copy, &[TOKEN_FILE])?;
    eprintln!("copied {} to {}", data_dir.display(), copy.display());
    Ok(ExitCode::SUCCESS)
}
