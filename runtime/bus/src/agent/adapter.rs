//! The adapter actor, which hosts one agent's work on one run.
//!
//! It passes the run's `Steer` and `Stop` on to the agent, and tells the run how the agent ended,
//! behind everything that the agent emitted. Adapters have OS threads of their own, so an agent
//! that blocks holds up no run actor. Only one that never blocks shares that of its run.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use actix::{
    Actor, ActorContext, ActorFutureExt, ArbiterHandle, AsyncContext, Context, Handler, WrapFuture,
};
use futures::FutureExt;
use runbus_protocol::types::Interrupt;
use runbus_protocol::{Ending, RunInput};
use serde::Serialize;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Agent, AgentError, AgentRun, AgentSpec, Callback, Emitter, emitter};
use crate::caller::Caller;
use crate::keys::Keys;
use crate::memory::LARGE_BYTES;
use crate::os_threads::ArbiterPool;
use crate::run::{AdapterHandle, Prepared, RunHandle, RunInfo, Steering, ToAdapter};
use crate::shutdown::Shutdown;
use crate::spans::{AgentTrace, SpanExporter};

/// Starts adapter actors.
pub(crate) struct AdapterSpawner {
    arbiters: ArbiterPool,
    /// An agent goes through all of its input, which would hold up the other agents on its OS thread.
    for_large_inputs: ArbiterPool,
    keys: Keys,
    shutdown: Shutdown,
    max_event_bytes: usize,
    exporter: Option<Arc<dyn SpanExporter>>,
}

/// What an agent is told about a run.
pub(crate) struct AgentInput {
    input: RunInput,
    caller: Caller,
    headers: Vec<(String, String)>,
    interrupts: Vec<Interrupt>,
}

/// The member `runbus` of an agent's input.
#[derive(Serialize)]
struct RunbusMember<'m> {
    #[serde(flatten)]
    caller: &'m Caller,
    #[serde(flatten)]
    trace_headers: BTreeMap<&'static str, String>,
}

struct AdapterActor {
    run: RunHandle,
    stop: CancellationToken,
    steering: Option<mpsc::Sender<Steering>>,
    _tracked: TaskTrackerToken,
}

/// One agent's work on one run.
struct Work {
    agent: Arc<dyn Agent>,
    /// This is boxed so that it takes no room in the work's future once the agent has it.
    agent_run: Box<AgentRun>,
    emitters_dropped: oneshot::Receiver<()>,
}

impl AgentInput {
    /// `input` as the agent of a run that is `prepared` must get it, on behalf of `caller`.
    pub fn new(
        prepared: &Prepared,
        input: RunInput,
        caller: Caller,
        headers: Vec<(String, String)>,
    ) -> Self {
        let mut input = prepared.continuation.input_for_agent(input);
        if let Some(agent_thread_id) = prepared.pipeline.agent_thread_id() {
            input.set("threadId", &agent_thread_id);
        }
        Self { input, caller, headers, interrupts: prepared.continuation.interrupts().to_vec() }
    }
}

impl AdapterSpawner {
    pub fn new(
        arbiters: ArbiterPool,
        for_large_inputs: ArbiterPool,
        keys: Keys,
        shutdown: Shutdown,
        max_event_bytes: usize,
        exporter: Option<Arc<dyn SpanExporter>>,
    ) -> Self {
        Self { arbiters, for_large_inputs, keys, shutdown, max_event_bytes, exporter }
    }

