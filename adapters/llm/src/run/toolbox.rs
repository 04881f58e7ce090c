//! The tools of one run: closures, MCP servers' and the frontend's.
//!
//! Providers accept only plain names, made of letters, digits, hyphens and underscores. The model
//! sees a tool's plain name, and everyone else sees its own name.

use std::time::Duration;

use indexmap::IndexMap;
use runbus_protocol::types::{self, Json};
use serde_json::json;

use crate::agent::LlmAgent;
use crate::error::Error;
use crate::history::plain_name;
use crate::host::Host;
use crate::mcp::McpTool;
use crate::provider::Delta;
use crate::tool::{Call, Output, Tool};

pub(super) struct Toolbox<'a> {
    /// Each tool's declaration and runner, by its plain name.
    tools: IndexMap<String, (types::Tool, Runner<'a>)>,
    timeout: Duration,
}

enum Runner<'a> {
    Closure(&'a Tool),
    Mcp(McpTool<'a>),
    Frontend,
}

/// What an allowed call of a tool leads to.
pub(super) enum Handling {
    Run,
    Approval,
    Frontend,
}

impl<'a> Toolbox<'a> {
    /// Asks each MCP server for its tools. The agent's own tools hide a frontend's of the same
    /// name.
    pub async fn open(
        agent: &'a LlmAgent,
        frontend_tools: Vec<types::Tool>,
        host: &Host<'_>,
    ) -> Result<Self, Error> {
        let mut tools = IndexMap::new();
        for tool in &agent.tools {
            let entry = (tool.declaration.clone(), Runner::Closure(tool));
            tools.insert(plain_name(&tool.declaration.name), entry);
        }
        let listings: Vec<_> = agent.servers.iter().map(|server| server.tools(host)).collect();
        for (mut declaration, tool) in
            futures::future::try_join_all(listings).await?.into_iter().flatten()
        {
            if tools.contains_key(&plain_name(&declaration.name)) {
                declaration.name = format!("{}_{}", tool.server_name(), declaration.name);
            }
            tools.entry(plain_name(&declaration.name)).or_insert((declaration, Runner::Mcp(tool)));
        }
        for declaration in frontend_tools {
            tools.entry(plain_name(&declaration.name)).or_insert((declaration, Runner::Frontend));
        }
        Ok(Self { tools, timeout: agent.tool_timeout })
    }

    pub fn declarations(&self) -> Vec<types::Tool> {
        let declare = |(name, (declared, _)): (&String, &(types::Tool, _))| {
            types::Tool::new(name, &declared.description)
                .with_parameters(object_schema(declared.parameters.as_ref()))
        };
        self.tools.iter().map(declare).collect()
    }

    /// `delta`, with any tool's plain name changed to its own.
    pub fn with_own_name(&self, mut delta: Delta) -> Delta {
        if let Delta::Call { name, .. } = &mut delta
            && !name.is_empty()
            && let Some((declared, _)) = self.tools.get(&plain_name(name))
        {
            name.clone_from(&declared.name);
        }
        delta
    }

    pub fn frontend_names(&self) -> impl Iterator<Item = String> {
        let frontend_tools =
            self.tools.values().filter(|(_, runner)| matches!(runner, Runner::Frontend));
        frontend_tools.map(|(declared, _)| declared.name.clone())
    }

    pub fn handling(&self, name: &str) -> Result<Handling, String> {
        Ok(match self.runner(name)? {
            Runner::Closure(tool) if tool.needs_approval => Handling::Approval,
            Runner::Mcp(tool) if tool.needs_approval => Handling::Approval,
            Runner::Closure(_) | Runner::Mcp(_) => Handling::Run,
            Runner::Frontend => Handling::Frontend,
        })
    }

    pub async fn run(&self, call: Call, host: &Host<'_>) -> Output {
        match self.runner(&call.name)? {
            Runner::Closure(tool) => tool.run(call, self.timeout).await,
            Runner::Mcp(tool) => tool.run(call, self.timeout, host).await,
            Runner::Frontend => Err("the agent no longer has this tool".into()),
        }
    }

    fn runner(&self, name: &str) -> Result<&Runner<'a>, String> {
        match self.tools.get(&plain_name(name)) {
            Some((declared, runner)) if declared.name == name => Ok(runner),
            _ => Err(format!("there is no tool named {name:?}")),
        }
    }
}

/// Providers want an object's schema even of a tool that takes nothing.
fn object_schema(given: Option<&Json>) -> Json {
    let mut schema = given.cloned().unwrap_or_default();
    for (key, default) in [("type", json!("object")), ("properties", json!({}))] {
        if schema.member(key).is_none() {
            schema.set_member(key, default);
        }
    }
    schema
}
