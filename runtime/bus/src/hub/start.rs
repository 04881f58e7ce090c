//! Starts a run that has an agent.

use std::sync::Arc;

use runbus_protocol::RunInput;
use runbus_store::{Filter, RunStatus, ThreadKey};
use uuid::Uuid;

use super::Hub;
use crate::agent::AgentSpec;
use crate::error::HubError;
use crate::thread::{RunRequest, Start, Started};
use crate::viewer::Subscription;

/// A run that is durable, with a subscription from its first event.
#[derive(Debug)]
#[non_exhaustive]
pub struct StartedRun {
    /// The hub's id for the run.
    pub id: Uuid,
    /// The thread's id, which the hub has made up if the request had none.
    pub thread_id: String,
    /// The input as the client would hold it, with what it left out filled in.
    pub input: RunInput,
    /// The run's events. Dropping this does not stop the run.
    pub subscription: Subscription,
}

impl Hub {
    /// Starts a run of `agent`. The same request again joins that run while it is live.
    pub async fn start_run(
        &self,
        agent: &str,
        request: impl Into<RunRequest>,
    ) -> Result<StartedRun, HubError> {
        self.start_run_of(agent, self.agent(agent)?, request).await
    }

    /// As [`Self::start_run`], for an agent that need not be one of the hub's. `agent` goes in the
    /// record.
    pub async fn start_run_of(
        &self,
        agent: &str,
        spec: Arc<AgentSpec>,
        request: impl Into<RunRequest>,
    ) -> Result<StartedRun, HubError> {
        let mut request = request.into();
        request.base_url = self.base_url.clone();
        request.trace = self.new_trace();
        let mut start = self.read_start(agent, spec, &request).await?;
        if let Some(trace) = request.trace.as_mut().filter(|trace| trace.span_id.is_some())
            && !start.input.answer_ids().is_empty()
        {
            trace.resumes = Box::pin(self.span_of_newest_question(start.thread())).await?;
            start.record.trace = Some(trace.clone());
        }
        let start = Arc::new(start);
        let thread = start.thread();
        // The viewer is admitted first, so that no run starts whose caller is then refused.
        let viewer = self.admit_viewer(&thread).await?;
        let (id, subscription) = match self.parts.router.start(&start, &request).await? {
            Started::Here(cursor) => (start.record.id, viewer.follow(cursor, 0, &start.spec)),
            Started::Existing { id, after } => {
                (id, Box::pin(self.show_run(viewer, &thread, &id.to_string(), after)).await?)
            }
        };
        let Start { record, input, .. } = Arc::unwrap_or_clone(start);
        Ok(StartedRun { id, thread_id: record.thread_id, input, subscription })
    }

    /// The trace and the span of the thread's newest run that ended with a question.
    async fn span_of_newest_question(
        &self,
        thread: ThreadKey,
    ) -> Result<Option<(String, String)>, HubError> {
        let filter = Filter {
            thread_id: Some(thread.thread_id.to_string()),
            user: self.caller.user.as_deref().map(str::to_owned),
            status: Some(RunStatus::Interrupted),
            limit: Some(1),
            ..Filter::default()
        };
        let mut page =
            self.parts.reader.read(move |store| store.runs(&thread.tenant, &filter)).await?;
        let trace = page.entries.pop().and_then(|run| run.trace);
        Ok(trace.and_then(|trace| Some((trace.trace_id, trace.span_id?))))
    }

    async fn read_start(
        &self,
        agent: &str,
        spec: Arc<AgentSpec>,
        request: &RunRequest,
    ) -> Result<Start, HubError> {
        let caller = self.caller.clone();
        let agent = agent.to_owned();
        let request = request.clone();
        let limits = self.parts.limits.clone();
        let bytes = request.body.len();
        let read = move || Start::read(&caller, &agent, spec, &request, Uuid::now_v7(), &limits);
        self.work_on(bytes, read).await?
    }
}