    /// Sets `agent` to work on `run`. If it may, it does so on the `lent` arbiter.
    pub fn spawn(
        &self,
        run: &RunHandle,
        agent: Arc<dyn Agent>,
        input: AgentInput,
        spec: &AgentSpec,
        lent: Option<&ArbiterHandle>,
    ) {
        let AgentInput { mut input, caller, headers, interrupts } = input;
        let trace = self.trace_of(run.info(), spec);
        let trace_headers = trace.iter().flat_map(|trace| trace.headers()).collect();
        input.set("runbus", &RunbusMember { caller: &caller, trace_headers });
        let arbiter = match lent.filter(|_| agent.never_blocks()) {
            _ if input.size() >= LARGE_BYTES => self.for_large_inputs.next(),
            Some(lent) => lent,
            None => self.arbiters.next(),
        };
        let info = run.info();
        let is_steerable = agent.is_steerable();
        let stop = CancellationToken::new();
        let (steering, steered) = is_steerable.then(|| mpsc::channel(Steering::LIMIT)).unzip();
        let (in_use, emitters_dropped) = oneshot::channel();
        let emitter = Emitter::new(emitter::Shared {
            run: run.clone(),
            caller,
            trace,
            signing_key: self.keys.signing_key(info.agent.as_deref(), &info.key.thread),
            max_event_bytes: self.max_event_bytes,
            stopped: stop.clone(),
            steering: steered.map(Mutex::new),
            _in_use: in_use,
        });
        let callback = info.calls_back.then(|| Box::new(Callback::new(&self.keys, run)));
        let agent_run = Box::new(AgentRun { input, emitter, headers, interrupts, callback });
        let work = Work { agent, agent_run, emitters_dropped };
        let tracked = self.shutdown.track_adapter();
        let actor = AdapterActor { run: run.clone(), stop, steering, _tracked: tracked };
        let address = AdapterActor::start_in_arbiter(arbiter, |context| {
            let working = work.perform(actor.run.clone(), actor.stop.clone()).into_actor(&actor);
            context.spawn(working.map(|(), actor, context| actor.report_end(context)));
            actor
        });
        run.set_adapter(AdapterHandle::new(address.recipient(), is_steerable));
    }

    fn trace_of(&self, run: &RunInfo, spec: &AgentSpec) -> Option<Box<AgentTrace>> {
        let facts = run.trace_facts()?;
        let exporter = self.exporter.clone().filter(|_| run.is_sampled() && !spec.traces_itself);
        Some(Box::new(AgentTrace::new(facts, exporter)))
    }
}

impl Work {
    /// Resolves when the agent has returned and dropped every emitter, or has been stopped.
    async fn perform(self, run: RunHandle, stop: CancellationToken) {
        let Self { agent, agent_run, emitters_dropped } = self;
        let grace = agent.grace();
        let working = AssertUnwindSafe(async move { agent.run(*agent_run).await }).catch_unwind();
        let grace_is_over = async {
            stop.cancelled().await;
            if !grace.is_zero() {
                Box::pin(tokio::time::sleep(grace)).await;
            }
        };
        let result = tokio::select! {
            // The agent is polled first, so that one which waits for the stop gets to see it.
            biased;
            result = working => result.unwrap_or_else(|_| Err(AgentError::panicked())),
            () = grace_is_over => return,
        };
        if let Err(error) = result {
            error.end(&run);
        }
        stop.run_until_cancelled(emitters_dropped).await;
    }
}

impl AdapterActor {
    /// Tells the run that the agent is done. The run ignores this if it has ended, or failed,
    /// already.
    fn report_end(&mut self, context: &mut Context<Self>) {
        if self.run.info().calls_back {
            self.run.note_handover();
        } else {
            self.run.queue().end(Ending::Complete);
        }
        context.stop();
    }
}

impl Actor for AdapterActor {
    type Context = Context<Self>;
}

impl Handler<ToAdapter> for AdapterActor {
    type Result = ();

    fn handle(&mut self, message: ToAdapter, _: &mut Context<Self>) {
        match message {
            ToAdapter::Steer(steering) => {
                // The channel has room, because the run lets only that many messages be unread.
                if let Some(agent) = &self.steering {
                    let _ = agent.try_send(steering);
                }
            }
            ToAdapter::EndSteering => self.steering = None,
            ToAdapter::Stop => self.stop.cancel(),
        }
    }
}

impl Drop for AdapterActor {
    /// A run whose adapter has panicked, in an agent's destructor for example, must still end.
    fn drop(&mut self) {
        self.stop.cancel();
        if std::thread::panicking() {
            AgentError::panicked().end(&self.run);
        }
    }
}
