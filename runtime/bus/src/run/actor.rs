//! The run actor. It carries items from the inbox to its [`Recorder`], and the result to the outbox.
//!
//! Data comes through the inbox and commands through the mailbox, so a command never waits for room.

use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, ActorContext, ArbiterHandle, AsyncContext, Context, Handler, StreamHandler};
use jiff::Timestamp;
use runbus_protocol::{Ending, Message, Pipeline, RunInput};
use tokio::sync::{mpsc, oneshot};

use super::{Counted, Delivery, Drain, Pending, Publish, Published, Recorder, Run, failure};
use crate::adapter::AdapterActor;
use crate::agent::{Agent, AgentRun};
use crate::callback::Callback;
use crate::caller::Caller;
use crate::core::Core;
use crate::courier;
use crate::emitter::Emitter;
use crate::error::{HubError, Quota};
use crate::hub::Prepared;
use crate::supervisor::{RunLost, Slot};
use runbus_store::Attachment;

/// How much is taken from the inbox between flushes. actix lets the thread's other runs in after 16.
const TURN_BYTES: u32 = 32 << 10;
/// Steering messages that an agent may leave unread.
const MAX_STEERING: usize = 16;

pub(crate) struct RunActor {
    core: Arc<Core>,
    run: Arc<Run>,
    drain: Drain,
    /// Boxed, because a task this large would be padded to 3 KiB.
    recorder: Box<Recorder>,
    /// Given back at the terminal event, before any viewer can see that event and start another run.
    slot: Option<Slot>,
    steering: Option<mpsc::Sender<Box<Message>>>,
    /// Questions that cannot be answered while the run is queued.
    inspections: Vec<Inspect>,
    /// Whether the actor stopped on purpose. If not, it panicked.
    is_done: bool,
}

/// Starts the run's agent.
pub(crate) struct Begin {
    pub agent: Arc<dyn Agent>,
    /// For a run that was queued: where it begins, now that the thread is known.
    pub prepared: Option<Box<Prepared>>,
    pub input: RunInput,
    pub caller: Caller,
    pub headers: Vec<(String, String)>,
}

/// An agent that calls back has taken the run up.
pub(crate) struct HandedOver;

/// Ends the run, behind what has been queued.
pub(crate) struct End(pub Ending);

/// Lets go of a published run at shutdown, leaving its log open.
pub(crate) struct Detach;

/// Hands the agent a user's message.
pub(crate) struct Steer(pub Message, pub oneshot::Sender<Result<(), HubError>>);

/// Looks at the pipeline. What it returns is called once everything that it saw is durable.
pub(crate) struct Inspect(pub Box<dyn FnOnce(&Pipeline) -> Reply + Send>);

type Reply = Box<dyn FnOnce() + Send>;

macro_rules! commands {
    ($($command:ty),*) => { $(impl actix::Message for $command { type Result = (); })* };
}
commands!(Begin, HandedOver, End, Detach, Steer, Inspect);

impl RunActor {
    /// Starts the actor for `run`, which nobody else has been given yet.
    pub fn spawn(
        core: &Arc<Core>,
        arbiter: &ArbiterHandle,
        run: &Arc<Run>,
        drain: Drain,
        recorder: Recorder,
        slot: Option<Slot>,
    ) {
        if recorder.has_begun() {
            let mut progress = run.progress.lock();
            progress.begin(Instant::now());
            progress.update(Instant::now(), false, &recorder.pipeline);
        }
        let actor = Self {
            core: core.clone(),
            run: run.clone(),
            drain,
            recorder: Box::new(recorder),
            slot,
            steering: None,
            inspections: Vec::new(),
            is_done: false,
        };
        let _ = run.actor.set(Self::start_in_arbiter(arbiter, |_| actor));
    }

