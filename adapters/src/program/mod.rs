//! A command that the hub starts: what it inherits, where its words go, and how it ends.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

use crate::secrets::Secrets;

/// A longer line on stderr is logged in pieces.
const MAX_LOG_LINE_BYTES: u64 = 64 << 10;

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
        }
    }

    /// Sets a variable for the process.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), Some(value.into())));
        self
    }

    /// Masks `secret` in the log, and keeps every inherited variable that holds it from the process.
    /// A later [`Self::env`] can still hand it over.
    pub fn secret(mut self, secret: &str) -> Self {
        let holders =
            std::env::vars_os().filter(|(_, value)| !secret.is_empty() && value == secret);
        self.environment.extend(holders.map(|(name, _)| (name, None)));
        self.secrets.add(secret);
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

    /// Starts the process. The error is for the log.
    #[doc(hidden)]
    pub fn spawn(&self) -> Result<(Group, ChildStdin, ChildStdout, LogLines), String> {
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
        let group =
            Group { id: leader.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)), leader };
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
            return Err("the process has no pipes".into());
        };
        Ok((group, stdin, stdout, LogLines(BufReader::with_capacity(1024, stderr))))
    }
}

/// A process and all that it has started. Dropping this kills them.
pub struct Group {
    pub(crate) leader: Child,
    id: Option<Pid>,
}

impl Group {
    pub(crate) fn signal(&self, signal: Signal) {
        // It fails only if the group is empty already.
        let _ = self.id.map(|id| kill_process_group(id, signal));
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

/// A process's stderr.
pub struct LogLines(BufReader<ChildStderr>);

impl LogLines {
    /// The next line as it may be logged, or `None` at the end.
    pub async fn next(&mut self, secrets: &Secrets) -> Option<String> {
        let mut line = Vec::new();
        let read = (&mut self.0).take(MAX_LOG_LINE_BYTES).read_until(b'\n', &mut line).await;
        matches!(read, Ok(1..)).then(|| secrets.loggable(line.trim_ascii_end()))
    }
}
