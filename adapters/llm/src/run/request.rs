//! Builds each request to the model, within the model's limit on input.

use futures::StreamExt;

use super::agent_loop::AgentLoop;
use super::toolbox::Toolbox;
use crate::budget::{self, Budget};
use crate::error::Error;
use crate::history::{self, Exchange};
use crate::provider::{self, Delta, Request};
use crate::text::start_of;

impl AgentLoop<'_> {
    pub(super) async fn request(&mut self, toolbox: &Toolbox<'_>) -> Result<Request, Error> {
        let agent = self.agent;
        let app_context = history::app_context(&self.input);
        let mut request = Request {
            instructions: history::instructions(&agent.system_prompt, &self.messages, &app_context),
            tools: toolbox.declarations(),
            ..self.bare_request()
        };
        let mut exchanges = history::exchanges(&self.messages, agent.sees_images);
        if let Some(tokens) = agent.max_input_tokens {
            exchanges = self.fit(Budget::new(exchanges, &request, tokens as usize)).await?;
        }
        request.messages = history::conversation(exchanges);
        Ok(request)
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
        let request = Request { instructions, messages: vec![message], ..self.bare_request() };
        let mut deltas =
            provider::open(&*self.agent.provider, &request, self.agent.max_retries).await;
        let mut summary = String::new();
        let mut usage = None;
        while let Some(delta) = deltas.next().await {
            match delta? {
                Delta::Text(text) if summary.len() < max_bytes => summary += &text,
                Delta::Usage(tokens) => usage = Some(tokens),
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
