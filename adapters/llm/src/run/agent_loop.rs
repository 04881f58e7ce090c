//! The loop: ask the model, handle its calls, and ask again until there is nothing new to tell it.

use futures::StreamExt;
use runbus_protocol::types::*;

use super::reply::Reply;
use super::toolbox::Toolbox;
use crate::agent::LlmAgent;
use crate::error::Error;
use crate::history;
use crate::host::Host;
use crate::provider::{self, Request};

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
}

impl<'a> AgentLoop<'a> {
    pub fn new(agent: &'a LlmAgent, host: &'a Host<'a>, mut input: RunAgentInput) -> Self {
        let messages = std::mem::take(&mut input.messages);
        Self { agent, host, input, messages, waiting: vec![], text: String::new(), usage: vec![] }
    }

    /// Asks the model again and again, until the run has an outcome.
    pub async fn run(&mut self, interrupts: Vec<Interrupt>) -> Result<Outcome, Error> {
        let frontend_tools = self.input.tools.take().unwrap_or_default();
        let toolbox = Toolbox::open(self.agent, frontend_tools, self.host).await?;
        let newest = self.messages.iter().rfind(|message| history::is_conversation(message));
        let has_new_question = newest.is_some_and(|newest| newest.role == Role::User);
        self.resume(interrupts, &toolbox).await?;
        self.guard_input().await?;
        if !self.waiting.is_empty() && !has_new_question {
            return Ok(self.outcome(Vec::new()));
        }
        self.take_steering().await?;
        for _ in 0..self.agent.max_turns {
            let request = self.request(&toolbox).await?;
            let reply = self.stream_reply(&request, &toolbox).await?;
            drop(request);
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

    fn outcome(&mut self, pending_tool_call_ids: Vec<String>) -> Outcome {
        match std::mem::take(&mut self.waiting) {
            interrupts if interrupts.is_empty() => Outcome::Success { pending_tool_call_ids },
            interrupts => Outcome::Interrupt { interrupts },
        }
    }

    /// Streams one reply, up to the ends of its calls.
    async fn stream_reply(
        &mut self,
        request: &Request,
        toolbox: &Toolbox<'_>,
    ) -> Result<Reply, Error> {
        let agent = self.agent;
        let called = self.messages.iter().flat_map(Message::calls).map(|call| &call.id);
        let taken = called.chain(self.messages.iter().flat_map(|held| &held.tool_call_id));
        let guarded = toolbox.frontend_names().filter(|_| !agent.on_calls.is_empty());
        let mut reply = Reply::new(taken.cloned().collect(), guarded.collect());
        let streaming = async {
            let mut deltas = provider::open(&*agent.provider, request, agent.max_retries).await;
            while let Some(delta) = deltas.next().await {
                reply.take(toolbox.with_own_name(delta?))?;
                if agent.on_output.is_empty() {
                    self.host.emit_all(reply.take_events()).await?;
                }
            }
            Ok::<_, Error>(())
        };
        let streamed = streaming.await;
        self.add_usage(reply.usage.take());
        streamed?;
        if !agent.on_output.is_empty() {
            for said in reply.said() {
                if let Some(reason) = agent.on_output.denial(&said).await {
                    return Err(Error::new("output_denied", reason));
                }
            }
        }
        reply.end_messages();
        self.host.emit_all(reply.take_events()).await?;
        Ok(reply)
    }

    /// Drops what the input guardrails deny. If that is what the run is to answer, the run fails.
    async fn guard_input(&mut self) -> Result<(), Error> {
        let guardrails = &self.agent.on_input;
        if guardrails.is_empty() {
            return Ok(());
        }
        let app_context = history::app_context(&self.input);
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
