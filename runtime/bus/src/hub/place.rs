//! Where in a cluster a run starts: at its thread's home if there is one, or else here, or on a node
//! that has a worker for it.

use std::sync::Arc;
use std::time::Duration;

use runbus_protocol::RunInput;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::prepare::check_unanswered;
use super::{Hub, RunRequest, StartedRun};
use crate::agent::{AgentSpec, OnBusyThread};
use crate::cluster::{Blob, Errand, HERE, MAX_HOPS};
use crate::error::{HubError, Quota};
use runbus_store::RunRecord;
use runbus_store::cluster::{Cluster, NodeId};
use runbus_store::{RunKey, StoreError, ThreadKey};

/// For the home of a thread that has fallen idle to let go of it.
const RELEASE_PAUSE: Duration = Duration::from_millis(25);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StartRun {
    agent: String,
    id: Uuid,
    body: Blob,
    project: Option<String>,
    headers: Vec<(String, String)>,
    resume_after: Option<u64>,
    history: Option<runbus_protocol::History>,
}

impl Errand for StartRun {
    const NAME: &str = "start_run";
    /// The run, which may be an earlier one, and where in it the caller begins.
    type Answer = (Uuid, u64);

    async fn run(self, hub: Hub) -> Result<Self::Answer, HubError> {
        let Self { agent, id, body: Blob(body), project, headers, resume_after, history } = self;
        let request = RunRequest { body, project, headers, resume_after, history };
        let started = hub.start_here(&agent, hub.agent(&agent)?, request, id).await?;
        let run =
            hub.core().registry.find(&hub.thread_key(&started.thread_id), &started.id.to_string());
        run.into_iter().for_each(|run| run.feed.note_remote_viewer());
        Ok((started.id, started.subscription.position()))
    }
}

impl Hub {
    pub(super) async fn start_in_cluster(
        &self,
        cluster: &dyn Cluster,
        agent: &str,
        spec: Arc<AgentSpec>,
        request: RunRequest,
        id: Uuid,
    ) -> Result<StartedRun, HubError> {
        let input = self.read_input(&request, id)?;
        let thread = self.thread_key(&input.thread_id());
        // An agent that only this node has cannot go to the thread, so the thread must come to it.
        let is_everywhere = self.agent(agent).is_ok_and(|known| Arc::ptr_eq(&known, &spec));
        let mut refusal = None;
        for wanted in candidates(cluster, agent, &spec, &thread).await? {
            let mut node = wanted;
            for _ in 0..MAX_HOPS {
                let mut started = match self.is_here(node) {
                    true => self.start_here(agent, spec.clone(), request.clone(), id).await,
                    false if is_everywhere => self.start_at(node, agent, &request, id).await,
                    false => Err(HubError::NoWorker(agent.into())),
                };
                if matches!(started, Err(HubError::NoWorker(_)))
                    && node != wanted
                    && !(self.is_here(node) && self.is_here(wanted))
                {
                    let home = std::mem::replace(&mut node, wanted);
                    match self.make_way(home, wanted, agent, &spec, &input).await {
                        Ok(()) => continue,
                        Err(error) => started = Err(error),
                    }
                }
                match started {
                    // The node that was asked has gone.
                    Err(HubError::Elsewhere(HERE)) if node == wanted && !self.is_here(node) => {
                        break;
                    }
                    Err(HubError::Elsewhere(home)) => node = home,
                    Err(full @ HubError::OverQuota { quota: Quota::WorkerRuns, .. }) => {
                        refusal = Some(full);
                        break;
                    }
                    Err(none @ HubError::NoWorker(_)) => {
                        refusal.get_or_insert(none);
                        break;
                    }
                    started => return started,
                }
            }
        }
        Err(refusal.unwrap_or_else(|| StoreError::unavailable("no node would take the run").into()))
    }

