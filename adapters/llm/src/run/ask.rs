//! Gets one reply from the model, and asks again with less if the model rejects the conversation.

use futures::StreamExt;
use runbus_protocol::types::{Custom, Message};
use serde_json::json;

use super::agent_loop::AgentLoop;
use super::reply::Reply;
use super::toolbox::Toolbox;
use crate::budget::Size;
use crate::error::{Error, Rejection};
use crate::provider::{self, Delta, Request};
use crate::recovery::Search;

impl AgentLoop<'_> {
    /// Streams one reply, up to the ends of its calls.
    pub(super) async fn ask(&mut self, toolbox: &Toolbox<'_>) -> Result<Reply, Error> {
        let replied = self.ask_until_taken(toolbox).await;
        self.agent.notebook.write(&self.thread_key, &self.notes);
        let mut reply = replied?;
        if !self.agent.on_output.is_empty() {
            for said in reply.said() {
                if let Some(reason) = self.agent.on_output.denial(&said).await {
                    return Err(Error::new("output_denied", reason));
                }
            }
        }
        reply.end_messages();
        self.host.emit_all(reply.take_events()).await?;
        Ok(reply)
    }

    async fn ask_until_taken(&mut self, toolbox: &Toolbox<'_>) -> Result<Reply, Error> {
        let mut search = Search::new(&self.notes.lessons, || self.exchanges(toolbox));
        loop {
            let mut reply = self.new_reply(toolbox);
            let mut size = Size::default();
            let streamed = match self.request(toolbox, &search).await {
                Ok((mut request, of_request)) => {
                    size = of_request;
                    self.stream(&mut request, &mut reply, toolbox).await
                }
                Err(too_long) => Err(too_long),
            };
            self.add_usage(reply.usage.take());
            let Err(error) = streamed else {
                self.note_success(search, toolbox).await?;
                return Ok(reply);
            };
            let Some(rejection) = error.rejection else { return Err(error) };
            if reply.has_begun() {
                if rejection == Rejection::Filtered {
                    self.note_late_refusal(&reply, toolbox).await?;
                }
                return Err(error);
            }
            if !search.advance(rejection, size, self.exchanges(toolbox), &self.notes.lessons) {
                self.notes.lessons.note_failure(rejection, &self.exchanges(toolbox));
                return Err(error);
            }
            tracing::info!(cause = error.cause(), "asking the model again with less: {error}");
        }
    }

    fn new_reply(&self, toolbox: &Toolbox<'_>) -> Reply {
        let called = self.messages.iter().flat_map(Message::calls).map(|call| &call.id);
        let taken = called.chain(self.messages.iter().flat_map(|held| &held.tool_call_id));
        let guarded = toolbox.frontend_names().filter(|_| !self.agent.on_calls.is_empty());
        Reply::new(taken.cloned().collect(), guarded.collect())
    }

    async fn stream(
        &self,
        request: &mut Request,
        reply: &mut Reply,
        toolbox: &Toolbox<'_>,
    ) -> Result<(), Error> {
        let agent = self.agent;
        let mut deltas =
            provider::open(&*agent.provider, request, agent.max_retries, self.host.trace()).await;
        while let Some(delta) = deltas.next().await {
            let delta = delta?;
            if let Delta::Usage(usage) = &delta {
                self.report_usage(usage).await?;
            }
            reply.take(toolbox.with_own_name(delta))?;
            if agent.on_output.is_empty() {
                self.host.emit_all(reply.take_events()).await?;
            }
        }
        Ok(())
    }

    async fn note_success(&mut self, search: Search, toolbox: &Toolbox<'_>) -> Result<(), Error> {
        let left_out = search.left_out();
        let mut lessons = std::mem::take(&mut self.notes.lessons);
        search.conclude(&mut lessons, || self.exchanges(toolbox));
        self.notes.lessons = lessons;
        if left_out.is_empty() {
            return Ok(());
        }
        self.host.emit(Custom::new("runbus.left_out", json!({"parts": left_out}))).await
    }

    async fn note_late_refusal(
        &mut self,
        reply: &Reply,
        toolbox: &Toolbox<'_>,
    ) -> Result<(), Error> {
        self.notes.lessons.note_late_refusal(&self.exchanges(toolbox));
        // Under an output guardrail, clients hold nothing of the reply.
        let mark = reply.refusal_mark().filter(|_| self.agent.on_output.is_empty());
        self.host.emit_all(mark.into_iter().collect()).await
    }
}
