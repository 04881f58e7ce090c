//! One `[agents.NAME.mcp.SERVER]` table.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use runbus::Program;
use runbus::llm::McpServer;
use serde::Deserialize;

use crate::config::secrets;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpConfig {
    command: Option<Vec<String>>,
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

impl McpConfig {
    pub fn secrets(&self) -> impl Iterator<Item = String> {
        (self.url.iter().flat_map(|url| secrets::of_url(url)))
            .chain(secrets::of_headers(&self.headers))
            .chain(secrets::of_variables(&self.env))
    }

    pub fn build(
        &self,
        name: &str,
        base: Option<&Path>,
        secrets: &[&str],
    ) -> anyhow::Result<McpServer> {
        let secrets = secrets.iter().copied();
        let server = match (self.command.as_deref().and_then(<[String]>::split_first), &self.url) {
            (Some((path, arguments)), None) => {
                ensure!(self.headers.is_empty(), "headers is for a server with a url");
                let program = secrets.fold(Program::new(path, arguments), Program::secret);
                let program = self
                    .env
                    .iter()
                    .fold(program, |program, (name, value)| program.env(name, value));
                let directory = self
                    .directory
                    .iter()
                    .map(|directory| base.unwrap_or(Path::new("")).join(directory));
                McpServer::stdio(name, directory.fold(program, Program::directory))
            }
            (None, Some(url)) => {
                ensure!(
                    self.env.is_empty() && self.directory.is_none(),
                    "env and directory are for a server with a command"
                );
                let headers = self.headers.iter().map(|(name, value)| (&**name, &**value));
                secrets.fold(McpServer::http(name, url, headers)?, McpServer::secret)
            }
            _ => bail!("it needs either a command or a url"),
        };
        let server = self.tools.iter().fold(server, McpServer::only);
        Ok(match &self.approve {
            Some(Approve::All(true)) => server.needs_approval(),
            Some(Approve::Named(tools)) => server.needs_approval_for(tools),
            Some(Approve::All(false)) | None => server,
        })
    }
}