    async fn start_at(
        &self,
        node: NodeId,
        agent: &str,
        request: &RunRequest,
        id: Uuid,
    ) -> Result<StartedRun, HubError> {
        let input = self.read_input(request, id)?;
        let subscription = self.new_subscription(&self.thread_key(&input.thread_id())).await?;
        let RunRequest { body, project, headers, resume_after, history } = request.clone();
        let errand = StartRun {
            agent: agent.into(),
            id,
            body: Blob(body),
            project,
            headers,
            resume_after,
            history,
        };
        let ((id, after), thread_id) =
            (self.at(node, &errand).await?, input.thread_id().into_owned());
        let subscription =
            self.attach(subscription, &self.thread_key(&thread_id), &id.to_string(), after).await?;
        Ok(StartedRun { id, thread_id, input, subscription })
    }

    /// Frees a thread whose `home` cannot serve the agent, unless the start at `wanted` would be refused.
    async fn make_way(
        &self,
        home: NodeId,
        wanted: NodeId,
        agent: &str,
        spec: &AgentSpec,
        input: &RunInput,
    ) -> Result<(), HubError> {
        if spec.is_worker {
            self.at(wanted, &FindWorker { agent: agent.into() }).await?;
        }
        let errand = MakeWay {
            agent: agent.into(),
            thread_id: input.thread_id().into(),
            answers: input.answer_ids(),
            supersedes: spec.on_busy_thread == OnBusyThread::Supersede,
            max_concurrent_runs: spec.max_concurrent_runs,
        };
        self.beginning_at(home, errand).await?;
        self.core().pause(RELEASE_PAUSE).await;
        Ok(())
    }
}

/// Fails as a start would, unless a worker of this node has room for a run.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FindWorker {
    agent: String,
}

impl Errand for FindWorker {
    const NAME: &str = "find_worker";
    type Answer = ();

    async fn run(self, hub: Hub) -> Result<(), HubError> {
        hub.core().check_open()?;
        let trial = RunKey { thread: hub.thread_key(""), id: Uuid::now_v7() };
        hub.core().workers.assign(&self.agent, &trial, &[]).map(drop)
    }
}

/// Does what a start does to the thread's runs, after the same checks, and starts nothing. A run cannot
/// wait in a queue where it cannot be served.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MakeWay {
    agent: String,
    thread_id: String,
    answers: Vec<String>,
    supersedes: bool,
    max_concurrent_runs: Option<usize>,
}

impl Errand for MakeWay {
    const NAME: &str = "make_way";
    type Answer = ();

    async fn run(self, hub: Hub) -> Result<(), HubError> {
        let core = hub.core().clone();
        let clearing = async move {
            let thread = hub.thread_key(&self.thread_id);
            let _turn = hub.core().turn_to_start(&thread).await?;
            let busy = hub.busy_runs(&thread).await?;
            if busy.is_empty() {
                return Ok(());
            }
            let user = hub.thread_record(&self.thread_id).await?.user;
            hub.core().read(move |store| check_unanswered(store, &thread, &self.answers)).await?;
            if !self.supersedes {
                return Err(HubError::ThreadBusy);
            }
            // The slot is given back with the thread.
            let trial = hub.new_record(Uuid::now_v7(), &self.thread_id, "trial", None)?;
            let trial = RunRecord { agent: Some(self.agent), user, ..trial };
            hub.admit(&trial, self.max_concurrent_runs, &busy).await.map(drop)
        };
        core.detached(clearing).await
    }
}

/// The nodes to try, in an order that is the same for a thread and spreads threads evenly.
async fn candidates(
    cluster: &dyn Cluster,
    agent: &str,
    spec: &AgentSpec,
    thread: &ThreadKey,
) -> Result<Vec<NodeId>, HubError> {
    let members = if spec.is_worker { cluster.membership().await?.members } else { Vec::new() };
    let with_workers =
        members.iter().filter(|member| member.agents.iter().any(|served| served == agent));
    let (mut nodes, seed): (Vec<NodeId>, _) =
        (with_workers.map(|member| member.node).collect(), xxh3_64(thread.thread_id.as_bytes()));
    nodes.sort_by_key(|node| xxh3_64_with_seed(&node.to_le_bytes(), seed));
    nodes.extend((!nodes.contains(&cluster.node())).then_some(HERE));
    Ok(nodes)
}
