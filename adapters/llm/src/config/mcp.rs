//! One `[agents.NAME.mcp.SERVER]` table.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{bail, ensure};
use runbus_adapters::config::{BuildContext, secrets};
use serde::Deserialize;

use crate::mcp::McpServer;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpTable {
    #[serde(default)]
    command: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    directory: Option<PathBuf>,
    url: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    tools: Option<Vec<String>>,
    approve: Option<Approve>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "true, false or a list of tools")]
enum Approve {
    All(bool),
    Named(Vec<String>),
}

impl McpTable {
    pub fn secrets(&self) -> impl Iterator<Item = String> {
        let mut secret_headers = self.headers.clone();
        secret_headers.retain(|name, value| !secrets::is_option(name, value));
        (self.url.iter().flat_map(|url| secrets::of_url(url)))
            .chain(secrets::of_headers(&secret_headers).collect::<Vec<_>>())
            .chain(secrets::of_variables(&self.env))
    }

    pub fn build(&self, name: &str, context: &BuildContext<'_>) -> anyhow::Result<McpServer> {
        let program = context.program(&self.command, &self.env, self.directory.as_deref());
        let mut server = match (program, &self.url) {
            (Some(program), None) => {
                ensure!(self.headers.is_empty(), "headers is for a server with a url");
                McpServer::stdio(name, program)
            }
            (None, Some(url)) => {
                ensure!(
                    self.env.is_empty() && self.directory.is_none(),
                    "env and directory are for a server with a command"
                );
                let headers = self.headers.iter().map(|(name, value)| (&**name, &**value));
                let server = McpServer::http(name, url, headers)?;
                context.secrets.iter().copied().fold(server, McpServer::secret)
            }
            _ => bail!("it needs either a command or a url"),
        };
        if let Some(tools) = &self.tools {
            server = server.only(tools);
        }
        Ok(match &self.approve {
            Some(Approve::All(true)) => server.needs_approval(),
            Some(Approve::Named(tools)) => server.needs_approval_for(tools),
            Some(Approve::All(false)) | None => server,
        })
    }
}
