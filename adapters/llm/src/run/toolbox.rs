//! The tools of one run: closures, MCP servers' and the frontend's.
//!
//! Providers accept only plain names, made of letters, digits, hyphens and underscores. The model
//! sees a tool's plain name, and everyone else sees its own name.

use std::collections::HashMap;
use std::time::Duration;

use indexmap::IndexMap;
use runbus_protocol::types::{self, RunAgentInput};

use crate::agent::LlmAgent;
use crate::error::Error;
use crate::host::Host;
use crate::mcp::McpTool;
use crate::provider::Delta;
use crate::tool::{Call, Output, Tool};
use crate::{briefing, declaration};

#[derive(Default)]
pub(super) struct Toolbox<'a> {
    /// Each tool's declaration for the model and its runner, by its own name.
    tools: IndexMap<String, (types::Tool, Runner<'a>)>,
    /// Each tool's own name, by its plain name.
    own_names: HashMap<String, String>,
    /// What the MCP servers have to tell the model.
    pub instructions: String,
    /// The plain name of the tool that the input asks for.
    pub forced: Option<String>,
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
    /// Takes the frontend's tools out of `input`, and asks each MCP server for its own. The agent's
    /// own tools hide a frontend's of the same name.
    ///
    /// An input that asks for one of the frontend's tools gets no other. CopilotKit makes its
    /// suggestions that way, in runs that nobody sees and that must have no effects.
    pub async fn open(
        agent: &'a LlmAgent,
        input: &mut RunAgentInput,
        host: &Host<'_>,
    ) -> Result<Self, Error> {
        let mut toolbox = Self { timeout: agent.tool_timeout, ..Self::default() };
        let frontend_tools = input.tools.take().unwrap_or_default();
        let choice = tool_choice(input);
        if let Some(chosen) = frontend_tools.iter().find(|tool| Some(&tool.name) == choice.as_ref())
        {
            toolbox.add(chosen, Runner::Frontend);
            toolbox.forced = Some(toolbox.plain_name(&chosen.name));
            return Ok(toolbox);
        }
        for tool in &agent.tools {
            toolbox.add(&tool.declaration, Runner::Closure(tool));
        }
        let offers: Vec<_> = agent.servers.iter().map(|server| server.offer(host)).collect();
        let offers = futures::future::try_join_all(offers).await?;
        toolbox.instructions = briefing::joined(offers.iter().map(|offer| &offer.instructions));
        for (mut declared, tool) in offers.into_iter().flat_map(|offer| offer.tools) {
            while toolbox.tools.contains_key(&declared.name) {
                declared.name = format!("{}_{}", tool.server_name(), declared.name);
            }
            toolbox.add(&declared, Runner::Mcp(tool));
        }
        for declared in &frontend_tools {
            if !toolbox.tools.contains_key(&declared.name) {
                toolbox.add(declared, Runner::Frontend);
            }
        }
        Ok(toolbox)
    }

    /// Adds a tool, in place of any earlier one of its name.
    fn add(&mut self, declared: &types::Tool, runner: Runner<'a>) {
        let mut plain = declaration::plain_name(&declared.name);
        let mut suffixed = declared.name.clone();
        while self.own_names.get(&plain).is_some_and(|own| *own != declared.name) {
            plain = declaration::distinct_name(&suffixed);
            suffixed.push('_');
        }
        self.tools
            .insert(declared.name.clone(), (declaration::for_model(declared, &plain), runner));
        self.own_names.insert(plain, declared.name.clone());
    }

    pub fn declarations(&self) -> Vec<types::Tool> {
        self.tools.values().map(|(declared, _)| declared.clone()).collect()
    }

    /// The name by which the model knows a tool, even one that this run does not have.
    pub fn plain_name(&self, own_name: &str) -> String {
        match self.tools.get(own_name) {
            Some((declared, _)) => declared.name.clone(),
            None => declaration::plain_name(own_name),
        }
    }

    /// `delta`, with any tool's plain name changed to its own.
    pub fn with_own_name(&self, mut delta: Delta) -> Delta {
        if let Delta::Call { name, .. } = &mut delta
            && let Some(own_name) = self.own_names.get(name)
        {
            name.clone_from(own_name);
        }
        delta
    }

    pub fn frontend_names(&self) -> impl Iterator<Item = String> {
        let frontend_tools =
            self.tools.iter().filter(|(_, (_, runner))| matches!(runner, Runner::Frontend));
        frontend_tools.map(|(own_name, _)| own_name.clone())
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
        let (_, runner) =
            self.tools.get(name).ok_or_else(|| format!("there is no tool named {name:?}"))?;
        Ok(runner)
    }
}

/// The tool that the input names in OpenAI's form, as CopilotKit does.
fn tool_choice(input: &RunAgentInput) -> Option<String> {
    let choice = input.forwarded_props.as_ref()?.member("toolChoice")?;
    serde_json::from_str(&choice.member("function")?.member("name")?.text()).ok()
}
