//! The store that `--store` names.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use runbus::{Builder, Hub, Postgres, Sqlite};

use crate::admin_token;

/// Where a hub's data is.
pub enum DataLocation {
    Directory(PathBuf),
    Postgres,
    Nowhere,
}

pub fn is_postgres(store: &str) -> bool {
    let scheme = store.trim().split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    matches!(scheme.as_deref(), Some("postgres" | "postgresql"))
}

/// A hub on `store`, which has been opened.
pub fn open(
    store: Option<&str>,
    data_dir: PathBuf,
    needs_token: bool,
) -> anyhow::Result<(Builder, DataLocation)> {
    match store.unwrap_or("sqlite").trim() {
        store if store.eq_ignore_ascii_case("sqlite") => {
            Ok((Hub::builder(Sqlite::open(&data_dir)?), DataLocation::Directory(data_dir)))
        }
        store if store.eq_ignore_ascii_case("memory") => {
            Ok((Hub::builder(Sqlite::temporary()?), DataLocation::Nowhere))
        }
        url if is_postgres(url) => {
            ensure!(
                !needs_token || admin_token::find(None)?.is_some(),
                "the nodes of a cluster share one admin token: set RUNBUS_TOKEN, for instance to the output of openssl rand -hex 32"
            );
            Ok((Hub::builder(Postgres::connect(url)?), DataLocation::Postgres))
        }
        _ => bail!("the store must be \"sqlite\", \"memory\" or a postgres:// URL"),
    }
}

impl DataLocation {
    pub fn directory(&self) -> Option<&Path> {
        match self {
            Self::Directory(directory) => Some(directory),
            Self::Postgres | Self::Nowhere => None,
        }
    }
}

impl std::fmt::Display for DataLocation {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Directory(directory) => directory.display().fmt(formatter),
            Self::Postgres => formatter.write_str("in PostgreSQL"),
            Self::Nowhere => formatter.write_str("none is kept"),
        }
    }
}
