//! Builds each request to the model, within the model's limit on input.

use futures::StreamExt;
use runbus_protocol::types::{Message, Role};

use super::agent_loop::AgentLoop;
use super::toolbox::Toolbox;
use crate::briefing;
use crate::budget::{self, BYTES_PER_TOKEN, Budget, Size};
use crate::error::Error;
use crate::history::{self, Exchange};
use crate::notes::StatePlace;
use crate::provider::{self, Delta, Request, Reuse};
use crate::recovery::Search;
use crate::text::{derived_id, start_of};

impl AgentLoop<'_> {
    /// The whole conversation so far.
    pub(super) fn exchanges(&self, toolbox: &Toolbox<'_>) -> Vec<Exchange> {
        history::exchanges(&self.messages, self.agent.sees_images, |name| toolbox.plain_name(name))
    }

    /// The request for the next attempt of `search`, and its size.
    pub(super) async fn request(
        &mut self,
        toolbox: &Toolbox<'_>,
        search: &Search,
    ) -> Result<(Request, Size), Error> {
        let opening = briefing::instructions(history::opening(&self.messages));
        let standing =
            briefing::joined([&*self.agent.system_prompt, &toolbox.instructions, &opening]);
        let instruction_bytes = standing.len();
        let context = briefing::context(&self.input);
        let state = briefing::state(&self.input);
        let tools = toolbox.declarations();
        let tool_bytes = serde_json::to_vec(&tools).map_or(0, |json| json.len());
        let other_bytes = standing.len() + context.len() + state.len() + tool_bytes;

        let mut exchanges = search.applied_to(self.exchanges(toolbox));
        let set_limit = self.agent.max_input_tokens.map(|tokens| tokens as usize * BYTES_PER_TOKEN);
        // A limit that was found by trial is below the true one, so it refuses no message.
        let found_limit =
            search.max_bytes().map(|found| found.max(Size::of(&exchanges, other_bytes).least));
        if let Some(limit) = set_limit.into_iter().chain(found_limit).min() {
            exchanges = self.fit(Budget::new(exchanges, limit.saturating_sub(other_bytes))).await?;
        }
        let size = Size::of(&exchanges, other_bytes);

        let later = briefing::instructions(exchanges.iter().flatten());
        let instructions = briefing::joined([standing, later, context]);
        let mut messages = history::conversation(exchanges);
        let messages_before_state =
            (!state.is_empty()).then(|| self.add_state(&mut messages, &state));
        let key = self.thread_key.clone();
        // A model that had to call the tool again after its result would never finish.
        let is_asked = messages.last().is_some_and(|last| last.role == Role::User);
        let request = Request {
            instructions,
            messages,
            tools,
            forced_tool: toolbox.forced.clone().filter(|_| is_asked),
            reuse: Some(Reuse { key, instruction_bytes, messages_before_state }),
            ..self.bare_request()
        };
        Ok((request, size))
    }

    /// A state that has not changed stays where it was, so that the request only grows at its end.
    fn add_state(&mut self, messages: &mut [Message], state: &str) -> usize {
        let state_digest = derived_id(state, 32);
        let earlier = self.notes.state_place.take().filter(|it| it.state_digest == state_digest);
        let at = briefing::add_state(messages, state, earlier.as_ref().map(|it| &*it.message_id));
        let message_id = messages[at].id.clone();
        self.notes.state_place = Some(StatePlace { state_digest, message_id });
        at
    }

    fn bare_request(&self) -> Request {
        Request {
            temperature: self.agent.temperature,
            max_output_tokens: self.agent.max_output_tokens,
            ..Request::default()
        }
    }

    async fn fit(&mut self, budget: Budget) -> Result<Vec<Exchange>, Error> {
        let Some(summaries) = self.agent.summaries.as_deref().filter(|_| budget.wants_summary())
        else {
            return budget.trimmed();
        };
        let mut plan = budget.plan(summaries, &self.host.caller.tenant);
        for unread in std::mem::take(&mut plan.unread) {
            match self.summarise(&plan.summary, &unread, budget.max_summary_bytes()).await {
                Ok(summary) => plan.summary = summary,
                Err(error) => {
                    tracing::warn!(cause = error.cause(), "trimming with no summary: {error}");
                    return budget.trimmed();
                }
            }
        }
        budget.summarised(plan, summaries)
    }

    async fn summarise(
        &mut self,
        known: &str,
        unread: &str,
        max_bytes: usize,
    ) -> Result<String, Error> {
        let (instructions, message) = budget::summary_request(known, unread, max_bytes);
        let mut request = Request { instructions, messages: vec![message], ..self.bare_request() };
        let mut deltas = provider::open(
            &*self.agent.provider,
            &mut request,
            self.agent.max_retries,
            self.host.trace(),
        )
        .await;
        let mut summary = String::new();
        let mut usage = None;
        while let Some(delta) = deltas.next().await {
            match delta? {
                Delta::Text(text) if summary.len() < max_bytes => summary += &text,
                Delta::Usage(tokens) => self.report_usage(usage.insert(tokens)).await?,
                _ => {}
            }
        }
        self.add_usage(usage);
        match start_of(summary.trim(), max_bytes) {
            "" => Err(Error::model("the model gave no summary")),
            summary => Ok(summary.to_owned()),
        }
    }
}
