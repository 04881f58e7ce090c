//! `runbus token`: making, listing and revoking the tokens of a running hub.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use reqwest::{Method, StatusCode, Url};
use serde_json::{Value, json};

use super::remote::{DEFAULT_HUB, block_on};
use crate::admin_token;
use crate::data_dir::DEFAULT_DATA_DIR;

/// Make, list and revoke the tokens of a running hub
///
/// It signs in with RUNBUS_TOKEN, or, to a hub on this machine, with the token in the data
/// directory.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The hub's URL
    #[arg(long, global = true, env = "RUNBUS_URL", default_value = DEFAULT_HUB)]
    url: Url,
    /// The hub's data directory
    #[arg(long, global = true, env = "RUNBUS_DATA_DIR", default_value = DEFAULT_DATA_DIR, value_name = "DIR")]
    data_dir: PathBuf,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token and print it. It cannot be shown again
    Create {
        /// The tenant, which is created if it is new [default: your own]
        #[arg(long)]
        tenant: Option<String>,
        /// A name to know it by
        #[arg(long)]
        name: Option<String>,
        /// What it may do [default: run,read,publish]
        #[arg(long = "scope", value_delimiter = ',', ignore_case = true, value_parser = ["run", "read", "publish", "worker", "admin"])]
        scopes: Option<Vec<String>>,
        /// An agent that it may run [default: all of its tenant's]
        #[arg(long = "agent", value_delimiter = ',')]
        agents: Option<Vec<String>>,
        /// For a worker: a tenant whose runs it serves, or "*" for all [default: its own]
        #[arg(long, value_delimiter = ',', value_name = "TENANT")]
        serves: Option<Vec<String>>,
        /// How long it lasts, such as 30d [default: until it is revoked]
        #[arg(long, value_parser = humantime::parse_duration, value_name = "TIME")]
        expires_in: Option<Duration>,
    },
    /// List the tokens that were made this way, one JSON object a line
    List,
    /// Revoke a token, and end its open streams
    Revoke {
        /// Its id, as `list` shows it
        id: String,
    },
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    block_on(args.act())?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    async fn act(&self) -> anyhow::Result<()> {
        match &self.action {
            Action::Create { tenant, name, scopes, agents, serves, expires_in } => {
                let expires_at = expires_in
                    .map(|lifetime| jiff::Timestamp::now().checked_add(lifetime))
                    .transpose()?;
                let scopes: Option<Vec<String>> = scopes
                    .as_ref()
                    .map(|scopes| scopes.iter().map(|scope| scope.to_lowercase()).collect());
                let new = json!({
                    "tenant": tenant, "name": name, "scopes": scopes,
                    "agents": agents, "serves": serves, "expiresAt": expires_at,
                });
                let mut reply = self.send(Method::POST, &["tokens"], &new).await?;
                if let (Some(tenant), (StatusCode::NOT_FOUND, _)) = (tenant, &reply) {
                    accepted(self.send(Method::PUT, &["tenants", tenant], &json!({})).await?)?;
                    eprintln!("created the tenant {tenant}");
                    reply = self.send(Method::POST, &["tokens"], &new).await?;
                }
                let created = accepted(reply)?;
                eprintln!("created the token with the id {}", created["id"]);
                println!("{}", created["token"].as_str().context("the answer has no token")?);
            }
            Action::List => {
                let listed = accepted(self.send(Method::GET, &["tokens"], &Value::Null).await?)?;
                for token in listed["tokens"].as_array().into_iter().flatten() {
                    println!("{token}");
                }
            }
            Action::Revoke { id } => {
                accepted(self.send(Method::DELETE, &["tokens", id], &Value::Null).await?)?;
            }
        }
        Ok(())
    }

    async fn send(
        &self,
        method: Method,
        segments: &[&str],
        body: &Value,
    ) -> anyhow::Result<(StatusCode, Value)> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .ok()
            .context("the hub's URL must begin with http:// or https://")?
            .pop_if_empty()
            .push("v1")
            .extend(segments);
        let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        let mut request = runbus::client::http_client()
            .timeout(Duration::from_secs(30))
            .build()?
            .request(method, url);
        if let Some(token) = admin_token::find(is_local.then_some(&self.data_dir))? {
            request = request.bearer_auth(token.value);
        }
        if !body.is_null() {
            request = request.body(body.to_string());
        }
        let response = request
            .send()
            .await
            .context("the hub did not answer; is it running, and is --url right?")?;
        Ok((
            response.status(),
            serde_json::from_slice(&response.bytes().await?).unwrap_or_default(),
        ))
    }
}

fn accepted((status, body): (StatusCode, Value)) -> anyhow::Result<Value> {
    match status {
        StatusCode::UNAUTHORIZED => {
            bail!("the hub refused the admin token; set RUNBUS_TOKEN or --data-dir")
        }
        _ if status.is_success() => Ok(body),
        _ => bail!("the hub answered {status}: {}", body["error"]["message"]),
    }
}
