//! An agent that is a process: the input goes to its stdin, and events or hooks come from its stdout.
//!
//! Each process leads a process group, and however its run ends, the whole group ends with it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt};
use runbus_bus::{Agent, AgentError, AgentRun, Emitter};
use runbus_protocol::items::{self, Lines};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::io::ReaderStream;
use tokio_util::sync::CancellationToken;

use crate::secrets::Secrets;

const DEFAULT_MAX_PROCESSES: usize = 32;
/// From SIGTERM to SIGKILL.
const TERMINATION_WAIT: Duration = Duration::from_secs(2);
/// How long a pipe that an exited process's children hold open may be silent before it is given up.
const STRAGGLER_WAIT: Duration = Duration::from_secs(1);
/// A longer line on stderr is logged in pieces.
const MAX_STDERR_LINE_BYTES: u64 = 64 << 10;

/// Runs a command for each run, with no shell.
///
/// Its first line on stdin is the input, and each further one a steering message. Each line on stdout
/// is an event or a hook; other lines, and stderr, go to the log.
#[derive(Clone)]
pub struct StdioAgent {
    program: OsString,
    arguments: Vec<OsString>,
    directory: Option<PathBuf>,
    /// `None` removes the variable.
    environment: Vec<(OsString, Option<OsString>)>,
    secrets: Secrets,
    max_processes: usize,
    /// A process may outlive its run's slot by a few seconds. A new one then waits for it.
    processes: Arc<Semaphore>,
}

impl StdioAgent {
    /// An agent that runs `program`, in the hub's environment less its `RUNBUS_*` variables.
    pub fn new(
        program: impl Into<OsString>,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        let hubs_own =
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"RUNBUS_"));
        let mut environment: Vec<_> = hubs_own.map(|(name, _)| (name, None)).collect();
        // Python holds back what it prints to a pipe, and the answer would come all at once.
        environment.push(("PYTHONUNBUFFERED".into(), Some("1".into())));
        Self {
            program: program.into(),
            arguments: arguments.into_iter().map(Into::into).collect(),
            directory: None,
            environment,
            secrets: Secrets::default(),
            max_processes: DEFAULT_MAX_PROCESSES,
            processes: Arc::new(Semaphore::new(DEFAULT_MAX_PROCESSES)),
        }
    }

    /// Sets a variable for the process.
    #[must_use]
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), Some(value.into())));
        self
    }

    /// Masks `secret` in the log, and keeps every inherited variable that holds it from the process.
    /// A later [`Self::env`] can still hand it over.
    #[must_use]
    pub fn secret(mut self, secret: &str) -> Self {
        let holders =
            std::env::vars_os().filter(|(_, value)| !secret.is_empty() && value == secret);
        self.environment.extend(holders.map(|(name, _)| (name, None)));
        self.secrets.add(secret);
        self
    }

    /// Sets the process's working directory.
    #[must_use]
    pub fn directory(self, directory: impl Into<PathBuf>) -> Self {
        Self { directory: Some(directory.into()), ..self }
    }

    /// Sets how many processes may be alive at once. The default is 32.
    #[must_use]
    pub fn max_processes(self, max_processes: usize) -> Self {
        Self {
            max_processes,
            processes: Arc::new(Semaphore::new(max_processes.min(Semaphore::MAX_PERMITS))),
            ..self
        }
    }

    fn spawn(&self) -> std::io::Result<Group> {
        let mut command = Command::new(&self.program);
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
        let leader = command.spawn()?;
        Ok(Group { id: leader.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)), leader })
    }

    async fn serve(self, AgentRun { input, emitter, .. }: AgentRun) -> Result<(), AgentError> {
        let _alive = self.processes.acquire().await?;
        if emitter.is_cancelled() {
            return Ok(());
        }
        let mut group = self.spawn().map_err(|error| {
            AgentError::unavailable("the agent could not be started")
                .caused_by(format!("{}: {error}", self.program.display()))
        })?;
        let pipes =
            (group.leader.stdin.take(), group.leader.stdout.take(), group.leader.stderr.take());
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
            return Err("the process has no pipes".into());
        };

        let has_exited = CancellationToken::new();
        let exiting = group.wait(&emitter).inspect(|_| has_exited.cancel());
        let reading = self
            .read_items(stdout, &emitter, &has_exited)
            .map(|read| read.unwrap_or_else(|error| emitter.fail(error)));
        let working = futures::future::join3(
            exiting,
            reading,
            self.log_stderr(stderr, &emitter, &has_exited),
        );
        let status = tokio::select! {
            (status, ..) = working => status?,
            never = write_input(stdin, input.to_json(), &emitter) => match never {},
        };
        if status.success() {
            return Ok(());
        }
        Err(AgentError::new("agent_exited", "the agent exited before it had finished")
            .caused_by(status.to_string()))
    }

    async fn read_items(
        &self,
        stdout: ChildStdout,
        emitter: &Emitter,
        has_exited: &CancellationToken,
    ) -> Result<(), AgentError> {
        let (mut chunks, mut splitter) =
            (ReaderStream::with_capacity(stdout, 32 << 10), Lines::new(emitter.max_event_bytes()));
        loop {
            let chunk = unless_abandoned(chunks.next(), has_exited).await.flatten().transpose()?;
            let mut lines = Vec::new();
            let split = chunk.as_ref().map(|chunk| splitter.push(chunk, &mut lines));
            if split.is_none() {
                lines.extend(splitter.finish());
            }
            for other in lines.extract_if(.., |line| !items::is_item(line)) {
                tracing::info!(run = %emitter.id(), stdout = self.secrets.loggable(&other));
            }
            // Once the run has ended, reading on lets the process finish what it is writing and exit.
            if !lines.is_empty() {
                let _ = emitter.emit_json(lines).await;
            }
            match split {
                Some(split) => split.map_err(AgentError::unreadable)?,
                None => return Ok(()),
            }
        }
    }

    async fn log_stderr(
        &self,
        stderr: ChildStderr,
        emitter: &Emitter,
        has_exited: &CancellationToken,
    ) {
        let (mut reader, mut line) = (BufReader::with_capacity(1024, stderr), Vec::new());
        while let Some(Ok(1..)) = unless_abandoned(
            (&mut reader).take(MAX_STDERR_LINE_BYTES).read_until(b'\n', &mut line),
            has_exited,
        )
        .await
        {
            tracing::info!(run = %emitter.id(), stderr = self.secrets.loggable(line.trim_ascii_end()));
            line.clear();
        }
    }
}

