//! The directory in which a hub on SQLite keeps its database and its admin token.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use runbus::Sqlite;

pub const DEFAULT_DATA_DIR: &str = "runbus-data";
pub const TOKEN_FILE: &str = "token";

pub fn token_file(data_dir: &Path) -> PathBuf {
    data_dir.join(TOKEN_FILE)
}

pub fn check_has_data(data_dir: &Path) -> anyhow::Result<()> {
    ensure!(
        Sqlite::exists(data_dir),
        "{} holds no hub's data; give --data-dir",
        data_dir.display()
    );
    Ok(())
}
