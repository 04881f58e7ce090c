//! An in-process agent that emits a script, and a hub that serves it. No config file can describe
//! such an agent, so `runbus serve` cannot be that hub.

use std::net::{SocketAddr, TcpListener};

use runbus_adapters::function::ThreadAgent;
use runbus_bus::Hub;
use runbus_server::{Api, Directory, Server, ServerOptions};
use runbus_store::Sqlite;

use crate::script;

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

/// Serves the load agent as `default`, with the same store and authentication as `runbus serve`.
pub async fn serve_load_agent(
    address: SocketAddr,
    data_dir: &str,
    token: &str,
) -> anyhow::Result<Server> {
    let hub = Hub::builder(Sqlite::open(data_dir)?).agent("default", agent()).start()?;
    let directory = Directory::open(hub, token, None).await?;
    let listener = TcpListener::bind(address)?;
    Ok(Server::start(Api::new(directory), listener, ServerOptions::default())?)
}
