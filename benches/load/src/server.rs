//! The server under test: a child process on loopback, in a directory that is removed with it.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::dialect::Dialect;
use crate::process::Process;
use crate::target::Target;

const CONFIG_FILE: &str = "runbus.toml";
/// How often to check whether a server has begun to listen, or has stopped.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct Server {
    /// The server, with its admin token.
    pub target: Target,
    /// Present if the load tester started the server. Dropping it ends the process, and then
    /// removes its data.
    owned: Option<(KillOnDrop, TempDir)>,
}

struct KillOnDrop(Child);

/// What it takes to start a server. `config` and `token` matter only to a build of runbus.
pub struct Launch<'l> {
    /// The `runbus` command.
    pub runbus: &'l Path,
    pub directory: TempDir,
    /// The text of the config file.
    pub config: &'l str,
    /// The admin token.
    pub token: &'l str,
}

impl Launch<'_> {
    pub fn hub(self) -> anyhow::Result<Server> {
        self.runbus(["serve", "--listen"])
    }

    /// Starts a hub that serves the load agent.
    pub fn load_agent(self) -> anyhow::Result<Server> {
        self.runbus(["bench", "--talk-at"])
    }

    /// Starts `words` as a command, with a free port in place of `$PORT`.
    pub async fn peer(
        self,
        name: &str,
        words: &[String],
        dialect: Dialect,
    ) -> anyhow::Result<Server> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let port = address.port().to_string();
        let mut command = self.wrapper()?;
        command.args(words.iter().map(|word| word.replace("$PORT", &port)));
        let mut child = KillOnDrop(command.stdout(Stdio::null()).spawn()?);
        while TcpStream::connect(address).is_err() {
            ensure!(child.0.try_wait()?.is_none(), "{name} did not start");
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(self.into_server(address, dialect, child))
    }

    /// Starts `runbus` with `arguments` and a free port, and reads the address from its first line
    /// of output.
    fn runbus(self, arguments: [&str; 2]) -> anyhow::Result<Server> {
        let mut command = self.wrapper()?;
        command.arg(self.runbus).args(arguments).arg("127.0.0.1:0").stdout(Stdio::piped());
        let mut child = KillOnDrop(command.spawn().context("cannot start a hub")?);
        let banner = child.0.stdout.take().and_then(|out| BufReader::new(out).lines().next());
        let address = banner
            .and_then(|line| line.ok()?.split_once("http://")?.1.parse().ok())
            .context("the hub did not start")?;
        Ok(self.into_server(address, Dialect::Runbus, child))
    }

    /// A command that calls [`exec_server`] on the arguments that are added to it. None of the
    /// caller's own settings reaches it, so it also sends no spans to their collector.
    fn wrapper(&self) -> anyhow::Result<Command> {
        std::fs::write(self.directory.path().join(CONFIG_FILE), self.config)?;
        let mut command = Command::new(self.runbus);
        for (name, _) in std::env::vars_os() {
            if ["RUNBUS_", "OTEL_"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
                command.env_remove(name);
            }
        }
        command
            .args(["bench", "--serve-for", &std::process::id().to_string(), "--"])
            .envs([("RUNBUS_CONFIG", CONFIG_FILE), ("RUNBUS_TOKEN", self.token)])
            .envs([("RUNBUS_LOG", "warn"), ("NO_PROXY", "127.0.0.1")])
            .current_dir(&self.directory)
            .stdin(Stdio::null());
        Ok(command)
    }

    fn into_server(self, address: SocketAddr, dialect: Dialect, child: KillOnDrop) -> Server {
        let target = Target::child(address, Process(child.0.id()), dialect, self.token);
        Server { target, owned: Some((child, self.directory)) }
    }
}

impl Server {
    /// A server that is running already, and is left running.
    pub fn running(target: Target) -> Self {
        Self { target, owned: None }
    }

    /// Asks a hub to stop, and waits until it has.
    pub async fn shut_down(&mut self) -> std::io::Result<()> {
        let Some((KillOnDrop(child), _)) = &mut self.owned else { return Ok(()) };
        kill_process(Pid::from_child(child), Signal::TERM)?;
        while child.try_wait()?.is_none() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// The size of all the files in the server's directory.
    pub fn disk_bytes(&self) -> std::io::Result<u64> {
        let (_, directory) = self.owned.as_ref().ok_or(std::io::ErrorKind::Unsupported)?;
        bytes_under(directory.path())
    }

    /// Puts a file where the server's agents run.
    pub fn write(&self, name: &str, contents: &[u8]) -> std::io::Result<()> {
        let (_, directory) = self.owned.as_ref().ok_or(std::io::ErrorKind::Unsupported)?;
        std::fs::write(directory.path().join(name), contents)
    }
}

fn bytes_under(path: &Path) -> std::io::Result<u64> {
    if !path.is_dir() {
        return Ok(path.metadata()?.len());
    }
    path.read_dir()?.map(|entry| bytes_under(&entry?.path())).sum()
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Replaces this process with `command`, and returns only if that fails. On Linux the command then
/// ends with its parent, the process `bench`, even if that is killed outright.
///
/// A process can ask for the parent's death signal only on its own behalf. The request outlasts
/// `exec`, which is why every server is started through this function.
pub fn exec_server(bench: u32, command: &[OsString]) -> anyhow::Error {
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::process::set_parent_process_death_signal(Some(Signal::KILL)) {
        return error.into();
    }
    if std::os::unix::process::parent_id() != bench {
        return anyhow!("the bench has gone");
    }
    let Some((program, arguments)) = command.split_first() else { return anyhow!("no command") };
    let error = Command::new(program).args(arguments).exec();
    anyhow!("cannot start {}: {error}", program.display())
}
