//! Carries out a request, from this node or another. A request that meets a redirect here goes back
//! to its sender.

use std::sync::Arc;

use runbus_store::RunKey;
use serde::Serialize;
use serde_json::value::to_raw_value;
use uuid::Uuid;

use super::Router;
use super::request::{Blob, FreeThread, LiveThreadAnswer, NodeRequest, Outcome, StartRun};
use crate::agent::{AgentSpec, OnBusyThread};
use crate::caller::Caller;
use crate::error::HubError;
use crate::thread::{DeleteIf, RunRequest, Start, Started, ThreadError, new_record};

fn answer<T: Serialize>(value: T) -> Outcome {
    Ok(to_raw_value(&value).map_err(HubError::unavailable)?)
}

impl Router {
    pub(super) async fn serve(&self, caller: &Caller, request: NodeRequest) -> Outcome {
        let threads = &self.threads;
        match request {
            NodeRequest::StartRun(request) => answer(self.start_for_node(caller, request).await?),
            NodeRequest::FindWorker { agent } => answer(self.find_worker(caller, &agent)?),
            NodeRequest::FreeThread(request) => answer(self.free_thread(caller, request).await?),
            NodeRequest::CreateRun { thread_id, run_id, project, trace } => {
                let mut record = new_record(caller, &thread_id, &run_id, project, &self.limits)?;
                record.trace = trace;
                answer(threads.create_published(caller, record, None).await?)
            }
            NodeRequest::Publish { run, part } => {
                answer(threads.publish(caller, &run, part).await?)
            }
            NodeRequest::CancelRun { thread_id, run_id } => {
                answer(threads.cancel_run(caller, &caller.thread_key(&thread_id), &run_id).await?)
            }
            NodeRequest::CancelThread { thread_id, run_id } => {
                let thread = caller.thread_key(&thread_id);
                answer(threads.cancel_thread(caller, &thread, run_id.as_deref()).await?)
            }
            NodeRequest::SteerRun { thread_id, run_id, message } => answer(
                threads.steer(caller, &caller.thread_key(&thread_id), &run_id, *message).await?,
            ),
            NodeRequest::ReadLiveThread { thread_id, form } => {
                let live = threads.read_live(caller, &caller.thread_key(&thread_id), &form).await?;
                answer::<Option<LiveThreadAnswer>>(
                    live.map(|live| (live.run, live.last_seq, Blob(live.content))),
                )
            }
            NodeRequest::SwitchBranch { thread_id, node } => {
                answer(threads.switch_branch(caller, &caller.thread_key(&thread_id), node).await?)
            }
            NodeRequest::DeleteThread { thread_id, created_at: time, is_by_request } => {
                let thread = caller.thread_key(&thread_id);
                answer(threads.delete(&thread, DeleteIf::CreatedAt { time, is_by_request }).await?)
            }
            NodeRequest::Watching(runs) => {
                self.note_remote_viewers(&runs);
                answer(())
            }
            NodeRequest::ReloadSettings(()) => answer(self.reload_settings().await.map(drop)?),
            NodeRequest::ConnectWorker(hello) => {
                answer(self.forwarded.connect(&self.workers, caller, hello)?)
            }
            NodeRequest::Forward(id, Blob(message)) => {
                answer(self.forwarded.receive(id, &message).await?)
            }
            NodeRequest::Poll(id) => answer(self.forwarded.poll(id).await?),
            NodeRequest::Disconnect { id, is_leaving } => {
                self.forwarded.disconnect(id, is_leaving);
                answer(())
            }
            NodeRequest::Unknown { name } => Err(HubError::unavailable(format!(
                "this node's version cannot read the request {name}"
            ))
            .into()),
        }
    }

    /// Starts a run whose viewer is on another node. Gives the run's id, and where that viewer
    /// begins.
    async fn start_for_node(
        &self,
        caller: &Caller,
        request: StartRun,
    ) -> Result<(Uuid, u64), ThreadError> {
        let StartRun { agent, id, body: Blob(body), project, sealed_headers, resume_after, hints } =
            request;
        let mut headers = Vec::new();
        if let Some((Blob(sealed), rpc)) = sealed_headers.zip(self.rpc.as_ref()) {
            let json = rpc.store().unseal(&sealed).map_err(HubError::unavailable)?;
            // The parser's own error could quote a header.
            let unreadable = |_| HubError::unavailable("the forwarded headers cannot be read");
            headers = serde_json::from_slice(&json).map_err(unreadable)?;
        }
        let request = RunRequest { body, project, headers, resume_after, ..RunRequest::default() }
            .with_hints(hints);
        let start =
            Start::read(caller, &agent, self.agents.get(&agent)?, &request, id, &self.limits)?;
        let thread = start.thread();
        let (id, after) = match self.threads.start(&Arc::new(start)).await? {
            Started::Here(_) => (id, 0),
            Started::Existing { id, after } => (id, after),
        };
        self.note_remote_viewers(&[RunKey { thread, id }]);
        Ok((id, after))
    }

    /// Fails as a start would, unless a worker on this node has room for a run.
    fn find_worker(&self, caller: &Caller, agent: &str) -> Result<(), ThreadError> {
        self.threads.check_accepts_runs()?;
        let trial = RunKey { thread: caller.thread_key(""), id: Uuid::now_v7() };
        Ok(self.workers.assign(agent, &trial, &[]).map(drop)?)
    }

    /// Frees a thread so that its next run can start on another node. Fails with `ThreadBusy`
    /// unless the agent supersedes. This node may not have the agent, so the request brings the
    /// settings that matter.
    async fn free_thread(&self, caller: &Caller, request: FreeThread) -> Result<(), ThreadError> {
        let FreeThread { agent, body: Blob(body), hints, supersedes, max_concurrent_runs } =
            request;
        let spec = AgentSpec {
            on_busy_thread: if supersedes { OnBusyThread::Supersede } else { OnBusyThread::Reject },
            max_concurrent_runs,
            ..(*self.agents.of_run(Some(&agent))).clone()
        };
        let request = RunRequest::from_json(body).with_hints(hints);
        let start =
            Start::read(caller, &agent, spec.into(), &request, Uuid::now_v7(), &self.limits)?;
        self.threads.free(start).await
    }

    pub(super) fn note_remote_viewers(&self, runs: &[RunKey]) {
        for run in runs {
            if let Some(live) = self.threads.registry().find(&run.thread, &run.id.to_string()) {
                live.handle.feed().note_remote_viewer();
            }
        }
    }
}
