//! An agent that is a process: the input goes to its stdin, and events or hooks come from its
//! stdout.
//!
//! Each process leads a process group, and however its run ends, the whole group ends with it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Buf;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use runbus_bus::{Agent, AgentError, AgentRun, AgentSpec, AgentTrace, Emitter};
use runbus_protocol::printed::{Piece, Printed};
use rustix::process::Signal;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::config::{AgentTable, BuildContext, secrets};
use crate::program::{Group, Log, LogSource, Pipe, Process, Program};

const DEFAULT_MAX_PROCESSES: usize = 32;
/// How long a process has between SIGTERM and SIGKILL.
const TERMINATION_WAIT: Duration = Duration::from_secs(2);
/// How long the rest of a process's output is read for, once the process has been killed.
const OUTPUT_WAIT: Duration = Duration::from_secs(1);

/// The keys of `kind = "stdio"`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Table {
    command: Vec<String>,
    env: BTreeMap<String, String>,
    directory: Option<PathBuf>,
}

impl AgentTable for Table {
    fn build(&self, context: &BuildContext<'_>) -> anyhow::Result<AgentSpec> {
        let program = context.program(&self.command, &self.env, self.directory.as_deref());
        let agent = StdioAgent::of(program.context("a stdio agent needs a command")?);
        Ok(agent.max_processes(context.max_concurrent_runs.unwrap_or(DEFAULT_MAX_PROCESSES)).into())
    }

    fn secrets(&self) -> Vec<String> {
        secrets::of_variables(&self.env).collect()
    }
}

/// Runs a command for each run, with no shell.
///
/// Its first line on stdin is the input, and each further one a steering message. Events and hooks
/// are read from stdout; other text, and stderr, go to the log at a bounded rate.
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
        Self::of(Program::new(program, arguments))
    }

    fn of(program: Program) -> Self {
        Self {
            program,
            max_processes: DEFAULT_MAX_PROCESSES,
            processes: Arc::new(Semaphore::new(DEFAULT_MAX_PROCESSES)),
        }
    }

    /// Sets a variable for the process.
    #[must_use]
    pub fn env(self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        Self { program: self.program.env(name, value), ..self }
    }

    /// Masks `secret` in the log, and keeps every inherited variable that holds it from the
    /// process. A later [`Self::env`] can still hand it over.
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
        let mut program = self.program.clone();
        for (name, value) in emitter.trace().map(AgentTrace::headers).unwrap_or_default() {
            program = program.env(name.to_ascii_uppercase(), value);
        }
        let Process { mut group, stdin, stdout, stderr } = program.spawn().map_err(|cause| {
            AgentError::unavailable("the agent could not be started").caused_by(cause)
        })?;

        let has_exited = CancellationToken::new();
        let printed = RefCell::new(Printed::new(emitter.max_event_bytes()));
        let log = |source: fn(String) -> LogSource| {
            self.program.log(source(emitter.id().to_string()), self.program.secrets())
        };
        let exiting = wait(&mut group, &emitter).inspect(|_| has_exited.cancel());
        let stdout = Pipe::new(stdout, has_exited.clone());
        let reading = read_output(stdout, &printed, log(LogSource::Stdout), &emitter)
            .map(|read| read.unwrap_or_else(|error| emitter.fail(error)));
        let logging = Pipe::new(stderr, has_exited.clone()).copy_to(log(LogSource::Stderr));
        let working = futures::future::join3(exiting, reading, logging);
        let status = tokio::select! {
            // `printed` must know the input before any output is read, to recognise an echo of it.
            biased;
            never = write_input(stdin, input.to_json(), &printed, &emitter) => match never {},
            (status, ..) = working => status?,
        };
        if status.success() {
            return Ok(());
        }
        Err(AgentError::new("agent_exited", "the agent exited before it had finished")
            .caused_by(status.to_string()))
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
        TERMINATION_WAIT + OUTPUT_WAIT
    }

    fn max_concurrent_runs(&self) -> Option<usize> {
        Some(self.max_processes)
    }
}

/// Writes the input and then steering. Stdin is closed at the run's terminal event.
async fn write_input(
    mut stdin: ChildStdin,
    input: String,
    printed: &RefCell<Printed>,
    emitter: &Emitter,
) -> std::convert::Infallible {
    let mut line = Some(input);
    while let Some(text) = line {
        printed.borrow_mut().note_input(&text);
        // A process need not read its input at all.
        if stdin.write_all_buf(&mut text.as_bytes().chain(&b"\n"[..])).await.is_err() {
            break;
        }
        drop(text);
        line = emitter.steering().await.map(|message| serde_json::json!(message).to_string());
    }
    drop(stdin);
    std::future::pending().await
}

async fn read_output(
    mut stdout: Pipe<ChildStdout>,
    printed: &RefCell<Printed>,
    mut log: Log,
    emitter: &Emitter,
) -> Result<(), AgentError> {
    let mut pieces = Vec::new();
    // Once the run has ended, reading on lets the process finish what it is writing and exit.
    while let Some(chunk) = stdout.next().await? {
        let sorted = printed.borrow_mut().push(&chunk, &mut pieces);
        forward(&mut pieces, &mut log, emitter).await;
        sorted.map_err(AgentError::unreadable)?;
        stdout.pace(&log).await;
    }
    printed.borrow_mut().finish(&mut pieces);
    forward(&mut pieces, &mut log, emitter).await;
    Ok(())
}

/// Sends text to the log, and the rest to the run in its order. Errors are ignored, since they only
/// mean that the run has ended.
async fn forward(pieces: &mut Vec<Piece>, log: &mut Log, emitter: &Emitter) {
    let mut items = Vec::new();
    let emit = async |items: Vec<Bytes>| {
        if !items.is_empty() {
            let _ = emitter.emit_json(items).await;
        }
    };
    for piece in pieces.drain(..) {
        match piece {
            Piece::Item(item) => items.push(item),
            Piece::Text(text) => log.push(&text),
            Piece::Stray(stray) => {
                emit(std::mem::take(&mut items)).await;
                let _ = emitter.report(stray).await;
            }
        }
    }
    emit(items).await;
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
