//! One turn of a conversation: a run, the tools that it calls, and further runs until the agent is
//! done.

use std::collections::HashSet;

use jiff::Timestamp;
use runbus_protocol::PROTOCOL_VERSION;
use tokio_util::sync::CancellationToken;

use super::run_reader::{Finished, RunReader};
use super::tools::{self, LocalTool};
use super::{Next, Runner, history};
use crate::types::{Outcome, ResumeEntry, Role, TokenUsage, ToolCall, Value};
use crate::{Error, Message, RunAgentInput};

/// What is new after a [`Runner`] has run.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct RunResult {
    /// The messages that the runner did not hold before, in order. Yours is not among them,
    /// nor are the turns of others that came before it.
    pub new_messages: Vec<Message>,
    /// How the last run ended: with success, with interrupts, or cancelled by someone else.
    pub outcome: Outcome,
    /// The last run's `result`.
    pub result: Option<Value>,
    /// Calls that nobody has answered. [`Runner::answer`] them, and then [`Runner::run`].
    pub pending_calls: Vec<ToolCall>,
    /// The usage that each run reported.
    pub usage: Vec<TokenUsage>,
}

impl RunResult {
    /// What the assistant said, with a blank line between messages. Subagents' text is left out.
    pub fn text(&self) -> String {
        let said = self
            .new_messages
            .iter()
            .filter(|message| message.role == Role::Assistant && message.subagent_run_id.is_none());
        said.map(Message::text).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n")
    }

    fn empty() -> Self {
        Self {
            new_messages: Vec::new(),
            outcome: Outcome::Success { pending_tool_call_ids: Vec::new() },
            result: None,
            pending_calls: Vec::new(),
            usage: Vec::new(),
        }
    }

    fn record(&mut self, finished: Finished, messages: &[Message], known_calls: &HashSet<String>) {
        self.pending_calls = history::pending_calls(messages, &finished.unanswered, known_calls);
        self.outcome = finished.event.outcome.unwrap_or(Self::empty().outcome);
        self.result = finished.event.result;
        self.usage.extend(finished.event.usage.into_iter().flatten());
    }
}

pub(super) enum Start {
    Run { message: Option<Box<Message>>, resume: Vec<ResumeEntry> },
    Attach,
}

impl Runner {
    pub(super) async fn turn(&mut self, start: Start) -> Result<RunResult, Error> {
        let abort = self.next_abort.0.take().unwrap_or_default();
        let mut held: HashSet<String> =
            self.messages().iter().map(|held| held.id.clone()).collect();
        let mut own_message_id = None;
        let mut result = match start {
            Start::Run { message, resume } => {
                own_message_id = message.as_ref().map(|message| message.id.clone());
                held.extend(message.iter().map(|message| message.id.clone()));
                self.run_with_tools(message, resume, &abort).await
            }
            Start::Attach => self.follow_thread(&abort).await,
        };
        if let Ok(result) = &mut result {
            // What others have added to a shared thread comes before the user's message.
            let is_own = |message: &Message| Some(&message.id) == own_message_id.as_ref();
            let own = self.messages().iter().position(is_own).filter(|_| self.seen.0.is_some());
            let new = self.messages()[own.unwrap_or(0)..]
                .iter()
                .filter(|message| !held.contains(&message.id));
            result.new_messages = new.cloned().collect();
        }
        for subscriber in &self.subscribers {
            subscriber.on_end(result.as_ref());
        }
        result
    }

    async fn follow_thread(&mut self, abort: &CancellationToken) -> Result<RunResult, Error> {
        let events = self.agent.attach(&self.thread_id);
        let reader = RunReader::new(&mut self.transcript, &self.subscribers, self.limits);
        // The run belongs to another client, so an abort only hangs up and does not cancel it.
        let finished = reader.finish(events, abort, async { Ok(false) }).await?;
        self.seen.0 = self.newest_message_id();
        let mut result = RunResult::empty();
        result.record(finished, self.messages(), &HashSet::new());
        Ok(result)
    }

    async fn run_with_tools(
        &mut self,
        message: Option<Box<Message>>,
        mut resume: Vec<ResumeEntry>,
        abort: &CancellationToken,
    ) -> Result<RunResult, Error> {
        history::check_resume(self.interrupts(), &resume, Timestamp::now())?;
        self.transcript.messages.extend(message.map(|message| *message));
        let mut result = RunResult::empty();
        for _ in 0..self.max_runs {
            if abort.is_cancelled() {
                return Err(Error::Aborted);
            }
            let known_calls = history::call_ids(self.messages());
            let input = self.input(std::mem::take(&mut resume));
            for subscriber in &self.subscribers {
                subscriber.on_input(&input);
            }
            let chain = Next::new(self.middleware.clone(), self.agent.clone(), self.seen.0.clone());
            let events = chain.run(input);
            let reader = RunReader::new(&mut self.transcript, &self.subscribers, self.limits);
            let finished = reader.finish(events, abort, chain.cancel()).await;
            // Unless it refused the input, the server now has all that the runner holds.
            if self.seen.0.is_some() && !matches!(finished, Err(Error::Rejected(_))) {
                self.seen.0 = self.newest_message_id();
            }
            let finished = finished?;
            result.record(finished, self.messages(), &known_calls);
            // An interrupt may be asking whether a call is allowed at all.
            let is_success = matches!(result.outcome, Outcome::Success { .. });
            if !is_success || !self.run_tools(&mut result.pending_calls, abort).await? {
                return Ok(result);
            }
        }
        Err(Error::TooManyRuns(self.max_runs))
    }

    /// Answers the calls that have a handler, in order. Returns `true` if the agent can now be run
    /// again.
    async fn run_tools(
        &mut self,
        pending: &mut Vec<ToolCall>,
        abort: &CancellationToken,
    ) -> Result<bool, Error> {
        let mut has_answered = false;
        for call in std::mem::take(pending) {
            let Some(handler) = self.tool_for(&call).and_then(|tool| tool.handler.clone()) else {
                pending.push(call);
                continue;
            };
            // An aborted call is answered too, so that the conversation can be sent again.
            let output = tokio::select! {
                biased;
                () = abort.cancelled() => Err("the call was aborted".into()),
                output = async { handler(&call.function.arguments).await } => output,
            };
            let answer = tools::answer(&call, output);
            for subscriber in &self.subscribers {
                subscriber.on_tool_result(&answer);
            }
            self.push(answer);
            has_answered = true;
        }
        if has_answered && abort.is_cancelled() {
            return Err(Error::Aborted);
        }
        Ok(has_answered && pending.iter().all(|call| self.tool_for(call).is_none()))
    }

    fn newest_message_id(&self) -> Option<String> {
        self.messages().last().map(|message| message.id.clone())
    }

    fn tool_for(&self, call: &ToolCall) -> Option<&LocalTool> {
        self.tools.iter().find(|tool| tool.declaration.name == call.function.name)
    }

    fn input(&self, resume: Vec<ResumeEntry>) -> RunAgentInput {
        let messages = self.messages().iter().filter(|message| message.role != Role::Activity);
        let tools = self.tools.iter().map(|tool| tool.declaration.clone());
        let mut input = RunAgentInput::new(
            &self.thread_id,
            crate::fresh_id(),
            messages.cloned().collect::<Vec<_>>(),
        )
        .with_protocol_version(PROTOCOL_VERSION)
        .with_state(self.transcript().state.clone())
        .with_tools(tools.collect::<Vec<_>>())
        .with_context(self.context.clone());
        input.forwarded_props = self.forwarded_props.clone().map(Into::into);
        input.resume = (!resume.is_empty()).then_some(resume);
        input
    }
}
