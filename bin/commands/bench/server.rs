//! The server under test: a child on loopback, in a directory that goes with it.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::peer::{Dialect, Peer};
use super::process::Process;
use super::target::Target;

const CONFIG_FILE: &str = "runbus.toml";
/// How often a server is tried until it listens, or has stopped.
const KNOCK_INTERVAL: Duration = Duration::from_millis(10);

pub struct Server {
    /// The server, with its admin token.
    pub target: Target,
    /// If the bench started it. Dropping these ends the process, and then removes its data.
    owned: Option<(Owned, TempDir)>,
}

struct Owned(Child);

impl Server {
    /// One that is there already, and is left running.
    pub fn running(target: Target) -> Self {
        Self { target, owned: None }
    }

    /// Starts a hub whose config file holds `config`.
    pub fn hub(directory: TempDir, config: &str, token: &str) -> anyhow::Result<Self> {
        Self::runbus(["serve", "--listen"], directory, config, token)
    }

    /// Starts a hub with the bench's thread agent.
    pub fn talker(directory: TempDir, token: &str) -> anyhow::Result<Self> {
        Self::runbus(["bench", "--talk-at"], directory, "", token)
    }

    fn runbus(
        arguments: [&str; 2],
        directory: TempDir,
        config: &str,
        token: &str,
    ) -> anyhow::Result<Self> {
        let mut command = tethered(&directory, config, token)?;
        command.arg(std::env::current_exe()?).args(arguments).arg("127.0.0.1:0");
        let mut child =
            Owned(command.stdout(Stdio::piped()).spawn().context("cannot start a hub")?);
        let banner = child.0.stdout.take().and_then(|out| BufReader::new(out).lines().next());
        let address = banner
            .and_then(|line| line.ok()?.split_once("http://")?.1.parse().ok())
            .context("the hub did not start")?;
        Ok(Self::new(address, token, Dialect::Runbus, child, directory))
    }

    /// Starts a peer. `config` and `token` count if it is another build of the hub.
    pub async fn peer(
        peer: &Peer,
        directory: TempDir,
        config: &str,
        token: &str,
    ) -> anyhow::Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let port = address.port().to_string();
        let mut command = tethered(&directory, config, token)?;
        command.args(peer.command.iter().map(|word| word.replace("$PORT", &port)));
        let mut child = Owned(command.stdout(Stdio::null()).spawn()?);
        while TcpStream::connect(address).is_err() {
            ensure!(child.0.try_wait()?.is_none(), "{} did not start", peer.name);
            tokio::time::sleep(KNOCK_INTERVAL).await;
        }
        Ok(Self::new(address, token, peer.dialect, child, directory))
    }

    fn new(
        address: SocketAddr,
        token: &str,
        dialect: Dialect,
        child: Owned,
        directory: TempDir,
    ) -> Self {
        let target = Target::child(address, Process(child.0.id()), dialect, token);
        Self { target, owned: Some((child, directory)) }
    }

    /// Asks a hub to stop, and waits until it has.
    pub async fn shut_down(mut self) -> std::io::Result<()> {
        let Some((Owned(child), _)) = &mut self.owned else { return Ok(()) };
        kill_process(Pid::from_child(child), Signal::TERM)?;
        while child.try_wait()?.is_none() {
            tokio::time::sleep(KNOCK_INTERVAL).await;
        }
        Ok(())
    }

    /// Puts a file where the server's agents run.
    pub fn write(&self, name: &str, contents: &[u8]) -> std::io::Result<()> {
        let (_, directory) = self.owned.as_ref().ok_or(std::io::ErrorKind::Unsupported)?;
        std::fs::write(directory.path().join(name), contents)
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A command that becomes the one in its further arguments. None of the caller's settings reaches it.
fn tethered(directory: &TempDir, config: &str, token: &str) -> anyhow::Result<Command> {
    std::fs::write(directory.path().join(CONFIG_FILE), config)?;
    let mut command = Command::new(std::env::current_exe()?);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"RUNBUS_") {
            command.env_remove(name);
        }
    }
    command
        .args(["bench", "--serve-for", &std::process::id().to_string(), "--"])
        .envs([("RUNBUS_CONFIG", CONFIG_FILE), ("RUNBUS_TOKEN", token), ("RUNBUS_LOG", "warn")])
        .env("NO_PROXY", "127.0.0.1")
        .current_dir(directory)
        .stdin(Stdio::null());
    Ok(command)
}

/// Turns this process into `command`, which on Linux ends even if the bench is killed outright.
///
/// A process can ask for that only on its own behalf, and the request outlasts `exec`.
pub fn serve_for(bench: u32, command: &[OsString]) -> anyhow::Error {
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
