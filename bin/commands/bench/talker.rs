//! A thread agent that says a script, and a hub that serves it, which no config file can describe.

use std::net::{SocketAddr, TcpListener};

use runbus::server::{Api, Directory, Server, ServerOptions};
use runbus::{Hub, Sqlite, ThreadAgent};

use super::script;
use crate::commands::serve::DEFAULT_DATA_DIR;

/// Emits typed events one at a time, with as many tokens as the input asks for.
pub fn agent() -> ThreadAgent {
    ThreadAgent::blocking(|input, out| {
        let tokens = serde_json::json!(input.forwarded_props)["tokens"].as_u64().unwrap_or(0);
        let id = script::message_id(&input.thread_id, 0);
        out.run_started(&input.thread_id, &input.run_id).blocking()?;
        out.text_message_start(&id).blocking()?;
        for number in 0..tokens as usize {
            out.text_message_content(&id, script::token(number)).blocking()?;
        }
        out.text_message_end(&id).blocking()?;
        Ok(out.run_finished(&input.thread_id, &input.run_id).blocking()?)
    })
}

/// Serves the agent as `default`, with the store and the auth of `runbus serve`, until it is killed.
pub async fn serve<Never>(address: SocketAddr) -> anyhow::Result<Never> {
    let hub = Hub::builder(Sqlite::open(DEFAULT_DATA_DIR)?).agent("default", agent()).start()?;
    let directory = Directory::open(hub, &std::env::var("RUNBUS_TOKEN")?, None).await?;
    let listener = TcpListener::bind(address)?;
    let server = Server::start(Api::new(directory), listener, ServerOptions::default())?;
    println!("http://{}", server.address());
    std::future::pending().await
}