    /// Takes deliveries until the inbox is empty, the stream has ended, or `max_bytes` are taken.
    fn take_deliveries(&mut self, pending: &mut Pending, max_bytes: u32) {
        let over_quota = self.run.tenant.check_storage().err();
        while pending.permits < max_bytes
            && !self.recorder.pipeline.is_ended()
            && let Some((delivery, permits)) = self.drain.take()
        {
            pending.permits += permits;
            self.recorder.pipeline.reserve(permits as usize);
            match (delivery, &over_quota) {
                (Delivery::Publish(publish), _) => {
                    self.publish(*publish, over_quota.as_ref(), pending)
                }
                (Delivery::End(ending), _) => self.recorder.pipeline.end(*ending),
                (_, Some(error)) => {
                    self.recorder.pipeline.end(failure(error.code(), &error.to_string()))
                }
                (Delivery::Lines(items), None) => self.recorder.take_lines(&items),
                (Delivery::Stray(stray), None) => self.recorder.pipeline.note_stray(stray),
                (Delivery::Counted(counted), None) => {
                    let Counted { items, offset, ending, on_durable } = *counted;
                    self.recorder.take_counted(&items, offset, ending);
                    let taken = self.recorder.pipeline.items_taken();
                    pending.replies.push(Box::new(move || on_durable(taken)));
                }
                (Delivery::Many(items), None) => {
                    items.iter().for_each(|item| self.recorder.take(item))
                }
            }
        }
    }

    fn publish(&mut self, publish: Publish, refusal: Option<&HubError>, pending: &mut Pending) {
        let verdict = match refusal {
            Some(refusal) => Err(refusal.clone()),
            None => self.recorder.publish(&publish),
        };
        let pipeline = &self.recorder.pipeline;
        let awaits_finish = pipeline.is_at_terminal_event() && !pipeline.is_ended();
        let answer = Published { next_offset: pipeline.items_taken(), verdict, awaits_finish };
        pending.replies.push(Box::new(move || drop(publish.reply.send(answer))));
    }

    /// Sends what is new to the log writer, and stops once the stream has ended.
    fn flush(&mut self, mut pending: Box<Pending>, context: &mut Context<Self>) {
        self.recorder.flush(&mut pending, Timestamp::now());
        courier::announce(&self.core, &self.run, &self.recorder, &mut pending);
        let pipeline = &self.recorder.pipeline;
        self.run.progress.lock().update(Instant::now(), pending.permits > 0, pipeline);
        if pipeline.has_terminal_event() {
            (self.slot, self.steering) = (None, None);
        }
        if let Some(changes) = &pending.changes {
            self.core.metrics.run_changed(&self.run.key, changes, pipeline);
        }
        if pipeline.is_ended() {
            self.stop(context);
        }
        self.core.writer.append(&self.run, pending);
    }

    fn stop(&mut self, context: &mut Context<Self>) {
        self.is_done = true;
        self.run.stop_producers();
        context.stop();
    }
}

impl Actor for RunActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.add_stream(self.drain.clone());
    }
}

impl StreamHandler<()> for RunActor {
    fn handle(&mut self, (): (), context: &mut Context<Self>) {
        if !self.is_done {
            let mut pending = Box::default();
            self.take_deliveries(&mut pending, TURN_BYTES);
            self.flush(pending, context);
        }
    }
}

impl Handler<Begin> for RunActor {
    type Result = ();

