//! The `runbus` binary as a child process, and requests to it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};

use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::{TIMEOUT, Viewer, eventually};

pub const TOKEN: &str = "the-operators-token-0123456789abcdef";

/// The binary, with none of the caller's `RUNBUS_*` variables.
pub fn runbus() -> Command {
    runbus_under(&[])
}

fn runbus_under(wrapper: &[&str]) -> Command {
    let words = [wrapper, &[env!("CARGO_BIN_EXE_runbus")]].concat();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]);
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"RUNBUS_"))
    {
        command.env_remove(name);
    }
    command
}

/// A hub in a directory of its own. It is killed when this is dropped.
pub struct HubProcess {
    pub url: String,
    pub directory: TempDir,
    /// What it printed when it started.
    pub banner: String,
    listen: String,
    child: Option<Child>,
    setup: Box<dyn Fn(&mut Command) + Send + Sync>,
    client: Client,
}

/// A reply that has been read whole.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// `null` if the text is not JSON.
    pub json: Value,
}

impl Reply {
    pub async fn of(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        let text = String::from_utf8_lossy(&response.bytes().await.unwrap()).into_owned();
        Self { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text }
    }

    /// The first piece of a reply that has no end. `json` is its first frame's.
    pub async fn start_of(request: RequestBuilder) -> Self {
        let mut response = request.send().await.unwrap();
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        let text = String::from_utf8_lossy(&response.chunk().await.unwrap().unwrap()).into_owned();
        let data = text.lines().next().unwrap().trim_start_matches("data: ");
        Self { status, headers, json: serde_json::from_str(data).unwrap_or_default(), text }
    }

    /// The status and the error's code.
    pub fn refusal(&self) -> (u16, &str) {
        (self.status, self.json["error"]["code"].as_str().unwrap_or_default())
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert!((200..300).contains(&self.status), "{} {}", self.status, self.text);
        self.json
    }
}

impl HubProcess {
    /// Starts a hub with this config file, and [`TOKEN`] as its admin token.
    pub fn start(config: &str) -> Self {
        Self::start_with(config, |_| {})
    }

    /// As [`Self::start`]. `setup` may add flags and change the environment.
    pub fn start_with(config: &str, setup: impl Fn(&mut Command) + Send + Sync + 'static) -> Self {
        Self::launch("127.0.0.1:0", config, setup)
    }

    /// As [`Self::start`], at an address that it keeps when it is started again.
    pub fn start_at(address: &str, config: &str) -> Self {
        Self::launch(address, config, |_| {})
    }

    fn launch(
        listen: &str,
        config: &str,
        setup: impl Fn(&mut Command) + Send + Sync + 'static,
    ) -> Self {
        let directory = TempDir::new().unwrap();
        fs::write(directory.path().join("runbus.toml"), config).unwrap();
        let client = runbus::client::http_client()
            .redirect(reqwest::redirect::Policy::none())
            .read_timeout(TIMEOUT)
            .pool_max_idle_per_host(0)
            .build()
            .unwrap();
        let mut hub = Self {
            url: String::new(),
            directory,
            banner: String::new(),
            listen: listen.into(),
            child: None,
            setup: Box::new(setup),
            client,
        };
        hub.boot();
        hub
    }

    /// Starts the process again on the same data, and on a new port.
    pub fn boot(&mut self) {
        self.boot_under(&[]);
    }

    /// As [`Self::boot`], as the arguments of a command that executes them.
    pub fn boot_under(&mut self, wrapper: &[&str]) {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.directory.path().join("log"))
            .unwrap();
        let mut command = runbus_under(wrapper);
        command
            .args(["serve", "--config", "runbus.toml", "--listen", &self.listen])
            .env("RUNBUS_TOKEN", TOKEN);
        (self.setup)(
            command
                .current_dir(&self.directory)
                .stdin(Stdio::null())
                .stdout(Stdio::piped())
                .stderr(log),
        );
        let stdout = self.child.insert(command.spawn().unwrap()).stdout.take().unwrap();
        self.banner.clear();
        for line in BufReader::new(stdout).lines().map(Result::unwrap) {
            self.banner += &format!("{line}\n");
            if line.contains("curl") {
                break;
            }
        }
        let url = self.banner.split_whitespace().find(|word| word.starts_with("http://"));
        self.url =
            url.unwrap_or_else(|| panic!("the hub did not start: {}", self.log())).to_owned();
    }

    /// Ends the process with SIGKILL, and starts it again.
    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.boot();
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.child.as_ref().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub async fn exit_status(&mut self) -> ExitStatus {
        eventually("the hub exits", async || {
            self.child.as_mut().unwrap().try_wait().unwrap().is_some()
        })
        .await;
        self.child.take().unwrap().wait().unwrap()
    }

    /// What it has written to stderr.
    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap()
    }

    /// Whether any file in the data directory holds `text`.
    pub fn has_on_disk(&self, text: &str) -> bool {
        let mut files = self.directory.path().join("runbus-data").read_dir().unwrap();
        files.any(|file| {
            String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()).contains(text)
        })
    }

    /// Makes a token through the API.
    pub async fn token(&self, description: Value) -> String {
        self.post("/v1/tokens", description).await.ok()["token"].as_str().unwrap().to_owned()
    }

    /// A request with no credential.
    pub fn bare(&self, method: &str, path: &str) -> RequestBuilder {
        self.client
            .request(Method::from_bytes(method.as_bytes()).unwrap(), format!("{}{path}", self.url))
    }

    /// A request with `credential`, and with `body` unless that is `null`.
    pub fn request(
        &self,
        credential: &str,
        method: &str,
        path: &str,
        body: &Value,
    ) -> RequestBuilder {
        let request = self.bare(method, path).bearer_auth(credential);
        if body.is_null() {
            request
        } else {
            request.header("content-type", "application/json").body(body.to_string())
        }
    }

    pub async fn send(&self, credential: &str, method: &str, path: &str, body: Value) -> Reply {
        Reply::of(self.request(credential, method, path, &body)).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send(TOKEN, "GET", path, Value::Null).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.send(TOKEN, "POST", path, body).await
    }

    /// Starts a run, and gives its stream.
    pub async fn run(&self, path: &str, input: &Value) -> Viewer {
        Viewer::of(self.request(TOKEN, "POST", path, input)).await
    }

    pub async fn watch(&self, path: &str) -> Viewer {
        Viewer::of(self.request(TOKEN, "GET", path, &Value::Null)).await
    }

    /// The value of one metric, with its labels if it has any. A label that was never counted is 0.
    pub async fn metric(&self, name: &str) -> f64 {
        let text = self.get("/metrics").await.text;
        let family =
            name.split('{').next().unwrap().trim_end_matches("_total").trim_end_matches("_count");
        let is_labelled = name.contains('{');
        assert!(
            is_labelled || text.contains(&format!("# TYPE {family} ")),
            "there is no metric {name}"
        );
        text.lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
            .unwrap_or(0.0)
    }
}

impl Drop for HubProcess {
    fn drop(&mut self) {
        self.kill();
    }
}
