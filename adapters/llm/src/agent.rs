//! An agent's model, tools and settings. The `run` module makes it run.

use std::sync::Arc;
use std::time::Duration;

use runbus_protocol::types::*;

use crate::budget::{MAX_SUMMARIES, Summaries};
use crate::guardrail::{Guardrails, Verdict};
use crate::mcp::{Connections, McpServer};
use crate::notes::Notebook;
use crate::provider::Provider;
use crate::tool::{Call, Tool};

/// A model with tools. Give it to a hub as an agent, or [`Self::ask`] it directly.
///
/// It keeps no conversation, so one agent serves any number of runs at once.
#[derive(Clone)]
#[must_use]
pub struct LlmAgent {
    pub(crate) provider: Arc<dyn Provider>,
    pub(crate) system_prompt: Arc<str>,
    pub(crate) temperature: Option<f64>,
    pub(crate) max_output_tokens: Option<u32>,
    pub(crate) max_input_tokens: Option<u32>,
    pub(crate) summaries: Option<Arc<Summaries>>,
    pub(crate) notebook: Arc<Notebook>,
    pub(crate) sees_images: bool,
    pub(crate) max_turns: u32,
    pub(crate) max_retries: u32,
    pub(crate) tool_timeout: Duration,
    pub(crate) tools: Vec<Arc<Tool>>,
    pub(crate) servers: Vec<Arc<Connections>>,
    pub(crate) on_input: Guardrails<String>,
    pub(crate) on_output: Guardrails<String>,
    pub(crate) on_calls: Guardrails<Call>,
}

impl LlmAgent {
    /// An agent with no prompt and no tools of its own.
    pub fn new(provider: impl Provider) -> Self {
        Self {
            provider: Arc::new(provider),
            system_prompt: "".into(),
            temperature: None,
            max_output_tokens: None,
            max_input_tokens: None,
            summaries: None,
            notebook: Arc::new(Notebook::new()),
            sees_images: true,
            max_turns: 25,
            max_retries: 3,
            tool_timeout: Duration::from_secs(60),
            tools: Vec::new(),
            servers: Vec::new(),
            on_input: Guardrails::none(),
            on_output: Guardrails::none(),
            on_calls: Guardrails::none(),
        }
    }

    /// Sets what the model is told first.
    pub fn system_prompt(self, prompt: impl Into<String>) -> Self {
        Self { system_prompt: prompt.into().into(), ..self }
    }

    /// Sets the sampling temperature. By default it is the provider's.
    pub fn temperature(self, temperature: f64) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    /// Sets how long one reply may be.
    pub fn max_output_tokens(self, tokens: u32) -> Self {
        Self { max_output_tokens: Some(tokens), ..self }
    }

    /// Leaves the oldest messages out of a request that would be longer, at three bytes a token.
    /// By default they are left out once the model has rejected a request as too long.
    pub fn max_input_tokens(self, tokens: u32) -> Self {
        Self { max_input_tokens: Some(tokens), ..self }
    }

    /// Sets whether the model summarises the oldest messages when they have to be left out.
    pub fn summarise(self, summarises: bool) -> Self {
        Self { summaries: summarises.then(|| Arc::new(Summaries::new(MAX_SUMMARIES))), ..self }
    }

    /// Sets whether the model sees images, as it does by default. If not, a note stands for each.
    pub fn images(self, sees_images: bool) -> Self {
        Self { sees_images, ..self }
    }

    /// Sets how often one run may ask the model. The default is 25.
    pub fn max_turns(self, max_turns: u32) -> Self {
        Self { max_turns, ..self }
    }

    /// Sets how often a request that fails before its first token is sent again. The default is 3.
    pub fn max_retries(self, max_retries: u32) -> Self {
        Self { max_retries, ..self }
    }

    /// Sets how long a tool may take. The default is 60 seconds.
    pub fn tool_timeout(self, tool_timeout: Duration) -> Self {
        Self { tool_timeout, ..self }
    }

    /// Adds a tool, in place of any earlier one of its name.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.push(Arc::new(tool));
        self
    }

    /// Adds the tools of an MCP server, which is first reached when a run needs it.
    pub fn mcp(mut self, server: McpServer) -> Self {
        self.servers.push(Arc::new(Connections::new(server)));
        self
    }

    /// Adds a guardrail on each user's and system message, and on the context and state.
    ///
    /// A denial fails the run. Later runs of the thread go on without that message.
    pub fn guard_input<F>(mut self, check: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Verdict> + Send + 'static,
    {
        self.on_input.add(check);
        self
    }

    /// Adds a guardrail on each reply's text and on its reasoning. A denial fails the run.
    ///
    /// Nothing of a reply is shown until all of it has been allowed.
    pub fn guard_output<F>(mut self, check: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Verdict> + Send + 'static,
    {
        self.on_output.add(check);
        self
    }

    /// Adds a guardrail on each tool call. The model gets a denial's reason as the call's result.
    ///
    /// A call of a frontend's tool is shown only once it has been allowed.
    pub fn guard_calls<F>(mut self, check: impl Fn(Call) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Verdict> + Send + 'static,
    {
        self.on_calls.add(check);
        self
    }

    /// What the agent can do, for [`runbus_bus::AgentSpec::capabilities`].
    pub fn capabilities(&self) -> AgentCapabilities {
        let tools = ToolsCapabilities::new().with_supported(true).with_parallel_calls(true);
        let media = MultimodalInputCapabilities::new().with_image(self.sees_images);
        let people = HumanInTheLoopCapabilities::new().with_supported(true).with_approvals(true);
        AgentCapabilities::new()
            .with_tools(tools.with_client_provided(true))
            .with_multimodal(MultimodalCapabilities::new().with_input(media))
            .with_execution(ExecutionCapabilities::new().with_max_iterations(self.max_turns))
            .with_human_in_the_loop(people.with_interrupts(true))
    }
}
