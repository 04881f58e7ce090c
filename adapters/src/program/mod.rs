//! A command that the hub starts: what it inherits, where its output goes, and how it ends.
//!
//! | File | Job |
//! | --- | --- |
//! | `group` | Ending the process and its children, also when the hub is killed |
//! | `log` | Logging its output at a bounded rate |
//! | `pipe` | Reading its output up to its exit |

mod group;
mod log;
mod pipe;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;

pub use group::Group;
use log::SharedBudget;
pub use log::{Log, LogSource};
pub use pipe::Pipe;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};

use crate::secrets::Secrets;

/// A process needs these, even if a password happens to be the user's name.
const NEEDED_VARIABLES: [&str; 5] = ["HOME", "PATH", "PWD", "TMPDIR", "USER"];
/// A secret this long is not part of another value by chance.
const DISTINCT_SECRET_BYTES: usize = 16;

/// A command that is run with no shell, as the leader of a process group.
#[derive(Clone)]
#[must_use]
pub struct Program {
    path: OsString,
    arguments: Vec<OsString>,
    directory: Option<PathBuf>,
    /// `None` removes the variable.
    environment: Vec<(OsString, Option<OsString>)>,
    secrets: Secrets,
    log_budget: SharedBudget,
}

/// A running program and its pipes. Dropping `group` kills it.
#[doc(hidden)]
pub struct Process {
    pub group: Group,
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

impl Program {
    /// The program at `path`, in the hub's environment less its `RUNBUS_*` variables.
    pub fn new(
        path: impl Into<OsString>,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        let hubs_own =
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"RUNBUS_"));
        let mut environment: Vec<_> = hubs_own.map(|(name, _)| (name, None)).collect();
        // Python holds back what it prints to a pipe, and the answer would come all at once.
        environment.push(("PYTHONUNBUFFERED".into(), Some("1".into())));
        Self {
            path: path.into(),
            arguments: arguments.into_iter().map(Into::into).collect(),
            directory: None,
            environment,
            secrets: Secrets::default(),
            log_budget: SharedBudget::new(),
        }
    }

    /// Sets a variable for the process.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), Some(value.into())));
        self
    }

    /// Masks `secret` in the log, and keeps every inherited variable that holds it from the
    /// process. A later [`Self::env`] can still hand it over.
    pub fn secret(mut self, secret: &str) -> Self {
        let holders = std::env::vars_os().filter(|(name, value)| {
            holds(&value.to_string_lossy(), secret.trim())
                && !NEEDED_VARIABLES.iter().any(|needed| name == needed)
        });
        self.environment.extend(holders.map(|(name, _)| (name, None)));
        self.secrets.add(secret.trim());
        self
    }

    /// Sets the process's working directory.
    pub fn directory(self, directory: impl Into<PathBuf>) -> Self {
        Self { directory: Some(directory.into()), ..self }
    }

    #[doc(hidden)]
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// A log for one pipe of one of its processes, in which `secrets` are masked.
    #[doc(hidden)]
    pub fn log(&self, source: LogSource, secrets: &Secrets) -> Log {
        Log::new(source, secrets.clone(), self.log_budget.clone())
    }

    /// Starts the process. The error is for the log.
    #[doc(hidden)]
    pub fn spawn(&self) -> Result<Process, String> {
        let mut command = Command::new(&self.path);
        command
            .args(&self.arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        for (name, value) in &self.environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(directory) = &self.directory {
            command.current_dir(directory);
        }
        let mut leader =
            command.spawn().map_err(|error| format!("{}: {error}", self.path.display()))?;
        let pipes = (leader.stdin.take(), leader.stdout.take(), leader.stderr.take());
        let group = Group::of(leader);
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
            return Err("the process has no pipes".into());
        };
        Ok(Process { group, stdin, stdout, stderr })
    }
}

/// Whether a variable's `value` gives `secret` away: as the whole, in a URL, or behind `Bearer`.
///
/// A short secret or a path may be a plain setting too, which other values hold for good reason.
fn holds(value: &str, secret: &str) -> bool {
    let is_distinct = secret.len() >= DISTINCT_SECRET_BYTES && !secret.starts_with('/');
    !secret.is_empty()
        && (value.trim().trim_start_matches("Bearer ") == secret
            || value.contains(&format!(":{secret}@"))
            || (is_distinct && value.contains(secret)))
}

#[cfg(test)]
mod tests {
    use super::holds;

    #[test]
    fn a_variable_holds_a_secret_unless_that_could_be_chance() {
        assert!(holds("hunter2\n", "hunter2"));
        assert!(holds("Bearer hunter2", "hunter2"));
        assert!(holds("postgres://app:hunter2@db/app", "hunter2"));
        assert!(holds(r#"{"key":"sk-0123456789abcdef"}"#, "sk-0123456789abcdef"));
        assert!(!holds("config/production.toml", "production"));
        assert!(!holds("/srv/agents/support/lib", "/srv/agents/support"));
        assert!(!holds("", ""));
    }
}
