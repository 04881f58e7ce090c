//! The thread actor. It has its [`BusyThread`] carry out one command after another, wakes it when
//! the active run is over, and stops when the thread is idle.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, ArbiterHandle, AsyncContext, Context, Handler,
    SpawnHandle, WrapFuture,
};
use futures::FutureExt;
use runbus_protocol::NodeId;
use runbus_store::ThreadKey;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::busy_thread::BusyThread;
use super::delete::ImportLock;
use super::start::NewPublished;
use super::{DeleteIf, Start, Started, ThreadError, Threads};
use crate::caller::Caller;
use crate::run::RunCrashed;

pub(super) type Reply<T> = oneshot::Sender<Result<T, ThreadError>>;

/// The methods of [`BusyThread`] say what each command does. The registry limits how many may wait.
pub(super) enum Command {
    Start(Arc<Start>, Reply<Started>),
    Free(Arc<Start>, Reply<()>),
    CreatePublished(Box<NewPublished>, Reply<Uuid>),
    Claim(Reply<()>),
    HandOver(Reply<()>),
    SwitchBranch(Caller, NodeId, Reply<()>),
    Delete(DeleteIf, Reply<bool>),
    Import(Reply<ImportLock>),
}

pub(super) struct ThreadActor {
    key: ThreadKey,
    threads: Arc<Threads>,
    /// The thread's state. It is `None` while a step has it, which is what keeps steps apart.
    thread: Option<Box<BusyThread>>,
    waiting: VecDeque<Command>,
    /// The future that waits until the thread's first run is over.
    watch: Option<SpawnHandle>,
}

impl actix::Message for Command {
    type Result = ();
}

impl Command {
    pub fn lent_arbiter(&self) -> Option<&ArbiterHandle> {
        match self {
            Self::Start(start, _) => start.arbiter.as_ref(),
            Self::CreatePublished(run, _) => run.arbiter.as_ref(),
            _ => None,
        }
    }
}

impl ThreadActor {
    /// Starts the actor on the `lent` arbiter, or else on one of the hub's own.
    pub fn spawn(
        threads: &Arc<Threads>,
        key: &ThreadKey,
        lent: Option<ArbiterHandle>,
    ) -> Addr<Self> {
        let arbiter = lent.as_ref().unwrap_or_else(|| threads.arbiters.next());
        let threads = threads.clone();
        let key = key.clone();
        Self::start_in_arbiter(arbiter, |context| {
            let thread = BusyThread::new(key.clone(), threads.clone(), context.address());
            Self {
                key,
                threads,
                thread: Some(Box::new(thread)),
                waiting: VecDeque::new(),
                watch: None,
            }
        })
    }

    /// Carries out the next command if there is one, and then moves the thread's queue on.
    fn step(&mut self, context: &mut Context<Self>) {
        let Some(mut thread) = self.thread.take() else { return };
        if let Some(watch) = self.watch.take() {
            context.cancel_future(watch);
        }
        let command = self.waiting.pop_front();
        let stepping = async move {
            // A panic drops the command's reply, and must not leave the thread without an actor.
            if let Some(command) = command {
                let _ = AssertUnwindSafe(thread.execute(command)).catch_unwind().await;
                thread.threads.registry.finish_command(&thread.key);
            }
            let _ = AssertUnwindSafe(thread.advance()).catch_unwind().await;
            thread
        };
        context.spawn(stepping.into_actor(self).map(Self::after_step));
    }

    fn after_step(thread: Box<BusyThread>, actor: &mut Self, context: &mut Context<Self>) {
        actor.thread = Some(thread);
        if !actor.waiting.is_empty() {
            actor.step(context);
        } else if let Some(first) = actor.threads.registry.first(&actor.key) {
            // A run can last for hours, and its thread should hold little memory meanwhile.
            actor.waiting = VecDeque::new();
            let over = async move { first.feed().over().await }.into_actor(actor);
            actor.watch = Some(context.spawn(over.map(|(), actor, context| {
                actor.watch = None;
                actor.step(context);
            })));
        } else if actor.threads.registry.remove_if_idle(&actor.key) {
            context.stop();
        }
    }
}

impl Actor for ThreadActor {
    type Context = Context<Self>;
}

impl Handler<Command> for ThreadActor {
    type Result = ();

    fn handle(&mut self, command: Command, context: &mut Context<Self>) {
        self.waiting.push_back(command);
        self.step(context);
    }
}

impl Handler<RunCrashed> for ThreadActor {
    type Result = ();

    /// This does not wait behind the commands, because one of them may be waiting for the run to
    /// end.
    fn handle(&mut self, RunCrashed(run): RunCrashed, _: &mut Context<Self>) {
        if let Some(run) = self.threads.registry.find(&self.key, &run.key().id.to_string()) {
            actix::spawn(self.threads.clone().end_crashed(run));
        }
    }
}
