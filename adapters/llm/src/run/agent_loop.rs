//! The loop: ask the model, handle its calls, and ask again until there is nothing new to tell it.

use runbus_protocol::types::*;

use super::toolbox::Toolbox;
use crate::agent::LlmAgent;
use crate::error::Error;
use crate::host::Host;
use crate::notes::{self, Notes};
use crate::{briefing, history, provider};

pub(super) struct AgentLoop<'a> {
    pub agent: &'a LlmAgent,
    pub host: &'a Host<'a>,
    /// The input, less its messages.
    pub input: RunAgentInput,
    pub messages: Vec<Message>,
    /// The approvals that have no answer yet.
    pub waiting: Vec<Interrupt>,
    /// The text of the newest reply.
    pub text: String,
    pub usage: Vec<TokenUsage>,
    pub thread_key: String,
    pub notes: Notes,
}

impl<'a> AgentLoop<'a> {
    pub fn new(agent: &'a LlmAgent, host: &'a Host<'a>, mut input: RunAgentInput) -> Self {
        let messages = std::mem::take(&mut input.messages);
        let thread_key = notes::thread_key(&host.caller.tenant, &input.thread_id);
        Self {
            agent,
            host,
            input,
            messages,
            waiting: Vec::new(),
            text: String::new(),
            usage: Vec::new(),
            notes: agent.notebook.read(&thread_key),
            thread_key,
        }
    }

    /// Asks the model again and again, until the run has an outcome.
    pub async fn run(&mut self, interrupts: Vec<Interrupt>) -> Result<Outcome, Error> {
        let toolbox = Toolbox::open(self.agent, &mut self.input, self.host).await?;
        let newest = self.messages.iter().rfind(|message| history::is_conversation(message));
        let has_new_question = newest.is_some_and(|newest| newest.role == Role::User);
        self.resume(interrupts, &toolbox).await?;
        self.guard_input().await?;
        if !self.waiting.is_empty() && !has_new_question {
            return Ok(self.outcome(Vec::new()));
        }
        self.take_steering().await?;
        for _ in 0..self.agent.max_turns {
            let reply = self.ask(&toolbox).await?;
            let has_calls = reply.has_calls();
            let is_cut_off = reply.is_cut_off;
            let waiting_before = self.waiting.len();
            let pending = self.handle_calls(reply, &toolbox).await?;
            if is_cut_off && !has_calls {
                return Err(Error::new(
                    "output_limit",
                    "the answer was cut off at the output limit",
                ));
            }
            let is_steered = self.take_steering().await?;
            let needs_client = !pending.is_empty() || self.waiting.len() > waiting_before;
            if needs_client || !(has_calls || is_steered) {
                return Ok(self.outcome(pending));
            }
        }
        let limit = self.agent.max_turns;
        Err(Error::new("turn_limit", format!("the model had not finished after {limit} turns")))
    }

    /// Adds one request's tokens to the run's.
    pub fn add_usage(&mut self, usage: Option<TokenUsage>) {
        if let Some(usage) = usage {
            provider::add_usage(&mut self.usage, usage);
        }
    }

    /// Tells the hub the run's tokens, with those of a request that is still going.
    pub async fn report_usage(&self, newest: &TokenUsage) -> Result<(), Error> {
        let mut so_far = self.usage.clone();
        provider::add_usage(&mut so_far, newest.clone());
        self.host.usage_so_far(so_far).await
    }

    fn outcome(&mut self, pending_tool_call_ids: Vec<String>) -> Outcome {
        match std::mem::take(&mut self.waiting) {
            interrupts if interrupts.is_empty() => Outcome::Success { pending_tool_call_ids },
            interrupts => Outcome::Interrupt { interrupts },
        }
    }

    /// Drops what the input guardrails deny. If that is what the run is to answer, the run fails.
    async fn guard_input(&mut self) -> Result<(), Error> {
        let guardrails = &self.agent.on_input;
        if guardrails.is_empty() {
            return Ok(());
        }
        let app_context =
            briefing::joined([briefing::context(&self.input), briefing::state(&self.input)]);
        let mut denial =
            if app_context.is_empty() { None } else { guardrails.denial(&app_context).await };
        let sent = std::mem::take(&mut self.messages);
        let newest = sent.iter().rposition(history::is_conversation);
        for (at, message) in sent.into_iter().enumerate() {
            let is_input = matches!(message.role, Role::User | Role::System | Role::Developer);
            if is_input && let Some(reason) = guardrails.denial(&message.text().into()).await {
                if Some(at) >= newest {
                    denial.get_or_insert(reason);
                }
            } else {
                self.messages.push(message);
            }
        }
        denial.map_or(Ok(()), |reason| Err(Error::new("input_denied", reason)))
    }

    /// Adds the user's steering messages to the conversation, and returns whether there were any.
    async fn take_steering(&mut self) -> Result<bool, Error> {
        let before = self.messages.len();
        while let Some(message) = self.host.steering() {
            if let Some(reason) = self.agent.on_input.denial(&message.text().into()).await {
                return Err(Error::new("input_denied", reason));
            }
            self.messages.push(message);
        }
        Ok(self.messages.len() > before)
    }
}
