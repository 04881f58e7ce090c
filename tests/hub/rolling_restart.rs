//! Nodes of a cluster are stopped one at a time, and no caller notices.

use std::cell::Cell;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};

use futures::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cluster::{nodes, text};
use crate::support::database::{new_database, psql};
use crate::support::events::*;
use crate::support::{HubProcess, Reply, TOKEN, Upstream, Viewer, Worker, eventually};

/// nginx with the settings of `compose.yaml`.
struct Balancer {
    url: String,
    child: Child,
    _directory: TempDir,
}

fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

impl Balancer {
    async fn over(nodes: &[String]) -> Self {
        let address = free_address();
        let compose = include_str!("../../compose.yaml");
        let settings = compose.split_once("content: |\n").unwrap().1.split("\nvolumes:").next();
        let mut config = String::new();
        // Docker's name for all nodes becomes a line for each, and the rest stays as it is.
        for line in settings.unwrap().replace("$$", "$").lines().map(str::trim) {
            if let Some(options) = line.strip_prefix("server hub:8401 resolve") {
                config.extend(nodes.iter().map(|node| format!("server {node}{options}\n")));
            } else if !line.starts_with("resolver") && !line.starts_with("worker_") {
                config += &(line.replace("listen 8401", &format!("listen {address}")) + "\n");
            }
        }
        let directory = TempDir::new().unwrap();
        let file = directory.path().join("nginx.conf");
        std::fs::write(&file, config).unwrap();
        let child = Command::new("/usr/sbin/nginx")
            .args(["-g", "daemon off; master_process off; pid nginx.pid; error_log log;"])
            .args(["-e", "log", "-p"])
            .args([directory.path(), "-c".as_ref(), &file])
            .spawn()
            .expect("this test needs the package nginx");
        eventually("nginx listens", async || TcpStream::connect(&address).is_ok()).await;
        Self { url: format!("http://{address}"), child, _directory: directory }
    }

    fn request(
        &self,
        client: &reqwest::Client,
        path: &str,
        body: Value,
    ) -> reqwest::RequestBuilder {
        let url = format!("{}{path}", self.url);
        let request =
            if body.is_null() { client.get(url) } else { client.post(url).body(body.to_string()) };
        request.bearer_auth(TOKEN).header("content-type", "application/json")
    }
}

