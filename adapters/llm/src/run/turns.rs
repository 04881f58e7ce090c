//! The loop: ask the model, settle its calls, and ask again until there is nothing to tell it.

use futures::StreamExt;
use runbus_protocol::types::*;

use super::Host;
use super::reply::Reply;
use super::toolbox::Toolbox;
use crate::agent::LlmAgent;
use crate::error::Error;
use crate::history;
use crate::provider::{self, Request};

pub(super) struct Turns<'a> {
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

impl<'a> Turns<'a> {
    pub fn new(agent: &'a LlmAgent, host: &'a Host<'a>, mut input: RunAgentInput) -> Self {
        let messages = std::mem::take(&mut input.messages);
        Self { agent, host, input, messages, waiting: vec![], text: String::new(), usage: vec![] }
    }

    /// Takes turns until the run has an outcome.
    pub async fn take(&mut self, interrupts: Vec<Interrupt>) -> Result<Outcome, Error> {
        let frontends = self.input.tools.take().unwrap_or_default();
        let toolbox = Toolbox::open(self.agent, frontends, self.host).await?;
        let newest = self.messages.iter().rfind(|message| history::is_spoken(message));
        let is_asked = newest.is_some_and(|newest| newest.role == Role::User);
        self.resume(interrupts, &toolbox).await?;
        self.screen_input().await?;
        if !self.waiting.is_empty() && !is_asked {
            return Ok(self.outcome(Vec::new()));
        }
        self.take_steering().await?;
        for _ in 0..self.agent.max_turns {
            let request = self.request(&toolbox).await?;
            let reply = self.hear(&request, &toolbox).await?;
            drop(request);
            let (has_calls, is_cut_off) = (reply.has_calls(), reply.is_cut_off);
            let waited_for = self.waiting.len();
            let pending = self.settle(reply, &toolbox).await?;
            if is_cut_off && !has_calls {
                return Err(Error::new(
                    "output_limit",
                    "the answer was cut off at the output limit",
                ));
            }
            let is_steered = self.take_steering().await?;
            let needs_client = !pending.is_empty() || self.waiting.len() > waited_for;
            if needs_client || !(has_calls || is_steered) {
                return Ok(self.outcome(pending));
            }
        }
        let limit = self.agent.max_turns;
        Err(Error::new("turn_limit", format!("the model had not finished after {limit} turns")))
    }

    /// Adds one request's tokens to the run's.
    pub fn count(&mut self, usage: Option<TokenUsage>) {
        usage.into_iter().for_each(|usage| provider::add_usage(&mut self.usage, usage));
    }

    fn outcome(&mut self, pending_tool_call_ids: Vec<String>) -> Outcome {
        match std::mem::take(&mut self.waiting) {
            interrupts if interrupts.is_empty() => Outcome::Success { pending_tool_call_ids },
            interrupts => Outcome::Interrupt { interrupts },
        }
    }

    /// Streams one reply, up to the ends of its calls.
    async fn hear(&mut self, request: &Request, toolbox: &Toolbox<'_>) -> Result<Reply, Error> {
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
        self.count(reply.usage.take());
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
    async fn screen_input(&mut self) -> Result<(), Error> {
        let guardrails = &self.agent.on_input;
        if guardrails.is_empty() {
            return Ok(());
        }
        let situation = history::situation(&self.input);
        let mut denial = match situation.is_empty() {
            true => None,
            false => guardrails.denial(&situation).await,
        };
        let sent = std::mem::take(&mut self.messages);
        let newest = sent.iter().rposition(history::is_spoken);
        for (at, message) in sent.into_iter().enumerate() {
            let is_input = matches!(message.role, Role::User | Role::System | Role::Developer);
            if is_input && let Some(reason) = guardrails.denial(&message.text().into()).await {
                denial = denial.or((Some(at) >= newest).then_some(reason));
            } else {
                self.messages.push(message);
            }
        }
        denial.map_or(Ok(()), |reason| Err(Error::new("input_denied", reason)))
    }

    /// Says whether there was any.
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
