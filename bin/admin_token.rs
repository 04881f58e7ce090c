//! The operator's token: from `RUNBUS_TOKEN`, or else kept in the data directory.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::data_dir::token_file;

pub struct AdminToken {
    pub value: String,
    pub source: Source,
}

pub enum Source {
    Environment,
    File(PathBuf),
    /// The token was made just now, so the operator must be shown it. The path is where it is kept,
    /// if there is a data directory.
    Generated(Option<PathBuf>),
}

/// The token that a hub with this data directory would use, if there is one yet.
pub fn find(data_dir: Option<&Path>) -> anyhow::Result<Option<AdminToken>> {
    let (value, source) = match (std::env::var("RUNBUS_TOKEN"), data_dir.map(token_file)) {
        (Ok(value), _) if !value.trim().is_empty() => (value, Source::Environment),
        (_, None) => return Ok(None),
        (_, Some(file)) => match fs::read_to_string(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => (
                read.with_context(|| format!("cannot read {}", file.display()))?,
                Source::File(file),
            ),
        },
    };
    let value = value.trim_start_matches('\u{feff}').trim().to_owned();
    ensure!(
        value.bytes().all(|byte| byte.is_ascii_graphic()),
        "the admin token may hold only printable ASCII, with no spaces"
    );
    Ok((!value.is_empty()).then_some(AdminToken { value, source }))
}

/// Finds the token, or makes one if there is none. Only the file's owner can read a new token.
pub fn find_or_create(data_dir: Option<&Path>) -> anyhow::Result<AdminToken> {
    if let Some(token) = find(data_dir)? {
        return Ok(token);
    }
    let value = runbus::server::new_token();
    let file = data_dir.map(token_file);
    if let Some(file) = &file {
        write_private(file, &value).with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(AdminToken { value, source: Source::Generated(file) })
}

fn write_private(file: &Path, line: &str) -> std::io::Result<()> {
    let mut file =
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(file)?;
    writeln!(file, "{line}")?;
    file.sync_all()
}