    fn handle(
        &mut self,
        Begin { agent, prepared, input, caller, headers }: Begin,
        context: &mut Context<Self>,
    ) {
        let Some(spec) = self.run.spec.clone().filter(|_| !self.is_done) else { return };
        let mut pending = Box::<Pending>::default();
        if let Some(prepared) = prepared {
            self.recorder.begin(*prepared);
            self.run.progress.lock().begin(Instant::now());
            pending.changes().attachments.push((Attachment::Input, input.to_json()));
            pending.replies.extend(
                self.inspections.drain(..).map(|Inspect(look)| look(&self.recorder.pipeline)),
            );
            self.flush(pending, context);
        }
        let (steering, steered) = spec.is_steerable().then(|| mpsc::channel(MAX_STEERING)).unzip();
        self.steering = steering;
        let mut input = self.recorder.continuation.input_for_agent(input);
        if let Some(alias) = self.recorder.pipeline.agent_thread_id() {
            input.set("threadId", &alias);
        }
        input.set("runbus", &caller);
        let thread = &self.run.key.thread;
        let owner = serde_json::json!(["agent", self.run.agent, thread.tenant, thread.thread_id]);
        let key = self.core.derive_key(owner.to_string());
        let run = Box::new(AgentRun {
            input,
            emitter: Emitter::new(self.run.clone(), caller, key, steered),
            headers,
            interrupts: self.recorder.continuation.interrupts().to_vec(),
            callback: self.run.calls_back.then(|| Box::new(Callback::new(&self.core, &self.run))),
        });
        let adapter =
            AdapterActor { work: Some((agent, run)), _tracked: self.core.adapters.token() };
        AdapterActor::start_in_arbiter(self.core.adapter_threads.next(), |_| adapter);
    }
}

impl Handler<HandedOver> for RunActor {
    type Result = ();

    fn handle(&mut self, HandedOver: HandedOver, context: &mut Context<Self>) {
        if !self.is_done {
            let mut pending = Box::<Pending>::default();
            pending.changes().attachments.push((Attachment::Handover, "true".into()));
            self.flush(pending, context);
        }
    }
}

impl Handler<End> for RunActor {
    type Result = ();

    fn handle(&mut self, End(ending): End, context: &mut Context<Self>) {
        if !self.is_done {
            self.run.stop_producers();
            let mut pending = Box::default();
            self.take_deliveries(&mut pending, u32::MAX);
            self.recorder.pipeline.end(ending);
            self.flush(pending, context);
        }
    }
}

impl Handler<Detach> for RunActor {
    type Result = ();

    fn handle(&mut self, Detach: Detach, context: &mut Context<Self>) {
        if !self.is_done {
            self.run.stop_producers();
            let (mut pending, run) = (Box::<Pending>::default(), self.run.clone());
            self.take_deliveries(&mut pending, u32::MAX);
            pending.replies.push(Box::new(move || run.feed.abandon(HubError::ShuttingDown)));
            self.flush(pending, context);
            self.stop(context);
        }
    }
}

impl Handler<Steer> for RunActor {
    type Result = ();

    fn handle(&mut self, Steer(message, reply): Steer, context: &mut Context<Self>) {
        let verdict = match &self.steering {
            _ if self.is_done || self.recorder.pipeline.has_terminal_event() => {
                Err(HubError::RunEnded)
            }
            None => Err(HubError::NotSteerable),
            _ if self.recorder.unshown_steering() >= MAX_STEERING => {
                Err(HubError::over(Quota::Steering, MAX_STEERING))
            }
            Some(steering) => {
                steering.try_send(Box::new(message.clone())).map_err(|error| match error {
                    mpsc::error::TrySendError::Full(_) => {
                        HubError::over(Quota::Steering, MAX_STEERING)
                    }
                    mpsc::error::TrySendError::Closed(_) => HubError::RunEnded,
                })
            }
        };
        if verdict.is_err() {
            return drop(reply.send(verdict));
        }
        self.recorder.steer(message);
        let mut pending = Box::<Pending>::default();
        pending.replies.push(Box::new(move || drop(reply.send(Ok(())))));
        self.flush(pending, context);
    }
}

impl Handler<Inspect> for RunActor {
    type Result = ();

    fn handle(&mut self, inspect: Inspect, _: &mut Context<Self>) {
        if !self.recorder.has_begun() {
            return self.inspections.push(inspect);
        }
        let replies = vec![inspect.0(&self.recorder.pipeline)];
        self.core.writer.append(&self.run, Box::new(Pending { replies, ..Pending::default() }));
    }
}

impl Drop for RunActor {
    /// actix neither catches a panic nor reports it, but it does drop the actor.
    fn drop(&mut self) {
        if !self.is_done {
            self.run.stop_producers();
            self.core.supervisor.do_send(RunLost(self.run.clone()));
        }
    }
}