impl Agent for StdioAgent {
    fn run(&self, run: AgentRun) -> LocalBoxFuture<'static, Result<(), AgentError>> {
        self.clone().serve(run).boxed_local()
    }

    fn is_steerable(&self) -> bool {
        true
    }

    fn grace(&self) -> Duration {
        TERMINATION_WAIT + STRAGGLER_WAIT
    }

    fn max_concurrent_runs(&self) -> Option<usize> {
        Some(self.max_processes)
    }
}

/// Writes the input and then steering. Stdin is closed at the run's terminal event.
async fn write_input(
    mut stdin: ChildStdin,
    input: String,
    emitter: &Emitter,
) -> std::convert::Infallible {
    let mut line = Some(input);
    // A process need not read its input at all.
    while let Some(text) = line
        && stdin.write_all((text + "\n").as_bytes()).await.is_ok()
    {
        line = emitter.steering().await.map(|message| serde_json::json!(message).to_string());
    }
    drop(stdin);
    std::future::pending().await
}

/// `reading`, unless the process has exited and it then takes too long.
async fn unless_abandoned<T>(
    reading: impl Future<Output = T>,
    has_exited: &CancellationToken,
) -> Option<T> {
    tokio::select! {
        biased;
        read = reading => Some(read),
        () = has_exited.cancelled().then(|()| sleep(STRAGGLER_WAIT)) => None,
    }
}

/// A process and all that it has started. Dropping this kills them.
struct Group {
    leader: Child,
    id: Option<Pid>,
}

impl Group {
    /// Waits for the leader to exit, and makes it do so once the run has ended.
    async fn wait(&mut self, emitter: &Emitter) -> std::io::Result<ExitStatus> {
        tokio::select! {
            status = self.leader.wait() => return status,
            () = emitter.cancelled() => self.signal(Signal::TERM),
        }
        if let Ok(status) = timeout(TERMINATION_WAIT, self.leader.wait()).await {
            return status;
        }
        self.signal(Signal::KILL);
        self.leader.wait().await
    }

    fn signal(&self, signal: Signal) {
        // It fails only if the group is empty already.
        let _ = self.id.map(|id| kill_process_group(id, signal));
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
