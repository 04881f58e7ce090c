//! An agent that is a process: the input goes to its stdin, and events or hooks come from its stdout.
//!
//! Each process leads a process group, and however its run ends, the whole group ends with it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt};
use runbus_bus::{Agent, AgentError, AgentRun, Emitter};
use runbus_protocol::items::{self, Lines};
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::io::ReaderStream;
use tokio_util::sync::CancellationToken;

use crate::program::{Group, LogLines, Program};

const DEFAULT_MAX_PROCESSES: usize = 32;
/// From SIGTERM to SIGKILL.
const TERMINATION_WAIT: Duration = Duration::from_secs(2);
/// How long a pipe that an exited process's children hold open may be silent before it is given up.
const STRAGGLER_WAIT: Duration = Duration::from_secs(1);

/// Runs a command for each run, with no shell.
///
/// Its first line on stdin is the input, and each further one a steering message. Each line on stdout
/// is an event or a hook; other lines, and stderr, go to the log.
#[derive(Clone)]
pub struct StdioAgent {
    program: Program,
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
        Self {
            program: Program::new(program, arguments),
            max_processes: DEFAULT_MAX_PROCESSES,
            processes: Arc::new(Semaphore::new(DEFAULT_MAX_PROCESSES)),
        }
    }

    /// Sets a variable for the process.
    #[must_use]
    pub fn env(self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        Self { program: self.program.env(name, value), ..self }
    }

    /// Masks `secret` in the log, and keeps every inherited variable that holds it from the process.
    /// A later [`Self::env`] can still hand it over.
    #[must_use]
    pub fn secret(self, secret: &str) -> Self {
        Self { program: self.program.secret(secret), ..self }
    }

    /// Sets the process's working directory.
    #[must_use]
    pub fn directory(self, directory: impl Into<PathBuf>) -> Self {
        Self { program: self.program.directory(directory), ..self }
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

    async fn serve(self, AgentRun { input, emitter, .. }: AgentRun) -> Result<(), AgentError> {
        let _alive = self.processes.acquire().await?;
        if emitter.is_cancelled() {
            return Ok(());
        }
        let (mut group, stdin, stdout, stderr) = self.program.spawn().map_err(|cause| {
            AgentError::unavailable("the agent could not be started").caused_by(cause)
        })?;

        let has_exited = CancellationToken::new();
        let exiting = wait(&mut group, &emitter).inspect(|_| has_exited.cancel());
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
                tracing::info!(run = %emitter.id(), stdout = self.program.secrets().loggable(&other));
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
        mut stderr: LogLines,
        emitter: &Emitter,
        has_exited: &CancellationToken,
    ) {
        let secrets = self.program.secrets();
        while let Some(Some(line)) = unless_abandoned(stderr.next(secrets), has_exited).await {
            tracing::info!(run = %emitter.id(), stderr = line);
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

/// Waits for the group's leader to exit, and makes it do so once the run has ended.
async fn wait(group: &mut Group, emitter: &Emitter) -> std::io::Result<ExitStatus> {
    tokio::select! {
        status = group.leader.wait() => return status,
        () = emitter.cancelled() => group.signal(Signal::TERM),
    }
    if let Ok(status) = timeout(TERMINATION_WAIT, group.leader.wait()).await {
        return status;
    }
    group.signal(Signal::KILL);
    group.leader.wait().await
}
