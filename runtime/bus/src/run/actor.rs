//! The run actor. It has its [`ActiveRun`] take one step after another.
//!
//! actix does not limit a mailbox that is fed with `do_send`. So the mailbox carries only commands,
//! whose number is bounded by the requests that wait for them, and items go through a queue that is
//! limited in bytes. This also means that a command never waits for room.

use actix::{
    Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, StreamHandler, WrapFuture,
};

use super::active_run::ActiveRun;
use super::commands::Command;

/// Going through what a run holds, as at its end, is this many times faster than taking it in was.
const WHOLE_RUN_DISCOUNT: usize = 8;

/// This is `None` while a heavy step has the run, and the actor takes no message meanwhile.
pub(super) struct RunActor(Option<Box<ActiveRun>>);

impl RunActor {
    pub fn new(active: ActiveRun) -> Self {
        Self(Some(Box::new(active)))
    }

    /// Takes a step that works on about this many `bytes`. Other runs and connections share the
    /// actor's OS thread, so a heavy step is taken on another.
    fn step(
        &mut self,
        bytes: impl FnOnce(&ActiveRun) -> usize,
        step: impl FnOnce(&mut ActiveRun) + Send + 'static,
        context: &mut Context<Self>,
    ) {
        let Some(mut active) = self.0.take() else { return };
        let bytes = bytes(&active);
        if !active.run.log().tenant().is_heavy(bytes) {
            step(&mut active);
            return self.after_step(Some(active), context);
        }
        let tenant = active.run.log().tenant().clone();
        let stepping = async move {
            let step = move || {
                step(&mut active);
                active
            };
            tenant.run_heavy(bytes, step).await.ok()
        };
        let stepping = Box::pin(stepping).into_actor(self);
        context.wait(stepping.map(|active, actor, context| actor.after_step(active, context)));
    }

    /// A step that has panicked gives no run back.
    fn after_step(&mut self, active: Option<Box<ActiveRun>>, context: &mut Context<Self>) {
        if active.as_ref().is_none_or(|active| active.has_stopped) {
            context.stop();
        }
        self.0 = active;
        if self.0.as_ref().is_some_and(|active| active.must_close()) {
            self.step(whole_run, ActiveRun::close, context);
        }
    }
}

/// What a step weighs that goes through all that the run holds.
fn whole_run(active: &ActiveRun) -> usize {
    active.run.held_bytes() / WHOLE_RUN_DISCOUNT
}

impl Actor for RunActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        if let Some(active) = &self.0 {
            context.add_stream(active.queue.clone());
        }
    }
}

impl StreamHandler<()> for RunActor {
    fn handle(&mut self, (): (), context: &mut Context<Self>) {
        self.step(|active| active.queue.heaviest(), ActiveRun::take_from_queue, context);
    }
}

impl Handler<Command> for RunActor {
    type Result = ();

    fn handle(&mut self, command: Command, context: &mut Context<Self>) {
        let reads_whole_run =
            matches!(command, Command::End(_) | Command::Inspect(_) | Command::PreviewCancel(_));
        let bytes = |active: &ActiveRun| {
            if reads_whole_run { whole_run(active) } else { 0 }
        };
        self.step(bytes, move |active| active.execute(command), context);
    }
}