impl Drop for Balancer {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

async fn drain(node: &HubProcess) {
    node.signal(Signal::TERM);
    eventually("it drains", async || node.get("/ready").await.status == 503).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_start_publish_or_read_fails_through_the_balancer() {
    let config = format!("store = \"{}\"", new_database());
    let addresses = [(); 3].map(|()| free_address());
    let mut nodes = addresses.clone().map(|address| HubProcess::start_at(&address, &config));
    let balancer = Balancer::over(&addresses).await;
    let client = runbus::client::http_client().build().unwrap();
    let request = |path: &str, body| balancer.request(&client, path, body);
    let is_over = Cell::new(false);
    let turns = Cell::new(0);

    let user = async |name: usize| {
        let published = format!("/v1/threads/published{name}");
        let mut said = String::new();
        while !is_over.get() {
            let turn = said.len();
            let start = input(&format!("chat{name}"), &format!("r{turn}"), "Hi");
            assert_eq!(Viewer::of(request("/", start)).await.all().await.ending(), "success");
            // With no offset, an item that was taken twice would show.
            Reply::of(request(&format!("{published}/runs/r/events"), text("x"))).await.ok();
            said.push('x');
            let thread = Reply::of(request(&published, Value::Null)).await.ok();
            assert_eq!(thread["messages"][0]["content"], said);
            turns.set(turns.get() + 1);
        }
    };
    let restarts = async {
        for node in &mut nodes {
            let before = turns.get();
            eventually("there is traffic", async || turns.get() > before + 6).await;
            node.signal(Signal::TERM);
            assert!(node.exit_status().await.success());
            node.boot();
        }
        is_over.set(true);
    };
    tokio::join!(join_all((0..4).map(user)), restarts);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_message_to_a_draining_owners_thread_supersedes_waits_or_is_rejected() {
    let mut upstream = Upstream::start().await;
    let agents = ["supersede", "enqueue", "reject"];
    let tables = agents.map(|name| upstream.table(name, &format!("on_busy_thread = \"{name}\"")));
    let (mut a, b, _) = nodes(&tables.concat());
    let start = |node: &HubProcess, agent: &str, run: &str| {
        node.request(TOKEN, "POST", &format!("/agents/{agent}"), &input(agent, run, run))
    };
    let mut firsts = Vec::new();
    let mut calls = Vec::new();
    for agent in agents {
        firsts.push(Viewer::of(start(&a, agent, "first")).await);
        calls.push(upstream.next().await.begin("One"));
    }
    drain(&a).await;

    assert_eq!(Reply::of(start(&b, "reject", "second")).await.refusal(), (409, "thread_busy"));
    let repeated = Viewer::of(start(&a, "reject", "first")).await;
    assert_eq!(repeated.location(), firsts[2].location());
    let waiting = tokio::spawn(Viewer::of(start(&b, "enqueue", "second")));
    let superseding = Viewer::of(start(&b, "supersede", "second")).await;
    let superseding_call = upstream.next().await.begin("Two");
    assert_eq!(firsts.remove(0).all().await.ending(), "cancelled");
    assert!(upstream.is_idle());

    for call in calls.drain(1..) {
        call.finish("");
    }
    let waiting = waiting.await.unwrap();
    let waiting_call = upstream.next().await.begin("Two");
    for first in firsts {
        assert_eq!(first.all().await.ending(), "success");
    }
    // Both new runs outlive the node that had their threads.
    assert!(a.exit_status().await.success());
    for (call, viewer) in [(superseding_call, superseding), (waiting_call, waiting)] {
        call.finish("!");
        assert_eq!(viewer.all().await.text(), "Two!");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_draining_node_places_starts_elsewhere_and_serves_its_streams_to_their_ends() {
    const EVENTS: &str = "/v1/threads/p/runs/r/events";
    let mut upstream = Upstream::start().await;
    let (mut a, b, url) = nodes(&upstream.table("default", ""));
    let _own = a.run("/", &input("t", "r", "Hi")).await;
    let own_call = upstream.next().await.begin("One");
    a.post(EVENTS, text("One ")).await.ok();
    let mut published = a.watch(EVENTS).await;
    let (mut lines, body) = futures::channel::mpsc::channel::<std::io::Result<String>>(8);
    let request = a
        .request(TOKEN, "POST", EVENTS, &Value::Null)
        .header("content-type", "application/x-ndjson");
    let publishing = tokio::spawn(Reply::of(request.body(reqwest::Body::wrap_stream(body))));
    let mut publish = move |item: Value| lines.try_send(Ok(format!("{item}\n"))).unwrap();
    publish(text("two "));
    published.until_text("two ").await;
    drain(&a).await;

    let placed = a.run("/", &input("u", "r", "Hi")).await;
    let placed_call = upstream.next().await.begin("One ");
    a.post(EVENTS, text("three ")).await.ok();
    assert_eq!(psql(&url, "SELECT node FROM runbus.homes WHERE thread_id = 'u'"), "2");
    own_call.finish("");
    let address = a.url.trim_start_matches("http://").to_owned();
    eventually("it refuses connections", async || TcpStream::connect(&address).is_err()).await;

    placed_call.finish("two");
    assert_eq!(placed.all().await.text(), "One two");
    publish(text("four"));
    drop(publish);
    assert_eq!(publishing.await.unwrap().ok()["nextOffset"], 4);
    b.post(EVENTS, json!({"hook": "done"})).await.ok();
    assert_eq!(published.all().await.text(), "One two three four");
    assert!(a.exit_status().await.success());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_start_waits_for_the_worker_of_a_draining_node_to_connect_to_another() {
    let (a, b, _) = nodes("[agents.default]\nkind = \"worker\"");
    let mut worker = Worker::join(&a, TOKEN, json!({})).await;
    let first = a.run("/", &input("t", "r", "Hi")).await;
    let run = worker.start().await;
    drain(&a).await;

    let second = tokio::spawn(Viewer::of(b.request(TOKEN, "POST", "/", &input("u", "r", "Hi"))));
    worker.text(&run, 0, &["One"], true).await;
    assert_eq!(first.all().await.ending(), "success");
    let mut worker = Worker::join(&b, TOKEN, json!({})).await;
    let run = worker.start().await;
    worker.text(&run, 0, &["Two"], true).await;
    assert_eq!(second.await.unwrap().all().await.text(), "Two");
}
